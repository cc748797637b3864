"""Exchanging updates between one thread's private copies of rows and the shared rows.

A copy's *base* is the shared row as the thread last saw it. Since then the thread has moved its copy by d, and the
other threads have moved the shared row by m. All of them correct the same error, so adding d to m would overshoot, and
with many threads diverge. Synchronizing therefore adds only the part of d that m does not already cover,

    s·(d − p·m)        p = d·m / |m|², within [0, 1]

to the shared row, and resets the copy and the base to the result. `thread_local_rows.py` chooses the rows and gives
each a curvature h. The step scale s = (1 − e⁻ᵀʰ) / (T·(1 − e⁻ʰ)) for T threads is that of `merge.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import (
    FLOATS_PER_CACHE_LINE,
    Float32Array,
    Int32Array,
    Int64Array,
    allocate_aligned_matrix,
)
from sparkvec.numerics.simd import LANE_COUNT, create_zeros, fma, load, prefetch, reduce_sum, store

_ROWS_PER_PREFETCH = 8


class RowCopies(NamedTuple):
    """One thread's copies of some rows of one matrix."""

    shared: Float32Array
    shared_ids: Int32Array  # for each copy
    tier_indptr: Int64Array  # the copies tier_indptr[t] ≤ k < tier_indptr[t + 1] are due once in 2ᵗ ticks
    copies: Float32Array
    bases: Float32Array
    step_scales: Float32Array


class PrivateRows(NamedTuple):
    """One thread's copies, by the name of their matrix."""

    input: RowCopies
    output: RowCopies
    position: RowCopies


def create_empty_copies() -> RowCopies:
    rows = allocate_aligned_matrix(0, 1)
    return RowCopies(rows, np.zeros(0, np.int32), np.zeros(1, np.int64), rows, rows, np.zeros(0, np.float32))


NO_PRIVATE_ROWS = PrivateRows(*[create_empty_copies()] * 3)


@kernel
def redirect_ids(ids: Int32Array, id_offsets: Int32Array) -> None:
    """Add `id_offsets[id]` to each id. The last offset also applies to all higher ids."""
    last_index = np.uint32(len(id_offsets) - 1)
    for i in range(len(ids)):
        ids[i] += id_offsets[min(np.uint32(ids[i]), last_index)]


@kernel
def update_step_scales(step_scales: Float32Array, curvatures: Float32Array, rate: float, thread_count: int) -> None:
    """Set s for each copy, where h = `rate` · its curvature."""
    for k in range(len(step_scales)):
        h = rate * curvatures[k] + 1e-9
        step_scales[k] = math.expm1(-thread_count * h) / (thread_count * math.expm1(-h))


@inline
def _synchronize_copies(rows: RowCopies, start: int, stop: int, step: int) -> None:
    stride = rows.shared.shape[1]
    for k in range(start, stop, step):
        for d in range(0, stride, FLOATS_PER_CACHE_LINE):
            prefetch(rows.shared, int64(rows.shared_ids[k]) * stride, d)
            prefetch(rows.bases, k * stride, d)
    for k in range(start, stop, step):
        shared_offset = int64(rows.shared_ids[k]) * stride
        offset = k * stride
        dots = squares = create_zeros(0)
        for d in range(0, stride, LANE_COUNT):
            base = load(rows.bases, offset, d)
            shared_delta = load(rows.shared, shared_offset, d) - base
            dots = fma(load(rows.copies, offset, d) - base, shared_delta, dots)
            squares = fma(shared_delta, shared_delta, squares)
        overlap = min(max(reduce_sum(dots) / (reduce_sum(squares) + float32(1e-30)), float32(0)), float32(1))
        for d in range(0, stride, LANE_COUNT):
            base = load(rows.bases, offset, d)
            shared = load(rows.shared, shared_offset, d)
            step_vector = fma(base - shared, overlap, load(rows.copies, offset, d) - base)
            row = fma(step_vector, rows.step_scales[k], shared)
            store(rows.shared, shared_offset, d, row)
            store(rows.copies, offset, d, row)
            store(rows.bases, offset, d, row)


@inline
def synchronize_due_rows(private_rows: PrivateRows, tick: int) -> None:
    """Synchronize one in 2ᵗ of the copies of each tier t. A tick is RATE_UPDATE_INTERVAL positions."""
    for rows in private_rows:
        for tier in range(len(rows.tier_indptr) - 1):
            start = rows.tier_indptr[tier] + (tick & ((1 << tier) - 1))
            _synchronize_copies(rows, start, rows.tier_indptr[tier + 1], 1 << tier)


@kernel
def synchronize_all_rows(private_rows: PrivateRows) -> None:
    for rows in private_rows:
        for start in range(0, len(rows.copies), _ROWS_PER_PREFETCH):
            _synchronize_copies(rows, start, min(start + _ROWS_PER_PREFETCH, len(rows.copies)), 1)
