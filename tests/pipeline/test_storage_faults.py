"""Random command sequences on one directory, each with a storage fault at a random call."""

import itertools
import random
import threading
from contextlib import suppress

import pyarrow.parquet as pq
import pytest
from pyarrow import fs as arrow_fs

import sparkvec
from sparkvec.errors import SparkvecError
from sparkvec.run_directory.reader import RunReader
from sparkvec.storage.paths import StoragePath
from tests.support import snapshot_directory

FAULTS = ("error", "not_found", "kill")
TRAINING_SETTINGS = {"dim": 4, "epochs": 2, "rounds": 2, "threads": 1}


class ProcessKilled(BaseException):
    pass


class FaultyFileSystem:
    """The local file system, with one fault. As on HDFS, a rename first deletes its target.

    `not_found` reports an I/O error as a missing file, as HDFS does. After `kill`, no further call has any effect.
    """

    type_name = "local"

    def __init__(self, fault=None, fault_index=None):
        self._fs, self._lock = arrow_fs.LocalFileSystem(), threading.Lock()
        self._fault, self._fault_index, self.call_count = fault, fault_index, 0

    def __getattr__(self, name):
        def call(path, *arguments, **options):
            with self._lock:
                call_index, self.call_count = self.call_count, self.call_count + 1
            if self._fault == "kill" and call_index >= self._fault_index:
                raise ProcessKilled
            if call_index != self._fault_index:
                return getattr(self._fs, name)(path, *arguments, **options)
            if self._fault == "error":
                raise OSError("injected fault")
            if name == "get_file_info":
                return arrow_fs.FileInfo(path, arrow_fs.FileType.NotFound) if isinstance(path, str) else []
            raise FileNotFoundError("injected fault")

        return call

    def move(self, source, target):
        if self._fs.get_file_info(source).is_file and self._fs.get_file_info(target).is_file:
            self.delete_file(target)
        self.__getattr__("move")(source, target)


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpora")
    for name in "ab":  # of equal sizes, so that their outputs are too
        (directory / name).write_text(f"{name}1 {name}2 {name}3\n" * 9 + "rare word\n" * 2)
    return [directory / name for name in "ab"]


def read_published_state(directory):
    """Check that the manifest describes readable, consistent files. Returns the vectors' identity, if any."""
    reader = RunReader.try_open(directory)
    if not reader or not reader.stages:
        return None
    vocabulary_key = reader.stages["vocab"].cache_key
    words = pq.read_table(reader.list_files("vocab")[0].path)["word"].to_pylist()
    assert ("rare" in words) == (vocabulary_key["min_count"] == 2)
    for name in reader.stages.keys() - {"vectors"}:
        assert reader.stages[name].cache_key.items() >= vocabulary_key.items()
        assert all(file.exists() for file in reader.list_files(name))
    if "cooccurrence" in reader.stages:
        entries = pq.read_table([file.path for file in reader.list_files("cooccurrence")])
        assert set(entries["row"].to_pylist()) == set(range(len(words)))
    if not reader.manifest.publication:
        files = {name for name in snapshot_directory(directory) if not name.startswith("_sparkvec/")}
        assert files - {"manifest.json"} == reader.manifest.get_published_names()
    return identify_vectors(sparkvec.load(directory)) if "vectors" in reader.stages else None


def identify_vectors(vectors):
    return vectors.words, vectors.checksum(), vectors.settings["model"], vectors.settings["min_count"]


@pytest.fixture(scope="module")
def expected_vectors(corpora):
    return {
        (corpus, min_count, model): identify_vectors(
            sparkvec.train(corpus, model=model, min_count=min_count, **TRAINING_SETTINGS)
        )
        for corpus, min_count, model in itertools.product(corpora, (2, 5), ("skipgram", "glove"))
    }


def run_command(file_system, directory, command, corpus, min_count, overwrite):
    root, options = StoragePath(file_system, str(directory)), {"min_count": min_count, "overwrite": overwrite}
    if command in ("vocab", "cooccur"):
        getattr(sparkvec, command)(corpus, root, **options)
    else:
        sparkvec.train(corpus, root, model=command, **options, **TRAINING_SETTINGS)


@pytest.mark.parametrize("seed", range(25))
def test_random_commands_with_faults_never_lose_vectors(tmp_path, corpora, expected_vectors, seed):
    rng, vectors = random.Random(seed), None
    for _ in range(8):
        command = rng.choice(["vocab", "cooccur", "skipgram", "glove"])
        corpus, min_count, overwrite = rng.choice(corpora), rng.choice([2, 5]), rng.random() < 0.7
        new_vectors, has_succeeded = expected_vectors.get((corpus, min_count, command)), False
        with suppress(SparkvecError, ProcessKilled):
            file_system = FaultyFileSystem(rng.choice(FAULTS), rng.randrange(300))
            run_command(file_system, tmp_path, command, corpus, min_count, overwrite)
            has_succeeded = True
        previous_vectors, vectors = vectors, read_published_state(tmp_path)
        if new_vectors and has_succeeded:
            assert vectors == new_vectors
        else:
            assert vectors in (previous_vectors, new_vectors or previous_vectors)


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_during_replacement_leaves_old_or_new_vectors(tmp_path, corpora, expected_vectors, fault):
    """Each of the last calls of a run is tried, which covers its final checkpoint and its publication."""
    outcomes = [expected_vectors[corpus, 5, "skipgram"] for corpus in corpora]
    run_command(FaultyFileSystem(), tmp_path, "skipgram", corpora[1], 5, True)
    run_command(file_system := FaultyFileSystem(), tmp_path, "skipgram", corpora[0], 5, True)
    for step, fault_index in enumerate(range(file_system.call_count - 80, file_system.call_count), 1):
        corpus = corpora[step % 2]
        with suppress(SparkvecError, ProcessKilled):
            run_command(FaultyFileSystem(fault, fault_index), tmp_path, "skipgram", corpus, 5, True)
        assert read_published_state(tmp_path) in outcomes
        run_command(FaultyFileSystem(), tmp_path, "skipgram", corpus, 5, True)
        assert read_published_state(tmp_path) == outcomes[step % 2]
