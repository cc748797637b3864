"""Giving each thread private copies of the rows whose cache lines the threads would contend for.

A row that is used f times for each position conflicts with the other T − 1 threads in proportion to (T − 1)·f. Rows
above MIN_CONFLICT_FREQUENCY are copied to reserved rows behind their matrix, and each batch's ids are redirected there.
A copy is synchronized after about USES_PER_SYNCHRONIZATION uses. That divides the traffic between cores by as much, and
keeps every copy nearly current, however frequent its row is.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sparkvec.models.word2vec.kernels.batch_trainer import BatchTrainer
from sparkvec.models.word2vec.kernels.losses import RATE_UPDATE_INTERVAL, RowTables
from sparkvec.models.word2vec.kernels.thread_local_kernels import (
    PrivateRows,
    RowCopies,
    create_empty_copies,
    redirect_ids,
    synchronize_all_rows,
    update_step_scales,
)
from sparkvec.models.word2vec.spec import Matrices, Matrix, ModelSpec
from sparkvec.numerics.layout import Float32Array, Int32Array, Int64Array, allocate_aligned_matrix

MAX_PRIVATE_ROW_COUNT = 1024  # for each thread, of each matrix
MIN_CONFLICT_FREQUENCY = 0.01
USES_PER_SYNCHRONIZATION = 16
MAX_TIER = 5  # a row that needs a longer interval stays shared: its stale copies would slow the start of training
PAIR_CURVATURE = 0.01  # of the loss of one input and one target, in a typical direction


class RowSelection(NamedTuple):
    """The rows of one matrix that every thread copies, by descending frequency."""

    ids: Int32Array
    tier_indptr: Int64Array  # as in `RowCopies`
    curvatures: Float32Array  # over one interval, per unit of the learning rate


def count_reserved_rows(row_count: int, thread_count: int) -> int:
    return thread_count * min(row_count, MAX_PRIVATE_ROW_COUNT) if thread_count > 1 else 0


def _include_reserved_rows(matrix: Float32Array) -> Float32Array:
    """`matrix`, followed by the whole rows that remain in the flat buffer of `allocate_aligned_matrix`."""
    buffer = np.asarray(matrix.base)
    stride = matrix.shape[1]
    remainder = buffer[(matrix.ctypes.data - buffer.ctypes.data) // matrix.itemsize :]
    return remainder[: len(remainder) // stride * stride].reshape(-1, stride)


def select_contended_rows(
    used_ids: Int32Array, position_count: int, pairs_per_use: float, rate_scales: Float32Array, thread_count: int
) -> RowSelection:
    """Choose among the rows that `position_count` sampled positions use. `used_ids` has an entry for each use."""
    ids, counts = np.unique(used_ids, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:MAX_PRIVATE_ROW_COUNT]
    frequencies = counts[order] / position_count
    is_selected = frequencies * (thread_count - 1) >= MIN_CONFLICT_FREQUENCY
    is_selected &= frequencies * (RATE_UPDATE_INTERVAL << MAX_TIER) >= USES_PER_SYNCHRONIZATION
    ids = ids[order][is_selected]
    uses_per_tick = frequencies[is_selected] * RATE_UPDATE_INTERVAL
    tiers = np.maximum(np.round(np.log2(USES_PER_SYNCHRONIZATION / uses_per_tick)), 0)
    curvatures = PAIR_CURVATURE * pairs_per_use * uses_per_tick * 2**tiers * rate_scales[ids]
    tier_indptr = tiers.searchsorted(np.arange(tiers.max(initial=-1) + 2))
    return RowSelection(ids, tier_indptr, curvatures.astype(np.float32))


def select_private_rows(
    spec: ModelSpec, trainer: BatchTrainer, matrices: Matrices, thread_count: int
) -> dict[Matrix, RowSelection]:
    """By matrix, from the batch that `trainer` has prepared. A matrix whose rows all stay shared is omitted."""
    position_count = trainer.position_count
    if not position_count or spec.loss == "softmax":  # which uses the same ids for both matrices
        return {}
    context_sizes = trainer.batch.window_stops[:position_count] - trainer.batch.window_starts[:position_count] - 1
    inputs_per_target = 1.0 if spec.is_cbow else float(context_sizes.mean())
    ids = trainer.get_row_ids()
    pairs_per_position = inputs_per_target * len(ids[Matrix.OUTPUT]) / position_count
    selections = {}
    for matrix, pairs_per_use, rate_scales in (
        (Matrix.INPUT, pairs_per_position, trainer.row_tables.input_rate_scales),
        (Matrix.OUTPUT, inputs_per_target, trainer.row_tables.output_rate_scales),
    ):
        selection = select_contended_rows(ids[matrix], position_count, pairs_per_use, rate_scales, thread_count)
        reserved_row_count = len(_include_reserved_rows(matrices[matrix])) - len(matrices[matrix])
        if 0 < thread_count * len(selection.ids) <= reserved_row_count:
            selections[matrix] = selection
    if row_count := len(matrices.get(Matrix.POSITION, ())):  # every window reads them all, and their rate is low
        all_ids = np.arange(row_count, dtype=np.int32)
        selections[Matrix.POSITION] = RowSelection(
            all_ids, np.array([0, 0, row_count]), np.zeros(row_count, np.float32)
        )
    return selections


def extend_row_tables(tables: RowTables, selections: Mapping[Matrix, RowSelection], thread_count: int) -> RowTables:
    """Append the constants of every thread's copies."""
    table_matrices = (Matrix.INPUT, Matrix.INPUT, Matrix.OUTPUT, Matrix.OUTPUT)
    return RowTables._make(
        np.append(table, np.tile(table[selections[matrix].ids], thread_count)) if matrix in selections else table
        for table, matrix in zip(tables, table_matrices, strict=True)
    )


