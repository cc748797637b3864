"""Means over the links between words and their feature rows, for a model that does not fit in memory.

A task holds the sums for one chunk of one side, and reads the other side a shard at a time. Each sum takes its terms
in ascending row order, so the result does not depend on the chunks.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.models.word2vec.subwords.composition import FeatureArray, read_feature_lists
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, Float32Array, Int64Array
from sparkvec.numerics.simd import prefetch

type ShardReader = Callable[[int], Float32Array]  # from a shard's index to its rows of one matrix

PREFETCH_DISTANCE = 8
BYTES_PER_LINK = 20  # while a chunk's links are sorted


@kernel
def _add_rows(sums: Float32Array, sum_rows: Int64Array, terms: Float32Array, term_rows: Int64Array) -> None:
    """`np.add.at(sums, sum_rows, terms[term_rows])`"""
    dim = sums.shape[1]
    for i in range(len(sum_rows)):
        prefetch_offset = sum_rows[min(i + PREFETCH_DISTANCE, len(sum_rows) - 1)] * dim
        for d in range(0, dim, FLOATS_PER_CACHE_LINE):
            prefetch(sums, prefetch_offset, d)
        sum_row = sum_rows[i]
        term_row = term_rows[i]
        for d in range(dim):
            sums[sum_row, d] += terms[term_row, d]


def _read_links(store: ParameterStore, word_ids: slice) -> tuple[Int64Array, Int64Array]:
    """For each feature of each of `word_ids`: the word's index in that range, and the feature's row."""
    with store.open_tables() as reader:
        indptr, feature_rows = read_feature_lists(reader, word_ids)
    return np.arange(len(indptr) - 1).repeat(np.diff(indptr)), feature_rows.astype(np.int64)


def _list_shard_starts(store: ParameterStore, matrix: Matrix, shard_indices: range) -> Int64Array:
    """The first row of each shard, then the end of the last."""
    shards = [store.get_shard_rows(matrix, index) for index in shard_indices]
    return np.array([*(rows.start for rows in shards), shards[-1].stop], np.int64)


def _split_means(sums: Float32Array, term_counts: Int64Array, shard_starts: Int64Array) -> list[Float32Array]:
    sums /= np.maximum(term_counts, 1).astype(np.float32)[:, None]
    return np.split(sums, shard_starts[1:-1] - shard_starts[0])


def compute_word_means(
    store: ParameterStore, read_feature_shard: ShardReader, shard_indices: range
) -> list[Float32Array]:
    """For each of `shard_indices`, the mean feature row of each of its words; zeros for a word that has none."""
    word_starts = _list_shard_starts(store, Matrix.INPUT, shard_indices)
    word_indices, links = _read_links(store, slice(word_starts[0], word_starts[-1]))
    feature_counts = np.bincount(word_indices, minlength=word_starts[-1] - word_starts[0])
    links <<= 32
    links |= word_indices
    del word_indices
    links.sort()
    sums = np.zeros((len(feature_counts), store.spec.dim), np.float32)
    feature_starts = _list_shard_starts(store, Matrix.FEATURE, store.shard_indices)
    for index, shard_links in enumerate(np.split(links, links.searchsorted(feature_starts[1:-1] << 32))):
        raise_if_cancelled()
        if len(shard_links):
            feature_indices = (shard_links >> 32) - feature_starts[index]
            _add_rows(sums, shard_links & 0xFFFFFFFF, read_feature_shard(index), feature_indices)
    return _split_means(sums, feature_counts, word_starts)


def compute_feature_means(
    store: ParameterStore, read_word_shard: ShardReader, shard_indices: range
) -> list[Float32Array]:
    """For each of `shard_indices`, the mean row of the words of each of its features; zeros for one that has none."""
    feature_starts = _list_shard_starts(store, Matrix.FEATURE, shard_indices)
    word_counts = np.zeros(feature_starts[-1] - feature_starts[0], np.int64)
    sums = np.zeros((len(word_counts), store.spec.dim), np.float32)
    for index, word_rows in enumerate(store.word_shards):
        raise_if_cancelled()
        word_indices, feature_rows = _read_links(store, word_rows)
        if len(links := np.flatnonzero((feature_rows >= feature_starts[0]) & (feature_rows < feature_starts[-1]))):
            feature_indices = feature_rows[links] - feature_starts[0]
            _add_rows(sums, feature_indices, read_word_shard(index), word_indices[links])
            np.add.at(word_counts, feature_indices, 1)
    return _split_means(sums, word_counts, feature_starts)


def estimate_word_shard_bytes(store: ParameterStore) -> Iterator[int]:
    """The memory of `compute_word_means` for each shard."""
    word_starts = _list_shard_starts(store, Matrix.INPUT, store.shard_indices)
    with store.open_tables() as reader:
        link_counts = np.diff(reader.read_array(FeatureArray.INDPTR)[word_starts])
    return map(int, np.diff(word_starts) * (4 * store.spec.dim + 24) + link_counts * BYTES_PER_LINK)


def estimate_feature_shard_bytes(store: ParameterStore) -> Iterator[int]:
    """The memory of `compute_feature_means` for each shard."""
    feature_starts = _list_shard_starts(store, Matrix.FEATURE, store.shard_indices)
    return map(int, np.diff(feature_starts) * (4 * store.spec.dim + 24))
