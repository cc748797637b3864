"""Recording which tokens of a partition are tied: their events have equal keys and equal `order_by` values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Int32Array
from sparkvec.storage.array_file import read_arrays, write_arrays


def write_ties(partitions: Sequence[TokenizedPartition], is_tied: NDArray[np.bool_]) -> list[TokenizedPartition]:
    """`is_tied` says, for each token of the consecutive `partitions`, whether it is tied with the previous token."""
    results = []
    start = 0
    continues_sequence = False
    for partition in partitions:
        flags = is_tied[start : start + partition.token_count]
        start += partition.token_count
        # The sequences are unordered if only their first tokens are not tied.
        first_token_count = partition.sequence_count
        if partition.ends_with_token:
            first_token_count += 1
        if continues_sequence and partition.starts_with_token:
            first_token_count -= 1
        continues_sequence = partition.ends_with_token
        file = write_arrays(partition.token_ids_file.parent, {"ties": flags.view(np.uint8)}) if flags.any() else None
        results.append(partition._replace(ties_file=file, is_unordered=int(np.sum(~flags)) == first_token_count))
    return results


def read_ties(partition: TokenizedPartition, token_ids: Int32Array) -> NDArray[np.bool_]:
    """For each of the partition's `token_ids`, whether it is tied with the previous one. A sequence end is not."""
    is_tied = np.zeros(len(token_ids), bool)
    if partition.ties_file:
        is_tied[token_ids != END_OF_SEQUENCE_ID] = read_arrays(partition.ties_file)["ties"]
    return is_tied
