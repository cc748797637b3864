"""Synthetic vectors for approximate search."""

import numpy as np


def generate_clustered_vectors(row_count, dim):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(row_count // 100, dim))
    return (centers[rng.integers(len(centers), size=row_count)] + 0.5 * rng.normal(size=(row_count, dim))).astype("f4")
