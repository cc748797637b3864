"""Arrow's own clients, against the servers of `servers.py`."""

import pickle
import random
import re
import subprocess
import sys
import threading
import traceback
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec import SparkvecError
from sparkvec.corpus.sources.listing import list_input_files
from sparkvec.run_directory.reader import RunReader
from sparkvec.storage import s3
from sparkvec.storage.paths import StoragePath, translate_system_errors
from sparkvec.storage.remote_calls import MAX_PENDING_BYTES
from sparkvec.vectors.io import run_files
from tests.storage.servers import AZURE_TEMPLATE, Store, run_http_server, run_proxy
from tests.vectors.io.test_run_files import write_run

TRAINING_SETTINGS = frozendict(dim=32, epochs=2, min_count=1, threads=1, preset="text")
CORPUS = "".join(f"a{index % 7} b{index % 5} c{index % 3}\n" for index in range(300)).encode()
SLOW_DOWN_RESPONSE = (503, b"<Error><Code>SlowDown</Code></Error>", {})
SIGNATURE = "c2lnbmF0dXJl"


@pytest.fixture(params=["minio", "gcs", "azurite"])
def store(request):
    return request.getfixturevalue(request.param)


def train_in(directory, **options):
    (directory / "corpus.txt").write_bytes(CORPUS)
    return sparkvec.train(directory / "corpus.txt", directory / "run", **TRAINING_SETTINGS, **options)


@pytest.fixture(scope="module")
def expected_matrix(tmp_path_factory):
    return train_in(StoragePath.from_uri(tmp_path_factory.mktemp("local"))).matrix


def test_training_deletes_old_checkpoints(store, tmp_path, expected_matrix):
    def count_staged_files(directory):
        file_counts = []
        staging_directory = directory / "run/_sparkvec"
        vectors = train_in(directory, callback=lambda _: file_counts.append(len(staging_directory.list_files())))
        np.testing.assert_array_equal(vectors.matrix, expected_matrix)
        assert not staging_directory.exists()
        return file_counts

    expected = count_staged_files(StoragePath.from_uri(tmp_path))
    assert count_staged_files(StoragePath.from_uri(store.create_uri())) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("logs/*/a.txt", ["logs/1/a.txt", "logs/2/a.txt"]),
        ("*/*/*/a.txt", ["logs/2/x/a.txt"]),
        ("**/x", ["logs/2/x/a.txt"]),
    ],
)
def test_glob_matches_implicit_directories(store, pattern, expected):
    directory = StoragePath.from_uri(store.create_uri())
    for name in ("logs/1/a.txt", "logs/2/a.txt", "logs/2/b.txt", "logs/2/x/a.txt"):
        (directory / name).write_bytes(b"data")
    assert [file.relative_to(directory) for file, _ in list_input_files([directory / pattern])] == expected


def test_bucket_root_is_usable(store):
    (StoragePath.from_uri(store.create_uri("")) / "root.txt").write_bytes(b"data")
    assert [file.name for file, _ in list_input_files([store.create_uri("*.txt")])] == ["root.txt"]


def test_model_of_several_parts_loads_and_detects_replacement(minio, tmp_path, monkeypatch):
    monkeypatch.setattr(run_files, "MAX_RESIDENT_VALUES", 0)
    run = write_run(StoragePath.from_uri(minio.create_uri()))
    assert len(RunReader.try_open(run).list_files("vectors", "vectors")) > 1
    np.testing.assert_array_equal(sparkvec.load(run).matrix, sparkvec.load(write_run(tmp_path)).matrix)
    vectors = sparkvec.load(run)
    write_run(run, row_count=330)
    with pytest.raises(SparkvecError, match="replaced or deleted"):
        vectors["word1"]


def test_training_finishes_when_a_fifth_of_requests_fail(minio, expected_matrix):
    rng = random.Random(0)
    responses = []

    def fail_randomly(_):
        responses.append(SLOW_DOWN_RESPONSE if rng.random() < 0.2 else None)
        return responses[-1]

    with run_proxy(minio, fail_randomly) as proxy:
        vectors = train_in(StoragePath.from_uri(proxy.create_uri()))
        np.testing.assert_array_equal(vectors.matrix, expected_matrix)
    assert responses.count(SLOW_DOWN_RESPONSE) > 0.15 * len(responses)


def test_unpickled_path_retries_in_another_process(minio):
    """The AWS SDK's standard strategy fails twice here: after 3 attempts of a request, and 100 retries of a client."""
    StoragePath.from_uri(minio.create_uri("retried")).write_bytes(b"data")
    responses = iter([SLOW_DOWN_RESPONSE] * 4 + [None, (503, b"", {})] * 120)
    script = "import pickle, sys; path = pickle.load(sys.stdin.buffer); print({path.read_bytes() for _ in range(70)})"
    with run_proxy(minio, lambda _: next(responses, None)) as proxy:
        pickled_path = pickle.dumps(StoragePath.from_uri(proxy.create_uri("retried")))
        command = [sys.executable, "-c", script]
        assert subprocess.check_output(command, input=pickled_path, cwd=Path(__file__).parents[2]) == b"{b'data'}\n"


