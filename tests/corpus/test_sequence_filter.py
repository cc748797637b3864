import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus.sequence_filter import UNLIMITED, SequenceFilter, filter_tokens
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID

filters = st.builds(SequenceFilter, st.integers(1, 4), st.sampled_from([1, 5, UNLIMITED]), st.booleans())


def join_sequences(sequences):
    return [token_id for sequence in sequences for token_id in [*sequence, END_OF_SEQUENCE_ID]]


@given(st.lists(st.lists(st.integers(0, 3), max_size=20), max_size=8), filters)
def test_filter_tokens_matches_reference(sequences, rules):
    expected = [[] for _ in sequences]
    for kept, sequence in zip(expected, sequences, strict=True):
        for token_id in sequence:
            if kept[-rules.span :].count(token_id) < rules.max_repeats:
                kept.append(token_id)
    expected_repeat_count = sum(map(len, sequences)) - sum(map(len, expected))
    expected = [[] if rules.skips_singletons and len(set(kept)) < 2 else kept for kept in expected]
    token_ids = np.array(join_sequences(sequences), np.int32)
    size, repeat_count = filter_tokens(token_ids, np.zeros(4, np.int32), rules, False)
    assert token_ids[:size].tolist() == join_sequences(expected) and repeat_count == expected_repeat_count


def test_item_preset_drops_and_counts_repeats_and_singletons(runner, write_file):
    corpus = write_file("log.txt", "1 " * 9 + "2\n3\n4 4\n2 1\n")
    assert runner.count_words(corpus) == {"1": 6, "2": 2}
    assert (runner.metadata["repeated_token_count"], runner.metadata["singleton_token_count"]) == (4, 3)
    assert runner.count_words(corpus, preset="text") == {"1": 10, "2": 2, "3": 1, "4": 2}


def test_sequence_that_spans_partitions_is_not_singleton(runner, write_file, monkeypatch):
    monkeypatch.setattr(files, "PARTITION_BYTES", 4)
    assert runner.count_words(write_file("log.txt", "100 200 300 400\n")) == dict.fromkeys(
        ["100", "200", "300", "400"], 1
    )


def test_log_of_only_singletons_is_rejected(runner, write_file):
    with pytest.raises(SparkvecError, match="no sequence holds two different items"):
        runner.count_words(write_file("log.txt", "1\n2 2\n"))
