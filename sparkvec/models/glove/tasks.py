"""One replica's round of GloVe: the entries of one partition of words and one partition of contexts."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkvec.errors import DivergedError
from sparkvec.models.glove.kernels import (
    BIAS_ACCUMULATOR_COLUMN,
    RATE_SCALE_COLUMN,
    SAVED_STATE_COLUMN_COUNT,
    VECTOR_ACCUMULATOR_COLUMN,
    build_training_kernel,
    get_row_length,
    update_squared_norms,
)
from sparkvec.models.glove.partitioning import MatrixPartitioning
from sparkvec.numerics.layout import Float32Array, Int32Array, Int64Array, allocate_aligned_matrix, get_row_stride
from sparkvec.numerics.rng import RngPurpose, derive_rng_key, fill_uniform
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.progress_reporting import EpochLosses, ProgressReporter, ReplicaResult

ROWS_PER_CHUNK = 1 << 15  # in one array of a partition's file
ENTRIES_PER_BATCH = 1 << 16
MAX_OPEN_FILE_COUNT = 4  # for each thread
DIVERGENCE_LOSS_THRESHOLD = 1e3  # an untrained model would need log X = 45 for this mean loss


@dataclass(frozen=True)
class GloveTaskConfig:
    """What all tasks of a round share.

    A partition's file holds its rows in id order, in chunks. Each row is the vector, then the saved state columns.
    """

    partitioning: MatrixPartitioning
    submatrix_files: Sequence[StoragePath]
    dim: int
    rate: float
    x_max: float
    seed: int
    # For the word matrix and the context matrix, a file for each partition; none before the first round.
    parameter_files: tuple[Sequence[StoragePath], Sequence[StoragePath]]

    def read_chunk(
        self, matrix_index: int, partition: int, chunk_index: int, rows: slice = slice(None)
    ) -> Float32Array:
        if self.parameter_files[matrix_index]:
            with ArrayFileReader(self.parameter_files[matrix_index][partition]) as reader:
                return reader.read_array(f"rows_{chunk_index}", rows)
        ids = self.partitioning.get_word_ids(partition)[chunk_index * ROWS_PER_CHUNK :][:ROWS_PER_CHUNK]
        values = np.zeros((len(ids), self.dim + SAVED_STATE_COLUMN_COUNT), np.float32)
        rng_key = derive_rng_key(self.seed, matrix_index, RngPurpose.GLOVE_INITIALIZATION)
        fill_uniform(values, self.dim, ids.start, ids.step, 0.5 / self.dim, rng_key)
        values[:, self.dim :][:, [VECTOR_ACCUMULATOR_COLUMN, BIAS_ACCUMULATOR_COLUMN, RATE_SCALE_COLUMN]] = 1
        return values

    def read_shard(self, row_ranges: Sequence[slice], is_sum: bool, range_index: int) -> Iterator[Float32Array]:
        """For the ids `row_ranges[range_index]`, yield w + w̃ if `is_sum`, else w; then yield w̃."""
        ids = row_ranges[range_index]
        partition_count = self.partitioning.partition_count
        matrices = np.empty((2, ids.stop - ids.start, self.dim), np.float32)
        for matrix_index, partition in np.ndindex(2, partition_count):
            # The partition's rows `start` to `stop` are among `ids`.
            start = len(range(partition, ids.start, partition_count))
            stop = len(range(partition, ids.stop, partition_count))
            destination = matrices[matrix_index, (partition - ids.start) % partition_count :: partition_count]
            for offset in range(start - start % ROWS_PER_CHUNK, stop, ROWS_PER_CHUNK):
                rows = slice(max(start - offset, 0), stop - offset)
                chunk = self.read_chunk(matrix_index, partition, offset // ROWS_PER_CHUNK, rows)
                destination[max(offset - start, 0) :][: len(chunk)] = chunk[:, : self.dim]
        yield matrices[0] + matrices[1] if is_sum else matrices[0]
        yield matrices[1]


def _split_row_indices(partitioning: MatrixPartitioning, partition: int) -> list[Int64Array]:
    """The local row indices of each chunk."""
    row_indices = partitioning.get_local_row_indices(partition)
    return np.split(row_indices, range(ROWS_PER_CHUNK, len(row_indices), ROWS_PER_CHUNK))


def _get_state_columns(dim: int) -> slice:
    """The columns of a replica's matrix that hold the saved state."""
    return slice(get_row_stride(dim), get_row_stride(dim) + SAVED_STATE_COLUMN_COUNT)


