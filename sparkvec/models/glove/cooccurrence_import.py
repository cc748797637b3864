"""A scanned table of (word, context, weight) as files of partial co-occurrence counts."""

from collections.abc import Sequence

import numpy as np

from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.encoding import remap_token_ids
from sparkvec.models.glove.cooccurrence_tasks import CsrMatrix, RowSharding, write_partial_counts
from sparkvec.numerics.layout import Int32Array, Int64Array
from sparkvec.storage.array_file import read_arrays
from sparkvec.storage.paths import StoragePath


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
