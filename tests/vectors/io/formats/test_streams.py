import bz2
import gzip
import io
import lzma
import os
import threading
import zipfile
from compression import zstd

import pyarrow as pa
import pytest

from sparkvec import SparkvecError, Vectors, export, load
from tests.corpus.archives import create_archive

ROWS = b"".join(b"w%d %d 2 3\n" % (row, row * 7919 % 1000) for row in range(1000))
WORDS = [f"w{row}" for row in range(1000)]


def compress_zip(*members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for index, data in enumerate(members):
            archive.writestr(f"vectors{index}.txt", data)
    return buffer.getvalue()


COMPRESSORS = {
    ".gz": gzip.compress,
    ".GZ": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": zstd.compress,
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    ".zip": compress_zip,
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_load_decompresses_by_suffix(load_bytes, suffix):
    data = COMPRESSORS[suffix](ROWS)
    assert load_bytes(data, f"vectors{suffix}").words == WORDS
    with pytest.raises(SparkvecError, match=f"Add {suffix.lower()} to its name"):
        load_bytes(data)
    for invalid_data in data[:-30], ROWS:
        with pytest.raises(SparkvecError, match=f"truncated, corrupt or not a {suffix.lower()} file"):
            load_bytes(invalid_data, f"vectors{suffix}")


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_load_rejects_corrupt_second_stream(load_bytes, suffix):
    first, second = map(COMPRESSORS[suffix], [b"a 1 2 3\n", ROWS])
    assert load_bytes(first + second, f"vectors{suffix}").words == ["a", *WORDS]
    with pytest.raises(SparkvecError):
        load_bytes(first + second[:40] + bytes(20) + second[60:], f"vectors{suffix}")


def test_load_names_members_of_ambiguous_zip(load_bytes):
    with pytest.raises(SparkvecError, match=r"holds 2 files, \['vectors0.txt', 'vectors1.txt'\]"):
        load_bytes(compress_zip(ROWS, ROWS), "vectors.zip")


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz", ".tgz", ".tar.xz"])
def test_load_reads_tar_archive_of_one_file(load_bytes, suffix):
    assert load_bytes(create_archive(suffix, {"a.txt": ROWS}), f"vectors{suffix}").words == WORDS


def test_load_with_top_rejects_tar_archive_of_two_files(load_bytes):
    data = create_archive(".tar", {"a.txt": ROWS * 400, "b.txt": ROWS})
    with pytest.raises(SparkvecError, match="holds 2 files"):
        load_bytes(data, "vectors.tar", top=2)


def test_load_with_top_reads_only_start_of_file(load_bytes):
    truncated_data = gzip.compress(b"".join(b"w%d 1 2 3\n" % row for row in range(200_000)), 1)[:-100]
    assert load_bytes(truncated_data, "vectors.gz", top=2).words == ["w0", "w1"]


@pytest.mark.parametrize("format", ["glove", "word2vec-text", "word2vec-binary", "fasttext"])
def test_load_reads_pipe(tmp_path, format):
    export(Vectors(["a", "b"], [[0.1, 0.2], [0.5, -1]]), tmp_path / "file", format)
    os.mkfifo(tmp_path / "pipe")

    def write_bytewise():
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            for byte in (tmp_path / "file").read_bytes():
                pipe.write(bytes([byte]))

    threading.Thread(target=write_bytewise, daemon=True).start()
    assert load(tmp_path / "pipe")["b"].tolist() == [0.5, -1]
