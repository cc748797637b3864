"""Register-tiled matrix products over rows that lie anywhere in an aligned matrix, for use inside kernels.

A row is named by its offset in floats. Each product reuses a loaded vector for several multiplications, so it is
limited by the multipliers and not by loads.
"""

from typing import NamedTuple

import numpy as np

from sparkvec.numerics.jit import inline
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, Float32Array, Int64Array, get_row_stride
from sparkvec.numerics.simd import (
    LANE_COUNT,
    REGISTER_COUNT,
    Tile,
    add_scaled,
    create_zeros,
    fma,
    load,
    load_scaled,
    prefetch,
    reduce_tile_sums,
    split_halves,
    store,
)

DOT_PRODUCT_ROW_COUNT = 4  # `compute_dot_products` reads the rows of `matrix` in groups of this size


class RowLayout(NamedTuple):
    """The compile-time constants of a row. It is split into wide segments, then narrow ones, that fit in registers."""

    stride: int
    padded_dim: int  # in whole vectors
    wide_stop: int  # the column at which the narrow segments start
    wide_tile: Tile
    narrow_tile: Tile


def build_row_layout(dim: int, resident_row_count: int) -> RowLayout:
    """The layout whose segments let `resident_row_count` rows stay in registers."""
    vector_count = -(-dim // LANE_COUNT)
    segment_count = -(-vector_count // ((REGISTER_COUNT - 2 * resident_row_count) // resident_row_count))
    narrow_length, wide_count = divmod(vector_count, segment_count)
    narrow_tile = tuple(range(0, narrow_length * LANE_COUNT, LANE_COUNT))
    wide_tile = (*narrow_tile, narrow_length * LANE_COUNT) if wide_count else narrow_tile
    wide_stop = wide_count * len(wide_tile) * LANE_COUNT
    return RowLayout(get_row_stride(dim), vector_count * LANE_COUNT, wide_stop, wide_tile, narrow_tile)


@inline
def prefetch_row(matrix: Float32Array, offset: int, stride: int) -> None:
    for d in range(0, stride, FLOATS_PER_CACHE_LINE):
        prefetch(matrix, offset, d)


@inline
def compute_dot_products(
    results: Float32Array,
    result_starts: Tile,
    pair_matrix: Float32Array,
    pair_offsets: Tile,
    matrix: Float32Array,
    row_count: int,
    layout: RowLayout,
) -> None:
    """Set `results[result_starts[n] + k]` to row `pair_offsets[n]` of `pair_matrix` · row k of `matrix`, for n < 2."""
    stride = layout.stride
    row_offsets = (0, stride, 2 * stride, 3 * stride)
    for k in range(0, row_count, DOT_PRODUCT_ROW_COUNT):
        first_sums = second_sums = create_zeros(row_offsets)
        for d in range(0, layout.padded_dim, LANE_COUNT):
            rows = load(matrix, k * stride + d, row_offsets)
            first, second = load(pair_matrix, pair_offsets, d)
            first_sums = fma(first, rows, first_sums)
            second_sums = fma(second, rows, second_sums)
        store(results, result_starts, k, split_halves(reduce_tile_sums(first_sums + second_sums)))


@inline
def _add_weighted_segments(
    destination: Float32Array,
    destination_offsets: Tile,
    scales: tuple[float, float],
    source: Float32Array,
    source_offsets: Int64Array,
    source_count: int,
    weights: Float32Array,
    weight_starts: Tile,
    weight_step: int,
    start: int,
    stop: int,
    tile: Tile,
) -> None:
    for d in range(start, stop, len(tile) * LANE_COUNT):
        first_sums = second_sums = create_zeros(tile)
        for k in range(source_count):
            segment = load(source, source_offsets[np.uint64(k)] + d, tile)
            first_weight, second_weight = load_scaled(weights, k * weight_step, weight_starts, 1)
            first_sums = fma(segment, first_weight, first_sums)
            second_sums = fma(segment, second_weight, second_sums)
        add_scaled(destination, destination_offsets[0] + d, tile, first_sums, scales[0])
        add_scaled(destination, destination_offsets[1] + d, tile, second_sums, scales[1])


@inline
def add_weighted_rows(
    destination: Float32Array,
    destination_offsets: Tile,
    scales: tuple[float, float],
    source: Float32Array,
    source_offsets: Int64Array,
    source_count: int,
    weights: Float32Array,
    weight_starts: Tile,
    weight_step: int,
    layout: RowLayout,
) -> None:
    """For n < 2, add scales[n]·Σₖ weights[weight_starts[n] + k·weight_step]·(source row k) to destination row n.

    The two destination rows may be the same. `layout` is for two resident rows.
    """
    _add_weighted_segments(
        destination, destination_offsets, scales, source, source_offsets, source_count,
        weights, weight_starts, weight_step, 0, layout.wide_stop, layout.wide_tile,
    )  # fmt: skip
    _add_weighted_segments(
        destination, destination_offsets, scales, source, source_offsets, source_count,
        weights, weight_starts, weight_step, layout.wide_stop, layout.padded_dim, layout.narrow_tile,
    )  # fmt: skip