class ThreadModel:
    """The shared matrices as one thread trains them: with its own copies of the selected rows."""

    def __init__(
        self, matrices: Matrices, selections: Mapping[Matrix, RowSelection], thread_index: int, thread_count: int
    ) -> None:
        self._matrices = dict(matrices)
        self._selections = selections
        self._thread_count = thread_count
        self._id_offsets: dict[Matrix, Int32Array] = {}
        self._private_rows = PrivateRows._make(
            self._copy_rows(matrix, thread_index) if matrix in selections else create_empty_copies()
            for matrix in map(Matrix, PrivateRows._fields)
        )

    def _copy_rows(self, matrix: Matrix, thread_index: int) -> RowCopies:
        shared = self._matrices[matrix]
        ids, tier_indptr, _ = self._selections[matrix]
        if matrix is Matrix.POSITION:  # the kernel takes no ids for it, so the copies replace the whole matrix
            copies = self._matrices[matrix] = allocate_aligned_matrix(*shared.shape)
        else:
            self._matrices[matrix] = _include_reserved_rows(shared)
            first_row = len(shared) + thread_index * len(ids)
            copies = self._matrices[matrix][first_row : first_row + len(ids)]
            self._id_offsets[matrix] = np.zeros(ids.max() + 2, np.int32)
            self._id_offsets[matrix][ids] = first_row + np.arange(len(ids)) - ids
        bases = allocate_aligned_matrix(*copies.shape)
        copies[:] = bases[:] = shared[ids]
        return RowCopies(shared, ids, tier_indptr, copies, bases, np.ones(len(ids), np.float32))

    def train_batch(
        self, trainer: BatchTrainer, start_rate: float, end_rate: float, weight_scale: float
    ) -> tuple[float, int]:
        """Train the prepared batch, whose ids it overwrites. The shared matrices then hold all its updates."""
        for matrix, id_offsets in self._id_offsets.items():
            redirect_ids(trainer.get_row_ids()[matrix], id_offsets)
            step_scales = getattr(self._private_rows, matrix).step_scales
            update_step_scales(step_scales, self._selections[matrix].curvatures, start_rate, self._thread_count)
        result = trainer.train_batch(self._matrices, start_rate, end_rate, weight_scale, self._private_rows)
        if self._selections:
            synchronize_all_rows(self._private_rows)
        return result
