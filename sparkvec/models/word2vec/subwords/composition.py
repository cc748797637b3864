"""Subwords at the cost of one pass over a word's n-gram rows for each batch, not for each training pair.

A word's input vector is its own row plus the mean of its n-gram rows. The training kernel sees only a matrix of these
composed rows, which threads share. A batch recomposes its distinct words, trains, and then distributes each word's
delta to the word's own row and to its n-gram rows. The delta is the composed row minus its *base*, the value at which
it was last composed or distributed. So each update is distributed once, whichever thread made it.
"""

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
from sparkvec.numerics.simd import LANE_COUNT, add_scaled, create_zeros, fma, load, prefetch, store

_CACHE_LINE_TILE = tuple(range(0, FLOATS_PER_CACHE_LINE, LANE_COUNT))


class NgramTables(NamedTuple):
    """Word w has the n-gram rows `ngram_rows[ngram_indptr[w]:ngram_indptr[w + 1]]`."""

    ngram_indptr: Int64Array
    ngram_rows: Int32Array
    word_step_scales: Float32Array  # the fraction of a word's delta that its own row receives
    ngram_step_scales: Float32Array  # the fraction that each n-gram row receives


class SubwordMatrices(NamedTuple):
    """Aligned matrices. All but `ngrams` have a row for each word."""

    words: Float32Array
    ngrams: Float32Array
    composed: Float32Array
    bases: Float32Array


@inline
def _prefetch_line(tables: NgramTables, matrices: SubwordMatrices, word_id: int, d: int) -> None:
    """Prefetch the cache line at column `d` of each row that `word_id` needs."""
    stride = matrices.words.shape[1]
    for matrix in (matrices.words, matrices.composed, matrices.bases):
        prefetch(matrix, word_id * stride, d)
    for k in range(np.uint64(tables.ngram_indptr[word_id]), np.uint64(tables.ngram_indptr[word_id + 1])):
        prefetch(matrices.ngrams, int64(tables.ngram_rows[k]) * stride, d)


@kernel
def compose_rows(word_ids: Int32Array, tables: NgramTables, matrices: SubwordMatrices) -> None:
    """Set each word's base to its own row plus its mean n-gram row. A delta that is not yet distributed is kept."""
    stride = matrices.words.shape[1]
    for i in range(len(word_ids)):
        word_id, next_word_id = int64(word_ids[i]), int64(word_ids[min(i + 1, len(word_ids) - 1)])
        start, stop = tables.ngram_indptr[word_id], tables.ngram_indptr[word_id + 1]
        inverse_count = float32(1) / float32(max(stop - start, 1))
        for d in range(0, stride, FLOATS_PER_CACHE_LINE):
            _prefetch_line(tables, matrices, next_word_id, d)
            ngram_sum, offset = create_zeros(_CACHE_LINE_TILE), word_id * stride + d
            for k in range(np.uint64(start), np.uint64(stop)):
                row_offset = int64(tables.ngram_rows[k]) * stride + d
                ngram_sum = fma(load(matrices.ngrams, row_offset, _CACHE_LINE_TILE), 1.0, ngram_sum)
            base = fma(ngram_sum, inverse_count, load(matrices.words, offset, _CACHE_LINE_TILE))
            composed = load(matrices.composed, offset, _CACHE_LINE_TILE)
            delta = fma(load(matrices.bases, offset, _CACHE_LINE_TILE), -1.0, composed)
            store(matrices.bases, offset, _CACHE_LINE_TILE, base)
            store(matrices.composed, offset, _CACHE_LINE_TILE, fma(delta, 1.0, base))


@kernel
def distribute_deltas(word_ids: Int32Array, tables: NgramTables, matrices: SubwordMatrices) -> None:
    """Add the scaled delta of each word to its own row and to its n-gram rows, and reset the delta to zero."""
    stride = matrices.words.shape[1]
    for i in range(len(word_ids)):
        word_id, next_word_id = int64(word_ids[i]), int64(word_ids[min(i + 1, len(word_ids) - 1)])
        for d in range(0, stride, FLOATS_PER_CACHE_LINE):
            _prefetch_line(tables, matrices, next_word_id, d)
            offset = word_id * stride + d
            composed = load(matrices.composed, offset, _CACHE_LINE_TILE)
            delta = fma(load(matrices.bases, offset, _CACHE_LINE_TILE), -1.0, composed)
            store(matrices.bases, offset, _CACHE_LINE_TILE, composed)
            add_scaled(matrices.words, offset, _CACHE_LINE_TILE, delta, tables.word_step_scales[word_id])
            for k in range(np.uint64(tables.ngram_indptr[word_id]), np.uint64(tables.ngram_indptr[word_id + 1])):
                row = np.uint32(tables.ngram_rows[k])
                step_scale = tables.ngram_step_scales[row]
                add_scaled(matrices.ngrams, int64(row) * stride + d, _CACHE_LINE_TILE, delta, step_scale)


def create_subword_matrices(tables: NgramTables, words: Float32Array, ngrams: Float32Array) -> SubwordMatrices:
    """Compose every word from the aligned matrices `words` and `ngrams`, which are not copied."""
    matrices = SubwordMatrices(words, ngrams, *(allocate_aligned_matrix(*words.shape) for _ in range(2)))
    compose_rows(np.arange(len(words), dtype=np.int32), tables, matrices)
    return matrices
