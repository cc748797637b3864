"""Fuzz the readers of vector files: text, binary, Parquet and fastText's .bin, plain and compressed.

    python benchmarks/fuzz_vector_files.py --seconds 600

Each input is a valid synthetic file with random mutations. It must load as finite vectors with unique keys, or raise
`SparkvecError`, within the timeout and the memory limit. A failure ends the process and leaves the input in --out.
"""

import bz2
import faulthandler
import gzip
import io
import itertools
import logging
import lzma
import random
import resource
import shutil
import struct
import tempfile
import time
import zipfile
from collections import Counter
from compression import zstd
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sparkvec
from sparkvec.vectors.subwords import SubwordTable

WORDS = ["</s>", "the", "007", "nan", "árvíztűrő", "日本語", "polar_bear", "<unk>"]
TOKENS = [
    *(b" ", b"  ", b"\t", b"\n", b"\r", b"\r\n", b"\0", b",", b'"', b"-", b".", b"e", b"\x0c", b"\xff", b"\xc3"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"nan", b"inf", b"1e999", b"0", b"1000000", b"4194304", b"9" * 20, b"<unk> 1 2 3"),
    *(struct.pack("<i", value) for value in (0, 1, -1, 255, 1 << 22, 2**31 - 1, -(2**31))),
    *(struct.pack("<q", value) for value in (-1, 1 << 40, 2**63 - 1)),
    *(struct.pack("<f", value) for value in (np.nan, np.inf, 3e38)),
    b"\xff\xff\xff\xff\x07",  # a large varint, for Parquet's Thrift headers
]
ENCODINGS = ["utf-8"] * 8 + ["latin-1", "utf-16", "shift_jis", "utf-7"]


def compress_zip(data: bytes) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("vectors"), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


COMPRESSORS = {
    ".gz": lambda data: gzip.compress(data, 1, mtime=0),
    ".bz2": lambda data: bz2.compress(data, 1),
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": zstd.compress,
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    ".zip": compress_zip,
}


def generate_valid_files(directory: Path) -> dict[str, list[bytes]]:
    """Valid files, by format."""
    files: dict[str, list[bytes]] = {"text": [], "binary": [], "fasttext": [], "parquet": []}
    rng, path = np.random.default_rng(0), directory / "valid"
    for dim in 1, 3, 20:
        matrix = rng.normal(size=(len(WORDS), dim)).astype(np.float32)
        table = SubwordTable(np.arange(len(WORDS), dtype=np.int32), matrix, 2, 5, 11)
        exports = {}
        for format in "word2vec-text", "glove", "word2vec-binary", "fasttext":
            sparkvec.export(sparkvec.Vectors(WORDS, matrix, subwords=table), path, format, overwrite=True)
            exports[format] = path.read_bytes()
        for data in exports["word2vec-text"], exports["glove"]:
            files["text"] += [data, data.replace(b" ", b"\t"), data.replace(b"_", b" "), data.decode().encode("utf-16")]
        rows = [word.replace("_", " ").encode() + b" " + row.tobytes() for word, row in zip(WORDS, matrix, strict=True)]
        files["binary"] += [exports["word2vec-binary"], b"%d %d\n" % matrix.shape + b"".join(rows)]
        # The layout before version 11 lacks the signature, the pruning field and the two quantization flags.
        data = exports["fasttext"]
        first_flag = 92 + sum(len(word.encode()) + 10 for word in WORDS)
        second_flag = len(data) - matrix.nbytes - 17
        unversioned_data = (
            data[8:84] + data[92:first_flag] + data[first_flag + 1 : second_flag] + data[second_flag + 1 :]
        )
        files["fasttext"] += [data, unversioned_data]
        spark_vectors = [{"type": 1, "size": None, "indices": None, "values": row} for row in matrix.tolist()]
        columns = [matrix.tolist(), pa.array(matrix.tolist(), pa.list_(pa.float32(), dim)), spark_vectors]
        for column, compression in itertools.product(columns, ["none", "snappy"]):
            table = pa.table({"word": WORDS, "count": range(len(WORDS)), "vector": column})
            pq.write_table(table, path, 5, compression=compression, store_schema=compression == "snappy")
            files["parquet"].append(path.read_bytes())
    return files


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    result = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4, 12])):
        # Headers and footers hold the sizes, so mutations favour both ends.
        distance = rng.randint(0, min(len(result), rng.choice([12, 100, len(result), len(result)])))
        start = distance if rng.random() < 0.75 else len(result) - distance
        token, length = rng.choice(TOKENS), rng.randint(1, 24)
        match rng.randrange(9):
            case 0 | 1 if start < len(result):
                result[start] ^= 1 << rng.randrange(8)
            case 2:
                result[start : start + 1] = rng.randbytes(1)
            case 3 | 4:
                result[start : start + len(token)] = token
            case 5:
                result[start:start] = token * rng.choice([1, 1, 1, 3, 70_000])
            case 6:
                del result[start : start + length]
            case 7:
                result[start:start] = result[start : start + length] * rng.choice([1, 2, 500])
            case _:
                del result[start:]
    return bytes(result)


