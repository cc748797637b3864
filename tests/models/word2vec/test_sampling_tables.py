import numpy as np
import pyarrow as pa
import pytest

from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables, compute_row_rate_scales
from sparkvec.models.word2vec.subwords.tables import WORD_STEP_FRACTIONS, build_subword_tables
from sparkvec.vectors.features import NgramExtractor
from sparkvec.vectors.subwords import compute_ngram_buckets

COUNTS = np.array([10**9, 10**6, 1000, 1, 0])


def test_compute_row_rate_scales_follows_power_law_within_limits():
    frequencies = np.array([1, 1e-2, 1e-12, 0])
    geometric_mean = np.exp(np.average(np.log(frequencies[:3]), weights=frequencies[:3]))
    expected = [*(frequencies[:2] / geometric_mean) ** -0.3, 16, 16]
    assert compute_row_rate_scales(frequencies, 0.3) == pytest.approx(expected)
    assert (compute_row_rate_scales(frequencies, 0) == 1).all()


@pytest.mark.parametrize("loss", ["negative", "hierarchical", "softmax"])
def test_curvature_weights_include_row_rates(loss):
    uniform, scaled = (
        build_sampling_tables(COUNTS, resolve_settings({"loss": loss, "row_rate_exponent": exponent}))
        for exponent in (0, 0.3)
    )
    for name in ("input", "output"):
        rate_scales = getattr(scaled.row_tables, f"{name}_rate_scales")
        assert len(set(rate_scales)) > 1
        assert scaled.curvature_weights[name] == pytest.approx(uniform.curvature_weights[name] * rate_scales)


def test_logit_offsets_are_prior_log_odds():
    tables = build_sampling_tables(COUNTS, resolve_settings({"sample": 0, "negative": 3}))
    p, q = (COUNTS[:4] ** exponent / (COUNTS**exponent).sum() for exponent in (1, 0.75))
    assert tables.row_tables.logit_offsets == pytest.approx([*np.log(p / (3 * q)), 0], rel=1e-5)


def test_build_subword_tables_damps_shared_ngrams():
    words = pa.chunked_array([[f"{letter}ing" for letter in "abcdefgh"]])
    tables = build_subword_tables(
        words, NgramExtractor(4, 4, 2_000_000), "skipgram", np.full(8, 1 / 8), 1, np.array([5], np.int32)
    )
    _, expected_buckets = compute_ngram_buckets(words, 4, 4, 2_000_000)
    assert (tables.feature_ids[tables.feature_tables.feature_rows] == expected_buckets).all()
    assert tables.feature_ids.tolist() == sorted({5, *expected_buckets})
    step_scales = tables.feature_tables.feature_step_scales[tables.feature_tables.feature_rows[:3]]  # <ain, aing, ing>
    assert step_scales / (1 - WORD_STEP_FRACTIONS["skipgram"]) == pytest.approx([1, 1, 2 / 8], rel=1e-4)


def test_build_subword_tables_accepts_any_feature_extractor():
    class AttributeExtractor:
        def extract_features(self, keys):
            """Item 7 has the attributes 30 and 10, item 8 has none, and item 9 has 30."""
            assert keys.to_pylist() == [7, 8, 9]
            return np.array([0, 2, 2, 3]), np.array([30, 10, 30], np.int32)

    keys = pa.chunked_array([[7, 8, 9]])
    tables = build_subword_tables(keys, AttributeExtractor(), "cbow", np.full(3, 1 / 3), 1, np.empty(0, np.int32))
    assert tables.feature_ids.tolist() == [10, 30]
    assert tables.feature_tables.feature_rows.tolist() == [1, 0, 1]
    assert tables.feature_tables.word_step_scales == pytest.approx([0.3, 1, 0.3])
