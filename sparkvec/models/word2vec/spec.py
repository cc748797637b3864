"""The specification of a word2vec model: its matrices and its objective."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.models.word2vec.sampling import Sampler
from sparkvec.numerics.layout import Float32Array
from sparkvec.numerics.simd import REGISTER_COUNT, SCORE_LANE_COUNT

MAX_TARGET_GROUP_SIZE = min(SCORE_LANE_COUNT, (REGISTER_COUNT - 4) // 2)  # each target occupies two registers
UNLIMITED_BASKET_SIZE = 2**31 - 1


class Matrix(StrEnum):
    """The parameter matrices. The values name their arrays in a checkpoint."""

    INPUT = "input"
    OUTPUT = "output"
    POSITION = "position"  # CBOW's weights, with a row for each position in the window
    FEATURE = "ngram"  # a row for each feature that words are composed of


type Matrices = Mapping[Matrix, Float32Array]


class ModelSpec(NamedTuple):
    vocabulary_size: int
    dim: int
    is_cbow: bool
    loss: str
    negative_count: int
    window: int
    window_mode: str
    freeze: bool
    max_target_count: int  # of one prediction
    baseline_loss: float  # of an untrained model
    max_basket_size: int = UNLIMITED_BASKET_SIZE
    position_rate_scale: float | None = None  # None without position weights
    feature_row_count: int | None = None  # None without subwords
    concurrent_block_count: int | None = None  # with subwords, the limit for the batches of all threads together

    @property
    def target_group_size(self) -> int:
        """The smallest group size that needs no more groups than MAX_TARGET_GROUP_SIZE does."""
        target_count = self.max_target_count if self.loss == "negative" else 48
        group_count = -(-target_count // MAX_TARGET_GROUP_SIZE)
        return -(-target_count // group_count)

    @property
    def row_counts(self) -> dict[Matrix, int]:
        """The matrices that the model has, with their row counts."""
        row_counts = {Matrix.INPUT: self.vocabulary_size, Matrix.OUTPUT: self.vocabulary_size}
        if self.position_rate_scale is not None:
            row_counts[Matrix.POSITION] = 2 * self.window
        if self.feature_row_count is not None:
            row_counts[Matrix.FEATURE] = self.feature_row_count
        return row_counts

    def create_sampler(self, keep_thresholds: NDArray[np.uint32], target_table: NDArray[np.uint64]) -> Sampler:
        return Sampler(
            keep_thresholds,
            target_table,
            is_hierarchical=self.loss == "hierarchical",
            negative_count=self.negative_count if self.loss == "negative" else 0,
            window=self.window,
            is_fixed_window=self.window_mode in ("fixed", "row"),
            is_forward_window=self.window_mode == "forward",
            max_basket_size=self.max_basket_size if self.window_mode == "row" else UNLIMITED_BASKET_SIZE,
        )
