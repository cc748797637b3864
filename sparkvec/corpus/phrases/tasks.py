"""Counting and scoring the bigrams of tokenized partitions.

A bigram's key is two 32-bit ids. A word that reaches min_count has its row in the table of frequent words. A rarer
word is in no phrase and matters only to the number of distinct n-grams, so a hash of it serves as its id. Keys are
multiplied by an odd constant, which is invertible and makes equal key ranges equal shards.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.backends.shuffle import hash_keys
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import read_token_ids, write_token_ids
from sparkvec.corpus.phrases.joining import find_indices, join_phrases, read_phrases
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.storage.array_file import ArrayFileReader, read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import read_table

type KeyArray = NDArray[np.uint64]

MERGE_BUFFER_KEYS = 1 << 23
_NO_WORD_ID = 2**32 - 1  # the second id of a unigram's key
_MULTIPLIER = 0x9E3779B97F4A7C15


class NgramCounts(NamedTuple):
    keys: KeyArray  # ascending
    counts: Int64Array


def _build_keys(left_ids: KeyArray, right_ids: KeyArray | np.uint64) -> KeyArray:
    keys = left_ids << np.uint64(32)
    keys |= right_ids
    keys *= np.uint64(_MULTIPLIER)
    return keys


def _find_run_starts(sorted_keys: KeyArray) -> Int64Array:
    return np.flatnonzero(np.concatenate([[True], sorted_keys[1:] != sorted_keys[:-1]])[: len(sorted_keys)])


def _merge_counts(tables: Sequence[NgramCounts]) -> NgramCounts:
    if len(tables) == 1:
        return tables[0]
    keys, counts = map(np.concatenate, zip(*tables, strict=True))
    order = np.argsort(keys, kind="stable")  # which merges the sorted runs
    keys = keys[order]
    starts = _find_run_starts(keys)
    return NgramCounts(keys[starts], np.add.reduceat(counts[order], starts))


def _sum_counts(tables: Iterable[NgramCounts]) -> NgramCounts:
    """Sum at least one table, in memory that follows the number of distinct keys."""
    pending_tables: list[NgramCounts] = []
    for table in tables:
        raise_if_cancelled()
        pending_tables.append(table)
        if sum(len(keys) for keys, _ in pending_tables[1:]) > max(MERGE_BUFFER_KEYS, len(pending_tables[0].keys)):
            pending_tables = [_merge_counts(pending_tables)]
    return _merge_counts(pending_tables)


def _count_partition(
    partition: TokenizedPartition, next_word: pa.Array | None, frequent_words: pa.Array
) -> NgramCounts:
    words, token_ids = read_token_ids(partition)
    is_present = to_numpy(read_table(partition.counts_file)["count"]) > 0  # a word may occur only inside phrases
    if next_word is not None:  # the last sequence continues in the next partition
        token_ids = np.append(token_ids, np.int32(len(words)))
        words = pa.concat_arrays([words, next_word])
    rows = find_indices(words, frequent_words)
    rare_id_count = np.uint64(_NO_WORD_ID - len(frequent_words))
    ids = np.where(rows >= 0, rows.astype(np.uint64), len(frequent_words) + hash_keys(words) % rare_id_count)
    global_ids = ids.take(token_ids)
    is_word = token_ids >= 0
    bigram_keys = _build_keys(global_ids[:-1], global_ids[1:])[is_word[:-1] & is_word[1:]]
    keys = np.concatenate([bigram_keys, _build_keys(ids[np.flatnonzero(is_present)], np.uint64(_NO_WORD_ID))])
    keys.sort()
    starts = _find_run_starts(keys)
    return NgramCounts(keys[starts], np.diff(starts, append=len(keys)))


def count_ngrams(
    frequent_words_file: StoragePath,
    shard_count: int,
    job_directory: StoragePath,
    partition_pairs: Sequence[tuple[TokenizedPartition, TokenizedPartition | None]],
) -> list[StoragePath]:
    """Write each partition's counts. Each is paired with the partition that continues its last sequence, if any."""
    frequent_words = read_table(frequent_words_file)["word"].combine_chunks()
    files = []
    shard_starts = np.array([2**64 * index // shard_count for index in range(shard_count)], np.uint64)
    for partition, next_partition in partition_pairs:
        raise_if_cancelled()
        next_word = None
        if next_partition:
            next_words, next_token_ids = read_token_ids(next_partition, slice(1))
            next_word = next_words.slice(next_token_ids[0], 1)
        keys, counts = _count_partition(partition, next_word, frequent_words)
        offsets = np.append(keys.searchsorted(shard_starts), len(keys))
        counts = counts.astype(np.int32)
        files.append(write_arrays(job_directory, {"keys": keys, "counts": counts, "shard_offsets": offsets}))
    return files


def _read_shard(file: StoragePath, shard_index: int) -> NgramCounts:
    with ArrayFileReader(file) as reader:
        rows = slice(*reader.read_array("shard_offsets", slice(shard_index, shard_index + 2)).tolist())
        return NgramCounts(reader.read_array("keys", rows), reader.read_array("counts", rows).astype(np.int64))


def sum_ngram_shard(
    files: Sequence[StoragePath], min_count: int, job_directory: StoragePath, shard_index: int
) -> tuple[StoragePath, int]:
    """Write the shard's bigrams that occur over `min_count` times. Also returns its number of distinct n-grams."""
    keys, counts = _sum_counts(_read_shard(file, shard_index) for file in files)
    is_frequent = counts > min_count
    left_ids, right_ids = np.divmod(keys[is_frequent] * np.uint64(pow(_MULTIPLIER, -1, 2**64)), np.uint64(2**32))
    arrays = {"left_ids": left_ids, "right_ids": right_ids, "counts": counts[is_frequent]}
    return write_arrays(job_directory, arrays), len(keys)


def score_bigrams(
    frequent_words_file: StoragePath, min_count: int, ngram_count: int, threshold: float, bigram_file: StoragePath
) -> tuple[Int64Array, Int64Array, Int64Array, NDArray[np.float64]]:
    """The ids, counts and scores of the bigrams whose (n_ab − min_count) / (n_a n_b) × `ngram_count` > `threshold`."""
    word_counts = to_numpy(read_table(frequent_words_file)["count"]).astype(np.float64)
    arrays = read_arrays(bigram_file)
    is_known = np.maximum(arrays["left_ids"], arrays["right_ids"]) < len(word_counts)
    left_ids, right_ids, counts = (array[is_known].astype(np.int64) for array in arrays.values())
    scores = (counts - min_count) / (word_counts[left_ids] * word_counts[right_ids]) * ngram_count
    is_phrase = scores > threshold
    return left_ids[is_phrase], right_ids[is_phrase], counts[is_phrase], scores[is_phrase]


def join_partition_phrases(
    phrases_file: StoragePath, job_directory: StoragePath, partitions: Sequence[TokenizedPartition]
) -> list[TokenizedPartition]:
    phrases = read_phrases(phrases_file)
    return [
        write_token_ids(*join_phrases(*read_token_ids(partition), phrases), job_directory) for partition in partitions
    ]
