"""Skip-gram under a logistic loss, as small matrix products. Each context word's input vector predicts a word.

A *tile* is up to 8 input rows and a list of targets. Each target has a score vector of signed weights, with a lane
for each input.

- With negative sampling, a tile's inputs are 8 consecutive positions. Its positive targets are the words within
  the window of any of them. A lane's weight is the probability that a random radius reaches it, which has less
  variance than drawing the radius. An input whose positive weights sum to n has negatives of total weight
  n·negative_count. The tile shares about (m + 1) / 2 · negative_count samples, where m is the mean of n, and
  each lane's weight makes its total exact.
- With hierarchical softmax, the inputs are a word's context, and the targets are its path.

A tile is trained in steps of at most MAX_TARGETS_PER_STEP targets, which interleave the positives and the negatives.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sparkvec.models.word2vec.kernels.losses import (
    RATE_UPDATE_INTERVAL,
    RowTables,
    compute_logistic_terms,
    prefetch_target,
)
from sparkvec.models.word2vec.kernels.thread_local_kernels import PrivateRows, synchronize_due_rows
from sparkvec.models.word2vec.sampling import NEGATIVE_REUSE_COUNT, NEGATIVE_REUSE_INTERVAL, Batch, Sampler
from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import Float32Array, Int32Array, Int64Array, allocate_aligned_matrix, get_row_stride
from sparkvec.numerics.matrix_products import (
    RowLayout,
    add_weighted_rows,
    build_row_layout,
    compute_dot_products,
    prefetch_row,
)
from sparkvec.numerics.simd import (
    LANE_COUNT,
    SCORE_LANE_COUNT,
    WIDE_LANE_COUNT,
    Vector,
    copysign,
    expand_bitmask,
    fma,
    load,
    load_scores,
    load_wide,
    prefetch_for_read,
    reduce_sum,
    store,
)

INPUTS_PER_TILE = SCORE_LANE_COUNT
MAX_TARGETS_PER_STEP = 20  # more would move an input row too far on stale scores
# A tile that needs more negatives than its positions have reads them this far ahead, where none of its own is reused.
NEGATIVE_SOURCE_DISTANCE = NEGATIVE_REUSE_INTERVAL * NEGATIVE_REUSE_COUNT + INPUTS_PER_TILE
_SECTION_LENGTH = MAX_TARGETS_PER_STEP * SCORE_LANE_COUNT
# These are the offsets of the sections of `step_values`. A step overwrites the first two with the factors of the
# inputs' and of the outputs' updates.
_SCORES, _RATE_SCALES, _WEIGHTS, _LOGIT_OFFSETS = range(0, 4 * _SECTION_LENGTH, _SECTION_LENGTH)


class SkipgramWorkspace(NamedTuple):
    """One thread's working memory."""

    target_indices: Int64Array  # the tile's targets, as indices into `target_ids`
    target_weights: Float32Array  # a score vector for each
    input_offsets: Int64Array
    input_rate_scales: Float32Array
    input_snapshot: Float32Array  # the input rows before the step
    snapshot_offsets: Int64Array
    target_offsets: Int64Array  # of the step's output rows
    step_values: Float32Array  # a score vector for each of those rows, in each of the sections below


def allocate_skipgram_workspace(dim: int, window: int, max_target_count: int) -> SkipgramWorkspace:
    """For tiles whose inputs are each in up to 2·`window` windows of `max_target_count` targets."""
    capacity = 2 * ((2 * window + 2) * max_target_count + MAX_TARGETS_PER_STEP)  # steps are padded to equal lengths
    return SkipgramWorkspace(
        np.zeros(capacity, np.int64),
        allocate_aligned_matrix(1, capacity * SCORE_LANE_COUNT),
        np.zeros(INPUTS_PER_TILE, np.int64),
        np.zeros(INPUTS_PER_TILE, np.float32),
        allocate_aligned_matrix(INPUTS_PER_TILE, dim),
        np.arange(INPUTS_PER_TILE) * get_row_stride(dim),
        np.zeros(MAX_TARGETS_PER_STEP, np.int64),
        allocate_aligned_matrix(1, 4 * _SECTION_LENGTH),
    )


