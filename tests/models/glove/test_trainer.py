import numpy as np
import pytest

from sparkvec.models.glove.trainer import compute_dominant_log_scales


@pytest.mark.parametrize(
    ("counts", "expected_scales"),
    [([30, *[1] * 70], [1 / 16, 1]), ([2, 45, *[1] * 53], [1, 1 / 81, 1]), ([14, *[1] * 86], [1]), ([5, 4, 3], [1])],
)
def test_compute_dominant_log_scales_reduces_only_outliers(counts, expected_scales):
    assert np.exp(compute_dominant_log_scales(np.array(counts))) == pytest.approx(expected_scales)