@pytest.mark.parametrize("code", ["SlowDown", "SlowDownRead"])
def test_short_reads_and_listings_are_retried(minio, code):
    StoragePath.from_uri(minio.create_uri(f"{code}/a")).write_bytes(b"data")
    response = (503, f"<Error><Code>{code}</Code></Error>".encode(), {})
    request_counts = Counter()

    def fail_first_attempt(request_line):
        request_counts[request_line] += 1
        return response if request_counts[request_line] == 1 else None

    with run_proxy(minio, fail_first_attempt) as proxy:
        files = StoragePath.from_uri(proxy.create_uri(code)).list_files()
        assert [file.read_bytes() for file in files] == [b"data"]


@pytest.mark.parametrize("is_aborted", [False, True])
def test_multipart_upload_fails_only_if_it_was_not_completed(minio, is_aborted):
    aborted_response = (404, b"<Error><Code>NoSuchUpload</Code></Error>", {})
    responses = iter([aborted_response if is_aborted else SLOW_DOWN_RESPONSE])

    def fail_completion(request_line):
        return next(responses, None) if re.match("POST .*uploadId=", request_line) else None

    with run_proxy(minio, fail_completion) as proxy:
        path = StoragePath.from_uri(proxy.create_uri())
        with pytest.raises(OSError, match="NO_SUCH_UPLOAD") if is_aborted else nullcontext():
            path.write_bytes(bytes(11 << 20))
        assert path.get_info().size == (None if is_aborted else 11 << 20)


def test_move_has_a_longer_timeout_than_other_requests(minio):
    """A silent CopyObject cannot be tested without a sleep, so this checks the options of the clients."""
    fs = StoragePath.from_uri(minio.create_uri()).fs
    assert s3._get_options(fs)["request_timeout"] > 3
    assert s3._get_options(s3.get_copy_client(fs))["request_timeout"] >= 600
    assert s3.get_copy_client(fs) is s3.get_copy_client(fs)


def test_client_keeps_options_that_only_a_uri_can_set(minio):
    uri = minio.create_uri("") + "&tls_verify_certificates=false"
    fs = StoragePath.from_uri(uri).fs
    assert fs.equals(pa.fs.FileSystem.from_uri(uri)[0])
    assert s3.get_copy_client(fs) is fs


@pytest.mark.parametrize("chunk_bytes", [10**6, 70 * 10**6])
def test_pending_uploads_are_bounded(minio, chunk_bytes):
    data = np.random.default_rng(0).bytes(10**6) * 70
    path = StoragePath.from_uri(minio.create_uri())
    initial_bytes = pa.total_allocated_bytes()
    with path.open_output_stream() as file:
        for start in range(0, len(data), chunk_bytes):
            file.write(memoryview(data)[start : start + chunk_bytes])
            assert pa.total_allocated_bytes() - initial_bytes < 1.5 * MAX_PENDING_BYTES
    assert path.read_bytes() == data
    path.delete()


AZURE_OPERATIONS = {
    "get_info": StoragePath.get_info,
    "list_entries": StoragePath.list_entries,
    "create_directory": StoragePath.create_directory,
    "delete": StoragePath.delete,
    "move_to": lambda path: path.move_to(path.parent / "b"),
    "write_bytes": lambda path: path.write_bytes(b"data"),
    "read_bytes": StoragePath.read_bytes,
    "load": sparkvec.load,
}


@pytest.mark.parametrize("operation", AZURE_OPERATIONS.values(), ids=AZURE_OPERATIONS)
def test_azure_errors_hide_signature(operation):
    with run_http_server(lambda *_: (403, b"", {})) as port, pytest.raises((OSError, SparkvecError)) as error:
        operation(StoragePath.from_uri(f"{Store(AZURE_TEMPLATE, port).create_uri()}&sv=1&sig={SIGNATURE}"))
    assert "403" in str(error.value)
    assert SIGNATURE not in "".join(traceback.format_exception(error.value))


def test_azure_stream_errors_hide_signature(azurite):
    is_expired = threading.Event()
    with run_proxy(azurite, lambda _: (403, b"", {}) if is_expired.is_set() else None) as proxy:
        path = StoragePath.from_uri(proxy.create_uri())
        path.write_bytes(b"data")
        with pytest.raises(OSError, match="sig=REDACTED"), path.open_input_file() as file:
            is_expired.set()
            file.read(4)
        is_expired.clear()
        with pytest.raises(OSError, match="sig=REDACTED"), path.open_output_stream() as file:
            is_expired.set()
            file.write(bytes(MAX_PENDING_BYTES))


@pytest.mark.parametrize("arguments", [(), (5,)], ids=["message", "errno"])
def test_translate_system_errors_hides_secrets_in_cause(arguments):
    with pytest.raises(SparkvecError) as error, translate_system_errors():
        raise OSError(*arguments, f"https://host/a?sig={SIGNATURE}")
    assert SIGNATURE not in "".join(traceback.format_exception(error.value))
