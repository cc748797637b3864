import statistics
from itertools import permutations

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sparkvec.evaluation.statistics import (
    Estimate,
    bootstrap_question_means,
    compute_spearman,
    draw_group_weights,
    estimate_reflected_density,
)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 3)), min_size=2))
def test_compute_spearman_treats_weights_as_repeated_rows(rows):
    first, second, weights = np.array(rows).T
    assume(np.ptp(first) and np.ptp(second))
    repeated = (series.repeat(weights).tolist() for series in (first, second))
    expected = statistics.correlation(*repeated, method="ranked")
    assert compute_spearman(first, second, weights.astype(float)) == pytest.approx(expected, abs=1e-12)


def test_bootstrap_question_means_accounts_for_shared_pairs():
    """Two equal models with random effects by pair. Treating questions as independent would separate them."""
    rng, pairs = np.random.default_rng(0), np.array(list(permutations(range(30), 2)))
    differences = rng.normal(size=(200, 30))[:, pairs].sum(axis=2)
    samples = bootstrap_question_means(differences, pairs).T
    estimates = map(Estimate.from_samples, differences.mean(axis=1), samples, strict=True)
    false_positives = [estimate.sign != 0 for estimate in estimates]
    naive_false_positives = abs(differences.mean(axis=1)) > 1.96 * differences.std(axis=1) / len(pairs) ** 0.5
    assert 0.01 < np.mean(false_positives) < 0.12
    assert naive_false_positives.mean() > 0.5


def test_estimate_has_no_interval_for_few_pairs():
    difference = Estimate.from_samples(1.0, bootstrap_question_means(np.ones((1, 2)), np.array([[0, 1], [1, 2]]))[:, 0])
    assert (difference.low, difference.sign) == (None, 0)


def test_estimate_reflected_density_is_unbiased_at_zero():
    grid = np.linspace(0, 4, 200)
    half_normal = [*map(statistics.NormalDist().inv_cdf, np.linspace(0.5, 1, 50_000, endpoint=False))]
    density = estimate_reflected_density(np.array(half_normal), grid)
    np.testing.assert_allclose(density, np.sqrt(2 / np.pi) * np.exp(-(grid**2) / 2), atol=0.01)


def test_draw_group_weights_gives_binomial_interval():
    estimate = Estimate.from_samples(0.1, draw_group_weights(np.array([1000, 9000]))[:, 0])
    margin = 1.96 * (0.1 * 0.9 / 10_000) ** 0.5
    assert (estimate.low, estimate.high) == pytest.approx((0.1 - margin, 0.1 + margin), abs=0.001)
