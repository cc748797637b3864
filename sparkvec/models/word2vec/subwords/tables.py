"""What subword training derives from the vocabulary: the n-gram rows in use, and the step of each.

A word's own row receives the fraction s of its delta, and each of its n-gram rows g the fraction (1 − s)·m. The words
that share g all push it the same way before any of them sees the result, so

    m = min(1, 2 / Σ (1 − exp(−n / 20)))

over those words, where n is a word's expected count in the batches that are in progress at one time. The sum counts
the words whose deltas are near their full size.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.config import Settings
from sparkvec.models.word2vec.subwords.composition import NgramTables
from sparkvec.numerics.layout import TOKENS_PER_BLOCK, Float32Array, Float64Array, Int32Array, Int64Array
from sparkvec.vectors.subwords import compute_ngram_buckets

WORD_STEP_FRACTIONS = frozendict(skipgram=0.05, cbow=0.3)  # s
SATURATING_COUNT = 20  # occurrences in a batch that move a word most of the way to its optimum
MAX_NGRAM_STEP_SUM = 2
MAX_BLOCKS_PER_BATCH = 32
MIN_BATCHES_PER_EPOCH = 128
WORDS_PER_CHUNK = 1 << 18  # bounds the temporary arrays, which have an entry for each n-gram of each word


class SubwordTables(NamedTuple):
    ngram_tables: NgramTables
    buckets: Int32Array  # of each n-gram row, ascending
    concurrent_block_count: int  # that all threads of a replica train on at one time

    def _iter_chunks(self) -> Iterator[tuple[slice, Int64Array, Int32Array]]:
        """For consecutive words: their ids, the offsets of their lists, and those lists of n-gram rows."""
        indptr, ngram_rows = self.ngram_tables.ngram_indptr, self.ngram_tables.ngram_rows
        for start in range(0, len(indptr) - 1, WORDS_PER_CHUNK):
            offsets = indptr[start : start + WORDS_PER_CHUNK + 1]
            yield slice(start, start + WORDS_PER_CHUNK), offsets - offsets[0], ngram_rows[offsets[0] : offsets[-1]]

    def sum_over_words(self, word_values: NDArray[Any]) -> Float64Array:
        """For each n-gram row, the sum of `word_values` over the words that have it."""
        sums = np.zeros(len(self.buckets))
        for word_ids, indptr, rows in self._iter_chunks():
            sums += np.bincount(rows, np.repeat(word_values[word_ids], np.diff(indptr)), len(sums))
        return sums

    def compute_curvature_weights(self, word_weights: Float32Array) -> dict[str, Float32Array]:
        """The curvature weights of the words' own rows and of the n-gram rows, from those of the composed rows.

        All rows of a word move together, so each is charged with the curvature of the word's whole step.
        """
        word_gains, ngram_step_scales = self.ngram_tables.word_step_scales.copy(), self.ngram_tables.ngram_step_scales
        for word_ids, indptr, rows in self._iter_chunks():
            step_sums = np.diff(np.append(0, np.cumsum(ngram_step_scales[rows], dtype=np.float64))[indptr])
            word_gains[word_ids] += step_sums / np.maximum(np.diff(indptr), 1)
        weights = {"input": word_weights * word_gains, "ngram": self.sum_over_words(word_weights) * ngram_step_scales}
        # The merge evaluates its formula once for each distinct weight, and needs no more precision than this.
        return {name: np.exp2(np.round(8 * np.log2(w + 1e-30)) / 8).astype(np.float32) for name, w in weights.items()}


def count_concurrent_blocks(corpus_block_count: int, thread_count: int) -> int:
    """Longer batches compose each word less often, but their n-gram steps must be smaller."""
    max_block_count = MAX_BLOCKS_PER_BATCH * min(thread_count, 4)
    return max(min(-(-corpus_block_count // MIN_BATCHES_PER_EPOCH), max_block_count), thread_count)


def _number_ngram_rows(buckets: Int32Array, extra_buckets: Int32Array) -> Int32Array:
    """Replace each of `buckets` by its rank among the buckets in use, which are returned."""
    chunks = np.array_split(buckets, 1 + len(buckets) // (16 * WORDS_PER_CHUNK))
    used_buckets = extra_buckets
    for chunk in chunks:
        candidates = np.sort(np.append(used_buckets, chunk))  # many times faster than the hashing of np.unique
        used_buckets = candidates[np.diff(candidates, prepend=-1) > 0]
    for chunk in chunks:
        chunk[:] = used_buckets.searchsorted(chunk)
    return used_buckets.astype(np.int32)


def build_subword_tables(
    words: pa.ChunkedArray,
    settings: Settings,
    kept_frequencies: Float64Array,
    concurrent_block_count: int,
    extra_buckets: Int32Array,
) -> SubwordTables:
    """`kept_frequencies` are per corpus token, after subsampling. `extra_buckets` get rows even if no word has them."""
    indptr, rows = compute_ngram_buckets(words, settings.min_ngram, settings.max_ngram, settings.buckets)
    buckets = _number_ngram_rows(rows, extra_buckets)
    word_fraction = WORD_STEP_FRACTIONS[settings.model]
    word_step_scales = np.where(np.diff(indptr), word_fraction, 1).astype(np.float32)
    ngram_step_scales = np.empty(len(buckets), np.float32)
    ngram_tables = NgramTables(indptr, rows, word_step_scales, ngram_step_scales)
    tables = SubwordTables(ngram_tables, buckets, concurrent_block_count)
    expected_counts = kept_frequencies * concurrent_block_count * TOKENS_PER_BLOCK
    saturated_word_counts = tables.sum_over_words(-np.expm1(-expected_counts / SATURATING_COUNT))
    ngram_step_scales[:] = (1 - word_fraction) / np.maximum(saturated_word_counts / MAX_NGRAM_STEP_SUM, 1)
    return tables
