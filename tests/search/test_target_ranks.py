import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.search.row_lists import RowLists
from sparkvec.search.target_ranks import rank_targets


@given(st.integers(1, 1500), st.integers(1, 300), st.integers(0, 100))
def test_rank_targets_matches_counting_every_row(row_count, k, seed):
    rng = np.random.default_rng(seed)
    matrix, queries = (rng.integers(-9, 10, (count, 3)).astype(np.float32) for count in (row_count, 30))
    targets, excluded = rng.integers(-1, row_count, 30), rng.integers(row_count, size=(30, 40))
    expected = []
    for scores, target, rows in zip(queries @ matrix.T, targets, excluded, strict=True):
        rank = (np.delete(scores, rows) >= scores[target]).sum()
        expected.append(rank if rank <= k and target >= 0 and target not in rows else 0)
    assert rank_targets(matrix, queries, targets, RowLists.from_matrix(excluded), k).tolist() == expected
