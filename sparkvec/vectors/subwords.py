"""Character n-grams, hashed into buckets exactly as fastText hashes them, and the table of their vectors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.numerics.arrow_conversion import get_string_bytes, to_arrow
from sparkvec.numerics.layout import ByteArray, Float32Array, Int32Array, Int64Array
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.parquet_columns import write_columns

END_OF_SENTENCE = b"</s>"  # fastText gives this word no n-grams.
BYTES_PER_CHUNK = 1 << 16  # Words are hashed in chunks, so that the intermediate arrays stay in cache.
VALUES_PER_GATHER = 1 << 17

_FNV_OFFSET_BASIS = np.uint32(2166136261)
_FNV_PRIME = np.uint32(16777619)


def _iter_word_chunks(words: pa.Array | pa.ChunkedArray) -> Iterator[tuple[ByteArray, Int64Array]]:
    """Yield the bytes of consecutive words and their offsets, about `BYTES_PER_CHUNK` bytes at a time."""
    for array in words.chunks if isinstance(words, pa.ChunkedArray) else [words]:
        if not len(array):
            continue
        offsets, data = get_string_bytes(array)
        chunk_ids = (offsets[:-1] + 2 * np.arange(len(array))) // BYTES_PER_CHUNK
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(chunk_ids)) + 1), len(array)]):
            yield data[offsets[start] : offsets[stop]], offsets[start : stop + 1] - offsets[start]


def _hash_ngrams(
    data: ByteArray, offsets: Int64Array, min_ngram: int, max_ngram: int, bucket_count: int, skip_eos: bool = True
) -> tuple[Int64Array, Int32Array]:
    """Each word's n-gram count, and the buckets of all n-grams, ordered by word, start and length."""
    word_count = len(offsets) - 1
    marker_indices = np.stack([offsets[:-1], offsets[1:]], axis=1).ravel()
    text = np.insert(data, marker_indices, np.tile(np.frombuffer(b"<>", np.uint8), word_count))
    signed_bytes = text.view(np.int8).astype(np.uint32)  # fastText's FNV-1a sign-extends each byte.
    character_starts = np.flatnonzero(text & 0xC0 != 0x80)
    character_sizes = np.diff(character_starts, append=len(text))
    character_count = len(character_starts)
    word_bounds = np.searchsorted(character_starts, offsets + 2 * np.arange(word_count + 1))
    word_lengths = np.diff(word_bounds)
    remaining_lengths = np.repeat(word_bounds[1:], word_lengths) - np.arange(character_count)
    if skip_eos:
        candidates = np.flatnonzero(np.diff(offsets) == len(END_OF_SENTENCE))
        candidate_bytes = data[offsets[candidates, None] + np.arange(len(END_OF_SENTENCE))]
        for word_index in candidates[(candidate_bytes == list(END_OF_SENTENCE)).all(axis=1)]:
            remaining_lengths[word_bounds[word_index] : word_bounds[word_index + 1]] = 0

    # For each byte position within a character: the characters that reach it, and their bytes there.
    continuations: list[tuple[Int64Array, NDArray[np.uint32]]] = []
    first_bytes = signed_bytes[character_starts]
    characters = np.arange(character_count)
    while len(characters := characters[character_sizes[characters] > len(continuations) + 1]):
        continuations.append((characters, signed_bytes[character_starts[characters] + len(continuations) + 1]))

    ngram_lengths = np.arange(max(min_ngram, 1), min(max_ngram, word_lengths.max()) + 1)
    if not len(ngram_lengths):
        return np.zeros(word_count, np.int64), np.empty(0, np.int32)
    buckets = np.empty((character_count, len(ngram_lengths)), np.int32)
    hashes = np.full(character_count, _FNV_OFFSET_BASIS)  # Element i hashes the n-gram that starts at character i.
    for shift in range(ngram_lengths[-1]):
        hashes[: character_count - shift] ^= first_bytes[shift:]
        hashes *= _FNV_PRIME
        for characters, continuation_bytes in continuations:
            first = np.searchsorted(characters, shift)
            starts = characters[first:] - shift
            hashes[starts] = (hashes[starts] ^ continuation_bytes[first:]) * _FNV_PRIME
        if (column := shift + 1 - ngram_lengths[0]) >= 0:
            buckets[:, column] = hashes % np.uint32(bucket_count)
    is_valid = remaining_lengths[:, None] >= ngram_lengths
    if ngram_lengths[0] == 1:  # A boundary marker alone is not an n-gram.
        is_valid[word_bounds[:-1], 0] = is_valid[word_bounds[1:] - 1, 0] = False
    ngram_counts = np.add.reduceat(is_valid.ravel(), word_bounds[:-1] * len(ngram_lengths), dtype=np.int64)
    return ngram_counts, buckets[is_valid]