@inline
def _list_positive_targets(
    batch: Batch,
    position_count: int,
    i: int,
    sampler: Sampler,
    targets_per_position: int,
    indices: Int64Array,
    weights: Float32Array,
) -> tuple[int, Vector]:
    """List the words that the tile at position i predicts. Returns their number, and each lane's summed weight."""
    starts = batch.window_starts
    window = sampler.window
    tile_stop = min(i + INPUTS_PER_TILE, position_count)
    # Every radius is at least 1, so a window starts at its own position only at the start of a sequence.
    first = i
    while not sampler.is_forward_window and first > i - window and starts[np.uint64(first)] < first:
        first -= 1
    slope = float32(0) if sampler.is_fixed_window else float32(1) / float32(window)
    lane_indices = fma(expand_bitmask(0xF0), 4.0, fma(expand_bitmask(0xCC), 2.0, expand_bitmask(0xAA)))
    target_count = 0
    weight_sums = expand_bitmask(0)
    low = high = i  # the inputs low ≤ j < high share p's sequence
    for p in range(first, min(tile_stop + window, position_count)):
        if starts[np.uint64(p)] == p and p > i:
            if p >= tile_stop:
                break
            low = p
        while high < tile_stop and (high <= max(p, i) or starts[np.uint64(high)] < high):
            high += 1
        stop = min(high, p if sampler.is_forward_window else p + window + 1)
        lane_mask = (1 << max(stop - i, 0)) - 1 & -(1 << max(low - i, p - window - i))
        lane_mask &= ~(1 << int64(min(np.uint64(p - i), np.uint64(INPUTS_PER_TILE))))
        distances = copysign(lane_indices + float32(i - p), 1.0)
        lane_weights = fma(distances - 1.0, -slope, 1.0) * expand_bitmask(lane_mask)
        indices[np.uint64(target_count)] = p * targets_per_position
        store(weights, target_count * SCORE_LANE_COUNT, 0, lane_weights)
        weight_sums += lane_weights
        target_count += lane_mask != 0  # branch-free: the next target overwrites one that no lane predicts
    return target_count, weight_sums


@inline
def _list_sampled_targets(
    batch: Batch,
    position_count: int,
    i: int,
    sampler: Sampler,
    group_size: int,
    indices: Int64Array,
    weights: Float32Array,
) -> tuple[int, int, float]:
    """List the targets of the tile at position i. Returns its steps, the targets in each, and its predictions."""
    negative_count = sampler.negative_count
    targets_per_position = int64(batch.group_indptr[1]) * group_size
    positive_count, window_counts = _list_positive_targets(
        batch, position_count, i, sampler, targets_per_position, indices, weights
    )
    if positive_count == 0:
        return 0, 0, float32(0)
    prediction_count = reduce_sum(window_counts)
    sample_count = (int64(prediction_count + 0.501) + INPUTS_PER_TILE) * negative_count // (2 * INPUTS_PER_TILE)
    target_count = positive_count + sample_count
    step_count = (target_count + MAX_TARGETS_PER_STEP - 1) // MAX_TARGETS_PER_STEP
    step_size = (target_count + step_count) // (2 * step_count) * 2  # the nearest even number
    step_size += 2 * (step_count * step_size <= positive_count)  # branch-free: the steps must include a negative
    shared_count = step_count * step_size - positive_count
    negative_weights = window_counts * (float32(-negative_count) / float32(shared_count))
    # Tiles that have the same reused negatives rotate through them, so that each negative gets an equal weight.
    rotation = i // NEGATIVE_REUSE_INTERVAL * ((shared_count + negative_count - 1) // negative_count)
    for k, start in enumerate(range(positive_count, step_count * step_size, negative_count)):
        source = i + (k + rotation) % INPUTS_PER_TILE + k // INPUTS_PER_TILE * NEGATIVE_SOURCE_DISTANCE
        if source >= position_count:
            source %= position_count
        for negative_index in range(negative_count):
            indices[np.uint64(start + negative_index)] = source * targets_per_position + negative_index + 1
            store(weights, (start + negative_index) * SCORE_LANE_COUNT, 0, negative_weights)
    return step_count, step_size, prediction_count


