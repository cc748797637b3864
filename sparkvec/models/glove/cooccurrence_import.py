"""A scanned table of (word, context, weight) as files of partial co-occurrence counts."""

from collections.abc import Iterator, Sequence

import numpy as np

from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.encoding import remap_token_ids
from sparkvec.models.glove.cooccurrence_kernels import CsrMatrix
from sparkvec.models.glove.cooccurrence_tasks import write_partial_counts
from sparkvec.numerics.layout import Float32Array, Int32Array
from sparkvec.storage.array_file import read_arrays
from sparkvec.storage.paths import StoragePath


def _iter_shards(
    token_ids: Int32Array, weights: Float32Array, vocabulary_size: int, shard_count: int
) -> Iterator[CsrMatrix]:
    rows, columns = token_ids[0::3], token_ids[1::3]  # each pair is a sequence of two tokens
    known_indices = np.flatnonzero((rows >= 0) & (columns >= 0))
    rows = rows[known_indices].astype(np.int64)
    sort_keys = rows % shard_count * vocabulary_size + rows // shard_count
    order = np.argsort(sort_keys, kind="stable")
    sort_keys, columns, weights = sort_keys[order], columns[known_indices[order]], weights[known_indices[order]]
    for shard_index in range(shard_count):
        row_count = len(range(shard_index, vocabulary_size, shard_count))
        indptr = sort_keys.searchsorted(shard_index * vocabulary_size + np.arange(row_count + 1))
        yield CsrMatrix(indptr - indptr[0], columns[indptr[0] : indptr[-1]], weights[indptr[0] : indptr[-1]])


def import_partial_counts(
    vocabulary_files: Sequence[StoragePath],
    vocabulary_size: int,
    shard_count: int,
    job_directory: StoragePath,
    partitions: Sequence[TokenizedPartition],
) -> list[StoragePath]:
    """Write one file of partial counts for each partition."""
    files = []
    for partition, token_ids in zip(partitions, remap_token_ids(vocabulary_files, partitions), strict=True):
        assert partition.weights_file
        shards = _iter_shards(token_ids, read_arrays(partition.weights_file)["weights"], vocabulary_size, shard_count)
        files.append(write_partial_counts(job_directory, shards))
    return files
