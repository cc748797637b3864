"""The encoded corpus: files of int32 blocks, permuted so that any range of a file is an unbiased sample."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.backends.shuffle import batch_by_size, iter_bucket
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.numerics.arrow_conversion import to_numpy, to_scalar
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, PADDING_ID, TOKENS_PER_BLOCK, Int32Array, Int64Array
from sparkvec.storage.array_file import ArrayFileReader, read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import read_table

MAX_UNSPLIT_SEQUENCE_LENGTH = 512  # a sequence of up to this many tokens is never split between blocks
_MIN_LOOKUP_WORD_COUNT = 1_000_000


class Shard(NamedTuple):
    file: StoragePath
    block_count: int


def _compute_block_permutation(block_count: int) -> Int64Array:
    """Position p of a file holds block p·step mod n, with step near n/φ."""
    step = round(block_count * 0.618)
    while math.gcd(step, block_count) > 1:
        step += 1
    return np.arange(block_count) * step % max(block_count, 1)


def split_into_blocks(token_ids: Int32Array) -> Int32Array:
    """Split ids and sequence ends into padded blocks, and permute them."""
    sequence_ends = np.flatnonzero(token_ids == END_OF_SEQUENCE_ID) + 1
    offsets = [0]
    while offsets[-1] < len(token_ids):
        max_offset = offsets[-1] + TOKENS_PER_BLOCK - 1
        index = int(sequence_ends.searchsorted(max_offset, "right")) - 1
        is_end_near = index >= 0 and sequence_ends[index] >= max_offset - MAX_UNSPLIT_SEQUENCE_LENGTH
        if max_offset >= len(token_ids):
            offsets.append(len(token_ids))
        else:
            offsets.append(int(sequence_ends[index]) if is_end_near else max_offset)
    blocks = np.full((len(offsets) - 1, TOKENS_PER_BLOCK), PADDING_ID, np.int32)
    for position, index in enumerate(_compute_block_permutation(len(blocks)).tolist()):
        blocks[position, : offsets[index + 1] - offsets[index]] = token_ids[offsets[index] : offsets[index + 1]]
    return blocks


def read_token_ids(shard: Shard) -> Int32Array:
    """A shard's ids and sequence ends, in corpus order."""
    with ArrayFileReader(shard.file) as reader:
        blocks = reader.read_array("blocks")
    token_ids: Int32Array = blocks[np.argsort(_compute_block_permutation(len(blocks)))]
    return np.asarray(token_ids[token_ids != PADDING_ID])


def _apply_id_maps(ids: Int32Array, partitions: Sequence[TokenizedPartition]) -> Iterator[Int32Array]:
    """`ids` has an entry for each word of each partition's dictionary."""
    id_maps = np.split(ids, np.cumsum([partition.unique_word_count for partition in partitions])[:-1])
    for partition, id_map in zip(partitions, id_maps, strict=True):
        raise_if_cancelled()
        # END_OF_SEQUENCE_ID is −1, so it indexes the appended entry.
        yield np.append(id_map, np.int32(END_OF_SEQUENCE_ID)).take(read_arrays(partition.token_ids_file)["token_ids"])


def remap_token_ids(
    vocabulary_files: Sequence[StoragePath], partitions: Sequence[TokenizedPartition]
) -> Iterator[Int32Array]:
    """Each partition in the vocabulary's ids, with `PADDING_ID` for an unknown word. This holds the vocabulary."""
    vocabulary = read_vocabulary(vocabulary_files, column_names=["word"])["word"]
    # Each lookup hashes the vocabulary again, so it takes as many dictionaries as a proportionate memory allows.
    max_word_count = max(4 * len(vocabulary), _MIN_LOOKUP_WORD_COUNT)
    for group in batch_by_size(partitions, lambda partition: partition.unique_word_count, max_word_count):
        words = pa.concat_arrays([read_table(partition.counts_file)["word"].combine_chunks() for partition in group])
        ids = pc.index_in(words, vocabulary.cast(words.type)).fill_null(to_scalar(np.int32(PADDING_ID)))
        yield from _apply_id_maps(to_numpy(ids), group)


def _write_shard(job_directory: StoragePath, token_ids: Int32Array) -> tuple[Shard, int]:
    token_ids = token_ids[token_ids != PADDING_ID]
    is_kept = token_ids != END_OF_SEQUENCE_ID
    pair_count = int(np.count_nonzero(is_kept[1:] & is_kept[:-1]))
    is_kept[1:] |= is_kept[:-1]  # also keeps the first of each run of sequence ends
    is_kept[:1] = True
    blocks = split_into_blocks(token_ids[is_kept])
    return Shard(write_arrays(job_directory, {"blocks": blocks}), len(blocks)), pair_count


def encode_partitions(
    vocabulary_files: Sequence[StoragePath], job_directory: StoragePath, partitions: Sequence[TokenizedPartition]
) -> list[tuple[Shard, int]]:
    """Encode each partition, dropping unknown words. Returns its shard and its number of adjacent pairs."""
    return [_write_shard(job_directory, token_ids) for token_ids in remap_token_ids(vocabulary_files, partitions)]


def encode_joined_partitions(
    id_files: Sequence[StoragePath],
    job_directory: StoragePath,
    group_index: int,
    partitions: Sequence[TokenizedPartition],
) -> list[tuple[Shard, int]]:
    """Like `encode_partitions`, with `id_files` from `Dictionaries.join_vocabulary` instead of the vocabulary."""
    ids = np.empty(sum(partition.unique_word_count for partition in partitions), np.int32)
    for batch in iter_bucket(id_files, group_index):
        ids[to_numpy(batch["row"])] = to_numpy(batch["id"])
    return [_write_shard(job_directory, token_ids) for token_ids in _apply_id_maps(ids, partitions)]
