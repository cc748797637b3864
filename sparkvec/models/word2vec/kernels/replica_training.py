"""Training one replica's rows on several threads."""

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from itertools import chain
from typing import NamedTuple

from sparkvec.errors import DivergedError
from sparkvec.models.word2vec.kernels.batch_trainer import BatchTrainer
from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.kernels.thread_local_rows import (
    RowSelection,
    ThreadModel,
    count_reserved_rows,
    extend_row_tables,
    select_private_rows,
)
from sparkvec.models.word2vec.sampling import Sampler
from sparkvec.models.word2vec.schedule import Schedule, ShuffleBuffer
from sparkvec.models.word2vec.spec import Matrices, Matrix, ModelSpec
from sparkvec.models.word2vec.subwords.composition import ComposedRows, FeatureTables, SubwordMatrices
from sparkvec.numerics.layout import TOKENS_PER_BLOCK, Float32Array, allocate_aligned_matrix
from sparkvec.numerics.rng import RngPurpose, derive_rng_key
from sparkvec.training.progress_reporting import EpochLosses, ProgressReporter, add_losses

MAX_SAMPLED_TARGET_COUNT = 1 << 19  # from which the rows' frequencies are estimated


class ReplicaModel(NamedTuple):
    """The rows that a replica holds, and their tables. Ids index these rows, and need not be the vocabulary's."""

    spec: ModelSpec
    matrices: Matrices  # from `allocate_replica_matrix`
    sampler: Sampler
    row_tables: RowTables
    feature_tables: FeatureTables | None


def allocate_replica_matrix(row_count: int, dim: int, thread_count: int) -> Float32Array:
    """`row_count` aligned rows of zeros. Their buffer continues with room for each thread's private rows."""
    return allocate_aligned_matrix(row_count + count_reserved_rows(row_count, thread_count), dim)[:row_count]


def _choose_max_batch_size(spec: ModelSpec, thread_count: int) -> int:
    """In token blocks. It bounds a batch's memory, and the time between two progress reports."""
    if spec.loss == "softmax":
        return 1
    max_batch_size = 16 if spec.concurrent_block_count is None else spec.concurrent_block_count // thread_count
    return max(1, min(512 // spec.max_target_count, max_batch_size))


def _split_buffers(
    buffers: Iterable[ShuffleBuffer], max_batch_size: int, thread_count: int
) -> Iterator[tuple[ShuffleBuffer, int, int]]:
    """Each batch's buffer, and its start and stop in the buffer's order."""
    for buffer in buffers:
        block_count = len(buffer.order)
        batch_size = min(max(block_count // (8 * thread_count), 1), max_batch_size)
        for start in range(0, block_count, batch_size):
            yield buffer, start, min(start + batch_size, block_count)


def _sample_private_rows(model: ReplicaModel, buffer: ShuffleBuffer, thread_count: int) -> dict[Matrix, RowSelection]:
    """Select the private rows by their frequency in the first blocks of `buffer`."""
    block_count = max(1, min(MAX_SAMPLED_TARGET_COUNT // (TOKENS_PER_BLOCK * model.spec.max_target_count), 32))
    trainer = BatchTrainer(model.spec, model.sampler, model.row_tables, block_count * TOKENS_PER_BLOCK)
    trainer.prepare_batch(buffer.blocks[buffer.order[:block_count]], derive_rng_key(buffer.buffer_id))
    return select_private_rows(model.spec, trainer, model.matrices, thread_count)


def train_buffers(
    schedule: Schedule,
    replica_model: ReplicaModel,
    buffers: Iterable[ShuffleBuffer],
    steps: range,
    replica_index: int,
    thread_count: int,
    reporter: ProgressReporter,
) -> EpochLosses:
    """Update `replica_model.matrices` in place from `buffers`, the replica's partition of `steps`.

    Threads take batches from one iterator, so none waits for the others at the end of a buffer.
    """
    spec, matrices, sampler, row_tables, feature_tables = replica_model
    max_batch_size = _choose_max_batch_size(spec, thread_count)
    batches = _split_buffers(buffers, max_batch_size, thread_count)
    losses: EpochLosses = {}
    if (first_batch := next(batches, None)) is None:
        return losses
    composed_rows = None
    if feature_tables:
        words = matrices[Matrix.INPUT]
        composed = allocate_replica_matrix(len(words), spec.dim, thread_count)
        bases = allocate_aligned_matrix(len(words), spec.dim)
        subword_matrices = SubwordMatrices(words, matrices[Matrix.FEATURE], composed, bases)
        composed_rows = ComposedRows(feature_tables, subword_matrices, thread_count)
        matrices = {**matrices, Matrix.INPUT: composed}
    selections = {}
    if thread_count > 1:
        selections = _sample_private_rows(replica_model._replace(matrices=matrices), first_batch[0], thread_count)
    row_tables = extend_row_tables(row_tables, selections, thread_count)
    shared_batches = threading.serialize_iterator(chain(iter([first_batch]), batches))
    del first_batch  # which would keep its buffer in memory
    lock = threading.Lock()
    stop_event = threading.Event()

    def train_batches(thread_index: int) -> None:
        trainer = BatchTrainer(spec, sampler, row_tables, max_batch_size * TOKENS_PER_BLOCK)
        model = ThreadModel(matrices, selections, thread_index, thread_count)
        for buffer, start, stop in shared_batches:
            if stop_event.is_set():
                return
            rng_key = derive_rng_key(schedule.seed, replica_index, buffer.buffer_id, start, RngPurpose.WORD2VEC_BATCH)
            trainer.prepare_batch(buffer.blocks[buffer.order[start:stop]], rng_key)
            start_step, end_step = map(buffer.get_global_step, (start, stop))
            rates = schedule.get_learning_rate(start_step), schedule.get_learning_rate(end_step)
            word_ids = trainer.get_row_ids()[Matrix.INPUT]
            with composed_rows.use_words(word_ids, thread_index) if composed_rows else nullcontext():
                loss, prediction_count = model.train_batch(trainer, *rates, schedule.get_weight_scale(end_step))
            if not loss <= 3 * spec.baseline_loss * (prediction_count + 100):
                raise DivergedError.from_rate(schedule.rate, buffer.epoch)
            with lock:
                add_losses(losses, {buffer.epoch: (loss, prediction_count)})
                loss_sum, term_count = losses[buffer.epoch]
                mean_loss = loss_sum / term_count if term_count else math.nan
                reporter.report_progress((end_step - steps.start) / len(steps), mean_loss)

    with ThreadPoolExecutor(thread_count) as pool:
        try:
            for future in as_completed([pool.submit(train_batches, index) for index in range(thread_count)]):
                future.result()
        finally:
            stop_event.set()
    return losses
