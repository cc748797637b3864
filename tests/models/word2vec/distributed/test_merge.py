import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.distributed.merge import (
    ReplicaDeltas,
    accumulate_deltas,
    estimate_curvature,
    merge_deltas,
)
from sparkvec.numerics.quantization import quantize_rows


def sum_replica_deltas(base, replica_deltas, curvature_weights):
    deltas = ReplicaDeltas(base, np.zeros_like(base), np.zeros(len(base), np.float32), np.float32(curvature_weights))
    for delta in replica_deltas:
        modified_ids = np.flatnonzero(delta.any(1))
        accumulate_deltas(deltas, modified_ids, quantize_rows(delta[modified_ids], delta.shape[1]))
    return deltas


@given(st.integers(2, 20), st.integers(1, 40), st.integers(0, 99))
def test_merge_deltas_matches_reference(replica_count, dim, seed):
    rng = np.random.default_rng(seed)
    base, opposite_rows = rng.normal(size=(2, 9, dim)).astype(np.float32)
    replica_deltas = (rng.normal(size=(replica_count, 9, dim)) * (rng.random((replica_count, 9, 1)) < 0.6)).astype(
        np.float32
    )
    replica_deltas = np.round(replica_deltas * 1024) / 1024  # 16 bits hold these exactly
    curvature_weights, weights = 10 ** rng.uniform(-3, 1, 9), rng.random(9)
    deltas = sum_replica_deltas(base, replica_deltas, curvature_weights)
    np.testing.assert_allclose(merge_deltas(deltas, replica_count, None), base + replica_deltas.mean(0), atol=1e-5)

    eigenvalues, eigenvectors = np.linalg.eigh(opposite_rows.T * weights / weights.sum() @ opposite_rows)
    actual = merge_deltas(deltas, replica_count, estimate_curvature(opposite_rows, weights))
    for row in range(9):
        h = curvature_weights[row] * np.maximum(eigenvalues, 0)
        step = (
            eigenvectors
            * np.exp(-np.outer(range(replica_count), h)).mean(0)
            @ eigenvectors.T
            @ replica_deltas[:, row].sum(0)
        )
        step *= min(1, np.linalg.norm(replica_deltas[:, row]) / (np.linalg.norm(step) + 1e-30))
        np.testing.assert_allclose(actual[row], base[row] + step, atol=2e-3)


def test_merge_deltas_sums_rare_rows_and_averages_frequent_rows():
    replica_deltas = np.zeros((8, 3, 2), np.float32)
    replica_deltas[0, 0] = replica_deltas[:, 1] = 1
    base = np.full((3, 2), 0.1, np.float32)
    actual = merge_deltas(
        sum_replica_deltas(base, replica_deltas, [1e-6, 1e3, 1]),
        8,
        estimate_curvature(np.eye(2, dtype=np.float32), np.ones(2)),
    )
    assert actual[:2] == pytest.approx(1.1, abs=1e-3)
    assert (actual[2] == base[2]).all()
