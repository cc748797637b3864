"""Counting co-occurrences in partitions of the corpus, and summing the counts shard by shard.

Of S shards, shard s has the rows s, s + S, …, so frequent words are spread evenly. A file of partial counts holds
the three arrays of a `CsrMatrix` for each shard.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.corpus.encoding import Shard, read_token_ids
from sparkvec.errors import SparkvecError
from sparkvec.models.glove.cooccurrence_kernels import (
    CsrMatrix,
    allocate_csr_matrix,
    build_inverted_index,
    count_rows,
    sum_rows,
    trim_csr_matrix,
)
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Int32Array
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath, generate_unique_path

MAX_BUFFERED_NONZEROS = 1 << 23  # of partial counts, before they are added to the running sum


def write_partial_counts(job_directory: StoragePath, shards: Iterable[CsrMatrix]) -> StoragePath:
    arrays = (
        (f"{field}_{index}", array) for index, shard in enumerate(shards) for field, array in shard._asdict().items()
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
    corpus_shards: Sequence[Shard],
    vocabulary_size: int,
    window: int,
    shard_count: int,
    job_directory: StoragePath,
    shard_range: slice,
) -> StoragePath:
    """Count the contexts of every position in `corpus_shards[shard_range]`, into `shard_count` shards of rows."""
    prefix = _read_boundary_tokens(corpus_shards[: shard_range.start], window, -1)
    suffix = _read_boundary_tokens(corpus_shards[shard_range.stop :], window, 1)
    token_ids = np.concatenate([prefix, *map(read_token_ids, corpus_shards[shard_range]), suffix])
    indptr, positions = build_inverted_index(token_ids, len(prefix), len(token_ids) - len(suffix), vocabulary_size)
    max_nonzero_counts = np.minimum(np.diff(indptr) * 2 * window, vocabulary_size)

    def iter_shards() -> Iterator[CsrMatrix]:
        for shard_index in range(shard_count):
            word_ids = np.arange(shard_index, vocabulary_size, shard_count)
            matrix = allocate_csr_matrix(len(word_ids), int(max_nonzero_counts[word_ids].sum()))
            count_rows(token_ids, indptr, positions, word_ids, window, matrix)
            yield trim_csr_matrix(matrix)

    return write_partial_counts(job_directory, iter_shards())


def _sum_matrices(matrices: Sequence[CsrMatrix], column_count: int) -> CsrMatrix:
    offsets = np.cumsum([0, *(len(matrix.indices) for matrix in matrices)])
    indptrs = np.stack([matrix.indptr for matrix in matrices]) + offsets[:-1, None]
    indices = np.concatenate([matrix.indices for matrix in matrices])
    data = np.concatenate([matrix.data for matrix in matrices])
    result = allocate_csr_matrix(indptrs.shape[1] - 1, len(indices), np.float64)
    sum_rows(indptrs, indices, data, column_count, result)
    return trim_csr_matrix(result)


def sum_shard_counts(
    partial_files: Sequence[StoragePath],
    vocabulary_size: int,
    shard_count: int,
    job_directory: StoragePath,
    shard_index: int,
) -> tuple[StoragePath, int]:
    """Write one shard of the matrix as Parquet. Returns the file and its nonzero count."""
    matrices: list[CsrMatrix] = []
    buffered_count = 0
    for partial_file in partial_files:
        if buffered_count > MAX_BUFFERED_NONZEROS:
            matrices, buffered_count = [_sum_matrices(matrices, vocabulary_size)], 0
        with ArrayFileReader(partial_file) as reader:
            matrices.append(CsrMatrix(*(reader.read_array(f"{field}_{shard_index}") for field in CsrMatrix._fields)))
        buffered_count += len(matrices[-1].indices) + len(matrices[-1].indptr)
    indptr, columns, weights = _sum_matrices(matrices, vocabulary_size)
    del matrices
    if (max_weight := weights.max(initial=0)) > np.finfo(np.float32).max:
        raise SparkvecError(f"The weights of one pair sum to {max_weight:g}, which overflows float32. Scale them down.")
    rows = np.repeat(np.arange(shard_index, vocabulary_size, shard_count, dtype=np.int32), np.diff(indptr))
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
