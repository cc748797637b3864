"""Counting co-occurrences in partitions of the corpus, and summing the counts shard by shard.

A row is accumulated in a dense float64 array as long as the vocabulary, which stays in cache. So no hash table is
needed, only an inverted index of the words' positions.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.encoding import Shard, read_token_ids, remap_token_ids
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.jit import inline, kernel
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Float32Array, Float64Array, Int32Array, Int64Array
from sparkvec.numerics.simd import prefetch
from sparkvec.storage.array_file import ArrayFileReader, read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath, generate_unique_path

MAX_BUFFERED_NONZEROS = 1 << 23  # of partial counts, before they are added to the running sum
PREFETCH_DISTANCE = 8  # occurrences between a window's prefetch and its use


class RowSharding(NamedTuple):
    """Of S shards, shard s has the rows s, s + S, …, so frequent words are spread evenly."""

    vocabulary_size: int
    shard_count: int

    def list_word_ids(self, shard_index: int) -> Int64Array:
        return np.arange(shard_index, self.vocabulary_size, self.shard_count)


class CsrMatrix(NamedTuple):
    """Row r has the entries indptr[r] ≤ k < indptr[r + 1]."""

    indptr: Int64Array
    indices: Int32Array
    data: Float32Array


@kernel
def _build_inverted_index(
    token_ids: Int32Array, start: int, stop: int, vocabulary_size: int
) -> tuple[Int64Array, Int32Array]:
    """Within [start, stop), word w occurs at `positions[indptr[w]:indptr[w + 1]]`. Returns both arrays."""
    indptr = np.zeros(vocabulary_size + 2, np.int64)
    for i in range(start, stop):
        if token_ids[i] >= 0:
            indptr[token_ids[i] + 2] += 1
    for word_id in range(vocabulary_size):
        indptr[word_id + 2] += indptr[word_id + 1]
    positions = np.empty(indptr[-1], np.int32)
    for i in range(start, stop):
        if token_ids[i] >= 0:
            positions[indptr[token_ids[i] + 1]] = i
            indptr[token_ids[i] + 1] += 1
    return indptr[:-1], positions


@inline
def _add_to_row(dense_row: Float64Array, indices: Int32Array, nonzero_count: int, column: int, weight: float) -> int:
    """Add `weight` to `dense_row`, and append `column` to `indices` if it is new. Returns the new nonzero count."""
    indices[np.uint64(nonzero_count)] = column  # branch-free: unless it is new, the next call overwrites it
    previous_weight = dense_row[np.uint32(column)]
    dense_row[np.uint32(column)] = previous_weight + weight
    return nonzero_count + int(previous_weight == 0)


@inline
def _flush_row(dense_row: Float64Array, result: CsrMatrix, row: int, nonzero_count: int) -> None:
    for k in range(np.uint64(result.indptr[row]), np.uint64(nonzero_count)):
        result.data[k] = dense_row[np.uint32(result.indices[k])]
        dense_row[np.uint32(result.indices[k])] = 0
    result.indptr[row + 1] = nonzero_count


@kernel
def _count_rows(
    token_ids: Int32Array,
    indptr: Int64Array,
    positions: Int32Array,
    word_ids: Int64Array,
    window: int,
    result: CsrMatrix,
) -> None:
    """Sum 1/distance over the contexts of `word_ids`. `token_ids` starts and ends with END_OF_SEQUENCE_ID."""
    dense_row = np.zeros(len(indptr) - 1)
    nonzero_count = 0
    distance_weights = 1 / np.maximum(np.arange(window + 1), 1)
    for row in range(len(word_ids)):
        for k in range(indptr[word_ids[row]], indptr[word_ids[row] + 1]):
            prefetch(token_ids, positions[min(k + PREFETCH_DISTANCE, len(positions) - 1)], (-8, 8))
            for direction in (-1, 1):
                for distance in range(1, window + 1):
                    context_id = token_ids[np.uint64(positions[k] + direction * distance)]
                    if context_id < 0:
                        break
                    weight = distance_weights[np.uint64(distance)]
                    nonzero_count = _add_to_row(dense_row, result.indices, nonzero_count, context_id, weight)
        _flush_row(dense_row, result, row, nonzero_count)


@kernel
def _sum_rows(
    indptrs: Int64Array, indices: Int32Array, data: NDArray[np.floating], column_count: int, result: CsrMatrix
) -> None:
    """Sum matrices of equal shape. `indptrs[m]` locates matrix m's rows in the concatenated `indices` and `data`."""
    dense_row = np.zeros(column_count)
    nonzero_count = 0
    for row in range(indptrs.shape[1] - 1):
        for m in range(len(indptrs)):
            for k in range(np.uint64(indptrs[m, row]), np.uint64(indptrs[m, row + 1])):
                nonzero_count = _add_to_row(dense_row, result.indices, nonzero_count, indices[k], data[k])
        _flush_row(dense_row, result, row, nonzero_count)


