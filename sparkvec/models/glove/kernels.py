"""GloVe by AdaGrad, with one accumulator for each vector and one for each bias.

The entry X of word i and context j has the loss ½·f·d², where

    d = wᵢ·w̃ⱼ + bᵢ + b̃ⱼ − log X        f = min(1, (X / x_max)^0.75)

With g = f·d, the gradient is g·w̃ⱼ for wᵢ, g·wᵢ for w̃ⱼ, and g for each bias. Each steps by rate·gradient,
divided by the square root of its accumulator, which starts at 1. A vector's grows by the mean of (rate·gradient)², as
in Stanford's program. A bias's grows by g². Faster biases would fit a catalogue of disjoint groups by themselves, and
leave its vectors random.

A step of the two vectors removes the fraction rate·f·(|w̃ⱼ|²/√Aᵢ + |wᵢ|²/√Ãⱼ) of d, where A is an accumulator.
Vectors grow with log X, so on a large corpus that fraction would exceed 2 and training would diverge. So g is clipped
to keep the fraction within 1 at MAX_STABLE_RATE.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, Float32Array, Int32Array, Int64Array, get_row_stride
from sparkvec.numerics.rng import generate_random_bits, scale_to_range
from sparkvec.numerics.simd import LANE_COUNT, create_zeros, fma, load, prefetch, reduce_sum, rsqrt, store

# A row is its padded vector, then a cache line that starts with these columns. A checkpoint omits the last.
BIAS_COLUMN, VECTOR_ACCUMULATOR_COLUMN, BIAS_ACCUMULATOR_COLUMN, RATE_SCALE_COLUMN, SQUARED_NORM_COLUMN = range(5)
SAVED_STATE_COLUMN_COUNT = 4
MAX_STABLE_RATE = 0.1
PREFETCH_DISTANCE = 12  # entries between a row's prefetch and its use


def get_row_length(dim: int) -> int:
    return get_row_stride(dim) + FLOATS_PER_CACHE_LINE


def update_squared_norms(rows: Float32Array, dim: int) -> None:
    """Set each row's |w|². The kernel then updates it incrementally, which saves two dot products for each entry."""
    rows[:, get_row_stride(dim) + SQUARED_NORM_COLUMN] = np.einsum("ij,ij->i", rows[:, :dim], rows[:, :dim])


@inline
def _update_row_state(
    rows: Float32Array,
    offset: int,
    g: float,
    rate: float,
    step: float,
    dot: float,
    opposite_squared_norm: float,
    accumulator_scale: float,
) -> None:
    """Update the state columns at `offset`, for a vector to which `step` times the opposite vector was added."""
    rows[offset + SQUARED_NORM_COLUMN] += step * (dot + dot + step * opposite_squared_norm)
    rows[offset + VECTOR_ACCUMULATOR_COLUMN] += accumulator_scale * opposite_squared_norm
    rows[offset + BIAS_COLUMN] -= g * (rate * rsqrt(rows[offset + BIAS_ACCUMULATOR_COLUMN]))
    rows[offset + BIAS_ACCUMULATOR_COLUMN] += g * g


@cache
def build_training_kernel(stride: int) -> Callable[..., float]:
    """The kernel for one padded vector length."""
    row_length = stride + FLOATS_PER_CACHE_LINE

    @kernel
    def train_batch(
        entries: Int32Array,
        log_counts: Float32Array,
        weights: Float32Array,
        word_matrix: Float32Array,
        context_matrix: Float32Array,
        rate: float,
        dim: int,
    ) -> float:
        """Train on `entries` in order. Returns their summed loss."""
        loss = 0.0
        negative_rate = float32(-rate)
        squared_rate_per_dim = float32(rate * rate / dim)
        w = word_matrix.reshape(-1)
        c = context_matrix.reshape(-1)
        for k in range(len(log_counts)):
            prefetch_index = np.uint64(min(k + PREFETCH_DISTANCE, len(log_counts) - 1))
            for d in range(0, row_length, FLOATS_PER_CACHE_LINE):
                prefetch(w, int64(entries[prefetch_index, 0]) * row_length, d)
                prefetch(c, int64(entries[prefetch_index, 1]) * row_length, d)
            i = int64(np.uint32(entries[k, 0])) * row_length
            j = int64(np.uint32(entries[k, 1])) * row_length
            partial_sums = create_zeros(0)
            for d in range(0, stride, LANE_COUNT):
                partial_sums = fma(load(w, i, d), load(c, j, d), partial_sums)
            dot = reduce_sum(partial_sums)
            word_state = i + stride
            context_state = j + stride
            difference = dot + (w[word_state + BIAS_COLUMN] + c[context_state + BIAS_COLUMN] - log_counts[k])
            loss += weights[k] * difference * difference

            word_scale = w[word_state + RATE_SCALE_COLUMN] * rsqrt(w[word_state + VECTOR_ACCUMULATOR_COLUMN])
            context_scale = c[context_state + RATE_SCALE_COLUMN] * rsqrt(c[context_state + VECTOR_ACCUMULATOR_COLUMN])
            word_squared_norm = w[word_state + SQUARED_NORM_COLUMN]
            context_squared_norm = c[context_state + SQUARED_NORM_COLUMN]
            curvature = word_scale * context_squared_norm + context_scale * word_squared_norm
            g = difference * (weights[k] / max(float32(1), float32(MAX_STABLE_RATE) * weights[k] * curvature))
            word_step = g * (negative_rate * word_scale)
            context_step = g * (negative_rate * context_scale)
            for d in range(0, stride, LANE_COUNT):
                x = load(w, i, d)
                y = load(c, j, d)
                store(w, i, d, fma(y, word_step, x))
                store(c, j, d, fma(x, context_step, y))
            increment = g * g * squared_rate_per_dim
            _update_row_state(w, word_state, g, -negative_rate, word_step, dot, context_squared_norm, increment)
            _update_row_state(c, context_state, g, -negative_rate, context_step, dot, word_squared_norm, increment)
        return loss / 2

    return train_batch


@kernel
def sort_entries(
    keys: Int32Array, key_count: int, entries: Int32Array, shuffles_ties: bool, rng_key: np.uint64
) -> tuple[Int32Array, Int64Array]:
    """A counting sort of entries, three int32 each, by `keys`. Also returns each key's start, then the total."""
    indptr = np.zeros(key_count + 2, np.int64)
    for key in keys:
        indptr[key + 2] += 1
    for key in range(key_count):
        indptr[key + 2] += indptr[key + 1]
    sorted_entries = np.empty_like(entries)
    for k in range(len(keys)):
        index = np.uint64(indptr[keys[k] + 1])
        indptr[keys[k] + 1] += 1
        for field in range(3):
            sorted_entries[index, field] = entries[k, field]
    if not shuffles_ties:
        return sorted_entries, indptr[:-1]
    for key in range(key_count):  # a Fisher–Yates shuffle of the entries of each key
        for k in range(indptr[key] + 1, indptr[key + 1]):
            index = np.uint64(indptr[key] + scale_to_range(generate_random_bits(rng_key, k), k - indptr[key] + 1))
            for field in range(3):
                value = sorted_entries[index, field]
                sorted_entries[index, field] = sorted_entries[k, field]
                sorted_entries[k, field] = value
    return sorted_entries, indptr[:-1]