def _load_partition(config: GloveTaskConfig, matrix_index: int, partition: int) -> Float32Array:
    matrix = allocate_aligned_matrix(config.partitioning.rows_per_partition, get_row_length(config.dim))
    for chunk_index, rows in enumerate(_split_row_indices(config.partitioning, partition)):
        values = config.read_chunk(matrix_index, partition, chunk_index)
        matrix[rows, : config.dim] = values[:, : config.dim]
        matrix[rows, _get_state_columns(config.dim)] = values[:, config.dim :]
    update_squared_norms(matrix, config.dim)
    return matrix


def _write_partition(
    config: GloveTaskConfig, job_directory: StoragePath, matrix: Float32Array, partition: int
) -> StoragePath:
    chunks = (
        (f"rows_{index}", np.hstack([matrix[rows, : config.dim], matrix[rows, _get_state_columns(config.dim)]]))
        for index, rows in enumerate(_split_row_indices(config.partitioning, partition))
    )
    return write_arrays(job_directory, chunks)


def _train_submatrix(config: GloveTaskConfig, matrices: list[Float32Array], rate: float, entries: Int32Array) -> float:
    train_batch = build_training_kernel(get_row_stride(config.dim))
    loss = 0.0
    for start in range(0, len(entries), ENTRIES_PER_BATCH):
        batch = entries[start : start + ENTRIES_PER_BATCH]
        log_counts = batch[:, 2].copy().view(np.float32)
        weights = np.exp(0.75 * np.minimum(log_counts - np.float32(np.log(config.x_max)), 0))
        loss += train_batch(batch, log_counts, weights, *matrices, rate, config.dim)
    return loss


def _check_mean_loss(config: GloveTaskConfig, epoch: int, loss_sum: float, entry_count: float) -> float:
    """Return the mean loss, or raise if it shows divergence."""
    if not loss_sum <= DIVERGENCE_LOSS_THRESHOLD * (entry_count + 100):
        raise DivergedError.from_rate(config.rate, epoch)
    return loss_sum / max(entry_count, 1)


class _SubmatrixReader(ExitStack):
    """Reads submatrices for one thread. The last files stay open, since parsing a file's index holds the GIL."""

    def __init__(self, config: GloveTaskConfig) -> None:
        super().__init__()
        self._config = config
        self._readers: dict[int, ArrayFileReader] = {}

    def read_submatrix(self, word_strip: int, context_strip: int) -> Int32Array:
        file_index, index_in_file = self._config.partitioning.locate_submatrix(word_strip, context_strip)
        if file_index not in self._readers:
            if len(self._readers) == MAX_OPEN_FILE_COUNT:
                self.close()
                self._readers.clear()
            reader = ArrayFileReader(self._config.submatrix_files[file_index])
            self._readers[file_index] = self.enter_context(reader)
        return self._readers[file_index].read_array(f"block_{index_in_file}")