def compute_ngram_buckets(
    words: pa.Array | pa.ChunkedArray, min_ngram: int, max_ngram: int, bucket_count: int
) -> tuple[Int64Array, Int32Array]:
    """Hash the character n-grams of each `<word>`.

    Args:
        words: Strings without nulls. Integer ids count as their decimal digits.
        min_ngram: The length of the shortest n-gram, in Unicode code points.
        max_ngram: The length of the longest n-gram.
        bucket_count: The modulus of the hash.

    Returns:
        `indptr` and `buckets`. Word i has `buckets[indptr[i]:indptr[i + 1]]`, in fastText's order, with repeats.
    """
    ngram_counts = [np.zeros(1, np.int64)]
    buffer = bytearray()
    for data, offsets in _iter_word_chunks(words):
        chunk_counts, chunk_buckets = _hash_ngrams(data, offsets, min_ngram, max_ngram, bucket_count)
        ngram_counts.append(chunk_counts)
        buffer += chunk_buckets.data
    return np.cumsum(np.concatenate(ngram_counts)), np.frombuffer(buffer, np.int32)


@dataclass(frozen=True, eq=False)
class SubwordTable:
    """The vectors of the n-gram buckets in use. Every other bucket counts as a zero vector.

    Attributes:
        buckets: The bucket of each row, ascending.
        row_source: One float32 row for each of `buckets`, in memory or read on demand.
        min_ngram: The length of the shortest n-gram.
        max_ngram: The length of the longest n-gram.
        bucket_count: The modulus of the hash.
    """

    buckets: Int32Array
    row_source: RowSource
    min_ngram: int
    max_ngram: int
    bucket_count: int

    @cached_property
    def matrix(self) -> Float32Array:
        """All rows, in memory."""
        return np.asarray(self.row_source)

    def __getstate__(self) -> dict[str, Any]:
        # A pickle must not depend on the files of a run.
        return vars(replace(self, row_source=np.asarray(self.row_source)))

    def compute_vectors(self, words: pa.Array | pa.ChunkedArray) -> Float32Array:
        """The mean of each word's n-gram rows; zeros for a word that has none.

        Args:
            words: Strings without nulls.
        """
        vectors = np.empty((len(words), self.row_source.shape[1]), np.float32)
        for rows, sums, ngram_counts in self.iter_ngram_sums(words):
            np.divide(sums, np.maximum(ngram_counts, 1).astype(np.float32)[:, None], out=vectors[rows])
        return vectors

    def iter_ngram_sums(
        self, words: pa.Array | pa.ChunkedArray, skip_eos: bool = True
    ) -> Iterator[tuple[slice, Float32Array, Int64Array]]:
        """Yield consecutive slices of `words`, with each word's sum of n-gram rows and its n-gram count.

        Args:
            words: Strings without nulls.
            skip_eos: Give `</s>` no n-grams. The earliest fastText releases treated it like any other word.
        """
        start = 0
        for data, offsets in _iter_word_chunks(words):
            ngram_counts, buckets = _hash_ngrams(
                data, offsets, self.min_ngram, self.max_ngram, self.bucket_count, skip_eos
            )
            yield slice(start, start + len(ngram_counts)), self._sum_rows(ngram_counts, buckets), ngram_counts
            start += len(ngram_counts)

    def _sum_rows(self, ngram_counts: Int64Array, buckets: Int32Array) -> Float32Array:
        dim = self.row_source.shape[1]
        sums = np.zeros((len(ngram_counts), dim), np.float32)
        if not len(self.buckets):
            return sums
        rows = buckets
        indptr = np.cumulative_sum(ngram_counts, include_initial=True)
        if len(self.buckets) < self.bucket_count:
            rows = np.searchsorted(self.buckets, buckets).astype(np.int32)
            is_present = self.buckets.take(rows, mode="clip") == buckets
            rows = rows[is_present]
            indptr = np.cumulative_sum(is_present, include_initial=True)[indptr]
        matrix = self.row_source
        if isinstance(matrix, LazyMatrix):
            unique_rows, inverse = np.unique(rows, return_inverse=True)
            matrix = matrix[unique_rows]
            rows = inverse.astype(np.int32)
        # Words with equally many rows form a rectangular gather, which NumPy sums without a loop over words.
        row_counts = np.diff(indptr)
        rows_per_gather = max(1, VALUES_PER_GATHER // dim)
        for row_count in set(row_counts.tolist()) - {0}:
            word_indices = np.flatnonzero(row_counts == row_count)
            words_per_gather = max(1, rows_per_gather // row_count)
            for start in range(0, len(word_indices), words_per_gather):
                batch = word_indices[start : start + words_per_gather]
                for first in range(0, row_count, rows_per_gather):
                    positions = indptr[batch, None] + np.arange(first, min(first + rows_per_gather, row_count))
                    sums[batch] += matrix.take(rows[positions], axis=0).sum(axis=1)
        return sums


def write_subword_vectors(path: StoragePath, buckets: Int32Array, matrix: Float32Array) -> None:
    """Write one part of a `subword_vectors/` directory, with the columns `bucket` and `vector`.

    Args:
        path: The Parquet file to write.
        buckets: Ascending bucket numbers, all above those of the earlier parts.
        matrix: One row for each of `buckets`.
    """
    write_columns(path, {"bucket": to_arrow(np.asarray(buckets, np.int32))}, matrix)
