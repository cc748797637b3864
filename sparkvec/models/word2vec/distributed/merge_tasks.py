"""Tasks that update one parameter shard: they merge the replicas' deltas, store the rows, and broadcast them.

The stored rows are float32. Replicas receive rows and return deltas in 16 bits, so a row is never rounded
itself. Neither file holds ids, since the usage masks give them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.models.word2vec.distributed.merge import Curvature, ReplicaDeltas, accumulate_deltas, merge_deltas
from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore, ShardRows
from sparkvec.models.word2vec.distributed.shard_files import ALWAYS_USED_MASK, UsageMasks, select_used_rows
from sparkvec.models.word2vec.spec import Matrices, Matrix
from sparkvec.numerics.layout import Int64Array
from sparkvec.numerics.quantization import quantize_rows
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath

type DeltaFiles = Sequence[Sequence[StoragePath]]  # by replica


@dataclass(frozen=True)
class ShardJob:
    """What the tasks of one job share."""

    store: ParameterStore
    replica_count: int
    validation_rows: Mapping[Matrix, Int64Array]  # these count as used in every round
    model_directory: StoragePath
    exchange_directory: StoragePath


class ShardFiles(NamedTuple):
    model: StoragePath
    broadcast: StoragePath | None  # each replica's rows for the next round
    validation: StoragePath | None = None  # the `ReplicaDeltas` of the validation rows


class _RowUsage(NamedTuple):
    """The usage of one matrix's rows in a shard."""

    replica_masks: list[UsageMasks]
    masks: UsageMasks  # of all replicas and the validation batch
    validation_ids: Int64Array

    def select_rows(self, round_offset: int) -> tuple[Int64Array, Int64Array]:
        """The ids that a round uses, and a map from each of those ids to its index among them."""
        indices = np.cumsum(self.masks >> round_offset & 1, dtype=np.int64) - 1
        return select_used_rows(self.masks, round_offset), indices


