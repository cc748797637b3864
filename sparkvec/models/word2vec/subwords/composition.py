"""Subwords at the cost of one pass over a word's feature rows for each batch, not for each training pair.

A word's input vector is its own row plus the mean of its feature rows. The training kernel sees only a matrix of these
composed rows, which threads share. A batch recomposes its distinct words, trains, and then distributes each word's
delta to the word's own row and to its feature rows. The delta is the composed row minus its *base*, the value at which
it was last composed or distributed. So each update is distributed once, whichever thread made it.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, Float32Array, Int32Array, Int64Array
from sparkvec.numerics.simd import LANE_COUNT, add_scaled, create_zeros, fma, load, prefetch, store
from sparkvec.storage.array_file import ArrayFileReader

WORDS_PER_TASK = 4096
UNCLAIMED = -1
_CACHE_LINE_TILE = tuple(range(0, FLOATS_PER_CACHE_LINE, LANE_COUNT))


class FeatureTables(NamedTuple):
    """Word w has the feature rows `feature_rows[indptr[w]:indptr[w + 1]]`."""

    indptr: Int64Array
    feature_rows: Int32Array
    word_step_scales: Float32Array  # the fraction of a word's delta that its own row receives
    feature_step_scales: Float32Array  # the fraction that each feature row receives


class FeatureArray(StrEnum):
    """The names under which a checkpoint stores the fields of `FeatureTables`, in the same order."""

    INDPTR = "ngram_indptr"
    FEATURE_ROWS = "ngram_rows"
    WORD_STEP_SCALES = "word_step_scales"
    FEATURE_STEP_SCALES = "ngram_step_scales"


def read_feature_lists(reader: ArrayFileReader, word_ids: slice) -> tuple[Int64Array, Int32Array]:
    """The `indptr`, from 0, and the `feature_rows` of consecutive words."""
    indptr = reader.read_array(FeatureArray.INDPTR, slice(word_ids.start, word_ids.stop + 1))
    return indptr - indptr[0], reader.read_array(FeatureArray.FEATURE_ROWS, slice(int(indptr[0]), int(indptr[-1])))


def select_feature_tables(
    read_rows: Callable[[FeatureArray, Int64Array], NDArray[Any]], word_ids: Int64Array
) -> tuple[FeatureTables, Int64Array]:
    """The tables of only `word_ids`, renumbered, and the feature rows that they use. `read_rows` indexes an array."""
    starts = read_rows(FeatureArray.INDPTR, word_ids)
    feature_counts = read_rows(FeatureArray.INDPTR, word_ids + 1) - starts
    indptr = np.append(0, np.cumsum(feature_counts))
    entry_indices = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], feature_counts)
    entries = read_rows(FeatureArray.FEATURE_ROWS, entry_indices)
    is_used = np.bincount(entries) > 0
    rows = np.flatnonzero(is_used)
    local_rows = np.cumsum(is_used, dtype=np.int32)[entries] - 1
    word_step_scales = read_rows(FeatureArray.WORD_STEP_SCALES, word_ids)
    return FeatureTables(indptr, local_rows, word_step_scales, read_rows(FeatureArray.FEATURE_STEP_SCALES, rows)), rows


class SubwordMatrices(NamedTuple):
    """Aligned matrices. All but `features` have a row for each word."""

    words: Float32Array
    features: Float32Array
    composed: Float32Array
    bases: Float32Array


@inline
def _prefetch_line(tables: FeatureTables, matrices: SubwordMatrices, word_id: int, d: int) -> None:
    """Prefetch the cache line at column `d` of each row that `word_id` needs."""
    stride = matrices.words.shape[1]
    for matrix in (matrices.words, matrices.composed, matrices.bases):
        prefetch(matrix, word_id * stride, d)
    for k in range(np.uint64(tables.indptr[word_id]), np.uint64(tables.indptr[word_id + 1])):
        prefetch(matrices.features, int64(tables.feature_rows[k]) * stride, d)


@kernel
def compose_rows(word_ids: Int32Array, tables: FeatureTables, matrices: SubwordMatrices) -> None:
    """Set each word's base to its own row plus its mean feature row. A delta that is not yet distributed is kept."""
    stride = matrices.words.shape[1]
    for i in range(len(word_ids)):
        word_id = int64(word_ids[i])
        next_word_id = int64(word_ids[min(i + 1, len(word_ids) - 1)])
        start = tables.indptr[word_id]
        stop = tables.indptr[word_id + 1]
        inverse_count = float32(1) / float32(max(stop - start, 1))
        for d in range(0, stride, FLOATS_PER_CACHE_LINE):
            _prefetch_line(tables, matrices, next_word_id, d)
            feature_sum = create_zeros(_CACHE_LINE_TILE)
            offset = word_id * stride + d
            for k in range(np.uint64(start), np.uint64(stop)):
                row_offset = int64(tables.feature_rows[k]) * stride + d
                feature_sum = fma(load(matrices.features, row_offset, _CACHE_LINE_TILE), 1.0, feature_sum)
            base = fma(feature_sum, inverse_count, load(matrices.words, offset, _CACHE_LINE_TILE))
            composed = load(matrices.composed, offset, _CACHE_LINE_TILE)
            delta = fma(load(matrices.bases, offset, _CACHE_LINE_TILE), -1.0, composed)
            store(matrices.bases, offset, _CACHE_LINE_TILE, base)
            store(matrices.composed, offset, _CACHE_LINE_TILE, fma(delta, 1.0, base))


