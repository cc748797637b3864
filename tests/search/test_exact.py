from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.search import exact
from sparkvec.search.row_lists import RowLists


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 30), st.integers(1, 40))
def test_top_k_matches_stable_sort(seed, row_count, query_count, k):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-3, 4, (row_count, 3)).astype(np.float32)  # exact sums, and many ties
    queries = rng.integers(-3, 4, (query_count, 3)).astype(np.float32)
    lengths = rng.integers(20, size=query_count)
    excluded_rows = RowLists.from_lengths(lengths, rng.integers(-1, row_count, size=lengths.sum()))
    with mock.patch.multiple(exact, QUERIES_PER_BATCH=7, SCORES_PER_CHUNK=256):
        rows, scores = exact.search_inner_products(matrix, queries, excluded_rows, k)
    for index, excluded in enumerate(np.split(excluded_rows.rows, np.cumsum(lengths)[:-1])):
        all_scores = matrix @ queries[index]
        expected = [row for row in np.argsort(-all_scores, kind="stable") if row not in excluded][:k]
        assert rows[index].tolist() == expected + [-1] * (k - len(expected))
        assert scores[index, : len(expected)].tolist() == all_scores[expected].tolist()


def test_normalize_rows_handles_zero_and_huge_vectors():
    unit = exact.normalize_rows(np.array([[0, 0], [3e30, 4e30]], np.float32))
    np.testing.assert_allclose(unit, [[0, 0], [0.6, 0.8]], rtol=1e-6)
