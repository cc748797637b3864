from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sparkvec.vectors import subwords
from sparkvec.vectors.subwords import SubwordTable, compute_ngram_buckets

word_lists = st.lists(st.text(st.characters(codec="utf-8"), max_size=9) | st.just("</s>"), max_size=8)


def compute_reference_buckets(word, min_ngram, max_ngram, bucket_count):
    text, buckets = f"<{word}>", []
    for start in range(len(text) if word != "</s>" else 0):
        for length in range(min_ngram, min(max_ngram, len(text) - start) + 1):
            if length > 1 or 0 < start < len(text) - 1:
                value = 2166136261
                for byte in text[start : start + length].encode():
                    value = (value ^ (byte - 256 if byte > 127 else byte)) * 16777619 % 2**32
                buckets.append(value % bucket_count)
    return buckets


@given(word_lists, st.integers(1, 5), st.integers(0, 8), st.sampled_from([7, 2**31 - 1]), st.sampled_from([8, 999]))
@example(["x", "", "árvíztűrő", "</s>", "日本語", "😀a"], 3, 6, 2_000_000, 999)
def test_compute_ngram_buckets_matches_reference(words, min_ngram, max_ngram, bucket_count, chunk_size):
    with patch.object(subwords, "BYTES_PER_CHUNK", chunk_size):
        indptr, buckets = compute_ngram_buckets(pa.array(["skip", *words])[1:], min_ngram, max_ngram, bucket_count)
    assert (indptr.dtype, buckets.dtype, len(indptr)) == (np.int64, np.int32, len(words) + 1)
    expected = [compute_reference_buckets(word, min_ngram, max_ngram, bucket_count) for word in words]
    assert [buckets[indptr[row] : indptr[row + 1]].tolist() for row in range(len(words))] == expected


@pytest.mark.parametrize("bucket_step", [1, 3, 99])
@given(words=word_lists, gather_size=st.sampled_from([4, 999]))
def test_compute_vectors_counts_absent_buckets_as_zeros(bucket_step, words, gather_size):
    buckets = np.arange(bucket_step - 1, 20, bucket_step, dtype=np.int32)
    dense = np.zeros((20, 2), np.float32)
    dense[buckets] = np.random.default_rng(0).normal(size=(len(buckets), 2))
    with patch.object(subwords, "VALUES_PER_GATHER", gather_size):
        actual = SubwordTable(buckets, dense[buckets], 3, 5, 20).compute_vectors(pa.array(words, pa.string()))
    for word, vector in zip(words, actual, strict=True):
        rows = compute_reference_buckets(word, 3, 5, 20)
        np.testing.assert_allclose(vector, dense[rows].sum(axis=0) / max(len(rows), 1), atol=1e-6)
