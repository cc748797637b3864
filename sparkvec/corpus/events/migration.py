"""Recognizing the event table of a run that version 0.2.0 wrote, which sorted tied events by item."""

import numpy as np
import pyarrow.compute as pc

from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import read_token_ids, write_token_ids
from sparkvec.corpus.dictionary_encoding import encode_tokens
from sparkvec.corpus.events.ties import read_ties
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID


def sort_ties_by_item(partition: TokenizedPartition) -> TokenizedPartition:
    """The partition that version 0.2.0 wrote for the same events. A table's fingerprint covers its bytes."""
    if not partition.ties_file:
        return partition
    words, token_ids = read_token_ids(partition)
    is_token = token_ids != END_OF_SEQUENCE_ID
    time_ranks = np.cumsum(~read_ties(partition, token_ids)[is_token])
    ids = token_ids[is_token]
    order = np.lexsort((to_numpy(pc.rank(words))[ids], time_ranks))
    word_order, token_ids[is_token] = encode_tokens(to_arrow(ids[order]))
    return write_token_ids(words.take(word_order), token_ids, partition.token_ids_file.parent)
