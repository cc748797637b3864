"""What subword training derives from the vocabulary: the feature rows in use, and the step of each.

A word's own row receives the fraction s of its delta, and each of its feature rows g the fraction (1 − s)·m. The words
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

from sparkvec.models.word2vec.spec import Matrix
from sparkvec.models.word2vec.subwords.composition import FeatureTables
from sparkvec.numerics.layout import TOKENS_PER_BLOCK, Float32Array, Float64Array, Int32Array, Int64Array
from sparkvec.vectors.features import FeatureExtractor

WORD_STEP_FRACTIONS = frozendict(skipgram=0.05, cbow=0.3)  # s
SATURATING_COUNT = 20  # occurrences in a batch that move a word most of the way to its optimum
MAX_FEATURE_STEP_SUM = 2
MAX_BLOCKS_PER_BATCH = 32
MIN_BATCHES_PER_EPOCH = 128
WORDS_PER_CHUNK = 1 << 18  # bounds the temporary arrays, which have an entry for each feature of each word


def _round_weights(weights: NDArray[Any]) -> Float32Array:
    """The merge evaluates its formula once for each distinct weight, and needs no more than 8 values an octave."""
    return np.asarray(np.exp2(np.round(8 * np.log2(weights + 1e-30)) / 8), np.float32)


class SubwordTables(NamedTuple):
    feature_tables: FeatureTables
    feature_ids: Int32Array  # of each feature row, ascending

    def _iter_chunks(self) -> Iterator[tuple[slice, Int64Array, Int32Array]]:
        """For consecutive words: their ids, the offsets of their lists, and those lists of feature rows."""
        indptr = self.feature_tables.indptr
        feature_rows = self.feature_tables.feature_rows
        for start in range(0, len(indptr) - 1, WORDS_PER_CHUNK):
            offsets = indptr[start : start + WORDS_PER_CHUNK + 1]
            yield slice(start, start + WORDS_PER_CHUNK), offsets - offsets[0], feature_rows[offsets[0] : offsets[-1]]

    def sum_over_words(self, word_values: NDArray[Any]) -> Float64Array:
        """For each feature row, the sum of `word_values` over the words that have it."""
        sums = np.zeros(len(self.feature_ids))
        for word_ids, indptr, rows in self._iter_chunks():
            sums += np.bincount(rows, np.repeat(word_values[word_ids], np.diff(indptr)), len(sums))
        return sums

    def compute_curvature_weights(self, word_weights: Float32Array) -> dict[Matrix, Float32Array]:
        """The curvature weights of the words' own rows and of the feature rows, from those of the composed rows.

        All rows of a word move together, so each is charged with the curvature of the word's whole step.
        """
        word_gains = self.feature_tables.word_step_scales.copy()
        feature_step_scales = self.feature_tables.feature_step_scales
        for word_ids, indptr, rows in self._iter_chunks():
            step_sums = np.diff(np.append(0, np.cumsum(feature_step_scales[rows], dtype=np.float64))[indptr])
            word_gains[word_ids] += step_sums / np.maximum(np.diff(indptr), 1)
        feature_weights = self.sum_over_words(word_weights) * feature_step_scales
        return {
            Matrix.INPUT: _round_weights(word_weights * word_gains),
            Matrix.FEATURE: _round_weights(feature_weights),
        }


def count_concurrent_blocks(corpus_block_count: int, thread_count: int) -> int:
    """Longer batches compose each word less often, but their feature steps must be smaller."""
    max_block_count = MAX_BLOCKS_PER_BATCH * min(thread_count, 4)
    return max(min(-(-corpus_block_count // MIN_BATCHES_PER_EPOCH), max_block_count), thread_count)


def _number_feature_rows(feature_ids: Int32Array, extra_feature_ids: Int32Array) -> Int32Array:
    """Replace each of `feature_ids` by its rank among the ids in use, which are returned."""
    chunks = np.array_split(feature_ids, 1 + len(feature_ids) // (16 * WORDS_PER_CHUNK))
    used_ids = extra_feature_ids
    for chunk in chunks:
        candidates = np.sort(np.append(used_ids, chunk))  # many times faster than the hashing of np.unique
        used_ids = candidates[np.diff(candidates, prepend=-1) > 0]
    for chunk in chunks:
        chunk[:] = used_ids.searchsorted(chunk)
    return used_ids.astype(np.int32)


def build_subword_tables(
    words: pa.ChunkedArray,
    extractor: FeatureExtractor,
    model: str,
    kept_frequencies: Float64Array,
    concurrent_block_count: int,
    extra_feature_ids: Int32Array,
) -> SubwordTables:
    """Build the tables of `words`.

    Args:
        words: The vocabulary.
        extractor: It gives the features of each word.
        model: `skipgram` or `cbow`.
        kept_frequencies: Each word's frequency per corpus token, after subsampling.
        concurrent_block_count: The token blocks that all threads of a replica train on at one time.
        extra_feature_ids: The features that get rows even if no word has them.
    """
    indptr, rows = extractor.extract_features(words)
    feature_ids = _number_feature_rows(rows, extra_feature_ids)
    word_fraction = WORD_STEP_FRACTIONS[model]
    word_step_scales = np.where(np.diff(indptr), word_fraction, 1).astype(np.float32)
    feature_step_scales = np.empty(len(feature_ids), np.float32)
    feature_tables = FeatureTables(indptr, rows, word_step_scales, feature_step_scales)
    tables = SubwordTables(feature_tables, feature_ids)
    expected_counts = kept_frequencies * concurrent_block_count * TOKENS_PER_BLOCK
    saturated_word_counts = tables.sum_over_words(-np.expm1(-expected_counts / SATURATING_COUNT))
    feature_step_scales[:] = (1 - word_fraction) / np.maximum(saturated_word_counts / MAX_FEATURE_STEP_SUM, 1)
    return tables
