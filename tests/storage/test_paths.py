"""The behaviour that every file system must have. SPARKVEC_TEST_STORAGE adds one, by the URI of a directory."""

import gc
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec.storage import paths
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath, generate_unique_path
from tests.storage.file_systems import FlatAzureHandler, S3Handler, create_remote_path

HANDLERS = {"simulated-s3": S3Handler, "simulated-azure": FlatAzureHandler}
REAL_STORAGE = ["real"] if "SPARKVEC_TEST_STORAGE" in os.environ else []


@pytest.fixture(params=["local", *HANDLERS, "minio", "gcs", "azurite", *REAL_STORAGE])
def directory(request, tmp_path, monkeypatch):
    if request.param == "real":
        return generate_unique_path(StoragePath.from_uri(os.environ["SPARKVEC_TEST_STORAGE"]), " č[0]?")
    if request.param in ("minio", "gcs", "azurite"):
        return StoragePath.from_uri(request.getfixturevalue(request.param).create_uri()) / "č[0]?"
    if request.param == "local":
        return StoragePath.from_uri(tmp_path / "directory")
    monkeypatch.setattr(paths, "MAX_S3_COPY_BYTES", S3Handler.max_copy_bytes)
    return create_remote_path(tmp_path / "directory", HANDLERS[request.param]())


def read_files(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.list_files()}


def test_missing_path_is_reported_as_missing(directory):
    with pytest.raises(FileNotFoundError):
        (directory / "a").open_input_file()
    directory.delete()
    assert (directory.exists(), directory.list_entries(), directory.list_files()) == (False, [], [])


@pytest.mark.parametrize("size", [0, 3, 1000])
def test_move_to_replaces_target(directory, size):
    (directory / "a").write_bytes(b"n" * size)
    (directory / "b/c").write_bytes(b"old")
    (directory / "a").move_to(directory / "b/c")
    assert read_files(directory) == {"b/c": b"n" * size}
    with pytest.raises(FileNotFoundError):
        (directory / "a").move_to(directory / "b/c")
    assert read_files(directory) == {"b/c": b"n" * size}


def test_open_atomic_output_stream_replaces_file_only_on_success(directory):
    path = directory / "a"
    path.write_bytes(b"old")
    with pytest.raises(KeyError), path.open_atomic_output_stream() as file:
        file.write(b"new")
        raise KeyError
    assert read_files(directory) == {"a": b"old"}
    with path.open_atomic_output_stream() as file:
        file.write(b"n" * 1000)  # over the simulated limit of CopyObject
    assert read_files(directory) == {"a": b"n" * 1000}


def test_interrupted_upload_keeps_target(directory, monkeypatch):
    if "s3" not in directory.fs.type_name:
        pytest.skip("only S3 copies through an upload")

    class FailingReader(pa.BufferReader):
        def read_buffer(self, size):
            if self.tell():
                raise OSError("connection reset")
            return super().read_buffer(size)

    (directory / "target").write_bytes(b"old")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="connection reset"):
        patch.setattr(StoragePath, "open_input_file", lambda _: FailingReader(b"n" * 12_000_000))
        (directory / "source")._upload_to(directory / "target")
    gc.collect()
    assert read_files(directory) == {"target": b"old"}


def test_delete_if_empty_keeps_files(directory):
    (directory / "a/b").write_bytes(b"data")
    for path in (directory, directory / "a", directory / "a/b", directory / "missing"):
        path.delete_if_empty()
    assert read_files(directory) == {"a/b": b"data"}
    (directory / "a/b").delete()
    (directory / "a").delete_if_empty()
    if directory.is_local or directory.uri_prefix.startswith("hdfs"):
        assert directory.list_entries() == []


def test_list_entries_includes_every_directory(directory):
    for name in ("a/b/c", "a/b/d", "a-b", "e/f"):
        (directory / name).write_bytes(b"data")

    def list_names(recursive):
        return [(path.relative_to(directory), info.is_file) for path, info in directory.list_entries(recursive)]

    assert list_names(False) == [("a", False), ("a-b", True), ("e", False)]
    assert [name for name, is_file in list_names(True) if not is_file] == ["a", "a/b", "e"]
    (directory / "a").delete()
    assert list_names(True) == [("a-b", True), ("e", False), ("e/f", True)]


def test_files_support_random_access(directory):
    matrix = np.arange(600_000, dtype=np.float32).reshape(-1, 6)
    with ArrayFileReader(write_arrays(directory, {"empty": matrix[:0], "matrix": matrix})) as reader:
        np.testing.assert_array_equal(reader.read_array("matrix", slice(70_000, 200_000)), matrix[70_000:])
    table = pa.table({"value": matrix.ravel()})
    with (directory / "table").open_output_stream() as file:
        pq.write_table(table, file)
    with (directory / "table").open_input_file() as file:
        assert pq.read_table(file) == table
        assert file.read_at(100, file.size() - 4) == b"PAR1"
