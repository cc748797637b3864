import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec import SparkvecError, Vectors
from sparkvec.recommendation.recommender import MAX_HISTORY_LENGTH, RECENCY_EXPONENT, Recommender
from sparkvec.recommendation.scoring import build_scoring_matrices

WORDS = ["tea", "mug", "nail", "saw", "bag"]
MODEL = Vectors(
    WORDS, [[1, 0, 0], [1, 0.1, 0], [0, 1, 0], [0.1, 1, 0], [0, 0, 1]], [5, 5, 4, 4, 9], {"lowercase": True}
)


def list_items(recommendations):
    return [item for item, _ in recommendations]


def test_recommend_favors_recent_items_and_excludes_seen_ones():
    assert list_items(MODEL.recommend(["tea", "nail"])) == ["saw", "mug", "bag"]
    assert list_items(MODEL.recommend(["nail", "unknown", "TEA"])) == ["mug", "saw", "bag"]
    assert set(list_items(MODEL.recommend("tea", 2, exclude_seen=False))) == {"tea", "mug"}


def test_recommend_applies_exclude_and_candidates():
    assert list_items(MODEL.recommend("tea", exclude=["mug", "unknown"])) == ["saw", "bag", "nail"]
    assert list_items(MODEL.recommend("tea", candidates=iter(["nail", "tea", "unknown", "mug", "mug"]))) == [
        "mug",
        "nail",
    ]
    assert MODEL.recommend("tea", candidates=[]) == MODEL.recommend("tea", topn=0) == []


@pytest.mark.parametrize("history", [[], ["unknown"]])
def test_recommend_ranks_by_popularity_without_known_items(history):
    assert list_items(MODEL.recommend(history, 3)) == ["bag", "tea", "mug"]
    assert list_items(Vectors(WORDS, MODEL.matrix).recommend(history, 3)) == WORDS[:3]


@given(st.lists(st.lists(st.integers(0, 35), max_size=70), max_size=8), st.none() | st.sets(st.integers(0, 35)))
def test_recommend_batch_matches_naive_scores(histories, candidates):
    rng = np.random.default_rng(0)
    vectors = Vectors(list(range(30)), rng.normal(size=(30, 4)), rng.integers(1, 99, 30))
    history_matrix, item_matrix = build_scoring_matrices(vectors)
    recommender = pickle.loads(pickle.dumps(Recommender.from_vectors(vectors, candidates)))
    results = recommender.recommend_batch(pa.array(histories, pa.list_(pa.int32())), 5).to_pylist()
    for history, result in zip(histories, results, strict=True):
        recent_items = [item for item in history if item < 30][::-1][:MAX_HISTORY_LENGTH]
        weights = np.arange(1.0, len(recent_items) + 1) ** -RECENCY_EXPONENT
        scores = item_matrix @ [*(weights / weights.sum()) @ history_matrix[recent_items], 1]
        allowed = [
            item for item in np.argsort(-scores) if item not in history and (candidates is None or item in candidates)
        ]
        assert (
            [entry["item"] for entry in result]
            == allowed[:5]
            == list_items(vectors.recommend(history, 5, None, candidates))
        )
        assert [entry["score"] for entry in result] == pytest.approx(scores[allowed[:5]], abs=1e-4)


def test_recommend_batch_accepts_nulls_slices_and_other_key_types():
    histories = pa.chunked_array([[["bag"], ["Nail", None]], [None]])[1:]
    results = Recommender.from_vectors(MODEL).recommend_batch(histories, 1).to_pylist()
    assert [result[0]["item"] for result in results] == ["saw", "bag"]
    for keys, history in [([1, 2, 3, 4, 5], ["3", "x"]), ([*"12345"], [3])]:
        results = Recommender.from_vectors(Vectors(keys, MODEL.matrix)).recommend_batch(pa.array([history]), 1)
        assert results.to_pylist()[0][0]["item"] == keys[3]
    with pytest.raises(SparkvecError, match="lists of strings or integers, not string"):
        Recommender.from_vectors(MODEL).recommend_batch(pa.array(["tea mug"]))


def test_recommend_imports_no_heavy_library():
    code = """
import sys, numpy as np, pyarrow as pa
from sparkvec import Vectors
from sparkvec.numerics.arrow_conversion import to_lists
from sparkvec.recommendation.recommender import Recommender
vectors = Vectors([1, 2], np.eye(2), [1, 1])
vectors.recommend([1]), Recommender.from_vectors(vectors).recommend_batch(to_lists(np.ones((1, 1), int)))
print(sorted(sys.modules.keys() & {"pandas", "numba", "pyspark", "faiss"}))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
