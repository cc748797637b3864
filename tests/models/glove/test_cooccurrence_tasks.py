from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus.encoding import MAX_UNSPLIT_SEQUENCE_LENGTH, Shard, split_into_blocks
from sparkvec.models.glove import cooccurrence_tasks
from sparkvec.models.glove.cooccurrence_tasks import RowSharding, count_partition_cooccurrences, sum_shard_counts
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, PADDING_ID, TOKENS_PER_BLOCK
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath

VOCABULARY_SIZE = 12
sequence_lengths = st.lists(st.integers(0, 9) | st.integers(0, 2 * TOKENS_PER_BLOCK), min_size=1, max_size=6)


def generate_sequences(lengths):
    rng = np.random.default_rng(0)
    sequences = [rng.integers(VOCABULARY_SIZE, size=length).tolist() for length in lengths]
    return sequences, np.array([token for sequence in sequences for token in [*sequence, END_OF_SEQUENCE_ID]], np.int32)


@given(sequence_lengths, st.integers(1, 12), st.lists(st.integers(0, 15) | st.integers(0, 9999), max_size=6), st.data())
def test_cooccurrence_counts_match_reference_for_any_sharding(
    tmp_path, monkeypatch, lengths, window, split_offsets, data
):
    monkeypatch.setattr(cooccurrence_tasks, "MAX_BUFFERED_NONZEROS", data.draw(st.sampled_from([0, 10**6])))
    sequences, token_ids = generate_sequences(lengths)
    expected = Counter()
    for sequence in sequences:
        for distance in range(1, window + 1):
            for a, b in zip(sequence, sequence[distance:], strict=False):
                expected[a, b] += 1 / distance
                expected[b, a] += 1 / distance

    job_directory = StoragePath.from_uri(tmp_path)
    sharding = RowSharding(VOCABULARY_SIZE, data.draw(st.integers(1, VOCABULARY_SIZE)))
    shard_blocks = [
        split_into_blocks(shard_tokens)
        for shard_tokens in np.split(token_ids, sorted(split_offsets))
        if len(shard_tokens)
    ]
    shards = [Shard(write_arrays(job_directory, {"blocks": blocks}), len(blocks)) for blocks in shard_blocks]
    shards_per_task = data.draw(st.integers(1, len(shards)))
    shard_ranges = [slice(start, start + shards_per_task) for start in range(0, len(shards), shards_per_task)]
    partial_files = [
        count_partition_cooccurrences(shards, window, sharding, job_directory, shard_range)
        for shard_range in shard_ranges
    ]
    files = [
        sum_shard_counts(partial_files, sharding, job_directory, shard_index)[0].path
        for shard_index in range(sharding.shard_count)
    ]
    entries = [entry for file in files for entry in pq.ParquetFile(file).read().to_pylist()]
    assert len(entries) == len(expected)
    assert {(entry["row"], entry["col"]): entry["weight"] for entry in entries} == pytest.approx(
        dict(expected), rel=2e-7
    )


@given(st.lists(st.integers(1, MAX_UNSPLIT_SEQUENCE_LENGTH), min_size=1, max_size=40))
def test_split_into_blocks_keeps_short_sequences_whole(lengths):
    sequences, token_ids = generate_sequences(lengths)
    actual = []
    for block in split_into_blocks(token_ids):
        assert block[-1] == PADDING_ID
        actual += [
            sequence[sequence >= 0].tolist()
            for sequence in np.split(block, np.flatnonzero(block < 0))
            if (sequence >= 0).any()
        ]
    assert sorted(actual) == sorted(sequences)
