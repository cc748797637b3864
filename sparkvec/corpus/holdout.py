"""Leaving the last items of each sequence out of training, and saving the complete sequences for evaluation."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.backends.protocol import Backend
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import read_token_ids, write_token_ids
from sparkvec.corpus.dictionary_encoding import encode_tokens
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Int32Array
from sparkvec.storage.paths import StoragePath, generate_unique_path

MAX_SAVED_TOKENS = 20_000_000  # of a larger corpus, a random sample of the sequences is saved


def _read_complete_sequences(
    partitions: Sequence[TokenizedPartition], is_continuation: bool
) -> tuple[pa.Array, Int32Array]:
    """The sequences that start in `partitions[0]`. The other partitions hold the rest of its last sequence."""
    dictionaries = []
    id_arrays = []
    word_count = 0
    for index, partition in enumerate(partitions):
        words, token_ids = read_token_ids(partition)
        first_end = np.append(token_ids == END_OF_SEQUENCE_ID, True).argmax()
        if index > 0:
            token_ids = token_ids[:first_end]
        elif is_continuation:
            token_ids = token_ids[first_end:]
        id_arrays.append(np.where(token_ids >= 0, token_ids + word_count, END_OF_SEQUENCE_ID))
        dictionaries.append(words)
        word_count += len(words)
    words, ids = encode_tokens(pa.concat_arrays(dictionaries))
    id_map = np.append(ids, np.int32(END_OF_SEQUENCE_ID))  # END_OF_SEQUENCE_ID is −1, so it indexes this entry
    return words, id_map[np.concatenate([*id_arrays, [END_OF_SEQUENCE_ID]])]


def split_partition(
    holdout_count: int,
    saved_fraction: float,
    job_directory: StoragePath,
    holdout_directory: StoragePath,
    partition_index: int,
    partitions: Sequence[TokenizedPartition],
    is_continuation: bool,
) -> tuple[TokenizedPartition, StoragePath]:
    """Write the training partition, and a Parquet file of the complete sequences that have a history."""
    words, token_ids = _read_complete_sequences(partitions, is_continuation)
    ends = np.flatnonzero(token_ids == END_OF_SEQUENCE_ID)
    lengths = np.diff(ends, prepend=-1) - 1
    distances_to_end = ends.repeat(lengths + 1) - np.arange(len(token_ids))
    training_ids = token_ids[(distances_to_end == 0) | (distances_to_end > holdout_count)]

    is_saved = (lengths > 1) & (np.random.default_rng(partition_index).random(len(lengths)) < saved_fraction)
    saved_ids = token_ids[is_saved.repeat(lengths + 1) & (distances_to_end > 0)]
    offsets = np.concatenate([[0], np.cumsum(lengths[is_saved])])
    sequences = pa.LargeListArray.from_arrays(to_arrow(offsets), words.take(to_arrow(saved_ids)))
    path = generate_unique_path(holdout_directory)
    with path.open_output_stream() as file:
        pq.write_table(pa.Table.from_arrays([sequences], ["items"]), file)
    return write_token_ids(words, training_ids, job_directory), path


def _group_by_sequence_start(partitions: Sequence[TokenizedPartition]) -> list[tuple[list[TokenizedPartition], bool]]:
    """For each partition in which a sequence may start: the arguments of `_read_complete_sequences`."""
    groups: list[tuple[list[TokenizedPartition], bool]] = []
    open_group: list[TokenizedPartition] | None = None  # whose last sequence has not ended yet
    for partition in partitions:
        if not partition.has_ids:
            continue
        if open_group:
            open_group.append(partition)
            if partition.starts_with_token and not partition.sequence_count:  # it lies inside that sequence
                continue
        groups.append(([partition], bool(open_group)))
        open_group = groups[-1][0] if partition.ends_with_token else None
    return groups


def split_holdout(
    partitions: Sequence[TokenizedPartition],
    holdout_count: int,
    backend: Backend,
    job_directory: StoragePath,
    holdout_directory: StoragePath,
) -> tuple[list[TokenizedPartition], list[StoragePath]]:
    """The partitions without each sequence's last `holdout_count` items, and the files of sequences to evaluate."""
    token_count = sum(partition.token_count for partition in partitions)
    task = partial(split_partition, holdout_count, MAX_SAVED_TOKENS / token_count, job_directory, holdout_directory)
    groups = _group_by_sequence_start(partitions)
    results = backend.map_tasks(task, [(index, *group) for index, group in enumerate(groups)])
    if not any(partition.token_count for partition, _ in results):
        raise SparkvecError(f"--holdout {holdout_count} leaves nothing to train on: no sequence is longer than that.")
    return [partition for partition, _ in results], [file for _, file in results]