@inline
def _list_path_targets(
    batch: Batch, i: int, input_count: int, group_size: int, indices: Int64Array, weights: Float32Array
) -> tuple[int, int]:
    """List the path of position i as targets. Returns the number of steps, and of targets in each."""
    start = int64(batch.group_indptr[i])
    target_count = 0
    lane_weights = expand_bitmask((1 << input_count) - 1)
    for g in range(start, int64(batch.group_indptr[i + 1])):
        valid_mask = int64(batch.valid_masks[np.uint64(g)])
        label_mask = int64(batch.label_masks[np.uint64(g)])
        for k in range(group_size):
            indices[np.uint64(target_count)] = g * group_size + k
            store(weights, target_count * SCORE_LANE_COUNT, 0, lane_weights * (2 * (label_mask >> k & 1) - 1))
            target_count += valid_mask >> k & 1  # branch-free: the next target overwrites padding
    step_count = (target_count + MAX_TARGETS_PER_STEP - 1) // MAX_TARGETS_PER_STEP
    step_size = (target_count + 2 * step_count - 1) // (2 * step_count) * 2
    for t in range(target_count, step_count * step_size):
        indices[np.uint64(t)] = start * group_size
        store(weights, t * SCORE_LANE_COUNT, 0, expand_bitmask(0))
    return step_count, step_size


@inline
def _apply_step(
    inputs: Float32Array,
    input_count: int,
    outputs: Float32Array,
    target_ids: Int32Array,
    step_index: int,
    step_count: int,
    step_size: int,
    prefetch_start: int,
    prefetch_count: int,
    reuse_distance: int,
    rate: float,
    score_scale: float,
    row_tables: RowTables,
    workspace: SkipgramWorkspace,
    layout: RowLayout,
) -> float:
    """Train the tile's targets `step_index`, `step_index + step_count`, … Returns the loss.

    For each pair of targets, the tile prefetches `prefetch_count` more entries of `target_ids` from `prefetch_start`.
    """
    indices, weights, input_offsets, input_rate_scales, snapshot, snapshot_offsets, offsets, values = workspace
    stride = layout.stride
    ones = expand_bitmask(-1)
    loss = float32(0)
    for k in range(input_count):
        input_offset = input_offsets[np.uint64(k)]
        for d in range(0, layout.padded_dim, LANE_COUNT):
            store(snapshot, k * stride, d, load(inputs, input_offset, d))
    for t in range(step_size):
        target = step_index + t * step_count
        row = np.uint32(target_ids[np.uint64(indices[np.uint64(target)])])
        offsets[np.uint64(t)] = int64(row) * stride
        store(values, _WEIGHTS, t * SCORE_LANE_COUNT, load_scores(weights, target * SCORE_LANE_COUNT))
        store(values, _LOGIT_OFFSETS, t * SCORE_LANE_COUNT, ones * row_tables.logit_offsets[row])
        store(values, _RATE_SCALES, t * SCORE_LANE_COUNT, ones * row_tables.output_rate_scales[row])
    for t in range(step_size, step_size + step_size % 4):
        store(values, (_SCORES, _WEIGHTS, _RATE_SCALES), t * SCORE_LANE_COUNT, expand_bitmask(0))
    for t in range(0, step_size, 2):
        pair = (offsets[np.uint64(t)], offsets[np.uint64(t + 1)])
        starts = (t * INPUTS_PER_TILE, (t + 1) * INPUTS_PER_TILE)
        compute_dot_products(values, starts, outputs, pair, snapshot, input_count, layout)
    for k in range(0, step_size * SCORE_LANE_COUNT, WIDE_LANE_COUNT):
        scores = fma(load_wide(values, _SCORES + k), score_scale, load_wide(values, _LOGIT_OFFSETS + k))
        errors, losses = compute_logistic_terms(scores, load_wide(values, _WEIGHTS + k))
        store(values, _SCORES, k, errors * rate)
        store(values, _RATE_SCALES, k, errors * rate * load_wide(values, _RATE_SCALES + k))
        loss += reduce_sum(losses)
    for k in range(0, input_count, 2):
        pair = (input_offsets[np.uint64(k)], input_offsets[np.uint64(k + 1)])
        scales = (input_rate_scales[np.uint64(k)], input_rate_scales[np.uint64(k + 1)])
        add_weighted_rows(
            inputs, pair, scales, outputs, offsets, step_size, values, (k, k + 1), INPUTS_PER_TILE, layout
        )
    for t in range(0, step_size, 2):
        first_index = prefetch_start + (step_index * step_size + t) // 2 * prefetch_count
        for index in range(first_index, first_index + prefetch_count):
            prefetch_target(outputs, row_tables, target_ids, index, reuse_distance, stride)
        pair = (offsets[np.uint64(t)], offsets[np.uint64(t + 1)])
        start = _RATE_SCALES + t * INPUTS_PER_TILE
        scales = (float32(1), float32(1))
        starts = (start, start + INPUTS_PER_TILE)
        add_weighted_rows(outputs, pair, scales, snapshot, snapshot_offsets, input_count, values, starts, 1, layout)
    return loss


