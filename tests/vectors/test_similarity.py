import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec import Vectors

MATRIX = np.random.default_rng(0).standard_normal((60, 5))
MODEL = Vectors(range(100, 160), MATRIX)
UNIT = MATRIX / np.linalg.norm(MATRIX, axis=1, keepdims=True)
KEYS = st.integers(100, 159)
OPTIONS = st.fixed_dictionaries(
    {
        "topn": st.integers(0, 70),
        "restrict_vocab": st.none() | st.integers(1, 70),
        "candidates": st.none() | st.lists(st.integers(95, 165)),
    }
)


def assert_matches_ranking(results, scores, query_keys, topn, restrict_vocab, candidates):
    keys = [key for key in MODEL.words[:restrict_vocab] if candidates is None or key in candidates]
    expected = sorted(set(keys) - set(query_keys), key=lambda key: -scores[key - 100])[:topn]
    assert [key for key, _ in results] == expected
    assert [score for _, score in results] == pytest.approx([scores[key - 100] for key in expected], 1e-3, 1e-5)


@given(st.lists(KEYS, max_size=4), OPTIONS)
def test_most_similar_and_batch_match_sorted_cosines(queries, options):
    for key, batch_results in zip(queries, MODEL.most_similar_batch(queries, **options), strict=True):
        for results in batch_results, MODEL.most_similar(key, **options):
            assert_matches_ranking(results, UNIT @ UNIT[key - 100], [key], **options)


@given(st.lists(KEYS, min_size=3, max_size=3), OPTIONS)
def test_most_similar_cosmul_matches_formula(keys, options):
    a, b, c = (1 + UNIT[np.array(keys) - 100] @ UNIT.T) / 2
    assert_matches_ranking(MODEL.most_similar_cosmul(keys[1:], keys[0], **options), b * c / (a + 1e-6), keys, **options)


def test_most_similar_batch_accepts_matrix_and_array_of_ids():
    assert MODEL.most_similar_batch(MATRIX[:2], 1) == [[(100, pytest.approx(1))], [(101, pytest.approx(1))]]
    assert MODEL.most_similar_batch(np.array([100, 101])) == MODEL.most_similar_batch([100, 101])


def test_most_similar_breaks_ties_by_row_at_any_magnitude():
    vectors = Vectors(list("abcde"), [[1, 0], [0, 1], [2.0**100, 0], [2.0**-100, 0], [1, 0]])
    assert vectors.most_similar("e", topn=3) == [("a", 1), ("c", 1), ("d", 1)]
