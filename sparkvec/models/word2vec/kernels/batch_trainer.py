"""The specification of a model, and one thread's use of its kernel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.kernels.selection import choose_target_group_size, create_kernel
from sparkvec.models.word2vec.kernels.thread_local_kernels import NO_PRIVATE_ROWS, PrivateRows
from sparkvec.models.word2vec.sampling import Sampler, allocate_batch, fill_batch
from sparkvec.numerics.layout import Float32Array, Int32Array, allocate_aligned_matrix

type Matrices = Mapping[str, Float32Array]  # by the names of `ModelSpec.row_counts`


class ModelSpec(NamedTuple):
    """The model and its objective."""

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
    position_rate_scale: float | None = None  # None without position weights
    ngram_row_count: int | None = None  # None without subwords

    @property
    def target_group_size(self) -> int:
        return choose_target_group_size(self.max_target_count if self.loss == "negative" else 48)

    @property
    def row_counts(self) -> dict[str, int]:
        """The row count of each parameter matrix, by name."""
        row_counts = {"input": self.vocabulary_size, "output": self.vocabulary_size}
        if self.position_rate_scale is not None:
            row_counts["position"] = 2 * self.window
        if self.ngram_row_count is not None:
            row_counts["ngram"] = self.ngram_row_count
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
        )


class BatchTrainer:
    """One thread's kernel and working memory, for up to `max_token_count` tokens at a time."""

    def __init__(self, spec: ModelSpec, sampler: Sampler, row_tables: RowTables, max_token_count: int) -> None:
        group_size = spec.target_group_size
        self._kernel, self._workspace = create_kernel(spec)
        self._spec, self._sampler, self._empty_matrix = spec, sampler, allocate_aligned_matrix(0, spec.dim)
        self.row_tables, self.batch = row_tables, allocate_batch(max_token_count, spec.max_target_count, group_size)
        self.position_count = 0

    def prepare_batch(self, token_ids: Int32Array, rng_key: np.uint64) -> None:
        group_size = self._spec.target_group_size
        self.position_count = fill_batch(token_ids.ravel(), self._sampler, rng_key, self.batch, group_size)

    def get_row_ids(self) -> dict[str, Int32Array]:
        """Views of the prepared batch's ids, by the matrix that they index."""
        target_count = self.batch.group_indptr[self.position_count] * self._spec.target_group_size
        return {"input": self.batch.word_ids[: self.position_count], "output": self.batch.target_ids[:target_count]}

    def train_batch(
        self,
        matrices: Matrices,
        start_rate: float,
        end_rate: float,
        weight_scale: float = 1.0,
        private_rows: PrivateRows = NO_PRIVATE_ROWS,
    ) -> tuple[float, int]:
        """Returns the summed loss and the number of predictions. The model is `weight_scale` times the stored rows."""
        return self._kernel(
            self.batch,
            self.position_count,
            start_rate,
            end_rate,
            np.float32(weight_scale**2),
            np.float32(self._spec.position_rate_scale or 0),
            matrices["input"],
            matrices["output"],
            matrices.get("position", self._empty_matrix),
            self.row_tables,
            self._sampler,
            self._workspace,
            private_rows,
        )
