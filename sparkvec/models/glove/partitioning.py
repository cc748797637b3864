"""Splitting the co-occurrence matrix into blocks that share no parameter.

Words are assigned round-robin by id at three levels: to *partitions*, one for each replica; within a partition to
*strips*, which threads take; within a strip to *tiles*, which fit in the cache. A block holds the entries of one strip
of words and one strip of contexts, tile by tile. An entry is three int32: two row indices, and the bits of log X.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from sparkvec.models.glove.kernels import get_row_length, sort_entries
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array, Int32Array, Int64Array
from sparkvec.numerics.rng import RngPurpose, derive_rng_key
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath

NONZEROS_PER_BLOCK = 1 << 21
NONZEROS_PER_FILE = 1 << 22
NONZEROS_PER_CHUNK = 1 << 15  # whose temporary arrays stay in cache
TILE_BYTES = 300 << 10  # a tile of words and one of contexts fit in a core's private cache


class BlockPartitioning(NamedTuple):
    vocabulary_size: int
    partition_count: int
    strip_count: int  # in a partition
    tile_count: int  # in a strip
    blocks_per_file: int

    @property
    def blocks_per_axis(self) -> int:
        return self.partition_count * self.strip_count

    @property
    def file_count(self) -> int:
        return -(-(self.blocks_per_axis**2) // self.blocks_per_file)

    @property
    def rows_per_tile(self) -> int:
        return -(-self.vocabulary_size // (self.blocks_per_axis * self.tile_count))

    @property
    def rows_per_partition(self) -> int:
        return self.strip_count * self.tile_count * self.rows_per_tile

    def get_word_ids(self, partition: int) -> range:
        return range(partition, self.vocabulary_size, self.partition_count)

    def get_local_row_indices(self, partition: int) -> Int64Array:
        """For the partition's words in id order, their rows in a replica's matrix, where each tile is contiguous."""
        index_in_strip, strip = np.divmod(np.arange(len(self.get_word_ids(partition))), self.strip_count)
        index_in_tile, tile = np.divmod(index_in_strip, self.tile_count)
        row_indices: Int64Array = (strip * self.tile_count + tile) * self.rows_per_tile + index_in_tile
        return row_indices

    def locate_block(self, word_strip: int, context_strip: int) -> tuple[int, int]:
        """The index of a block's file, and its index in that file. Strips are numbered across all partitions."""
        return divmod(word_strip * self.blocks_per_axis + context_strip, self.blocks_per_file)


def choose_partitioning(
    vocabulary_size: int, nonzero_count: int, dim: int, partition_count: int, thread_count: int
) -> BlockPartitioning:
    strip_count = thread_count * math.ceil(
        math.sqrt(nonzero_count / NONZEROS_PER_BLOCK) / (partition_count * thread_count)
    )
    blocks_per_axis = partition_count * strip_count
    tile_count = min(64, math.ceil(vocabulary_size / blocks_per_axis * 4 * get_row_length(dim) / TILE_BYTES))
    blocks_per_file = max(1, min(blocks_per_axis**2, NONZEROS_PER_FILE * blocks_per_axis**2 // max(nonzero_count, 1)))
    return BlockPartitioning(vocabulary_size, partition_count, strip_count, tile_count, blocks_per_file)


def split_shard(
    partitioning: BlockPartitioning, log_scales: Float32Array, job_directory: StoragePath, shard_file: StoragePath
) -> StoragePath:
    """Write a shard's entries as one array for each block file, with row indices that span all partitions.

    The counts of word id i are multiplied by exp(`log_scales[i]`), in its row and in its column. The last value
    also applies to all later ids.
    """
    row_indices = np.empty(partitioning.vocabulary_size, np.int32)
    for partition in range(partitioning.partition_count):
        first_row = partition * partitioning.rows_per_partition
        row_indices[partition :: partitioning.partition_count] = first_row + partitioning.get_local_row_indices(
            partition
        )
    rows_per_strip = partitioning.tile_count * partitioning.rows_per_tile
    with shard_file.open_input_file() as file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        entries, offset = np.empty((parquet.metadata.num_rows, 3), np.int32), 0
        file_indices = np.empty(len(entries), np.int32)
        for batch in parquet.iter_batches(1 << 16, use_threads=False):
            word_ids, context_ids = to_numpy(batch["row"]), to_numpy(batch["col"])
            word_rows, context_rows = row_indices.take(word_ids), row_indices.take(context_ids)
            log_counts = np.log(to_numpy(batch["weight"]))
            if log_scales.any():
                log_counts += log_scales.take(word_ids, mode="clip") + log_scales.take(context_ids, mode="clip")
            batch_range = slice(offset, offset := offset + len(batch))
            entries[batch_range, 0], entries[batch_range, 1] = word_rows, context_rows
            entries[batch_range, 2] = log_counts.view(np.int32)
            block_indices = word_rows // rows_per_strip * partitioning.blocks_per_axis + context_rows // rows_per_strip
            file_indices[batch_range] = block_indices // partitioning.blocks_per_file
    entries, indptr = sort_entries(file_indices, partitioning.file_count, entries, False, np.uint64(0))
    return write_arrays(job_directory, {f"file_{i}": array for i, array in enumerate(np.split(entries, indptr[1:-1]))})


def sort_block_entries(
    partitioning: BlockPartitioning,
    split_files: Sequence[StoragePath],
    seed: int,
    job_directory: StoragePath,
    file_index: int,
) -> StoragePath:
    """Write one block file, with row indices local to their partitions. The entries of each tile are shuffled."""

    def iter_entries() -> Iterator[Int32Array]:
        for file in split_files:
            with ArrayFileReader(file) as reader:
                yield reader.read_array(f"file_{file_index}")

    entries = np.concatenate(list(iter_entries()))
    tile_count, rows_per_partition = partitioning.tile_count, partitioning.rows_per_partition
    sort_keys = np.empty(len(entries), np.int32)
    for start in range(0, len(entries), NONZEROS_PER_CHUNK):
        tile_keys, strips = 0, []
        for column in entries[start : start + NONZEROS_PER_CHUNK, :2].T:
            row_indices = column.copy()
            tiles = row_indices // partitioning.rows_per_tile
            strips.append(tiles // tile_count)
            tile_keys = tile_keys * tile_count + (tiles - strips[-1] * tile_count)
            column[:] = row_indices - row_indices // rows_per_partition * rows_per_partition
        block_indices = strips[0] * partitioning.blocks_per_axis + strips[1] - file_index * partitioning.blocks_per_file
        sort_keys[start : start + NONZEROS_PER_CHUNK] = block_indices * tile_count**2 + tile_keys
    rng_key = derive_rng_key(seed, file_index, RngPurpose.GLOVE_ENTRY_ORDER)
    entries, indptr = sort_entries(sort_keys, partitioning.blocks_per_file * tile_count**2, entries, True, rng_key)
    blocks = np.split(entries, indptr[:: tile_count**2][1:-1])
    return write_arrays(job_directory, {f"block_{i}": block for i, block in enumerate(blocks)})
