"""Reading the vectors of a run directory.

Its subwords, phrases and output vectors are opened on first use. A small matrix is read when it is opened, and the
rows of a large one are read on demand.
"""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.training_corpus import TRAINING_CORPORA_KEY, TrainingCorpus
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource
from sparkvec.storage.array_file import read_arrays
from sparkvec.storage.paths import PathLike, StoragePath
from sparkvec.vectors.io.file_snapshot import FileSnapshot
from sparkvec.vectors.io.parquet import concatenate_counts, concatenate_keys
from sparkvec.vectors.io.parquet_matrix import ParquetMatrix
from sparkvec.vectors.model import Deferred, Vectors
from sparkvec.vectors.row_store import freeze_array
from sparkvec.vectors.subwords import SubwordTable
lazy from sparkvec.corpus.phrases.joining import read_phrases

MODEL_PHRASES_DIRECTORY = "model_phrases"  # The vectors keep a copy, since `phrases/` is replaced with the vocabulary.
MAX_RESIDENT_VALUES = 1 << 26  # 256 MB; a larger matrix stays in its files


class _RunFiles:
    """The parts of one run's model. With `eager`, large matrices are read into memory too."""

    def __init__(self, run: RunReader, top: int | None, eager: bool, owner: object = None) -> None:
        self._settings = run.get_settings("vectors")
        self._settings.pop(TRAINING_CORPORA_KEY, None)
        self._training_corpora = TrainingCorpus.list_from_stage(run.get_stage("vectors"))
        self._top = top
        self._eager = eager
        directories = ("vectors", "output_vectors", "subword_vectors", "global_parameters", MODEL_PHRASES_DIRECTORY)
        self._snapshots = {
            name: FileSnapshot(files, owner) for name in directories if (files := run.list_files("vectors", name))
        }
        if "vectors" not in self._snapshots:
            raise SparkvecError(f"The manifest of {run.root} lists no files under vectors/. Restore it from a copy.")

    def _read_if_small(self, matrix: ParquetMatrix) -> RowSource:
        return matrix[:] if self._eager or len(matrix) * matrix.shape[1] <= MAX_RESIDENT_VALUES else matrix

    def _open_vectors(self, snapshot: FileSnapshot, **parts: Any) -> Vectors:
        directory = snapshot.files[0].parent
        if not len(matrix := ParquetMatrix(snapshot, "word", self._top)):
            raise SparkvecError(f"There are no vectors in {directory}.")

        def read_keys() -> pa.Array:
            return concatenate_keys(matrix.read_column("word"), directory)

        def read_counts() -> Int64Array | None:
            return concatenate_counts(matrix.read_column("count"))

        if (rows := self._read_if_small(matrix)) is matrix:
            vectors = Vectors(read_keys, rows, read_counts, self._settings, **parts)
        else:
            vectors = Vectors(read_keys(), freeze_array(rows), read_counts(), self._settings, **parts)
        vectors.training_corpora = self._training_corpora
        return vectors

    def _defer_read[T](self, directory: str, read: Callable[[FileSnapshot], T]) -> Deferred[T]:
        if not (snapshot := self._snapshots.get(directory)):
            return None
        return read(snapshot) if self._eager else partial(read, snapshot)

    def _open_subword_table(self, snapshot: FileSnapshot) -> SubwordTable:
        matrix = ParquetMatrix(snapshot, "bucket")
        bucket_count = self._settings["buckets"]
        buckets = np.concatenate([np.empty(0, np.int32), *map(to_numpy, matrix.read_column("bucket"))])
        if len(buckets) and ((np.diff(buckets) <= 0).any() or buckets[0] < 0 or buckets[-1] >= bucket_count):
            directory = snapshot.files[0].parent
            raise SparkvecError(f"{directory} is corrupt: 'bucket' must ascend from 0 to {bucket_count - 1}.")
        rows = self._read_if_small(matrix) if len(matrix) else matrix[:].reshape(0, self._settings["dim"])
        return SubwordTable(buckets, rows, self._settings["min_ngram"], self._settings["max_ngram"], bucket_count)

    def open_output_vectors(self) -> Vectors | None:
        if "output_vectors" not in self._snapshots:
            return None
        vectors = self._open_vectors(self._snapshots["output_vectors"])
        snapshot = self._snapshots.get("global_parameters")
        if snapshot and (mean := snapshot.read_file(read_arrays).get("embedding_mean")) is not None:
            vectors.settings["embedding_mean"] = mean.tolist()  # It recovers the input vectors from their sums.
        return vectors

    def open_vectors(self) -> Vectors:
        return self._open_vectors(
            self._snapshots["vectors"],
            subwords=self._defer_read("subword_vectors", self._open_subword_table),
            output_vectors=self._defer_read("output_vectors", lambda _: self.open_output_vectors()),
            phrases=self._defer_read(MODEL_PHRASES_DIRECTORY, lambda snapshot: snapshot.read_file(read_phrases)),
        )


def read_output_vectors(run: RunReader, top: int | None, eager: bool) -> Vectors | None:
    """The first `top` output vectors of `run`, or None if it did not keep them."""
    return _RunFiles(run, top, eager).open_output_vectors()


def read_run(run: RunReader, top: int | None, eager: bool) -> Vectors:
    """The first `top` vectors of `run`. With `eager`, the result does not depend on the run's files."""
    if "vectors" not in run.stages and run.manifest.pending and run.manifest.pending.checkpoint:
        raise SparkvecError(
            f"{run.root} holds no finished vectors: its training is running, or was interrupted. Run its command again "
            "to finish it. To query the unfinished model, use sparkvec.load_checkpoint, or --checkpoint with `similar` "
            "or `evaluate`."
        )
    return _RunFiles(run, top, eager).open_vectors()


class _DirectoryOwner:
    """Deletes `directory` when it is garbage-collected, or at exit. A pickled or forked copy deletes nothing."""

    def __init__(self, directory: StoragePath) -> None:
        process_id = os.getpid()

        def delete_directory() -> None:
            with suppress(OSError):
                if os.getpid() == process_id:
                    directory.delete()

        self.delete_directory = weakref.finalize(self, delete_directory)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()


def load_trained_run(directory: PathLike, is_temporary: bool = False) -> Vectors:
    """The model that was just trained in `directory`. Only its large matrices still depend on the run's files.

    With `is_temporary`, `directory` is deleted as soon as nothing depends on it.
    """
    run = RunReader.try_open(directory)
    assert run
    owner = _DirectoryOwner(run.root) if is_temporary else None
    vectors = _RunFiles(run, None, False, owner).open_vectors()
    parts = [vectors, vectors.output_vectors, vectors.subwords]
    _ = vectors.phrases  # Read them before the directory can be deleted.
    if owner and not any(isinstance(part.row_source, LazyMatrix) for part in parts if part):
        owner.delete_directory()
    return vectors