def check_input(path: Path, options: dict) -> str:
    """Load and query `path`. Returns "loaded" or "rejected"; any other outcome raises."""
    try:
        vectors = sparkvec.load(path, **options)
    except sparkvec.SparkvecError as error:
        if str(error).startswith("Out of memory") or path.name not in str(error):
            raise
        return "rejected"
    assert len(set(vectors.words)) == len(vectors.matrix) > 0
    assert np.isfinite(vectors.matrix).all()
    assert vectors.get_vectors([vectors.words[0], "unseen"])[1][0]
    return "loaded"


def iter_outcomes(directory: Path, seed: int):
    """Check one mutated file after another. Yields its format and outcome."""
    rng, valid_files = random.Random(seed), generate_valid_files(directory)
    while True:
        format = rng.choice(list(valid_files))
        data, suffix = rng.choice(valid_files[format]), ""
        if format != "parquet" and rng.random() < 0.15:
            compress = COMPRESSORS[suffix := rng.choice(list(COMPRESSORS))]
            data = mutate_bytes(compress(data), rng) if rng.random() < 0.5 else compress(mutate_bytes(data, rng))
        else:
            data = mutate_bytes(data, rng)
        options = {
            "top": rng.choice([None, None, None, 1, 5, 9]),
            "encoding": rng.choice(ENCODINGS),
            "encoding_errors": rng.choice(["strict", "strict", "replace", "backslashreplace", "ignore"]),
        }
        (path := directory / f"input{suffix}").write_bytes(data)
        (directory / "options.txt").write_text(repr(options))
        yield format, check_input(path, options)
        path.unlink()


@click.command(help=__doc__)
@click.option("--seconds", default=600, show_default=True, help="The duration.")
@click.option("--seed", default=0, show_default=True)
@click.option("--timeout", default=10, show_default=True, help="Seconds for each input.")
@click.option("--max-memory", default=1024, show_default=True, help="The limit on the data segment, in MiB.")
@click.option("--out", type=Path, help="The parent of the working directory.")
def main(seconds, seed, timeout, max_memory, out):
    directory = Path(tempfile.mkdtemp(prefix="sparkvec-fuzz-", dir=out))
    print(f"Inputs are written to {directory}", flush=True)
    logging.disable()
    faulthandler.enable()
    pa.set_cpu_count(1)
    pa.set_memory_pool(pa.system_memory_pool())  # the default pool reserves more than the limit
    resource.setrlimit(resource.RLIMIT_DATA, (max_memory << 20, max_memory << 20))
    outcome_counts, max_seconds, start_time = Counter(), 0.0, None
    deadline = time.monotonic() + seconds
    for outcome in iter_outcomes(directory, seed):
        faulthandler.dump_traceback_later(timeout, exit=True)
        outcome_counts[outcome] += 1
        max_seconds = max(max_seconds, time.process_time() - (start_time or time.process_time()))
        start_time = time.process_time()
        if time.monotonic() > deadline:
            break
    faulthandler.cancel_dump_traceback_later()
    for (format, outcome), count in sorted(outcome_counts.items()):
        print(f"{format:9} {outcome:9} {count:9,}")
    peak_rss_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{outcome_counts.total():,} inputs, no failure. Slowest {max_seconds:.2f} CPU s; peak RSS {peak_rss_mib} MiB."
    )
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
