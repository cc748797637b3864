"""Means over the links between words and their n-gram rows, for a model that does not fit in memory.

A task holds the sums for one chunk of one side, and reads the other side a block at a time. Each sum takes its terms
in ascending row order, so the result does not depend on the chunks.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, Float32Array, Int64Array
from sparkvec.numerics.simd import prefetch

type BlockReader = Callable[[int], Float32Array]  # from a block's index to its rows of one matrix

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
        sum_row, term_row = sum_rows[i], term_rows[i]
        for d in range(dim):
            sums[sum_row, d] += terms[term_row, d]


def _read_links(config: Word2VecTaskConfig, word_rows: slice) -> tuple[Int64Array, Int64Array]:
    """For each n-gram of each word in `word_rows`: the word's index in that range, and the n-gram's row."""
    with config.open_tables() as reader:
        indptr = reader.read_array("ngram_indptr", slice(word_rows.start, word_rows.stop + 1))
        ngram_rows = reader.read_array("ngram_rows", slice(int(indptr[0]), int(indptr[-1]))).astype(np.int64)
    return np.arange(len(indptr) - 1).repeat(np.diff(indptr)), ngram_rows


def _list_block_starts(config: Word2VecTaskConfig, matrix_name: str, block_indices: range) -> Int64Array:
    """The first row of each block, then the end of the last."""
    blocks = [config.get_block_rows(matrix_name, index) for index in block_indices]
    return np.array([*(rows.start for rows in blocks), blocks[-1].stop], np.int64)


def _split_means(sums: Float32Array, term_counts: Int64Array, block_starts: Int64Array) -> list[Float32Array]:
    sums /= np.maximum(term_counts, 1).astype(np.float32)[:, None]
    return np.split(sums, block_starts[1:-1] - block_starts[0])


def compute_word_means(
    config: Word2VecTaskConfig, read_ngram_block: BlockReader, block_indices: range
) -> list[Float32Array]:
    """For each of `block_indices`, the mean n-gram row of each of its words; zeros for a word that has none."""
    word_starts = _list_block_starts(config, "input", block_indices)
    word_indices, links = _read_links(config, slice(word_starts[0], word_starts[-1]))
    ngram_counts = np.bincount(word_indices, minlength=word_starts[-1] - word_starts[0])
    links <<= 32
    links |= word_indices
    del word_indices
    links.sort()
    sums = np.zeros((len(ngram_counts), config.spec.dim), np.float32)
    ngram_starts = _list_block_starts(config, "ngram", range(len(config.row_blocks)))
    for index, block_links in enumerate(np.split(links, links.searchsorted(ngram_starts[1:-1] << 32))):
        raise_if_cancelled()
        if len(block_links):
            _add_rows(
                sums, block_links & 0xFFFFFFFF, read_ngram_block(index), (block_links >> 32) - ngram_starts[index]
            )
    return _split_means(sums, ngram_counts, word_starts)


def compute_ngram_means(
    config: Word2VecTaskConfig, read_word_block: BlockReader, block_indices: range
) -> list[Float32Array]:
    """For each of `block_indices`, the mean row of the words of each of its n-grams; zeros for one that has none."""
    ngram_starts = _list_block_starts(config, "ngram", block_indices)
    word_counts = np.zeros(ngram_starts[-1] - ngram_starts[0], np.int64)
    sums = np.zeros((len(word_counts), config.spec.dim), np.float32)
    for index, word_rows in enumerate(config.row_blocks):
        raise_if_cancelled()
        word_indices, ngram_rows = _read_links(config, word_rows)
        if len(links := np.flatnonzero((ngram_rows >= ngram_starts[0]) & (ngram_rows < ngram_starts[-1]))):
            ngram_indices = ngram_rows[links] - ngram_starts[0]
            _add_rows(sums, ngram_indices, read_word_block(index), word_indices[links])
            np.add.at(word_counts, ngram_indices, 1)
    return _split_means(sums, word_counts, ngram_starts)


def estimate_word_block_bytes(config: Word2VecTaskConfig) -> Iterator[int]:
    """The memory of `compute_word_means` for each block."""
    word_starts = _list_block_starts(config, "input", range(len(config.row_blocks)))
    with config.open_tables() as reader:
        link_counts = np.diff(reader.read_array("ngram_indptr")[word_starts])
    return map(int, np.diff(word_starts) * (4 * config.spec.dim + 24) + link_counts * BYTES_PER_LINK)


def estimate_ngram_block_bytes(config: Word2VecTaskConfig) -> Iterator[int]:
    """The memory of `compute_ngram_means` for each block."""
    ngram_starts = _list_block_starts(config, "ngram", range(len(config.row_blocks)))
    return map(int, np.diff(ngram_starts) * (4 * config.spec.dim + 24))
