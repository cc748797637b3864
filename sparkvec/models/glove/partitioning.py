"""Splitting the co-occurrence matrix into submatrices that share no parameter.

Words are assigned round-robin by id at three levels: to *partitions*, one for each replica; within a partition to
*strips*, which threads take; within a strip to *tiles*, which fit in the cache. A submatrix holds the entries of one
strip of words and one strip of contexts, tile by tile. An entry is three int32: two row indices, and the bits of log X.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from sparkvec.models.glove.kernels import get_row_length, sort_entries
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array, Int32Array, Int64Array
from sparkvec.numerics.rng import RngPurpose, derive_rng_key
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath

NONZEROS_PER_SUBMATRIX = 1 << 21
NONZEROS_PER_FILE = 1 << 22
NONZEROS_PER_CHUNK = 1 << 15  # whose temporary arrays stay in cache
TILE_BYTES = 300 << 10  # a tile of words and one of contexts fit in a core's private cache


class MatrixPartitioning(NamedTuple):
    vocabulary_size: int
    partition_count: int
    strip_count: int  # in a partition
    tile_count: int  # in a strip
    submatrices_per_file: int

    @property
    def strips_per_axis(self) -> int:
        return self.partition_count * self.strip_count

    @property
    def file_count(self) -> int:
        return -(-(self.strips_per_axis**2) // self.submatrices_per_file)

    @property
    def rows_per_tile(self) -> int:
        return -(-self.vocabulary_size // (self.strips_per_axis * self.tile_count))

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

    def locate_submatrix(self, word_strip: int, context_strip: int) -> tuple[int, int]:
        """The index of a submatrix's file, and its index in that file. Strips are numbered across all partitions."""
        return divmod(word_strip * self.strips_per_axis + context_strip, self.submatrices_per_file)


def choose_partitioning(
    vocabulary_size: int, nonzero_count: int, dim: int, partition_count: int, thread_count: int
) -> MatrixPartitioning:
    min_strips_per_axis = math.sqrt(nonzero_count / NONZEROS_PER_SUBMATRIX)
    strip_count = thread_count * math.ceil(min_strips_per_axis / (partition_count * thread_count))
    strips_per_axis = partition_count * strip_count
    tile_count = min(64, math.ceil(vocabulary_size / strips_per_axis * 4 * get_row_length(dim) / TILE_BYTES))
    submatrix_count = strips_per_axis**2
    submatrices_per_file = max(1, min(submatrix_count, NONZEROS_PER_FILE * submatrix_count // max(nonzero_count, 1)))
    return MatrixPartitioning(vocabulary_size, partition_count, strip_count, tile_count, submatrices_per_file)


def split_shard(
    partitioning: MatrixPartitioning, log_scales: Float32Array, job_directory: StoragePath, shard_file: StoragePath
) -> StoragePath:
    """Write a shard's entries as one array for each submatrix file, with row indices that span all partitions.

    The counts of word id i are multiplied by exp(`log_scales[i]`), in its row and in its column. The last value
    also applies to all later ids.
    """
    row_indices = np.empty(partitioning.vocabulary_size, np.int32)
    partition_count = partitioning.partition_count
    for partition in range(partition_count):
        local_rows = partitioning.get_local_row_indices(partition)
        row_indices[partition::partition_count] = partition * partitioning.rows_per_partition + local_rows
    rows_per_strip = partitioning.tile_count * partitioning.rows_per_tile
    with shard_file.open_input_file() as file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        entries = np.empty((parquet.metadata.num_rows, 3), np.int32)
        offset = 0
        file_indices = np.empty(len(entries), np.int32)
        for batch in parquet.iter_batches(1 << 16, use_threads=False):
            word_ids = to_numpy(batch["row"])
            context_ids = to_numpy(batch["col"])
            log_counts = np.log(to_numpy(batch["weight"]))
            if log_scales.any():
                log_counts += log_scales.take(word_ids, mode="clip") + log_scales.take(context_ids, mode="clip")
            batch_range = slice(offset, offset + len(batch))
            entries[batch_range, 0] = word_rows = row_indices.take(word_ids)
            entries[batch_range, 1] = context_rows = row_indices.take(context_ids)
            entries[batch_range, 2] = log_counts.view(np.int32)
            indices = word_rows // rows_per_strip * partitioning.strips_per_axis + context_rows // rows_per_strip
            file_indices[batch_range] = indices // partitioning.submatrices_per_file
            offset += len(batch)
    entries, indptr = sort_entries(file_indices, partitioning.file_count, entries, False, np.uint64(0))
    return write_arrays(job_directory, {f"file_{i}": array for i, array in enumerate(np.split(entries, indptr[1:-1]))})


def _localize_rows(partitioning: MatrixPartitioning, column: Int32Array) -> tuple[Int32Array, Int32Array]:
    """Make the row indices in `column` local to their partitions. Returns each row's strip, and its tile in that."""
    # NumPy vectorizes the division of a contiguous array by a scalar, but not the remainder.
    rows = column.copy()
    column[:] = rows - rows // partitioning.rows_per_partition * partitioning.rows_per_partition
    tiles = rows // partitioning.rows_per_tile
    strips = tiles // partitioning.tile_count
    return strips, tiles - strips * partitioning.tile_count


def sort_submatrix_entries(
    partitioning: MatrixPartitioning,
    split_files: Sequence[StoragePath],
    seed: int,
    job_directory: StoragePath,
    file_index: int,
) -> StoragePath:
    """Write one submatrix file, with row indices local to their partitions. The entries of each tile are shuffled."""

    def read_entries(file: StoragePath) -> Int32Array:
        with ArrayFileReader(file) as reader:
            return reader.read_array(f"file_{file_index}")

    entries = np.concatenate([read_entries(file) for file in split_files])
    tile_count = partitioning.tile_count
    first_submatrix_index = file_index * partitioning.submatrices_per_file
    sort_keys = np.empty(len(entries), np.int32)
    for start in range(0, len(entries), NONZEROS_PER_CHUNK):
        chunk = slice(start, start + NONZEROS_PER_CHUNK)
        word_strips, word_tiles = _localize_rows(partitioning, entries[chunk, 0])
        context_strips, context_tiles = _localize_rows(partitioning, entries[chunk, 1])
        indices = word_strips * partitioning.strips_per_axis + context_strips - first_submatrix_index
        sort_keys[chunk] = (indices * tile_count + word_tiles) * tile_count + context_tiles
    rng_key = derive_rng_key(seed, file_index, RngPurpose.GLOVE_ENTRY_ORDER)
    entries, indptr = sort_entries(sort_keys, partitioning.submatrices_per_file * tile_count**2, entries, True, rng_key)
    submatrices = np.split(entries, indptr[:: tile_count**2][1:-1])
    return write_arrays(job_directory, {f"block_{i}": submatrix for i, submatrix in enumerate(submatrices)})
