import pickle
import sys

import numpy as np
import pytest

from sparkvec import SparkvecError
from sparkvec.search.approximate import build_approximate_index, select_recall_sample
from sparkvec.search.row_lists import RowLists
from tests.search.clustered_vectors import generate_clustered_vectors

MATRIX = generate_clustered_vectors(8000, 25)


def list_own_rows(rows):
    return RowLists.from_matrix(np.asarray(rows)[:, None])


@pytest.fixture(scope="module")
def index():
    rows = select_recall_sample(len(MATRIX))
    return build_approximate_index(MATRIX, MATRIX[rows], list_own_rows(rows), 10)


def test_build_approximate_index_reaches_and_reports_recall(index):
    rows, scores = pickle.loads(pickle.dumps(index)).search_top_k(MATRIX[:1000], list_own_rows(range(1000)), 10)
    all_scores = MATRIX[:1000] @ MATRIX.T
    np.fill_diagonal(all_scores, -np.inf)
    np.testing.assert_allclose(scores, np.take_along_axis(all_scores, rows, axis=1), rtol=1e-5)
    expected_rows = np.argpartition(-all_scores, 10)[:, :10]
    recall = np.mean([np.isin(actual, expected).mean() for actual, expected in zip(rows, expected_rows, strict=True)])
    assert index.inverted_file is not None
    assert recall >= 0.95
    assert index.recall == pytest.approx(recall, abs=0.015)


def test_search_top_k_returns_k_rows_when_shortlist_is_excluded(index):
    ranking = np.argsort(-(MATRIX @ MATRIX[0]))
    rows, _ = index.search_top_k(MATRIX[:1], RowLists.from_matrix(ranking[None, :3000]), 10)
    assert rows[0].tolist() == ranking[3000:3010].tolist()


def test_build_approximate_index_searches_exactly_without_cluster_structure():
    matrix = np.random.default_rng(0).normal(size=(2000, 64)).astype(np.float32)
    index = build_approximate_index(matrix, matrix[:200], list_own_rows(range(200)), 10)
    assert (index.inverted_file, index.recall) == (None, 1)


def test_build_approximate_index_names_package_if_faiss_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(SparkvecError, match="pip install faiss-cpu"):
        build_approximate_index(MATRIX, MATRIX[:2], list_own_rows(range(2)), 10)
