"""Leaving the last items of each sequence out of training, and saving each history and its target for evaluation."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sparkvec.backends.protocol import Backend
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import read_token_ids, write_token_ids
from sparkvec.corpus.dictionary_encoding import encode_tokens
from sparkvec.corpus.events.ties import read_ties
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Int32Array
from sparkvec.storage.paths import StoragePath, generate_unique_path

log = logging.getLogger(__name__)

MAX_SAVED_TOKENS = 20_000_000  # of a larger corpus, a random sample of the sequences is saved


def _read_complete_sequences(
    partitions: Sequence[TokenizedPartition], is_continuation: bool
) -> tuple[pa.Array, Int32Array, NDArray[np.bool_]]:
    """The words, ids and `read_ties` flags of the sequences that start in `partitions[0]`.

    The other partitions hold the rest of its last sequence.
    """
    dictionaries = []
    id_arrays = []
    tie_arrays = []
    word_count = 0
    for index, partition in enumerate(partitions):
        words, token_ids = read_token_ids(partition)
        first_end = np.append(token_ids == END_OF_SEQUENCE_ID, True).argmax()
        positions = slice(first_end) if index > 0 else slice(first_end if is_continuation else 0, None)
        tie_arrays.append(read_ties(partition, token_ids)[positions])
        token_ids = token_ids[positions]
        id_arrays.append(np.where(token_ids >= 0, token_ids + word_count, END_OF_SEQUENCE_ID))
        dictionaries.append(words)
        word_count += len(words)
    words, ids = encode_tokens(pa.concat_arrays(dictionaries))
    id_map = np.append(ids, np.int32(END_OF_SEQUENCE_ID))  # END_OF_SEQUENCE_ID is −1, so it indexes this entry
    return words, id_map[np.concatenate([*id_arrays, [END_OF_SEQUENCE_ID]])], np.concatenate([*tie_arrays, [False]])


def _move_random_items_last(token_ids: Int32Array, item_count: int, rng: np.random.Generator) -> Int32Array:
    """Move `item_count` random items to the end of each sequence, in random order. The others keep their order."""
    ends = np.flatnonzero(token_ids == END_OF_SEQUENCE_ID)
    sequence_ends = ends.repeat(np.diff(ends, prepend=-1))
    sort_keys = sequence_ends + rng.uniform(-0.5, 0, len(token_ids))
    sort_keys[ends] = ends + 0.25  # after its sequence's items, and before the next sequence's
    is_last = sequence_ends - np.arange(len(token_ids)) <= item_count
    moved_positions = np.argsort(sort_keys, kind="stable")[is_last]
    result = np.empty_like(token_ids)
    result[is_last] = token_ids[moved_positions]
    result[~is_last] = np.delete(token_ids, moved_positions)
    return result


def split_partition(
    holdout_count: int,
    is_unordered: bool,
    saved_fraction: float,
    job_directory: StoragePath,
    holdout_directory: StoragePath,
    partition_index: int,
    partitions: Sequence[TokenizedPartition],
    is_continuation: bool,
) -> tuple[TokenizedPartition, StoragePath, int]:
    """Write the training partition, and a Parquet file whose rows are a history and then its target.

    Also returns the number of sequences that have no history because their events are all tied.
    """
    words, token_ids, is_tied = _read_complete_sequences(partitions, is_continuation)
    positions = np.arange(len(token_ids))
    is_end = token_ids == END_OF_SEQUENCE_ID
    ends = np.flatnonzero(is_end)
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts
    # No draw depends on an item or favours a position, since the input may be sorted by item within a time.
    rng = np.random.default_rng(partition_index)
    is_sampled = rng.random(len(ends)) < saved_fraction
    if is_unordered:
        token_ids = _move_random_items_last(token_ids, holdout_count, rng)
        is_tied[:] = False
    tie_starts = np.maximum.accumulate(np.where(is_tied, 0, positions))  # the first position of each run of ties
    history_ends = tie_starts[np.maximum(ends - 1, starts)]
    has_history = history_ends > starts
    is_entirely_tied = ~has_history & (lengths > 1)
    training_ends = np.where(is_entirely_tied, ends, tie_starts[np.maximum(ends - holdout_count, starts)])
    training_ids = token_ids[is_end | (positions < training_ends.repeat(lengths + 1))]

    is_saved = has_history & is_sampled
    is_saved_token = positions < np.where(is_saved, history_ends, 0).repeat(lengths + 1)
    is_saved_token[rng.integers(history_ends[is_saved], ends[is_saved])] = True  # one target among the tied events
    offsets = np.cumulative_sum((history_ends - starts + 1)[is_saved], include_initial=True)
    sequences = pa.LargeListArray.from_arrays(to_arrow(offsets), words.take(to_arrow(token_ids[is_saved_token])))
    path = generate_unique_path(holdout_directory)
    with path.open_output_stream() as file:
        pq.write_table(pa.Table.from_arrays([sequences], ["items"]), file)
    return write_token_ids(words, training_ids, job_directory), path, int(is_entirely_tied.sum())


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
    """The partitions without each sequence's last `holdout_count` items, and the files of sequences to evaluate.

    Tied events are held out together. If no sequence of a log has an order, random items are held out instead.
    """
    saved_fraction = MAX_SAVED_TOKENS / sum(partition.token_count for partition in partitions)
    is_unordered = all(partition.is_unordered for partition in partitions)
    task = partial(split_partition, holdout_count, is_unordered, saved_fraction, job_directory, holdout_directory)
    groups = _group_by_sequence_start(partitions)
    results = backend.map_tasks(task, [(index, *group) for index, group in enumerate(groups)])
    training_partitions, files, tied_counts = zip(*results, strict=True)
    if not any(partition.token_count for partition in training_partitions):
        raise SparkvecError(
            f"--holdout {holdout_count} leaves nothing to train on: no sequence is longer than that, counting the "
            "events that are tied with its last ones as held out."
        )
    if tied_count := sum(tied_counts):
        log.info("The holdout omits %s sequences whose events are all tied; they are trained on", f"{tied_count:,}")
    return list(training_partitions), list(files)