def _allocate_csr_matrix(row_count: int, max_nonzero_count: int, data_type: type = np.float32) -> CsrMatrix:
    """Pages that are never written take no memory, so `max_nonzero_count` may be a loose bound."""
    capacity = max_nonzero_count + 1
    return CsrMatrix(np.zeros(row_count + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity, data_type))


def _trim_csr_matrix(matrix: CsrMatrix) -> CsrMatrix:
    return CsrMatrix(matrix.indptr, matrix.indices[: matrix.indptr[-1]], matrix.data[: matrix.indptr[-1]])


def write_partial_counts(
    job_directory: StoragePath, sharding: RowSharding, build_shard: Callable[[Int64Array], CsrMatrix]
) -> StoragePath:
    """Write a file with the three arrays of each shard. `build_shard` receives its word ids, one shard at a time."""
    arrays = (
        (f"{field}_{index}", array)
        for index in range(sharding.shard_count)
        for field, array in build_shard(sharding.list_word_ids(index))._asdict().items()
    )
    return write_arrays(job_directory, arrays)


def _read_boundary_tokens(shards: Sequence[Shard], window: int, direction: int) -> Int32Array:
    """The tokens within `window` of a partition, from the shards before (-1) or after (1) it, with an end marker."""
    token_ids = np.empty(0, np.int32)
    for shard in shards[::direction]:
        if len(token_ids) >= window or END_OF_SEQUENCE_ID in token_ids:
            break
        token_ids = np.append(token_ids, read_token_ids(shard)[::direction][:window])
    return np.append(token_ids, np.int32(END_OF_SEQUENCE_ID))[::direction]


def count_partition_cooccurrences(
    corpus_shards: Sequence[Shard], window: int, sharding: RowSharding, job_directory: StoragePath, shard_range: slice
) -> StoragePath:
    """Write the partial counts of the contexts of every position in `corpus_shards[shard_range]`."""
    vocabulary_size = sharding.vocabulary_size
    prefix = _read_boundary_tokens(corpus_shards[: shard_range.start], window, -1)
    suffix = _read_boundary_tokens(corpus_shards[shard_range.stop :], window, 1)
    token_ids = np.concatenate([prefix, *map(read_token_ids, corpus_shards[shard_range]), suffix])
    indptr, positions = _build_inverted_index(token_ids, len(prefix), len(token_ids) - len(suffix), vocabulary_size)
    max_nonzero_counts = np.minimum(np.diff(indptr) * 2 * window, vocabulary_size)

    def count_shard(word_ids: Int64Array) -> CsrMatrix:
        matrix = _allocate_csr_matrix(len(word_ids), int(max_nonzero_counts[word_ids].sum()))
        _count_rows(token_ids, indptr, positions, word_ids, window, matrix)
        return _trim_csr_matrix(matrix)

    return write_partial_counts(job_directory, sharding, count_shard)


