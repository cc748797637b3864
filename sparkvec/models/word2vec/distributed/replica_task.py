"""One replica's round of Skip-gram or CBOW."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from numpy.typing import NDArray

from sparkvec.backends.cancellation import get_cancellation_event, raise_if_cancelled
from sparkvec.models.word2vec.distributed.shard_files import (
    MAX_TRANSFER_THREAD_COUNT,
    iter_stored_rows,
    route_rows,
    select_used_rows,
)
from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.distributed.working_sets import ReplicaPartition
from sparkvec.models.word2vec.kernels.replica_training import ReplicaModel, allocate_replica_matrix, train_buffers
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.numerics.quantization import QuantizedRows, add_quantized_rows, quantize_rows
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.progress_reporting import EpochLosses, ProgressReporter, ReplicaResult


class _ReplicaRows:
    """The rows that a replica uses in a round, and their transfer from and to the row blocks."""

    def __init__(self, config: Word2VecTaskConfig, replica_index: int, thread_count: int) -> None:
        self._config, self._replica_index = config, replica_index
        self._thread_count = min(thread_count, MAX_TRANSFER_THREAD_COUNT, len(config.row_blocks))
        self._masks = config.read_usage_masks(replica_index)
        self.ids = {name: select_used_rows(masks, config.slot) for name, masks in self._masks.items()}
        self.matrices = {
            name: allocate_replica_matrix(len(ids), config.spec.dim, thread_count) for name, ids in self.ids.items()
        }

    def map_blocks[R](self, function: Callable[[int], R]) -> list[R]:
        cancellation_event = get_cancellation_event()

        def process_block(block_index: int) -> R:
            raise_if_cancelled(cancellation_event)
            return function(block_index)

        with ThreadPoolExecutor(self._thread_count) as pool:
            return list(pool.map(process_block, range(len(self._config.row_blocks))))

    def _slice_block(self, name: str, block_index: int) -> tuple[Int64Array, Float32Array]:
        """The ids within the block of its rows in use, and a view of those padded rows."""
        rows = self._config.get_block_rows(name, block_index)
        local_rows = slice(*self.ids[name].searchsorted([rows.start, rows.stop]))
        return self.ids[name][local_rows] - rows.start, self.matrices[name][local_rows]

    def read_stored_block(self, block_index: int) -> None:
        config, blocks = self._config, {name: self._slice_block(name, block_index) for name in self.ids}
        if not config.usage_files:
            for (_, rows), values in zip(blocks.values(), config.read_block(block_index), strict=True):
                rows[:, : config.spec.dim] = values
            return
        slots = range(config.slot, config.slot + 1)
        for name, stored_ids, values in iter_stored_rows(config.get_block_files(block_index), list(blocks), slots):
            assert not isinstance(stored_ids, slice), "the window began by routing every row"
            ids, rows = blocks[name]
            rows[ids.searchsorted(stored_ids), : config.spec.dim] = values

    def write_stored_block(self, job_directory: StoragePath, block_index: int) -> StoragePath:
        config = self._config
        arrays: dict[str, NDArray[Any]] = {}
        for name in self.ids:
            ids, rows = self._slice_block(name, block_index)
            rows, masks = rows[:, : config.spec.dim], self._masks[name][config.get_block_rows(name, block_index)]
            arrays |= route_rows(name, ids, rows, masks, config.slot + 1) if config.usage_files else {name: rows}
        return write_arrays(job_directory, arrays)

    def read_broadcast_block(self, files: Sequence[StoragePath], block_index: int) -> dict[str, QuantizedRows]:
        """Load the rows that the last merge wrote for this replica. Returns them, as the base of the deltas."""
        recipient = self._replica_index if self._config.usage_files else 0
        with ArrayFileReader(files[block_index]) as reader:
            bases = {name: reader.read_array(f"{name}_{recipient}") for name in self.ids}
        for name, base in bases.items():
            add_quantized_rows(base, 1.0, self._slice_block(name, block_index)[1])
        return bases

    def write_deltas(self, bases: Sequence[dict[str, QuantizedRows]], job_directory: StoragePath) -> list[StoragePath]:
        """Of n files, file i has the blocks whose index is i modulo n. It overwrites the rows."""

        def iter_deltas(file_index: int) -> Iterator[tuple[str, QuantizedRows]]:
            for block_index in range(file_index, len(bases), self._thread_count):
                for name, base in bases[block_index].items():
                    _, rows = self._slice_block(name, block_index)
                    add_quantized_rows(base, -1.0, rows)
                    yield f"{name}_{block_index}", quantize_rows(rows, self._config.spec.dim)

        with ThreadPoolExecutor(self._thread_count) as pool:
            return list(pool.map(partial(write_arrays, job_directory), map(iter_deltas, range(self._thread_count))))


def train_replica(
    config: Word2VecTaskConfig,
    broadcast_files: Sequence[StoragePath],
    steps: range,
    thread_count: int,
    job_directory: StoragePath,
    replica_index: int,
) -> ReplicaResult:
    """A single replica reads and writes the block files. One of several reads `broadcast_files`, and writes deltas."""
    reporter, rows = ProgressReporter(job_directory, replica_index), _ReplicaRows(config, replica_index, thread_count)
    if broadcast_files:
        bases = rows.map_blocks(partial(rows.read_broadcast_block, broadcast_files))
    else:
        rows.map_blocks(rows.read_stored_block)
    losses: EpochLosses = {}
    if len(word_ids := rows.ids["input"]):
        partition = ReplicaPartition(config, steps, replica_index, word_ids)
        spec = config.spec._replace(vocabulary_size=len(word_ids))
        if "ngram" in rows.ids:
            spec = spec._replace(ngram_row_count=len(rows.ids["ngram"]))
        tables = partition.read_tables()
        for sampler, buffers in partition.list_parts():
            model = ReplicaModel(spec, rows.matrices, sampler, *tables)
            part_losses = train_buffers(config, model, buffers, steps, replica_index, thread_count, reporter)
            for epoch, (loss_sum, term_count) in part_losses.items():
                previous_sum, previous_count = losses.get(epoch, (0.0, 0))
                losses[epoch] = (previous_sum + loss_sum, previous_count + term_count)
    if broadcast_files:
        return ReplicaResult(rows.write_deltas(bases, job_directory), losses)
    return ReplicaResult(rows.map_blocks(partial(rows.write_stored_block, job_directory)), losses)