class SubmatrixScheduler:
    """Runs a sequence of diagonals on several threads, without a barrier between diagonals.

    Diagonal d pairs word strip i with context strip (i + `shifts[d]`) mod `strip_count`.

    A thread keeps its word strips, whose rows then stay in its core's cache. It waits only for the one context strip
    that it needs next. Each strip is trained in diagonal order, so the result does not depend on the threads.
    """

    def __init__(self, shifts: Sequence[int], strip_count: int, thread_count: int) -> None:
        self._shifts = shifts
        self._strip_count = strip_count
        self._thread_count = thread_count
        self._next_diagonals = [0] * strip_count  # by context strip
        self._conditions = [threading.Condition() for _ in range(strip_count)]
        self._is_aborted = False

    def iter_submatrices(self, thread_index: int) -> Iterator[tuple[int, int, int]]:
        """Yield each submatrix's diagonal, word strip and context strip. The thread holds both until the next one."""
        for diagonal_index, shift in enumerate(self._shifts):
            for word_strip in range(thread_index, self._strip_count, self._thread_count):
                context_strip = (word_strip + shift) % self._strip_count
                condition = self._conditions[context_strip]
                with condition:
                    while self._next_diagonals[context_strip] < diagonal_index and not self._is_aborted:
                        condition.wait()
                if self._is_aborted:
                    return
                yield diagonal_index, word_strip, context_strip
                with condition:
                    self._next_diagonals[context_strip] += 1
                    condition.notify_all()

    @contextmanager
    def abort_on_error(self) -> Iterator[None]:
        """An exception ends `iter_submatrices` on every thread, since this one will not release its strips."""
        try:
            yield
        except BaseException:
            self._is_aborted = True
            for condition in self._conditions:
                with condition:
                    condition.notify_all()
            raise


def train_partition_pair(
    config: GloveTaskConfig,
    epochs: range,
    progress_range: tuple[float, float],
    thread_count: int,
    job_directory: StoragePath,
    word_partition: int,
    context_partition: int,
) -> ReplicaResult:
    """Train the fraction `progress_range` of the run, over the whole of which the rate falls linearly to zero.

    Submatrices on one diagonal share no row, so threads train them concurrently, and the result is deterministic.
    """
    partitions = (word_partition, context_partition)
    strip_count = config.partitioning.strip_count
    reporter = ProgressReporter(job_directory, word_partition)
    start_progress, end_progress = progress_range
    rngs = (np.random.default_rng([config.seed, epoch, RngPurpose.GLOVE_STRIP_ORDER]) for epoch in epochs)
    shifts = [shift for rng in rngs for shift in rng.permutation(strip_count).tolist()]
    scheduler = SubmatrixScheduler(shifts, strip_count, thread_count)
    totals = np.zeros((len(epochs), 2, strip_count))  # the summed loss and the entry count of each word strip

    def train_submatrices(matrices: list[Float32Array], thread_index: int) -> None:
        with scheduler.abort_on_error(), _SubmatrixReader(config) as reader:
            for diagonal_index, word_strip, context_strip in scheduler.iter_submatrices(thread_index):
                submatrix = reader.read_submatrix(
                    word_partition * strip_count + word_strip, context_partition * strip_count + context_strip
                )
                epoch_index, index_in_epoch = divmod(diagonal_index, strip_count)
                midpoint = (epoch_index + (index_in_epoch + 0.5) / strip_count) / len(epochs)
                rate = config.rate * (1 - start_progress - midpoint * (end_progress - start_progress))
                loss = _train_submatrix(config, matrices, rate, submatrix)
                totals[epoch_index, :, word_strip] += (loss, len(submatrix))
                if word_strip == 0:
                    mean_loss = _check_mean_loss(config, epochs[epoch_index], *totals[epoch_index].sum(1))
                    reporter.report_progress((diagonal_index + 1) / len(shifts), mean_loss)

    with ThreadPoolExecutor(thread_count) as pool:
        matrices = list(pool.map(partial(_load_partition, config), range(2), partitions))
        list(pool.map(partial(train_submatrices, matrices), range(thread_count)))
        losses: EpochLosses = {}
        for epoch, (loss_sum, entry_count) in zip(epochs, totals.sum(2).tolist(), strict=True):
            _check_mean_loss(config, epoch, loss_sum, entry_count)
            losses[epoch] = (loss_sum, int(entry_count))
        files = list(pool.map(partial(_write_partition, config, job_directory), matrices, partitions))
    return ReplicaResult(files, losses)
