"""The model between two rounds: files of parameter shards, and how a replica loads and stores its rows of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy.typing import NDArray

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.shard_files import (
    ALWAYS_USED_MASK,
    ROUNDS_PER_LOOKAHEAD,
    UsageMasks,
    iter_stored_rows,
)
from sparkvec.models.word2vec.schedule import Schedule, ShuffleBuffer, prefetch_buffers
from sparkvec.models.word2vec.spec import Matrix, ModelSpec
from sparkvec.models.word2vec.subwords.composition import FeatureArray, FeatureTables
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.numerics.rng import derive_rng_key, fill_uniform
from sparkvec.storage.array_file import ArrayFileReader
from sparkvec.storage.paths import StoragePath

# A sampler's target table, and the token blocks to train with it.
type TrainingPass = tuple[NDArray[np.uint64], Iterator[ShuffleBuffer]]


class StoreFiles(NamedTuple):
    """The files of a checkpoint. The fields name its directories."""

    sampling_tables: Sequence[StoragePath]
    model: Sequence[StoragePath] = ()  # for each generation from the oldest, a file for each shard; none at first
    usage: Sequence[StoragePath] = ()  # with working sets, each replica's masks for the current lookahead
    broadcast: Sequence[StoragePath] = ()  # with several replicas, for each shard, their rows for the next round
    curvature: Sequence[StoragePath] = ()  # with the adaptive merge, what the last round selected


class ShardRows(NamedTuple):
    """Some rows of one matrix in one shard."""

    ids: Int64Array  # ascending, from the start of the shard
    values: Float32Array


@dataclass(frozen=True)
class ParameterStore(ABC):
    """An immutable view of a checkpoint's files, which tasks receive. A subclass decides which rows a replica holds."""

    spec: ModelSpec
    word_shards: Sequence[slice]  # the word ids of each shard
    seed: int
    initial_scale: float
    files: StoreFiles
    round_offset: int = 0  # of the next round, as a bit index into the usage masks

    @property
    def shard_indices(self) -> range:
        return range(len(self.word_shards))

    @property
    def generation_count(self) -> int:
        return len(self.files.model) // len(self.word_shards)

    def replace_files(self, **files: Sequence[StoragePath]) -> Self:
        return replace(self, files=self.files._replace(**files))

    def open_tables(self) -> ArrayFileReader:
        return ArrayFileReader(self.files.sampling_tables[0])

    def get_shard_rows(self, matrix: Matrix, shard_index: int) -> slice:
        """A shard holds the same fraction of every matrix."""
        words = self.word_shards[shard_index]
        row_count = self.spec.row_counts[matrix]
        return slice(*(word_id * row_count // self.spec.vocabulary_size for word_id in (words.start, words.stop)))

    def get_shard_files(self, shard_index: int) -> Sequence[StoragePath]:
        return self.files.model[shard_index :: len(self.word_shards)]

    def read_shard(
        self, shard_index: int, matrices: Collection[Matrix], round_count: int | None = None
    ) -> dict[Matrix, Float32Array]:
        """The shard's rows of `matrices`. With `round_count`, only those that so many next rounds use are defined."""
        raise_if_cancelled()
        files = self.get_shard_files(shard_index)
        values_by_matrix = {}
        for matrix in matrices:
            rows = self.get_shard_rows(matrix, shard_index)
            values_by_matrix[matrix] = np.empty((rows.stop - rows.start, self.spec.dim), np.float32)
            if not files:
                self._initialize_rows(matrix, rows.start, values_by_matrix[matrix])
        round_offsets = range(self.round_offset, ROUNDS_PER_LOOKAHEAD + 1)[:round_count]
        for matrix, ids, values in iter_stored_rows(files, matrices, round_offsets):
            if ids is None:
                values_by_matrix[matrix] = values
            else:
                values_by_matrix[matrix][ids] = values
        return values_by_matrix

    def read_matrix(self, matrix: Matrix, shard_index: int) -> Float32Array:
        return self.read_shard(shard_index, [matrix])[matrix]

    def _initialize_rows(self, matrix: Matrix, first_row: int, values: Float32Array) -> None:
        dim = self.spec.dim
        if matrix is Matrix.INPUT:
            fill_uniform(values, dim, first_row, 1, self.initial_scale / dim, derive_rng_key(self.seed))
        else:
            values.fill(1 if matrix is Matrix.POSITION else 0)

    def seek_round(self, round_index: int) -> Self:
        """The store whose `files` are the checkpoint before that round."""
        return self

    def look_ahead(self, scan_usage: Callable[[], Sequence[StoragePath]]) -> Self:
        """Return `self` if it knows the next round's rows, else a store with the usage files of `scan_usage()`."""
        return self

    def read_usage_masks(self, replica_index: int, rows: Mapping[Matrix, slice]) -> dict[Matrix, UsageMasks]:
        """The rounds in which the replica uses each of `rows`."""
        return {matrix: np.broadcast_to(ALWAYS_USED_MASK, ids.stop - ids.start) for matrix, ids in rows.items()}

    @abstractmethod
    def load_rows(self, shard_index: int, targets: Mapping[Matrix, ShardRows]) -> None:
        """Read into `targets` the rows that a single replica uses in the next round."""

    @abstractmethod
    def encode_rows(self, matrix: Matrix, rows: ShardRows, masks: UsageMasks, offset: int) -> dict[str, NDArray[Any]]:
        """The arrays that store `rows` for the rounds from the round offset `offset`. `masks` cover the shard."""

    @abstractmethod
    def add_generation(self, files: Sequence[StoragePath]) -> Self:
        """The store after a round that wrote the rows that it used to `files`, one for each shard."""

    @abstractmethod
    def get_broadcast_index(self, replica_index: int) -> int:
        """Replicas with the same index read the same arrays of a broadcast file."""

    @abstractmethod
    def read_feature_tables(self, reader: ArrayFileReader, word_ids: Int64Array) -> FeatureTables:
        """The tables of a replica that holds `word_ids`. They refer to rows by their indices in the replica."""

    @abstractmethod
    def list_passes(self, schedule: Schedule, steps: range, replica_index: int, ids: Int64Array) -> list[TrainingPass]:
        """The replica's partition of `steps`, with each token as an index into the word `ids` that it holds."""


class DenseStore(ParameterStore):
    """Every replica holds the whole model, and every round rewrites it."""

    @override
    def load_rows(self, shard_index: int, targets: Mapping[Matrix, ShardRows]) -> None:
        for matrix, values in self.read_shard(shard_index, targets).items():
            targets[matrix].values[:] = values

    @override
    def encode_rows(self, matrix: Matrix, rows: ShardRows, masks: UsageMasks, offset: int) -> dict[str, NDArray[Any]]:
        return {matrix: rows.values}

    @override
    def add_generation(self, files: Sequence[StoragePath]) -> Self:
        return self.replace_files(model=files)

    @override
    def get_broadcast_index(self, replica_index: int) -> int:
        return 0

    @override
    def read_feature_tables(self, reader: ArrayFileReader, word_ids: Int64Array) -> FeatureTables:
        return FeatureTables(*map(reader.read_array, FeatureArray))

    @override
    def list_passes(self, schedule: Schedule, steps: range, replica_index: int, ids: Int64Array) -> list[TrainingPass]:
        with self.open_tables() as reader:
            return [(reader.read_array("target_table"), prefetch_buffers(schedule.read_buffers(steps, replica_index)))]
