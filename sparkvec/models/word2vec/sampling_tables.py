"""What word2vec derives from the counts: subsampling, the negatives or the tree, and the constants of each row."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparkvec.config import Settings
from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.sampling import Sampler, build_alias_table, build_huffman_tree
from sparkvec.models.word2vec.spec import UNLIMITED_BASKET_SIZE, Matrix, ModelSpec
from sparkvec.models.word2vec.subwords.composition import FeatureArray
from sparkvec.models.word2vec.subwords.tables import SubwordTables
from sparkvec.numerics.layout import TOKENS_PER_BLOCK, BoolArray, Float32Array, Float64Array, Int64Array

MIN_DEFAULT_SUBSAMPLING_THRESHOLD = 1e-4
MAX_ROW_RATE_SCALE = 16
POSITION_RATE_SCALE = 0.01  # of the learning rate, since every window updates the position weights
# Typical derivatives of the sigmoid: at a negative sample, and at a true word or a tree's node.
NEGATIVE_SIGMOID_DERIVATIVE = 0.1
POSITIVE_SIGMOID_DERIVATIVE = 0.2


class SamplingTables(NamedTuple):
    spec: ModelSpec
    sampler: Sampler
    row_tables: RowTables
    curvature_weights: dict[Matrix, Float32Array]  # each row's rate scale × its curvature for one prediction
    negative_weights: Float32Array  # with negative sampling, each word's probability as a negative over its count
    subwords: SubwordTables | None = None

    def add_subwords(self, subwords: SubwordTables, concurrent_block_count: int) -> Self:
        row_count = len(subwords.feature_ids)
        spec = self.spec._replace(feature_row_count=row_count, concurrent_block_count=concurrent_block_count)
        weights = self.curvature_weights | subwords.compute_curvature_weights(self.curvature_weights[Matrix.INPUT])
        return self._replace(spec=spec, curvature_weights=weights, subwords=subwords)

    def collect_arrays(self) -> dict[str, NDArray[Any]]:
        """The arrays that tasks read, by name."""
        arrays: dict[str, NDArray[Any]] = {
            "keep_thresholds": self.sampler.keep_thresholds,
            "target_table": self.sampler.target_table,
            "negative_weights": self.negative_weights,
        }
        arrays |= self.row_tables._asdict()
        arrays |= {f"{name}_curvature": weights for name, weights in self.curvature_weights.items()}
        if self.subwords:
            arrays.update(zip(FeatureArray, self.subwords.feature_tables, strict=True))
            arrays["buckets"] = self.subwords.feature_ids
        return arrays


def compute_keep_probability(frequencies: Float64Array, threshold: float) -> Float64Array:
    """√(t/f) + t/f"""
    ratio = threshold / np.maximum(frequencies, 1e-30)
    return np.minimum(1, np.sqrt(ratio) + ratio) if threshold else np.ones_like(frequencies)


def choose_subsampling_threshold(frequencies: Float64Array) -> float:
    """1e-4, or the least that keeps half the tokens, since 1e-4 would discard most of a small catalogue's."""
    unique_frequencies, word_counts = np.unique(frequencies, return_counts=True)
    threshold = MIN_DEFAULT_SUBSAMPLING_THRESHOLD
    while (unique_frequencies * word_counts) @ compute_keep_probability(unique_frequencies, threshold) < 0.5:
        threshold *= 1.02
    return threshold


def compute_row_rate_scales(update_frequencies: Float64Array, exponent: float) -> Float64Array:
    """(f / f₀)^−exponent, within a factor of MAX_ROW_RATE_SCALE. f₀ is the geometric mean of f over all updates."""
    values = np.log(np.maximum(update_frequencies, 1e-30))
    values -= np.average(values, weights=update_frequencies)
    values *= -exponent
    return np.asarray(np.clip(np.exp(values, out=values), 1 / MAX_ROW_RATE_SCALE, MAX_ROW_RATE_SCALE, out=values))


class _Targets(NamedTuple):
    """The tables that depend on the loss."""

    table: NDArray[np.uint64]
    curvature_weights: Float64Array  # of each output row, for one prediction
    max_count: int  # of one prediction
    baseline_loss: float
    logit_offsets: Float32Array
    negative_weights: Float32Array


