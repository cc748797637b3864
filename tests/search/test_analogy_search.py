from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.search import exact
from sparkvec.search.analogy_search import ANALOGY_RULES, predict_analogy_answers


@pytest.mark.parametrize("rule", ANALOGY_RULES)
@given(st.integers(0, 999), st.integers(1, 300), st.integers(0, 20), st.integers(1, 12))
def test_predict_analogy_answers_matches_exhaustive_search(rule, seed, vocabulary_size, unseen_count, dim):
    rng, row_count = np.random.default_rng(seed), vocabulary_size + unseen_count
    unit = exact.normalize_rows(rng.normal(size=(row_count, dim)).astype(np.float32))
    group_ids = rng.integers(row_count, size=row_count)
    questions = rng.integers([row_count, row_count, row_count, vocabulary_size], size=(20, 4))
    a, b, c = (unit[column].astype(float) @ unit[:vocabulary_size].T for column in questions.T[:3])
    scores = b - a + c if rule == "3CosAdd" else (1 + b) / 2 * (1 + c) / 2 / (abs(1 + a) / 2 + 1e-6)
    scores[(group_ids[questions[:, :3], None] == group_ids[:vocabulary_size]).any(axis=1)] = -np.inf
    questions[::2, 3] = scores.argmax(axis=1)[::2]  # the score threshold is tightest where d is the best answer
    with mock.patch.multiple(exact, QUERIES_PER_BATCH=7, SCORES_PER_CHUNK=256):
        rows = predict_analogy_answers(unit, group_ids, questions, rule, vocabulary_size)
    actual_scores = np.where(rows >= 0, scores[np.arange(20), rows], -np.inf)
    np.testing.assert_allclose(actual_scores, scores.max(axis=1), rtol=1e-4, atol=1e-5)