@kernel
def distribute_deltas(word_ids: Int32Array, tables: FeatureTables, matrices: SubwordMatrices) -> None:
    """Add the scaled delta of each word to its own row and to its feature rows, and reset the delta to zero."""
    stride = matrices.words.shape[1]
    for i in range(len(word_ids)):
        word_id = int64(word_ids[i])
        next_word_id = int64(word_ids[min(i + 1, len(word_ids) - 1)])
        for d in range(0, stride, FLOATS_PER_CACHE_LINE):
            _prefetch_line(tables, matrices, next_word_id, d)
            offset = word_id * stride + d
            composed = load(matrices.composed, offset, _CACHE_LINE_TILE)
            delta = fma(load(matrices.bases, offset, _CACHE_LINE_TILE), -1.0, composed)
            store(matrices.bases, offset, _CACHE_LINE_TILE, composed)
            add_scaled(matrices.words, offset, _CACHE_LINE_TILE, delta, tables.word_step_scales[word_id])
            for k in range(np.uint64(tables.indptr[word_id]), np.uint64(tables.indptr[word_id + 1])):
                row = np.uint32(tables.feature_rows[k])
                step_scale = tables.feature_step_scales[row]
                add_scaled(matrices.features, int64(row) * stride + d, _CACHE_LINE_TILE, delta, step_scale)


@kernel
def _transfer_words(sorted_ids: Int32Array, owners: Int32Array, thread_index: int, new_owner: int) -> Int32Array:
    """Give `new_owner` each of `sorted_ids` that no other thread has claimed. Returns those ids, without duplicates."""
    transferred_ids = np.empty_like(sorted_ids)
    count = 0
    for i, word_id in enumerate(sorted_ids):
        if (i == 0 or word_id != sorted_ids[i - 1]) and owners[word_id] in (UNCLAIMED, thread_index):
            owners[word_id] = new_owner
            transferred_ids[count] = word_id
            count += 1
    return transferred_ids[:count]


class ComposedRows:
    """The composed input rows, which a replica's threads share.

    A frequent word is in the batches of many threads at once. The first thread claims it, composes it, and after its
    batch distributes every thread's updates. The others skip it, so a word's cost does not grow with the thread count.
    """

    def __init__(self, tables: FeatureTables, matrices: SubwordMatrices, thread_count: int) -> None:
        """Compose every word into `matrices.composed`, which like `matrices.bases` must be zero."""
        self._tables = tables
        self._matrices = matrices
        self._owners = np.full(len(matrices.words), UNCLAIMED, np.int32)
        word_ids = np.arange(len(matrices.words), dtype=np.int32)
        chunks = np.split(word_ids, range(WORDS_PER_TASK, len(word_ids), WORDS_PER_TASK))
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(lambda chunk: compose_rows(chunk, tables, matrices), chunks))

    @contextmanager
    def use_words(self, word_ids: Int32Array, thread_index: int) -> Iterator[None]:
        """Compose the rows of `word_ids` before a batch, and distribute their deltas after it.

        A word is released before it is distributed. So a thread that finds it claimed can rely on the claimant.
        """
        sorted_ids = np.sort(word_ids)
        claimed_ids = _transfer_words(sorted_ids, self._owners, thread_index, thread_index)
        compose_rows(claimed_ids, self._tables, self._matrices)
        yield
        released_ids = _transfer_words(sorted_ids, self._owners, thread_index, UNCLAIMED)
        distribute_deltas(released_ids, self._tables, self._matrices)
