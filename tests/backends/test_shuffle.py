from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.backends import shuffle


@pytest.mark.parametrize(
    "template", ["{}", "w{:07}", "https://a.org/{}/" + "suffix" * 9, "{:020b}", "{0:08}{0:08}", None]
)
def test_hash_keys_fills_buckets_evenly(template):
    keys = pa.array([template.format(number) if template else number << 40 for number in range(16_000)])
    assert np.bincount(shuffle.hash_keys(keys) % 16).max() < 1200


@given(st.lists(st.binary(max_size=20)), st.integers(0, 3))
def test_hash_keys_ignores_neighboring_values_and_offset_width(monkeypatch, keys, start):
    monkeypatch.setattr(shuffle, "_HASH_BATCH_ROW_COUNT", 4)
    expected = [shuffle.hash_keys(pa.array([key], pa.large_binary()))[0] for key in keys[start:]]
    assert shuffle.hash_keys(pa.array(keys, pa.binary())[start:]).tolist() == expected


@given(st.lists(st.integers(0, 12)))
def test_batch_by_size_fills_each_batch_in_order(sizes):
    batches = list(shuffle.batch_by_size(sizes, int, 10))
    assert [*chain(*batches)] == sizes
    assert all(len(batch) == 1 or (batch and sum(batch) <= 10) for batch in batches)
    assert all(sum(batch) + following[0] > 10 for batch, following in pairwise(batches))