class _Shard:
    """One shard's `rows` in memory, with their usage."""

    def __init__(self, job: ShardJob, index: int, rows: Matrices) -> None:
        self._job = job
        self._index = index
        self._rows = rows
        self._row_ranges = {matrix: job.store.get_shard_rows(matrix, index) for matrix in rows}
        all_masks = [job.store.read_usage_masks(replica, self._row_ranges) for replica in range(job.replica_count)]
        self._usage: dict[Matrix, _RowUsage] = {}
        for matrix, row_range in self._row_ranges.items():
            ids = job.validation_rows.get(matrix, np.empty(0, np.int64))
            validation_ids = ids[(ids >= row_range.start) & (ids < row_range.stop)] - row_range.start
            replica_masks = [masks[matrix] for masks in all_masks]
            masks = np.bitwise_or.reduce(replica_masks)
            masks[validation_ids] = ALWAYS_USED_MASK
            self._usage[matrix] = _RowUsage(replica_masks, masks, validation_ids)

    def sum_deltas(self, delta_files: DeltaFiles) -> tuple[dict[Matrix, ReplicaDeltas], StoragePath | None]:
        """The deltas of the rows that the round used, and a file with those of the validation rows."""
        store = self._job.store
        deltas = {}
        indices = {}
        with store.open_tables() as reader:
            for matrix, usage in self._usage.items():
                ids, indices[matrix] = usage.select_rows(store.round_offset)
                base = self._rows[matrix].take(ids, axis=0)
                weights = reader.read_array(f"{matrix}_curvature", self._row_ranges[matrix])[ids]
                deltas[matrix] = ReplicaDeltas(base, np.zeros_like(base), np.zeros(len(ids), np.float32), weights)
        for replica_index, files in enumerate(delta_files):  # in a fixed order, for bitwise reproducible sums
            with ArrayFileReader(files[self._index % len(files)]) as reader:
                for matrix, usage in self._usage.items():
                    ids = select_used_rows(usage.replica_masks[replica_index], store.round_offset)
                    rows = reader.read_array(f"{matrix}_{self._index}")
                    accumulate_deltas(deltas[matrix], indices[matrix][ids], rows)
        if not self._job.validation_rows:
            return deltas, None
        validation_arrays = {
            f"{matrix}_{field}": array[indices[matrix][usage.validation_ids]]
            for matrix, usage in self._usage.items()
            for field, array in deltas[matrix]._asdict().items()
        }
        return deltas, write_arrays(self._job.exchange_directory, validation_arrays)

    def apply_deltas(self, deltas: Mapping[Matrix, ReplicaDeltas], curvatures: Mapping[Matrix, Curvature]) -> None:
        for matrix, usage in self._usage.items():
            ids = select_used_rows(usage.masks, self._job.store.round_offset)
            self._rows[matrix][ids] = merge_deltas(deltas[matrix], self._job.replica_count, curvatures.get(matrix))

    def write_broadcast(self, round_offset: int) -> StoragePath:
        store = self._job.store
        broadcast_indices = sorted(set(map(store.get_broadcast_index, range(self._job.replica_count))))

        def iter_arrays() -> Iterator[tuple[str, NDArray[Any]]]:
            for matrix, usage in self._usage.items():
                ids, indices = usage.select_rows(round_offset)
                rows = quantize_rows(self._rows[matrix].take(ids, axis=0), store.spec.dim)
                for index in broadcast_indices:
                    replica_ids = select_used_rows(usage.replica_masks[index], round_offset)
                    yield f"{matrix}_{index}", rows.take(indices[replica_ids], axis=0)

        return write_arrays(self._job.exchange_directory, iter_arrays())

    def write_rows(self, next_offset: int, is_compacting: bool) -> StoragePath:
        """Write all rows if `is_compacting`, else only those that the round used."""
        store = self._job.store
        arrays: dict[str, NDArray[Any]] = {}
        for matrix, values in self._rows.items():
            masks = self._usage[matrix].masks
            if is_compacting:
                rows = ShardRows(np.arange(len(values)), values)
            else:
                ids = select_used_rows(masks, store.round_offset)
                rows = ShardRows(ids, values.take(ids, axis=0))
            arrays |= store.encode_rows(matrix, rows, masks, next_offset)
        return write_arrays(self._job.model_directory, arrays)


def compact_shard(job: ShardJob, source: ParameterStore, shard_index: int) -> ShardFiles:
    """Rewrite the rows of `source` as one file of `job.store`. Several replicas also get their broadcast."""
    shard = _Shard(job, shard_index, source.read_shard(shard_index, source.spec.row_counts))
    broadcast_file = shard.write_broadcast(job.store.round_offset) if job.replica_count > 1 else None
    return ShardFiles(shard.write_rows(job.store.round_offset, is_compacting=True), broadcast_file)


def write_validation_deltas(job: ShardJob, delta_files: DeltaFiles, shard_index: int) -> StoragePath | None:
    """The `validation` file of `merge_shard`, without the merge."""
    rows = job.store.read_shard(shard_index, job.store.spec.row_counts, round_count=1)
    return _Shard(job, shard_index, rows).sum_deltas(delta_files)[1]


def merge_shard(
    job: ShardJob,
    delta_files: DeltaFiles,
    curvatures: Mapping[Matrix, Curvature],
    shard_index: int,
    *,
    is_compacting: bool,
    is_broadcasting: bool,
) -> ShardFiles:
    """Apply a round's deltas to the shard. A matrix without a curvature is merged by the mean."""
    store = job.store
    # The merge needs this round's rows, and the broadcast needs the next round's.
    rows = store.read_shard(shard_index, store.spec.row_counts, round_count=None if is_compacting else 2)
    shard = _Shard(job, shard_index, rows)
    deltas, validation_file = shard.sum_deltas(delta_files)
    shard.apply_deltas(deltas, curvatures)
    del deltas  # twice the size of the shard
    broadcast_file = shard.write_broadcast(store.round_offset + 1) if is_broadcasting else None
    return ShardFiles(shard.write_rows(store.round_offset + 1, is_compacting), broadcast_file, validation_file)
