"""Confidence intervals, rank correlation and kernel density."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.layout import Float64Array, Int64Array

BOOTSTRAP_SAMPLE_COUNT = 1000
MIN_BOOTSTRAP_UNITS = 20  # with fewer word pairs or sequences, a bootstrap interval is far too narrow


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval, unless the data are too few. The fields are keys of summary.json."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_samples(cls, value: float, bootstrap_samples: Float64Array) -> Estimate:
        if not len(bootstrap_samples):
            return cls(value)
        return cls(value, *np.quantile(bootstrap_samples, [0.025, 0.975]).tolist())

    @property
    def sign(self) -> int:
        """1 or −1 if the whole interval is on that side of zero, else 0."""
        if self.low is None or self.high is None:
            return 0
        if self.low > 0:
            return 1
        return -1 if self.high < 0 else 0


def iter_bootstrap_weights(unit_count: int) -> Iterator[Float64Array]:
    """The Bayesian bootstrap: an exponential weight for each of `unit_count` units, in each sample.

    The weights are the same at every call, so that the samples of two models are paired.
    """
    rng = np.random.default_rng(0)
    for _ in range(BOOTSTRAP_SAMPLE_COUNT if unit_count >= MIN_BOOTSTRAP_UNITS else 0):
        yield rng.standard_exponential(unit_count)


def draw_group_weights(group_sizes: Int64Array) -> Float64Array:
    """Normalized Bayesian bootstrap weights, samples × groups, for groups of `group_sizes` identical units.

    The sum of n exponential weights is Gamma(n), so the cost does not depend on the number of units.
    """
    sample_count = BOOTSTRAP_SAMPLE_COUNT if group_sizes.sum() >= MIN_BOOTSTRAP_UNITS else 0
    return np.random.default_rng(0).dirichlet(group_sizes, sample_count)


def bootstrap_question_means(values: NDArray[Any], pair_ids: Int64Array) -> Float64Array:
    """Bootstrap samples of the mean of each row of `values`, whose columns are questions.

    Question files cross a few hundred word pairs with each other, so questions are far from independent. The pairs
    are therefore resampled, and a question's weight is the product of the weights of its two `pair_ids`.
    """
    values = values.astype(np.float64)
    first_ids, second_ids = np.ascontiguousarray(pair_ids.T)
    pair_weights = iter_bootstrap_weights(int(pair_ids.max()) + 1)
    question_weights = (weights[first_ids] * weights[second_ids] for weights in pair_weights)
    return np.array([values @ weights / weights.sum() for weights in question_weights]).reshape(-1, len(values))


def compute_spearman(first_ranks: NDArray[np.intp], second_ranks: NDArray[np.intp], weights: Float64Array) -> float:
    """The rank correlation of two series of dense ranks, with `weights`. Ties get the mean of their ranks."""
    centered_ranks = []
    for dense_ranks in (first_ranks, second_ranks):
        tie_weights = np.bincount(dense_ranks, weights)
        centered_ranks.append((np.cumsum(tie_weights) - tie_weights / 2)[dense_ranks] - weights.sum() / 2)
    x, y = centered_ranks
    return float(weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2)))


def estimate_reflected_density(values: NDArray[Any], grid: Float64Array) -> Float64Array:
    """A Gaussian kernel density of `values` ≥ 0 on `grid`, with the mass below zero reflected back.

    The bandwidth is Silverman's for the mirrored sample.
    """
    bandwidth = max(1.06 * float(np.sqrt(np.mean(values**2))) * (2 * len(values)) ** -0.2, float(grid[1] - grid[0]))
    counts, edges = np.histogram(values, 1024, (0, float(values.max()) + bandwidth))
    centers = (edges[1:] + edges[:-1]) / 2
    kernels = sum(np.exp(-0.5 * ((grid[:, None] + sign * centers) / bandwidth) ** 2) for sign in (-1, 1))
    return np.asarray(kernels @ counts / (len(values) * bandwidth * np.sqrt(2 * np.pi)))
