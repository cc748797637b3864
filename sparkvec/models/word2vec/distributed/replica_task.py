"""One replica's round of Skip-gram or CBOW: load its rows, train them, and write the result."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkvec.backends.cancellation import get_cancellation_event, raise_if_cancelled
from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore, ShardRows
from sparkvec.models.word2vec.distributed.shard_files import select_used_rows
from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.kernels.replica_training import ReplicaModel, allocate_replica_matrix, train_buffers
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.numerics.layout import Int64Array
from sparkvec.numerics.quantization import QuantizedRows, add_quantized_rows, quantize_rows
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.progress_reporting import EpochLosses, ProgressReporter, ReplicaResult, add_losses

MAX_TRANSFER_THREAD_COUNT = 4  # of a replica; each holds a few copies of a shard

type BroadcastRows = dict[Matrix, QuantizedRows]  # of one shard


def _read_row_tables(reader: ArrayFileReader, word_ids: Int64Array) -> RowTables:
    if "logit_offsets" in reader.names:
        return RowTables(*(reader.read_rows(name, word_ids) for name in RowTables._fields))
    ones = np.ones(len(word_ids), np.float32)  # format 1 has uniform rates and no offsets
    return RowTables(reader.read_array("trainable_mask"), ones, ones, np.zeros_like(ones))


class _ReplicaRows:
    """The rows that a replica uses in a round, and their transfer from and to the parameter shards."""

    def __init__(self, store: ParameterStore, replica_index: int, thread_count: int) -> None:
        self._store = store
        self._replica_index = replica_index
        self._thread_count = min(thread_count, MAX_TRANSFER_THREAD_COUNT, len(store.word_shards))
        all_rows = {matrix: slice(0, row_count) for matrix, row_count in store.spec.row_counts.items()}
        self._masks = store.read_usage_masks(replica_index, all_rows)
        self.ids = {matrix: select_used_rows(masks, store.round_offset) for matrix, masks in self._masks.items()}
        self.matrices = {
            matrix: allocate_replica_matrix(len(ids), store.spec.dim, thread_count) for matrix, ids in self.ids.items()
        }

    def map_shards[R](self, function: Callable[[int], R]) -> list[R]:
        cancellation_event = get_cancellation_event()

        def process_shard(shard_index: int) -> R:
            raise_if_cancelled(cancellation_event)
            return function(shard_index)

        with ThreadPoolExecutor(self._thread_count) as pool:
            return list(pool.map(process_shard, self._store.shard_indices))

    def _view_shard(self, shard_index: int, column_count: int | None = None) -> dict[Matrix, ShardRows]:
        """Views of the rows in use that belong to a shard. Without `column_count`, they include their padding."""
        views = {}
        for matrix, ids in self.ids.items():
            rows = self._store.get_shard_rows(matrix, shard_index)
            local_rows = slice(*ids.searchsorted([rows.start, rows.stop]))
            views[matrix] = ShardRows(ids[local_rows] - rows.start, self.matrices[matrix][local_rows, :column_count])
        return views

    def read_stored_shard(self, shard_index: int) -> None:
        self._store.load_rows(shard_index, self._view_shard(shard_index, self._store.spec.dim))

    def write_stored_shard(self, job_directory: StoragePath, shard_index: int) -> StoragePath:
        store = self._store
        arrays: dict[str, NDArray[Any]] = {}
        for matrix, rows in self._view_shard(shard_index, store.spec.dim).items():
            masks = self._masks[matrix][store.get_shard_rows(matrix, shard_index)]
            arrays |= store.encode_rows(matrix, rows, masks, store.round_offset + 1)
        return write_arrays(job_directory, arrays)

    def read_broadcast_shard(self, shard_index: int) -> BroadcastRows:
        """Load the rows that the last merge wrote for this replica. Returns them, as the base of the deltas."""
        broadcast_index = self._store.get_broadcast_index(self._replica_index)
        with ArrayFileReader(self._store.files.broadcast[shard_index]) as reader:
            bases = {matrix: reader.read_array(f"{matrix}_{broadcast_index}") for matrix in self.ids}
        for matrix, rows in self._view_shard(shard_index).items():
            add_quantized_rows(bases[matrix], 1.0, rows.values)
        return bases

    def write_deltas(self, bases: Sequence[BroadcastRows], job_directory: StoragePath) -> list[StoragePath]:
        """Of n files, file i has the shards whose index is i modulo n. It overwrites the rows."""

        def iter_deltas(file_index: int) -> Iterator[tuple[str, QuantizedRows]]:
            for shard_index in range(file_index, len(bases), self._thread_count):
                for matrix, rows in self._view_shard(shard_index).items():
                    add_quantized_rows(bases[shard_index][matrix], -1.0, rows.values)
                    yield f"{matrix}_{shard_index}", quantize_rows(rows.values, self._store.spec.dim)

        with ThreadPoolExecutor(self._thread_count) as pool:
            return list(pool.map(partial(write_arrays, job_directory), map(iter_deltas, range(self._thread_count))))


def train_replica(
    store: ParameterStore,
    schedule: Schedule,
    steps: range,
    thread_count: int,
    job_directory: StoragePath,
    replica_index: int,
) -> ReplicaResult:
    """A single replica reads and writes the shards' files. One of several reads a broadcast, and writes deltas."""
    reporter = ProgressReporter(job_directory, replica_index)
    rows = _ReplicaRows(store, replica_index, thread_count)
    if store.files.broadcast:
        bases = rows.map_shards(rows.read_broadcast_shard)
    else:
        rows.map_shards(rows.read_stored_shard)
    losses: EpochLosses = {}
    if len(word_ids := rows.ids[Matrix.INPUT]):
        with store.open_tables() as reader:
            keep_thresholds = reader.read_rows("keep_thresholds", word_ids)
            row_tables = _read_row_tables(reader, word_ids)
            feature_tables = store.read_feature_tables(reader, word_ids) if Matrix.FEATURE in rows.ids else None
        for target_table, buffers in store.list_passes(schedule, steps, replica_index, word_ids):
            sampler = store.spec.create_sampler(keep_thresholds, target_table)
            model = ReplicaModel(store.spec, rows.matrices, sampler, row_tables, feature_tables)
            add_losses(losses, train_buffers(schedule, model, buffers, steps, replica_index, thread_count, reporter))
    if store.files.broadcast:
        return ReplicaResult(rows.write_deltas(bases, job_directory), losses)
    return ReplicaResult(rows.map_shards(partial(rows.write_stored_shard, job_directory)), losses)
