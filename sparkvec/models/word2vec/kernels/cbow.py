"""CBOW under a logistic loss. The mean of a word's context predicts it.

One window is a long dependency chain: its mean, its scores, their sigmoid, then the updates, on which the next mean
depends. So a step takes several consecutive windows through each of those phases together.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sparkvec.models.word2vec.kernels.context_means import (
    ContextRows,
    allocate_context_rows,
    apply_position_gradients,
    compute_context_mean,
    update_context_rows,
)
from sparkvec.models.word2vec.kernels.losses import (
    RATE_UPDATE_INTERVAL,
    RowTables,
    compute_logistic_terms,
    prefetch_target,
)
from sparkvec.models.word2vec.kernels.thread_local_kernels import PrivateRows, synchronize_due_rows
from sparkvec.models.word2vec.sampling import NEGATIVE_REUSE_INTERVAL, Batch, Sampler
from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import Float32Array, allocate_aligned_matrix
from sparkvec.numerics.matrix_products import RowLayout, build_row_layout, prefetch_row
from sparkvec.numerics.simd import (
    LANE_COUNT,
    SCORE_LANE_COUNT,
    Tile,
    Vector,
    accumulate_weighted,
    add_scaled,
    create_zeros,
    expand_bitmask,
    fma,
    load,
    load_scaled,
    load_scores,
    pack_scores,
    prefetch_for_read,
    reduce_sum,
    reduce_tile_sums,
    store,
)

WINDOWS_PER_STEP = 4
PREFETCH_DISTANCE = 4  # target groups between a row's prefetch and its use


class CbowWorkspace(NamedTuple):
    """One thread's working memory."""

    context_rows: ContextRows
    errors: Float32Array  # a score vector for each target group of the step: first x·c, then rate·e


def allocate_cbow_workspace(dim: int, max_group_count: int, position_row_count: int) -> CbowWorkspace:
    """For positions that have up to `max_group_count` target groups."""
    errors = allocate_aligned_matrix(1, WINDOWS_PER_STEP * max_group_count * SCORE_LANE_COUNT)
    return CbowWorkspace(allocate_context_rows(dim, WINDOWS_PER_STEP, position_row_count), errors)


@inline
def _compute_scores(means: Float32Array, row: int, outputs: Float32Array, offsets: Tile, layout: RowLayout) -> Vector:
    sums = create_zeros(offsets)
    for d in range(0, layout.padded_dim, LANE_COUNT):
        sums = fma(load(means, row * layout.stride, d), load(outputs, offsets, d), sums)
    return reduce_tile_sums(sums)