@cache
def build_skipgram_kernel(
    dim: int, group_size: int, is_hierarchical: bool, freeze: bool
) -> Callable[..., tuple[float, int]]:
    """The kernel for one specification. A constant layout lets LLVM unroll rows into registers."""
    layout = build_row_layout(dim, 2)
    position_step = 1 if is_hierarchical else INPUTS_PER_TILE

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
        workspace: SkipgramWorkspace,
        private_rows: PrivateRows,
    ) -> tuple[float, int]:
        """Returns the summed loss and the number of predictions."""
        loss = prediction_count = 0.0
        rate = float32(0)
        indices = workspace.target_indices
        weights = workspace.target_weights
        word_ids = batch.word_ids
        reuse_distance = NEGATIVE_REUSE_INTERVAL * int64(batch.group_indptr[1]) * group_size
        for i in range(0, position_count, position_step):
            if i % RATE_UPDATE_INTERVAL == 0:
                synchronize_due_rows(private_rows, i // RATE_UPDATE_INTERVAL)
                rate = float32(start_rate + (end_rate - start_rate) * i / position_count)
            for j in range(i + INPUTS_PER_TILE, min(i + INPUTS_PER_TILE + position_step, position_count)):
                prefetch_row(inputs, int64(word_ids[np.uint64(j)]) * layout.stride, layout.stride)
                prefetch_for_read(row_tables.input_rate_scales, word_ids[np.uint64(j)], 0)
            prefetch_start = int64(batch.group_indptr[min(i + 2 * position_step, position_count)]) * group_size
            prefetch_stop = int64(batch.group_indptr[min(i + 3 * position_step, position_count)]) * group_size
            start = int64(batch.window_starts[i]) if is_hierarchical else i
            stop = int64(batch.window_stops[i]) - 1 if is_hierarchical else i + INPUTS_PER_TILE
            center = i if is_hierarchical else position_count  # the position that is not an input, if any
            for j in range(start, stop, INPUTS_PER_TILE):
                if is_hierarchical:
                    input_count = min(INPUTS_PER_TILE, stop - j)
                    pair_count = float32(input_count)
                    step_count, step_size = _list_path_targets(batch, i, input_count, group_size, indices, weights)
                else:
                    input_count = len(workspace.input_offsets)  # LLVM would unroll by a constant, and spill registers
                    step_count, step_size, pair_count = _list_sampled_targets(
                        batch, position_count, i, sampler, group_size, indices, weights
                    )
                prediction_count += pair_count
                prefetch_count = -(-2 * (prefetch_stop - prefetch_start) // max(step_count * step_size, 1))
                for k in range(INPUTS_PER_TILE):  # a lane that is not in use has weight 0
                    position = j + k + (j + k >= center)  # skips `center` without a branch
                    word_id = np.uint32(word_ids[np.uint64(min(position, position_count - 1))])
                    workspace.input_offsets[k] = int64(word_id) * layout.stride
                    is_trainable = not freeze or row_tables.trainable_mask[word_id]
                    # The product gives a frozen row the rate 0 without a branch.
                    workspace.input_rate_scales[k] = row_tables.input_rate_scales[word_id] * is_trainable
                for step_index in range(step_count):
                    loss += _apply_step(
                        inputs, input_count, outputs, batch.target_ids, step_index, step_count, step_size,
                        prefetch_start, prefetch_count, reuse_distance, rate, score_scale,
                        row_tables, workspace, layout,
                    )  # fmt: skip
        return loss, int64(prediction_count + 0.5)

    return train_batch
