"""The losses of Skip-gram and CBOW, and the constants of each row that their kernels share.

For an input x and an output row c, let s = x·c. The logistic and the softmax loss both have the gradient

    −∂L/∂x = Σ_c e·c        −∂L/∂c = Σ_x e·x        e = label − p

where p = σ(s) for the logistic loss L = −log p or −log(1 − p), and p = exp(s) / Σ_c exp(s) for the softmax
loss L = −log p(word). A step computes every s before it writes, and *adds* the updates to the rows, since a row
can occur twice. Overwriting instead makes small vocabularies diverge.

Each row scales the learning rate by its own factor. The score is s = score_scale·x·c + the logit offset of c.
`score_scale` applies weight decay without writing any row: see `Schedule.get_weight_scale`.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkvec.numerics.jit import inline, int64
from sparkvec.numerics.layout import BoolArray, Float32Array, Int32Array
from sparkvec.numerics.matrix_products import prefetch_row
from sparkvec.numerics.simd import (
    Vector,
    clamp,
    copysign,
    extract_exponent,
    extract_mantissa,
    fma,
    prefetch_for_read,
    shift_into_exponent,
)

RATE_UPDATE_INTERVAL = 128  # positions; a longer sum of the loss would lose precision in float32
_LOG2_E = math.log2(math.e)
_ROUNDING_BIAS = 1.5 * 2**23 + 127  # adding it leaves a rounded float32 in the lowest bits, as a biased exponent


class RowTables(NamedTuple):
    """The constants of each row."""

    trainable_mask: BoolArray  # of the input rows; read only by a kernel that was built with `freeze`
    input_rate_scales: Float32Array
    output_rate_scales: Float32Array
    logit_offsets: Float32Array  # of the output rows


@inline
def prefetch_target(
    outputs: Float32Array, row_tables: RowTables, target_ids: Int32Array, index: int, reuse_distance: int, stride: int
) -> None:
    """Prefetch the row and constants of `target_ids[index]`, unless it was also `reuse_distance` entries earlier."""
    row = int64(target_ids[np.uint64(min(index, len(target_ids) - 1))])
    if row != target_ids[np.uint64(min(max(index - reuse_distance, 0), len(target_ids) - 1))]:
        prefetch_row(outputs, row * stride, stride)
        prefetch_for_read(row_tables.logit_offsets, row, 0)
        prefetch_for_read(row_tables.output_rate_scales, row, 0)


@inline
def approximate_exp(x: Vector) -> Vector:
    """eˣ to 1e-4, from x·log₂e = k + f and a polynomial in f. x is clamped to ±30."""
    x = clamp(x, -30.0, 30.0)
    biased_k = fma(x, _LOG2_E, _ROUNDING_BIAS)
    f = fma(x, _LOG2_E, _ROUNDING_BIAS - biased_k)
    return shift_into_exponent(biased_k) * fma(fma(fma(f, 0.0550089, 0.242211), f, 0.693283), f, 1.0)


@inline
def _approximate_log(x: Vector) -> Vector:
    """log x to 1e-4, from x = m·2ᵏ and a polynomial in m − 1."""
    m = extract_mantissa(x) - 1.0
    return fma(extract_exponent(x), math.log(2), m * fma(fma(fma(m, -0.0562, 0.2196), m, -0.4678), m, 0.9975))


@inline
def compute_logistic_terms(scores: Vector, signed_weights: Vector) -> tuple[Vector, Vector]:
    """The weighted errors e and losses. A weight is positive for the label 1, and negative for the label 0."""
    odds = approximate_exp(scores * copysign(1.0, signed_weights * -1.0))  # against the label
    losses = fma(_approximate_log(odds + 1.0), copysign(signed_weights, 1.0), odds - odds)  # the last propagates NaN
    return signed_weights * odds / (odds + 1.0), losses
