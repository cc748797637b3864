import io
import json
import os
import pickle
import tarfile

import numpy as np
import pytest

from sparkvec import SparkvecError

MATRIX = np.random.default_rng(0).normal(size=(6, 20))


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def write_tar(file):
    member = tarfile.TarInfo("vectors.txt")
    member.size = 18
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(member, io.BytesIO(b"a 1 2\nb 3 4\nc 5 6\n"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x04\x95\x10\0\0\0\0\0\0\0\x8c\x1agensim.models.keyedvectors\x94", "gensim .*save_word2vec_format"),
        (capture_bytes(lambda file: np.save(file, MATRIX)), r"NumPy \.npy .* sparkvec.export"),
        (capture_bytes(lambda file: np.savez(file, IDs=range(6), data=MATRIX)), r"NumPy \.npz .* sparkvec.export"),
        (MATRIX.tobytes(), "float64 .* Stanford's GloVe. Use its vectors.txt"),
        (MATRIX.astype(np.float32).tobytes(), "float32 values without keys"),
        (capture_bytes(write_tar), "tar archive. End its name with .tar"),
        (json.dumps({"cat": MATRIX[0].tolist()}, indent=1).encode(), "JSON"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12345\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<title>Error 404</title>\n", "HTML"),
        ("cat 1 2\ndog 3 4\n".encode("utf-16"), "Set --encoding utf-16"),
        ("cat 1 2\ndog 3 4\n".encode("utf-16-le"), "Set --encoding utf-16-le"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_names_unsupported_format_and_conversion(load_bytes, data, message):
    with pytest.raises(SparkvecError, match=message):
        load_bytes(data)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_load_never_unpickles(load_bytes, tmp_path, protocol):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(SparkvecError, match="never unpickles"):
        load_bytes(pickle.dumps({"vectors": DirectoryCreator()}, protocol))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("key", ["<html>", "FiFu", '{"', "PAR1", "ARROW1"])
def test_load_accepts_first_key_that_resembles_signature(load_bytes, key):
    assert load_bytes(f"{key} 1 2\n".encode()).words == [key]
