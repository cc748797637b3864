"""Writing a model in the formats of other programs."""

import gzip
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import get_string_bytes, to_keys, to_large_strings, to_numpy
from sparkvec.run_directory.manifest import StageSpec
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.search.lazy_matrix import partition_rows
from sparkvec.storage.paths import PathLike, StoragePath, translate_system_errors
from sparkvec.vectors.io.export_target import validate_directory_target, validate_file_target
from sparkvec.vectors.io.formats.binary import encode_binary_rows
from sparkvec.vectors.io.formats.fasttext import iter_fasttext_encoders
from sparkvec.vectors.io.formats.mllib import MLLIB_OUTPUT_NAMES, write_mllib
from sparkvec.vectors.io.formats.text import encode_text_rows, format_decimal_rows
from sparkvec.vectors.io.formats.word2vec import HEADER_PATTERN
from sparkvec.vectors.io.loading import ModelSource, load
from sparkvec.vectors.model import Vectors

type ChunkEncoder = Callable[[], bytes]

FORMATS = ("word2vec-text", "word2vec-binary", "glove", "fasttext", "mllib", "projector")
VALUES_PER_CHUNK = 1 << 18

_PROJECTOR_OUTPUT_NAMES = ("vectors.tsv", "metadata.tsv", "projector_config.pbtxt")
_PROJECTOR_CONFIG = b'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
_FOREIGN_SUFFIX_PATTERN = re.compile(r"\.([ct]sv|xlsx?|jsonl?|pkl|pickle|kv|h5|hdf5|pth?|safetensors|arrow|feather)")
_INVALID_FILE_KEY_PATTERN = re.compile(r"[ \t\r\n\0]|\A\Z")
# The projector skips blank lines, which would shift the labels.
_INVALID_PROJECTOR_KEY_PATTERN = re.compile(r"[\t\r\n]|\A[\s\ufeff]*\Z")
_UNICODE_SPACE_LEAD_BYTES = (0xC2, 0xE1, 0xE2, 0xE3, 0xEF)


def _infer_format(target: StoragePath) -> str:
    suffix = os.path.splitext(target.name.lower().removesuffix(".gz"))[1]
    if _FOREIGN_SUFFIX_PATTERN.fullmatch(suffix):
        raise SparkvecError(
            f"export writes no format that has the suffix {suffix!r}. Use .txt or .bin, or set --format. "
            "For a table, save `vectors.to_pandas()`."
        )
    return "word2vec-binary" if suffix == ".bin" else "word2vec-text"


def _sanitize_keys(vectors: Vectors, invalid_pattern: re.Pattern[str], replacement: str | None) -> pa.Array:
    """The keys as large strings, with `replacement` for each match of `invalid_pattern`."""
    keys = to_large_strings(vectors.keys)
    offsets, data = get_string_bytes(keys)
    # Only a key that is empty, contains an ASCII space or control character, or starts like a Unicode space can match.
    is_candidate = offsets[:-1] == offsets[1:]
    is_candidate[~is_candidate] = np.isin(data[offsets[:-1][~is_candidate]], _UNICODE_SPACE_LEAD_BYTES)
    is_candidate[offsets.searchsorted(np.flatnonzero(data <= ord(" ")), "right") - 1] = True
    invalid_rows = (row for row in np.flatnonzero(is_candidate) if invalid_pattern.search(keys[row].as_py()))
    if (row := next(invalid_rows, None)) is None:
        return keys
    if not replacement or invalid_pattern.search(replacement):
        raise SparkvecError(
            f"The key {keys[row].as_py()!r} in row {row + 1:,} is blank or contains whitespace, which "
            "other readers of this format misparse. Add --replace-whitespace _ to write underscores instead."
        )
    chunks = (keys[rows].to_pylist() for rows in partition_rows(vectors.row_source, VALUES_PER_CHUNK))
    replace_matches = partial(invalid_pattern.sub, lambda _: replacement)
    keys = pa.concat_arrays([to_keys(list(map(replace_matches, chunk))) for chunk in chunks])
    words, key_counts = keys.value_counts().flatten()
    if (key_count := to_numpy(key_counts).max()) > 1:
        word = words[to_numpy(key_counts).argmax()].as_py()
        raise SparkvecError(f"{key_count} keys would become {word!r}. Set --replace-whitespace to another character.")
    return keys


def _write_chunks(file: pa.NativeFile, encoders: Iterable[ChunkEncoder], compress: bool = False) -> None:
    """Call `encoders` on a thread pool, and write their chunks in order. Only a few chunks are in memory at once."""
    # A gzip file may consist of many members. Digits shrink little more at the slower levels.
    finish_chunk = partial(gzip.compress, compresslevel=1) if compress else bytes
    thread_count = min(os.process_cpu_count() or 1, 8)
    with ThreadPoolExecutor(thread_count) as pool:
        for chunk in pool.map(lambda encode: finish_chunk(encode()), encoders, buffersize=2 * thread_count):
            file.write(chunk)


