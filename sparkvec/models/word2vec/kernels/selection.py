"""Selecting the kernel that trains a batch. Threads call it on the same matrices without locks."""

from collections.abc import Callable
from typing import Any

from sparkvec.numerics.simd import REGISTER_COUNT, SCORE_LANE_COUNT
lazy from sparkvec.models.word2vec.kernels.batch_trainer import ModelSpec
lazy from sparkvec.models.word2vec.kernels.cbow import allocate_cbow_workspace, build_cbow_kernel
lazy from sparkvec.models.word2vec.kernels.skipgram import allocate_skipgram_workspace, build_skipgram_kernel
lazy from sparkvec.models.word2vec.kernels.softmax import allocate_softmax_workspace, build_softmax_kernel

MAX_TARGET_GROUP_SIZE = min(SCORE_LANE_COUNT, (REGISTER_COUNT - 4) // 2)  # each target occupies two registers


def choose_target_group_size(target_count: int) -> int:
    """The smallest group size that needs no more groups than MAX_TARGET_GROUP_SIZE does."""
    group_count = -(-target_count // MAX_TARGET_GROUP_SIZE)
    return -(-target_count // group_count)


def create_kernel(spec: ModelSpec) -> tuple[Callable[..., tuple[float, int]], Any]:
    """The kernel for `spec`, and one thread's workspace. `BatchTrainer.train_batch` passes the arguments."""
    dim, group_size, position_row_count = spec.dim, spec.target_group_size, spec.row_counts.get("position", 0)
    if spec.loss == "softmax":
        return (
            build_softmax_kernel(dim, spec.is_cbow, position_row_count > 0, spec.freeze),
            allocate_softmax_workspace(dim, spec.vocabulary_size, position_row_count),
        )
    if spec.is_cbow:
        return (
            build_cbow_kernel(dim, group_size, position_row_count > 0, spec.freeze),
            allocate_cbow_workspace(dim, -(-spec.max_target_count // group_size), position_row_count),
        )
    is_hierarchical = spec.loss == "hierarchical"
    return (
        build_skipgram_kernel(dim, group_size, is_hierarchical, spec.freeze),
        allocate_skipgram_workspace(dim, 1 if is_hierarchical else spec.window, spec.max_target_count),
    )
