"""Loading a model from a run directory, a vector file or Parquet."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.reader import RunReader
from sparkvec.storage.paths import PathLike, StoragePath, translate_system_errors
from sparkvec.storage.uris import redact_secrets
from sparkvec.vectors.io.formats.keys import KeyEncoding, create_row_error
from sparkvec.vectors.io.formats.mllib import is_mllib
from sparkvec.vectors.io.parquet import read_vectors
from sparkvec.vectors.io.run_files import read_output_vectors, read_run
from sparkvec.vectors.model import Vectors
from sparkvec.vectors.row_store import freeze_array
lazy from sparkvec.corpus.sources.listing import list_input_files
lazy from sparkvec.vectors.io.formats.fasttext import is_fasttext, read_fasttext
lazy from sparkvec.vectors.io.formats.signatures import describe_unsupported_format
lazy from sparkvec.vectors.io.formats.streams import get_compression_suffix, open_decompressed_stream
lazy from sparkvec.vectors.io.formats.word2vec import read_word2vec

type ModelSource = PathLike | Vectors
type OneOrMore[T] = T | Iterable[T] | Mapping[str, T]

log = logging.getLogger(__name__)


def load(
    model: ModelSource,
    top: int | None = None,
    side: Literal["input", "output"] = "input",
    encoding_errors: str = "strict",
    *,
    encoding: str = "utf-8",
    eager: bool = False,
) -> Vectors:
    """Load a model's vectors.

    Args:
        model: A run directory; a word2vec, GloVe or fastText file, which may be compressed or a pipe; a saved MLlib
            model; Parquet with the columns `word` and `vector`; or a `Vectors`.
        top: Read only the first `top` words.
        side: "output" gives the output vectors of a run that kept them.
        encoding_errors: How to handle invalid bytes in a key: "strict", "replace", "backslashreplace" or "ignore".
            Two keys that would become equal are an error.
        encoding: The encoding of a vector file.
        eager: Read all of a run now, so that it may then be deleted or overwritten. Otherwise its subword table and
            output vectors are read on first use, and the rows of a matrix over 256 MB on demand.
    """
    if top is not None and (not isinstance(top, int | np.integer) or top < 1):
        raise SparkvecError(f"top must be an integer of at least 1, not {top!r}.")
    if side not in ("input", "output"):
        raise SparkvecError(f"side must be 'input' or 'output', not {side!r}.")
    if not isinstance(model, str | os.PathLike | StoragePath | Vectors):
        raise SparkvecError(f"model must be a path or a sparkvec.Vectors, not {type(model).__name__}.")
    top = None if top is None else int(top)
    key_encoding = KeyEncoding.from_options(encoding, encoding_errors)
    with translate_system_errors():
        if isinstance(model, Vectors):
            vectors = model.head(top) if side == "input" else model.head(top).output_vectors
        elif run := _try_open_run(path := StoragePath.from_uri(model)):
            vectors = read_run(run, top, eager) if side == "input" else read_output_vectors(run, top, eager)
        elif side == "input":
            vectors = _validate_and_deduplicate(path, _read_external_vectors(path, top, key_encoding))
        else:
            vectors = None
    if vectors is None:
        raise SparkvecError(redact_secrets(f"{model} has no output vectors. Train with --keep-output to save them."))
    return vectors


def _try_open_run(path: StoragePath) -> RunReader | None:
    if not path.exists():
        raise SparkvecError(f"There is no model at {path}. Pass a run directory or a vector file.")
    return RunReader.try_open(path) if path.is_directory() and not is_mllib(path) else None


def _read_external_vectors(path: StoragePath, top: int | None, encoding: KeyEncoding) -> Vectors:
    if not path.is_directory():
        return read_vectors([path], top) if path.name.endswith(".parquet") else _read_vector_file(path, top, encoding)
    directory = path / "data" if is_mllib(path) else path
    files = [
        file
        for file, info in directory.list_entries()
        if info.is_file and file.name.endswith(".parquet") and not file.name.startswith((".", "_"))
    ]
    if files:
        current_files = dict(list_input_files([directory]))  # without those that a table's log has deleted
        files = [file for file in files if file in current_files]
    if not files:
        raise SparkvecError(
            f"{path} is neither a run directory, a saved MLlib model nor a directory of Parquet files. "
            "To read a vector file inside it, pass that file."
        )
    vectors = read_vectors(files, top)
    if directory != path and len(vectors) == top:
        log.warning("MLlib saves words in no order, so the first %d of %s are not its most frequent.", top, path)
    return vectors


def _read_vector_file(path: StoragePath, top: int | None, encoding: KeyEncoding) -> Vectors:
    with open_decompressed_stream(path) as stream:
        sample = stream.peek()
        if is_fasttext(sample):
            return read_fasttext(path, stream, top, encoding)
        if sample.startswith(b"PAR1\x15") and path.get_info().is_file and not get_compression_suffix(path):
            return read_vectors([path], top)
        try:
            return read_word2vec(path, stream, top, encoding)
        except SparkvecError:
            # Signatures only explain a failure, since a valid file's first key may look like one.
            if encoding.is_ascii_compatible and (description := describe_unsupported_format(sample)):
                raise SparkvecError(f"{path} is {description}") from None
            raise


def _validate_and_deduplicate(path: StoragePath, vectors: Vectors) -> Vectors:
    """Reject values that are not finite, and keep the first row of a repeated key."""
    for first_row, chunk in vectors.iter_blocks():
        if not (is_finite := np.isfinite(chunk)).all():
            row = first_row + int(is_finite.all(axis=1).argmin())
            raise create_row_error(path, row, f"{vectors.words[row]!r} has NaN or infinity. Remove the row.")
    if not (duplicate_count := len(vectors) - len(set(vectors.words))):
        return vectors
    first_row_by_key: dict[str | int, int] = {}
    duplicates = [word for row, word in enumerate(vectors.words) if first_row_by_key.setdefault(word, row) != row]
    log.warning("%s: dropped %d rows that repeat an earlier key, such as %r.", path, duplicate_count, duplicates[0])
    kept_rows = list(first_row_by_key.values())
    counts = None if vectors.counts is None else vectors.counts[kept_rows]
    matrix = freeze_array(vectors.matrix[kept_rows])
    return Vectors(list(first_row_by_key), matrix, counts, vectors.settings, vectors.subwords)


def assign_labels[T: ModelSource](sources: OneOrMore[T]) -> dict[str, T]:
    """Give each model or file a unique label: its name, or its path where names collide."""
    if isinstance(sources, Mapping):
        return dict(sources)
    is_single = isinstance(sources, str | os.PathLike | StoragePath | Vectors)
    items: list[T] = [sources] if is_single else list(sources)  # type: ignore[list-item, arg-type]
    names = ["vectors" if isinstance(item, Vectors) else StoragePath.from_uri(item).name for item in items]
    labels: dict[str, T] = {}
    for number, (name, item) in enumerate(zip(names, items, strict=True), 1):
        label = name if names.count(name) == 1 or isinstance(item, Vectors) else redact_secrets(str(item))
        labels[f"{label} ({number})" if label in labels else label] = item
    return labels