def _build_targets(
    counts: Int64Array, settings: Settings, keep_probabilities: Float64Array, kept_frequencies: Float64Array
) -> _Targets:
    logit_offsets, negative_weights = np.zeros((2, len(counts)), np.float32)
    if settings.loss == "hierarchical":
        # The tree follows the subsampled counts, which are the ones that training sees.
        weights = np.maximum.accumulate(np.ceil(counts * keep_probabilities).astype(np.int64)[::-1])[::-1].copy()
        table, subtree_counts, max_count = build_huffman_tree(weights)
        curvature_weights = POSITIVE_SIGMOID_DERIVATIVE * subtree_counts / subtree_counts[0]
        baseline_loss = subtree_counts.sum() / subtree_counts[0] * math.log(2)
    elif settings.loss == "softmax":
        table = np.minimum(np.arange(len(counts) + 8), len(counts) - 1).astype(np.uint64)
        curvature_weights = kept_frequencies
        max_count = 1
        baseline_loss = math.log(len(counts))
    else:
        probabilities = np.maximum(counts, 1.0) ** settings.noise_exponent
        probabilities[counts == 0] = 0
        probabilities /= probabilities.sum()
        negative_weights[:] = np.maximum(probabilities / np.maximum(counts, 1), 1e-37)
        table = build_alias_table(probabilities)
        max_count = settings.negative + 1
        curvature_weights = POSITIVE_SIGMOID_DERIVATIVE * kept_frequencies
        curvature_weights += NEGATIVE_SIGMOID_DERIVATIVE * settings.negative * probabilities
        baseline_loss = max_count * math.log(2)
        if settings.logit_offset:  # the optimal score of a word that is independent of its context
            probabilities *= settings.negative
            odds = np.divide(kept_frequencies, probabilities, out=probabilities, where=counts > 0)
            np.log(odds, out=logit_offsets, where=counts > 0)
    return _Targets(table, curvature_weights, max_count, float(baseline_loss), logit_offsets, negative_weights)


def _scale_rates(
    curvature_weights: Float64Array, exponent: float, factors: Float64Array | float
) -> tuple[Float32Array, Float32Array]:
    """Each row's rate scale, and its product with the curvature weight."""
    scales = compute_row_rate_scales(curvature_weights, exponent)
    scales *= factors
    return scales.astype(np.float32), (curvature_weights * scales).astype(np.float32)


def build_sampling_tables(
    counts: Int64Array,
    settings: Settings,
    trainable_mask: BoolArray | None = None,
    rate_scales: tuple[Float64Array | float, Float64Array | float] = (1.0, 1.0),
) -> SamplingTables:
    """A warm start passes `trainable_mask`, and `rate_scales` that multiply those of the input and output rows."""
    frequencies = counts / counts.sum()
    threshold = choose_subsampling_threshold(frequencies) if settings.sample is None else settings.sample
    keep_probabilities = compute_keep_probability(frequencies, threshold)
    kept_frequencies = frequencies * keep_probabilities / (frequencies @ keep_probabilities)
    del frequencies  # these arrays decide the driver's peak memory
    targets = _build_targets(counts, settings, keep_probabilities, kept_frequencies)
    keep_thresholds = (keep_probabilities * (2**32 - 1)).astype(np.uint32)
    del keep_probabilities
    spec = ModelSpec(
        vocabulary_size=len(counts),
        dim=settings.dim,
        is_cbow=settings.model == "cbow",
        loss=settings.loss,
        negative_count=settings.negative,
        window=TOKENS_PER_BLOCK if settings.window_mode == "row" else settings.window,
        window_mode=settings.window_mode,
        freeze=settings.freeze,
        max_target_count=targets.max_count,
        baseline_loss=targets.baseline_loss,
        max_basket_size=settings.max_basket_size or UNLIMITED_BASKET_SIZE,
        position_rate_scale=POSITION_RATE_SCALE if settings.position_weights else None,
    )
    exponent = settings.row_rate_exponent
    output_weights = targets.curvature_weights
    curvature_weights = {}
    input_weights = kept_frequencies * output_weights.sum()
    input_scales, curvature_weights[Matrix.INPUT] = _scale_rates(input_weights, exponent, rate_scales[0])
    output_scales, curvature_weights[Matrix.OUTPUT] = _scale_rates(output_weights, exponent, rate_scales[1])
    row_tables = RowTables(
        np.ones(len(counts), bool) if trainable_mask is None else trainable_mask,
        np.maximum(input_scales, 1e-12, out=input_scales),  # the kernel divides by it
        output_scales,
        targets.logit_offsets,
    )
    if settings.position_weights:
        curvature_weights[Matrix.POSITION] = np.ones(spec.row_counts[Matrix.POSITION], np.float32)
    sampler = spec.create_sampler(keep_thresholds, targets.table)
    return SamplingTables(spec, sampler, row_tables, curvature_weights, targets.negative_weights)
