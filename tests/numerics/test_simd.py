"""The intrinsics against NumPy. They use Numba's private code generation API, so these tests guard an upgrade."""

import numpy as np

from sparkvec.numerics import simd
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.simd import LANE_COUNT, SCORE_LANE_COUNT


@kernel
def apply_elementwise_intrinsics(rows, results):
    x = simd.load(rows, 0, 0)
    y = simd.load(rows, LANE_COUNT, 0)
    simd.prefetch(results, 0, 0)
    simd.prefetch_for_read(rows, 0, 0)
    values = (
        simd.fma(x, y, 2.0) - x / y + x * 3.0,
        simd.copysign(simd.clamp(x, 2.0, 5.0), 4.0 - y),
        simd.extract_exponent(x),
        simd.extract_mantissa(x),
        simd.accumulate_weighted(simd.load_scaled(rows, 0, (0, 1), 2), (x, y), simd.create_zeros(0)),
    )
    simd.store(results, 0, (0, LANE_COUNT, 2 * LANE_COUNT, 3 * LANE_COUNT, 4 * LANE_COUNT), values)
    simd.add_scaled(results, (5 * LANE_COUNT, 5 * LANE_COUNT), 0, (x, y), (1.0, 2.0))


@kernel
def apply_reducing_intrinsics(rows, scores):
    x, y, z = simd.load(rows, (0, LANE_COUNT, 2 * LANE_COUNT), 0)
    simd.store(scores, 0, 0, simd.reduce_tile_sums((x, y, z, y, z, x, y)))
    simd.store(scores, 0, 0, simd.load_scores(scores, 0) * simd.expand_bitmask(0b110101))
    sums = simd.load_scores(scores, 0) + simd.pack_scores(simd.load_scaled(rows, 0, (0, 1, 2), 1))
    simd.store(scores, (0, SCORE_LANE_COUNT), 0, simd.split_halves(sums))
    return simd.reduce_sum(x), simd.rsqrt(rows[0, 0])


def generate_rows():
    return np.random.default_rng(0).uniform(0.1, 9, (3, LANE_COUNT)).astype(np.float32)


def test_elementwise_intrinsics_match_numpy():
    rows = generate_rows()
    results = np.zeros((6, LANE_COUNT), np.float32)
    apply_elementwise_intrinsics(rows, results)
    x, y, _ = rows
    mantissa, exponent = np.frexp(rows[0])
    expected = [
        x * y + 2 - x / y + x * 3,
        np.copysign(x.clip(2, 5), 4 - y),
        exponent - 1,
        2 * mantissa,
        2 * (x[0] * x + x[1] * y),
    ]
    np.testing.assert_allclose(results, [*expected, x + 2 * y], rtol=1e-5, atol=1e-5)


def test_reducing_intrinsics_match_numpy():
    rows = generate_rows()
    scores = np.zeros((2, SCORE_LANE_COUNT), np.float32)
    scalars = apply_reducing_intrinsics(rows, scores)
    sums = rows.sum(1)
    np.testing.assert_allclose(scalars, [sums[0], rows[0, 0] ** -0.5], rtol=1e-5)
    expected = [[sums[0] + rows[0, 0], rows[0, 1], sums[2] + rows[0, 2]], [sums[2], sums[0], 0]]
    np.testing.assert_allclose(scores[:, :3], expected, rtol=1e-5)
