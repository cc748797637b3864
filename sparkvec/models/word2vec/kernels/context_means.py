"""CBOW's input: the mean of a window's context rows. Each of those rows then receives the mean's whole update.

With position weights, it is the mean of dₚ ⊙ x, where dₚ is a learned vector for the offset p of the context word.
Row 0 of their matrix is offset −window, and the last row is offset +window.

In the window of position i, context word j is at position `j + (j >= i)`, which skips i without a branch.
"""

from typing import NamedTuple

import numpy as np

from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.sampling import Batch
from sparkvec.numerics.jit import float32, inline, int64
from sparkvec.numerics.layout import Float32Array, allocate_aligned_matrix
from sparkvec.numerics.matrix_products import RowLayout
from sparkvec.numerics.simd import LANE_COUNT, add_scaled, create_zeros, fma, load, store

POSITION_GRADIENT_INTERVAL = 4  # one position in this many gives an accurate enough gradient for the position weights


class ContextRows(NamedTuple):
    """One thread's working memory for the windows of a step."""

    means: Float32Array
    updates: Float32Array  # to each of `means`
    position_gradients: Float32Array  # the updates to the position weights that are not yet applied


def allocate_context_rows(dim: int, window_count: int, position_row_count: int) -> ContextRows:
    row_counts = (window_count, window_count, position_row_count)
    return ContextRows(*(allocate_aligned_matrix(row_count, dim) for row_count in row_counts))


@inline
def compute_context_mean(
    inputs: Float32Array,
    position_weights: Float32Array,
    batch: Batch,
    i: int,
    context_rows: ContextRows,
    row: int,
    layout: RowLayout,
    has_position_weights: bool,
) -> None:
    """Set `context_rows.means[row]` from the window of position i, or to 0 if it is empty, and reset its update."""
    stride, padded_dim, _, tile, _ = layout
    start = int64(batch.window_starts[i])
    stop = batch.window_stops[i] - 1
    segment_length = len(tile) * LANE_COUNT
    inverse_count = float32(1) / float32(max(stop - start, 1))
    for segment_start in range(0, padded_dim, segment_length):
        d = min(segment_start, padded_dim - segment_length)  # the last segment may overlap the previous one
        mean = create_zeros(tile)
        for j in range(start, stop):
            x = load(inputs, int64(batch.word_ids[np.uint64(j + (j >= i))]) * stride + d, tile)
            if has_position_weights:
                mean = fma(x, load(position_weights, (j - i + len(position_weights) // 2) * stride + d, tile), mean)
            else:
                mean = fma(x, inverse_count, mean)
        if has_position_weights:
            mean = fma(mean, inverse_count, 0.0)
        store(context_rows.means, row * stride + d, tile, mean)
        store(context_rows.updates, row * stride + d, tile, create_zeros(tile))


@inline
def update_context_rows(
    inputs: Float32Array,
    position_weights: Float32Array,
    batch: Batch,
    i: int,
    row_tables: RowTables,
    context_rows: ContextRows,
    row: int,
    layout: RowLayout,
    has_position_weights: bool,
    freeze: bool,
) -> None:
    """Add `context_rows.updates[row]` to the input rows in the window of position i."""
    stride, padded_dim, _, tile, _ = layout
    _, updates, position_gradients = context_rows
    first_segment = load(updates, row * stride, tile)  # it stays in registers
    for j in range(int64(batch.window_starts[i]), batch.window_stops[i] - 1):
        word_id = np.uint32(batch.word_ids[np.uint64(j + (j >= i))])
        offset = int64(word_id) * stride
        weight_offset = (j - i + len(position_weights) // 2) * stride
        if has_position_weights and i % POSITION_GRADIENT_INTERVAL == 0:
            for d in range(0, padded_dim, LANE_COUNT):
                gradient = load(updates, row * stride, d) * load(inputs, offset, d)
                add_scaled(position_gradients, weight_offset, d, gradient, POSITION_GRADIENT_INTERVAL)
        if not freeze or row_tables.trainable_mask[word_id]:
            rate_scale = row_tables.input_rate_scales[word_id]
            segment = first_segment
            if has_position_weights:
                segment = fma(segment, load(position_weights, weight_offset, tile), 0.0)
            add_scaled(inputs, offset, tile, segment, rate_scale)
            for d in range(len(tile) * LANE_COUNT, padded_dim, LANE_COUNT):
                update = load(updates, row * stride, d)
                if has_position_weights:
                    update = update * load(position_weights, weight_offset, d)
                add_scaled(inputs, offset, d, update, rate_scale)


@inline
def apply_position_gradients(position_weights: Float32Array, position_gradients: Float32Array, scale: float) -> None:
    """Every thread reads every position weight, so each thread writes them only once in an interval."""
    for offset in range(0, position_weights.size, LANE_COUNT):
        add_scaled(position_weights, offset, 0, load(position_gradients, offset, 0), scale)
        store(position_gradients, offset, 0, create_zeros(0))