@cache
def build_cbow_kernel(
    dim: int, group_size: int, has_position_weights: bool, freeze: bool
) -> Callable[..., tuple[float, int]]:
    """The kernel for one specification. A constant layout and group size let LLVM unroll rows into registers."""
    layout = build_row_layout(dim, 1)
    group_tile = tuple(range(group_size))

    @kernel
    def train_batch(
        batch: Batch,
        position_count: int,
        start_rate: float,
        end_rate: float,
        score_scale: float,
        position_rate_scale: float,
        inputs: Float32Array,
        outputs: Float32Array,
        position_weights: Float32Array,
        row_tables: RowTables,
        sampler: Sampler,
        workspace: CbowWorkspace,
        private_rows: PrivateRows,
    ) -> tuple[float, int]:
        """Returns the summed loss and the number of predictions."""
        loss = 0.0
        lane_losses = expand_bitmask(0)
        prediction_count = 0
        rate = float32(0)
        context_rows, errors = workspace
        indptr = batch.group_indptr
        target_ids = batch.target_ids
        stride = layout.stride
        reuse_distance = NEGATIVE_REUSE_INTERVAL * int64(indptr[1]) * group_size
        for i in range(0, position_count, WINDOWS_PER_STEP):
            if i % RATE_UPDATE_INTERVAL == 0:
                synchronize_due_rows(private_rows, i // RATE_UPDATE_INTERVAL)
                loss += reduce_sum(lane_losses)
                lane_losses = expand_bitmask(0)
                rate = float32(start_rate + (end_rate - start_rate) * i / position_count)
            stop = min(i + WINDOWS_PER_STEP, position_count)
            first_group = int64(indptr[i])
            for j in range(i, stop):
                next_id = int64(batch.word_ids[min(j + sampler.window + WINDOWS_PER_STEP, position_count - 1)])
                prefetch_row(inputs, next_id * stride, stride)
                prefetch_for_read(row_tables.input_rate_scales, next_id, 0)
                compute_context_mean(
                    inputs, position_weights, batch, j, context_rows, j - i, layout, has_position_weights
                )
            for j in range(i, stop):
                for g in range(int64(indptr[j]), int64(indptr[j + 1])):
                    offsets = load_scaled(target_ids, g * group_size, group_tile, stride)
                    scores = _compute_scores(context_rows.means, j - i, outputs, offsets, layout)
                    store(errors, (g - first_group) * SCORE_LANE_COUNT, 0, scores)
            for j in range(i, stop):
                has_context = batch.window_stops[j] - batch.window_starts[j] > 1  # a forward window may have none
                prediction_count += has_context  # branch-free, as is the product that zeroes its weights below
                for g in range(int64(indptr[j]), int64(indptr[j + 1])):
                    ids = load_scaled(target_ids, g * group_size, group_tile, 1)
                    start = (g - first_group) * SCORE_LANE_COUNT
                    logit_offsets = pack_scores(load_scaled(row_tables.logit_offsets, 0, ids, 1))
                    signs = fma(expand_bitmask(batch.label_masks[np.uint64(g)]), 2.0, -1.0)
                    weights = signs * expand_bitmask(batch.valid_masks[np.uint64(g)] * has_context)
                    scores = fma(load_scores(errors, start), score_scale, logit_offsets)
                    e, losses = compute_logistic_terms(scores, weights)
                    store(errors, start, 0, e * rate)
                    lane_losses += losses
            for j in range(i, stop):
                for g in range(int64(indptr[j]), int64(indptr[j + 1])):
                    for index in range((g + PREFETCH_DISTANCE) * group_size, (g + PREFETCH_DISTANCE + 1) * group_size):
                        prefetch_target(outputs, row_tables, target_ids, index, reuse_distance, stride)
                    offsets = load_scaled(target_ids, g * group_size, group_tile, stride)
                    e = load_scaled(errors, (g - first_group) * SCORE_LANE_COUNT, group_tile, 1)
                    for d in range(0, layout.padded_dim, LANE_COUNT):
                        update = load(context_rows.updates, (j - i) * stride, d)
                        update = accumulate_weighted(e, load(outputs, offsets, d), update)
                        store(context_rows.updates, (j - i) * stride, d, update)
            for j in range(i, stop):
                for g in range(int64(indptr[j]), int64(indptr[j + 1])):
                    ids = load_scaled(target_ids, g * group_size, group_tile, 1)
                    offsets = load_scaled(target_ids, g * group_size, group_tile, stride)
                    e = load_scaled(errors, (g - first_group) * SCORE_LANE_COUNT, group_tile, 1)
                    scales = fma(e, load_scaled(row_tables.output_rate_scales, 0, ids, 1), create_zeros(0))
                    for d in range(0, layout.padded_dim, LANE_COUNT):
                        add_scaled(outputs, offsets, d, load(context_rows.means, (j - i) * stride, d), scales)
            for j in range(i, stop):
                update_context_rows(
                    inputs, position_weights, batch, j, row_tables, context_rows, j - i,
                    layout, has_position_weights, freeze,
                )  # fmt: skip
            if has_position_weights and (stop % RATE_UPDATE_INTERVAL == 0 or stop == position_count):
                apply_position_gradients(
                    position_weights, context_rows.position_gradients, position_rate_scale * score_scale
                )
        return loss + reduce_sum(lane_losses), prediction_count

    return train_batch