def _iter_file_encoders(vectors: Vectors, keys: pa.Array, format: str) -> Iterator[ChunkEncoder]:
    if format == "fasttext":
        return iter_fasttext_encoders(vectors, keys)
    encode_rows = encode_binary_rows if format == "word2vec-binary" else encode_text_rows

    def encode_chunk(rows: slice) -> bytes:
        data = encode_rows(keys[rows], vectors.row_source[rows])
        if rows.start == 0 and format != "glove":
            return b"%d %d\n" % vectors.row_source.shape + data
        if rows.start == 0 and HEADER_PATTERN.match(data):
            return data.replace(b"\n", b".0\n", 1)  # A numeric key and one integer value would parse as a header.
        return data

    return (partial(encode_chunk, rows) for rows in partition_rows(vectors.row_source, VALUES_PER_CHUNK))


def _write_projector(vectors: Vectors, keys: pa.Array, job_directory: StoragePath) -> dict[str, StoragePath]:
    def encode_chunk(rows: slice) -> bytes:
        return b"\n".join([*format_decimal_rows(vectors.row_source[rows], "\t"), b""])

    files = {name: job_directory / name for name in _PROJECTOR_OUTPUT_NAMES}
    chunks = partition_rows(vectors.row_source, VALUES_PER_CHUNK)
    with files["vectors.tsv"].open_output_stream() as file:
        _write_chunks(file, (partial(encode_chunk, rows) for rows in chunks))
    with files["metadata.tsv"].open_output_stream() as file:
        for rows in chunks:
            file.write("\n".join([*keys[rows].to_pylist(), ""]).encode())
    files["projector_config.pbtxt"].write_bytes(_PROJECTOR_CONFIG)
    return files


def export(
    model: ModelSource,
    out: PathLike,
    format: str | None = None,
    top: int | None = None,
    replace_whitespace: str | None = None,
    overwrite: bool = False,
    encoding_errors: str = "strict",
    *,
    encoding: str = "utf-8",
) -> None:
    """Write a model in another program's format, atomically, with UTF-8 keys.

    Args:
        model: The model, as for `load`.
        out: A directory for mllib and projector. Otherwise a file, which is gzipped if its name ends in .gz.
        format: "word2vec-text", "word2vec-binary", "glove", "fasttext", "mllib" or "projector". Only "fasttext"
            keeps a subword table. By default "word2vec-binary" for a name in .bin or .bin.gz, else "word2vec-text".
        top: Write only the first `top` words.
        replace_whitespace: The text to write for whitespace inside a key. Without it, such a key is an error.
        overwrite: Replace what `out` holds, unless that is `model` itself or a file in a run directory.
        encoding_errors: How to handle invalid bytes in the keys of `model`, as for `load`.
        encoding: The encoding of `model`, if it is a vector file.
    """
    target = StoragePath.from_uri(out)
    format = _infer_format(target) if format is None else format
    if format not in FORMATS:
        raise SparkvecError(f"format must be one of {', '.join(FORMATS)}, not {format!r}.")
    source = StoragePath.from_uri(model) if isinstance(model, str | os.PathLike | StoragePath) else None
    output_names = {"mllib": MLLIB_OUTPUT_NAMES, "projector": _PROJECTOR_OUTPUT_NAMES}.get(format)
    with translate_system_errors():
        if output_names:
            validate_directory_target(target, source, output_names)
        else:
            validate_file_target(target, source, overwrite)
        vectors = load(model, top, encoding_errors=encoding_errors, encoding=encoding)
        if 0 in vectors.row_source.shape:
            raise SparkvecError(f"There are no vectors to export: the matrix has the shape {vectors.row_source.shape}.")
        if not output_names:
            keys = _sanitize_keys(vectors, _INVALID_FILE_KEY_PATTERN, replace_whitespace)
            encoders = _iter_file_encoders(vectors, keys, format)
            with target.open_atomic_output_stream() as file:
                _write_chunks(file, encoders, compress=target.name.lower().endswith(".gz"))
            return
        if format == "mllib":
            write_files = partial(write_mllib, vectors)
        else:
            keys = _sanitize_keys(vectors, _INVALID_PROJECTOR_KEY_PATTERN, replace_whitespace)
            write_files = partial(_write_projector, vectors, keys)
        cache_key = {"format": format, "checksum": vectors.checksum()}
        specs = {"export": StageSpec(cache_key, cache_key)}
        with acquire_run_directory(target, specs, list(output_names), overwrite, "export") as run:
            run.commit_stage("export", write_files(run.allocate_job_directory()))
            run.publish()
