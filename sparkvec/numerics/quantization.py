"""Rows in 16 bits a value: integers that share an exponent, which an extra column holds.

The error is at most 2⁻¹⁴ of a row's largest magnitude, at any scale. A row with a non-finite value becomes NaN.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import Float32Array

type QuantizedRows = NDArray[np.int16]

_EXPONENT_BIAS = 140  # a float32 whose biased exponent is e is below 2¹⁴ · 2^(e − 140)
_MIN_EXPONENT = 14  # keeps the scale factor and its inverse normal numbers
_NON_FINITE_EXPONENT = 255


@kernel
def quantize_rows(rows: Float32Array, dim: int) -> QuantizedRows:
    """The first `dim` columns of a contiguous matrix."""
    quantized_rows = np.empty((len(rows), dim + 1), np.int16)
    bits = rows.view(np.int32)
    for i in range(len(rows)):
        max_bits = np.int32(_MIN_EXPONENT << 23)
        for j in range(dim):
            max_bits = max(max_bits, np.int32(bits[i, j] & 0x7FFFFFFF))
        quantized_rows[i, dim] = exponent = int64(max_bits >> 23)
        factor = float32(math.ldexp(1.0, _EXPONENT_BIAS - exponent))
        for j in range(dim):
            quantized_rows[i, j] = np.int32(np.rint(rows[i, j] * factor))
    return quantized_rows


@inline
def get_row_scale(quantized_rows: QuantizedRows, i: int) -> float:
    """The value of the integer 1 in row `i`."""
    exponent = quantized_rows[i, -1]
    return float32(math.nan if exponent == _NON_FINITE_EXPONENT else math.ldexp(1.0, exponent - _EXPONENT_BIAS))


@kernel
def add_quantized_rows(quantized_rows: QuantizedRows, sign: float, rows: Float32Array) -> None:
    """Add `sign` times the values to the first columns of `rows`."""
    dim = quantized_rows.shape[1] - 1
    for i in range(len(rows)):
        factor = float32(sign) * get_row_scale(quantized_rows, i)
        for j in range(dim):
            rows[i, j] += float32(quantized_rows[i, j]) * factor