def _sum_matrices(matrices: Sequence[CsrMatrix], column_count: int) -> CsrMatrix:
    offsets = np.cumsum([0, *(len(matrix.indices) for matrix in matrices)])
    indptrs = np.stack([matrix.indptr for matrix in matrices]) + offsets[:-1, None]
    indices = np.concatenate([matrix.indices for matrix in matrices])
    data = np.concatenate([matrix.data for matrix in matrices])
    result = _allocate_csr_matrix(indptrs.shape[1] - 1, len(indices), np.float64)
    _sum_rows(indptrs, indices, data, column_count, result)
    return _trim_csr_matrix(result)


def sum_shard_counts(
    partial_files: Sequence[StoragePath], sharding: RowSharding, job_directory: StoragePath, shard_index: int
) -> tuple[StoragePath, int]:
    """Write one shard of the matrix as Parquet. Returns the file and its nonzero count."""
    matrices: list[CsrMatrix] = []
    buffered_count = 0
    for partial_file in partial_files:
        if buffered_count > MAX_BUFFERED_NONZEROS:
            matrices = [_sum_matrices(matrices, sharding.vocabulary_size)]
            buffered_count = 0
        with ArrayFileReader(partial_file) as reader:
            matrices.append(CsrMatrix(*(reader.read_array(f"{field}_{shard_index}") for field in CsrMatrix._fields)))
        buffered_count += len(matrices[-1].indices) + len(matrices[-1].indptr)
    indptr, columns, weights = _sum_matrices(matrices, sharding.vocabulary_size)
    del matrices
    if (max_weight := weights.max(initial=0)) > np.finfo(np.float32).max:
        raise SparkvecError(f"The weights of one pair sum to {max_weight:g}, which overflows float32. Scale them down.")
    rows = np.repeat(sharding.list_word_ids(shard_index).astype(np.int32), np.diff(indptr))
    schema = pa.schema([("row", pa.int32(), False), ("col", pa.int32(), False), ("weight", pa.float32(), False)])
    table = pa.Table.from_arrays([*map(to_arrow, (rows, columns, weights.astype(np.float32)))], schema=schema)
    path = generate_unique_path(job_directory)
    with path.open_output_stream() as file:
        pq.write_table(
            table,
            file,
            compression="none",
            use_dictionary=False,
            column_encoding={"row": "DELTA_BINARY_PACKED"},
            write_statistics=False,
        )
    return path, len(table)


def _import_partition(
    sharding: RowSharding, job_directory: StoragePath, partition: TokenizedPartition, token_ids: Int32Array
) -> StoragePath:
    assert partition.weights_file
    vocabulary_size, shard_count = sharding
    rows = token_ids[0::3]  # each pair is a sequence of two tokens
    columns = token_ids[1::3]
    known_indices = np.flatnonzero((rows >= 0) & (columns >= 0))
    word_ids = rows[known_indices].astype(np.int64)
    sort_keys = word_ids % shard_count * vocabulary_size + word_ids // shard_count  # by shard, then by row in it
    order = np.argsort(sort_keys, kind="stable")
    sort_keys = sort_keys[order]
    columns = columns[known_indices[order]]
    weights = read_arrays(partition.weights_file)["weights"][known_indices[order]]

    def slice_shard(shard_word_ids: Int64Array) -> CsrMatrix:
        shard_index = shard_word_ids[0]
        indptr = sort_keys.searchsorted(shard_index * vocabulary_size + np.arange(len(shard_word_ids) + 1))
        return CsrMatrix(indptr - indptr[0], columns[indptr[0] : indptr[-1]], weights[indptr[0] : indptr[-1]])

    return write_partial_counts(job_directory, sharding, slice_shard)


def import_partial_counts(
    vocabulary_files: Sequence[StoragePath],
    sharding: RowSharding,
    job_directory: StoragePath,
    partitions: Sequence[TokenizedPartition],
) -> list[StoragePath]:
    """Write one file of partial counts for each partition."""
    pairs = zip(partitions, remap_token_ids(vocabulary_files, partitions), strict=True)
    return [_import_partition(sharding, job_directory, partition, token_ids) for partition, token_ids in pairs]
