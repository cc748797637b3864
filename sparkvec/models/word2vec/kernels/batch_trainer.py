"""One thread's use of a training kernel. Threads call it on the same matrices without locks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.kernels.thread_local_kernels import NO_PRIVATE_ROWS, PrivateRows
from sparkvec.models.word2vec.sampling import Sampler, allocate_batch, fill_batch
from sparkvec.models.word2vec.spec import Matrices, Matrix, ModelSpec
from sparkvec.numerics.layout import Int32Array, allocate_aligned_matrix
lazy from sparkvec.models.word2vec.kernels.cbow import allocate_cbow_workspace, build_cbow_kernel
lazy from sparkvec.models.word2vec.kernels.skipgram import allocate_skipgram_workspace, build_skipgram_kernel
lazy from sparkvec.models.word2vec.kernels.softmax import allocate_softmax_workspace, build_softmax_kernel


def _create_kernel(spec: ModelSpec) -> tuple[Callable[..., tuple[float, int]], Any]:
    """The kernel for `spec`, and one thread's workspace. `BatchTrainer.train_batch` passes the arguments."""
    position_row_count = spec.row_counts.get(Matrix.POSITION, 0)
    if spec.loss == "softmax":
        kernel = build_softmax_kernel(spec.dim, spec.is_cbow, position_row_count > 0, spec.freeze)
        return kernel, allocate_softmax_workspace(spec.dim, spec.vocabulary_size, position_row_count)
    if spec.is_cbow:
        kernel = build_cbow_kernel(spec.dim, spec.target_group_size, position_row_count > 0, spec.freeze)
        group_count = -(-spec.max_target_count // spec.target_group_size)
        return kernel, allocate_cbow_workspace(spec.dim, group_count, position_row_count)
    is_hierarchical = spec.loss == "hierarchical"
    kernel = build_skipgram_kernel(spec.dim, spec.target_group_size, is_hierarchical, spec.freeze)
    return kernel, allocate_skipgram_workspace(spec.dim, 1 if is_hierarchical else spec.window, spec.max_target_count)


class BatchTrainer:
    """One thread's kernel and working memory, for up to `max_token_count` tokens at a time."""

    def __init__(self, spec: ModelSpec, sampler: Sampler, row_tables: RowTables, max_token_count: int) -> None:
        self._kernel, self._workspace = _create_kernel(spec)
        self._spec = spec
        self._sampler = sampler
        self._empty_matrix = allocate_aligned_matrix(0, spec.dim)
        self.row_tables = row_tables
        self.batch = allocate_batch(max_token_count, spec.max_target_count, spec.target_group_size)
        self.position_count = 0

    def prepare_batch(self, token_ids: Int32Array, rng_key: np.uint64) -> None:
        group_size = self._spec.target_group_size
        self.position_count = fill_batch(token_ids.ravel(), self._sampler, rng_key, self.batch, group_size)

    def get_row_ids(self) -> dict[Matrix, Int32Array]:
        """Views of the prepared batch's ids, by the matrix that they index."""
        target_count = self.batch.group_indptr[self.position_count] * self._spec.target_group_size
        word_ids = self.batch.word_ids[: self.position_count]
        return {Matrix.INPUT: word_ids, Matrix.OUTPUT: self.batch.target_ids[:target_count]}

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
            matrices[Matrix.INPUT],
            matrices[Matrix.OUTPUT],
            matrices.get(Matrix.POSITION, self._empty_matrix),
            self.row_tables,
            self._sampler,
            self._workspace,
            private_rows,
        )
