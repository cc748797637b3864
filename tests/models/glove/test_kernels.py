import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.glove.kernels import (
    BIAS_ACCUMULATOR_COLUMN,
    BIAS_COLUMN,
    RATE_SCALE_COLUMN,
    VECTOR_ACCUMULATOR_COLUMN,
    build_training_kernel,
    get_row_length,
    sort_entries,
    update_squared_norms,
)
from sparkvec.numerics.layout import allocate_aligned_matrix, get_row_stride


@given(st.sampled_from([1, 32, 100]), st.integers(1, 9), st.integers(0, 99))
def test_train_batch_matches_reference(dim, vocabulary_size, seed):
    rng = np.random.default_rng(seed)
    stride = get_row_stride(dim)
    rate = 0.05
    matrices = [allocate_aligned_matrix(vocabulary_size, get_row_length(dim)) for _ in range(2)]
    for matrix in matrices:
        matrix[:, :dim] = rng.normal(size=(vocabulary_size, dim)) / dim**0.25
        matrix[:, [stride + VECTOR_ACCUMULATOR_COLUMN, stride + BIAS_ACCUMULATOR_COLUMN]] = 1
        matrix[:, stride + RATE_SCALE_COLUMN] = rng.random(vocabulary_size) < 0.8
        update_squared_norms(matrix, dim)
    entries = rng.integers(vocabulary_size, size=(50, 3)).astype(np.int32)
    log_counts, weights = rng.uniform(0, 1, (2, 50)).astype(np.float32)

    expected = [matrix.astype(np.float64) for matrix in matrices]
    loss = 0
    for (i, j, _), log_count, weight in zip(entries, log_counts, weights, strict=True):
        w = expected[0][i].copy()
        c = expected[1][j].copy()
        difference = w[:dim] @ c[:dim] + w[stride + BIAS_COLUMN] + c[stride + BIAS_COLUMN] - log_count
        loss += weight * difference**2 / 2
        curvature = sum(
            a[stride + RATE_SCALE_COLUMN] * (b[:dim] @ b[:dim]) / a[stride + VECTOR_ACCUMULATOR_COLUMN] ** 0.5
            for a, b in ((w, c), (c, w))
        )
        g = weight * difference / max(1, 0.1 * weight * curvature)
        for row, opposite_row in ((expected[0][i], c), (expected[1][j], w)):
            step = rate * g * opposite_row[:dim]
            state = row[stride:]
            row[:dim] -= state[RATE_SCALE_COLUMN] * step / np.sqrt(state[VECTOR_ACCUMULATOR_COLUMN])
            state[VECTOR_ACCUMULATOR_COLUMN] += (step**2).mean()
            state[BIAS_COLUMN] -= rate * g / np.sqrt(state[BIAS_ACCUMULATOR_COLUMN])
            state[BIAS_ACCUMULATOR_COLUMN] += g**2

    assert build_training_kernel(stride)(entries, log_counts, weights, *matrices, rate, dim) == pytest.approx(
        loss, rel=1e-4
    )
    for matrix, expected_matrix in zip(matrices, expected, strict=True):
        update_squared_norms(expected_matrix, dim)
        np.testing.assert_allclose(matrix, expected_matrix, rtol=1e-4, atol=1e-4)


@given(st.lists(st.integers(0, 6), max_size=60), st.booleans())
def test_sort_entries_groups_entries_by_key(keys, shuffles_ties):
    keys = np.array(keys, np.int32)
    entries = np.arange(3 * len(keys), dtype=np.int32).reshape(-1, 3)
    sorted_entries, indptr = sort_entries(keys, 7, entries, shuffles_ties, np.uint64(1))
    for key in range(7):
        assert sorted(sorted_entries[indptr[key] : indptr[key + 1]].tolist()) == entries[keys == key].tolist()
