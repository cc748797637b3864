"""Removing the tokens of an item log that would distort its model, before they are counted.

A run of one item, such as a track on repeat, gives that item many identical updates in one step, which diverges, and a
count that one user decides. A sequence of one distinct item has no pair to train, so an item that occurs only in such
sequences would keep its random initial vector.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkvec.backends.protocol import Backend
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import read_token_ids, write_token_ids
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Int32Array
from sparkvec.storage.paths import StoragePath

ORDERED_REPEAT_SPAN = 10  # tokens; in an unordered group, repeats are counted over the whole group
UNLIMITED = 2**62


class SequenceFilter(NamedTuple):
    max_repeats: int  # of a token among the last `span` kept tokens of its sequence
    span: int
    skips_singletons: bool


class FilterResult(NamedTuple):
    partitions: list[TokenizedPartition]
    repeat_count: int  # tokens that were dropped as repeats
    singleton_count: int  # other tokens that were dropped with their sequence


@kernel
def filter_tokens(
    token_ids: Int32Array, recent_counts: Int32Array, rules: SequenceFilter, is_continuation: bool
) -> tuple[int, int]:
    """Move the kept ids to the start of `token_ids`.

    Args:
        token_ids: A partition's ids and sequence ends.
        recent_counts: Zeros, one for each id.
        rules: What to drop.
        is_continuation: The first sequence began in an earlier partition. Like an unended last one, it is no singleton.

    Returns:
        The number of ids that are kept, and the number that were dropped as repeats.
    """
    size = sequence_start = span_start = repeat_count = 0
    has_pair = is_continuation
    for token_id in token_ids:
        if token_id == END_OF_SEQUENCE_ID:
            for index in range(span_start, size):
                recent_counts[token_ids[index]] = 0
            if rules.skips_singletons and not has_pair:
                size = sequence_start
            token_ids[size] = END_OF_SEQUENCE_ID
            size += 1
            sequence_start = span_start = size
            has_pair = False
        elif recent_counts[token_id] < rules.max_repeats:
            token_ids[size] = token_id
            size += 1
            recent_counts[token_id] += 1
            has_pair |= token_id != token_ids[sequence_start]
            if size - span_start > rules.span:
                recent_counts[token_ids[span_start]] -= 1
                span_start += 1
        else:
            repeat_count += 1
    return size, repeat_count


def filter_partition(
    rules: SequenceFilter, job_directory: StoragePath, partition: TokenizedPartition, is_continuation: bool
) -> FilterResult:
    words, token_ids = read_token_ids(partition)
    size, repeat_count = filter_tokens(token_ids, np.zeros(len(words), np.int32), rules, is_continuation)
    if size < len(token_ids):
        partition = write_token_ids(words, token_ids[:size], job_directory)
    return FilterResult([partition], repeat_count, len(token_ids) - size - repeat_count)


def filter_sequences(
    partitions: Sequence[TokenizedPartition], rules: SequenceFilter, backend: Backend, job_directory: StoragePath
) -> FilterResult:
    task_arguments = []
    is_continuation = False
    for partition in partitions:
        task_arguments.append((partition, is_continuation))
        if partition.has_ids:
            is_continuation = partition.ends_with_token
    results = backend.map_tasks(partial(filter_partition, rules, job_directory), task_arguments)
    return FilterResult(
        [result.partitions[0] for result in results],
        sum(result.repeat_count for result in results),
        sum(result.singleton_count for result in results),
    )
