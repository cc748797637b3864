import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.numerics.quantization import add_quantized_rows, quantize_rows


@given(st.integers(1, 70), st.integers(-25, 30), st.integers(0, 99))
def test_quantize_rows_bounds_error_at_any_scale(dim, exponent, seed):
    rng = np.random.default_rng(seed)
    rows = np.float32(rng.normal(size=(5, dim + 3)) * 10.0 ** (exponent + rng.integers(-3, 3, (5, 1))))
    rows[0] = 0
    quantized_rows = quantize_rows(rows, dim)
    original_rows = rows.copy()
    add_quantized_rows(quantized_rows, -1.0, rows)
    assert (np.abs(rows[:, :dim]) <= np.abs(original_rows[:, :dim]).max(1, keepdims=True) / 2**14).all()
    assert (rows[:, dim:] == original_rows[:, dim:]).all()
    add_quantized_rows(quantized_rows, 1.0, rows)
    assert (rows == original_rows).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_quantize_rows_turns_non_finite_row_into_nan(value):
    rows = np.zeros((2, 2), np.float32)
    add_quantized_rows(quantize_rows(np.float32([[1, value], [1, 2]]), 2), 1.0, rows)
    np.testing.assert_array_equal(rows, [[np.nan, np.nan], [1, 2]])
