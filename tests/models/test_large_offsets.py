"""Rows at offsets above 2³¹ floats. The matrices are sparse files, so only the rows in use take memory."""

import numpy as np
import pytest

from sparkvec.models.glove import kernels as glove_kernels
from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.kernels.batch_trainer import BatchTrainer
from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.numerics.rng import derive_rng_key

STRIDE = 112
LARGE_ROW_OFFSET = 2**31 // STRIDE + 1000


def create_matrices(directory, row_length):
    """Two large matrices, and two small ones that equal their last four rows."""
    small_matrices = list(np.random.default_rng(0).uniform(0, 0.2, (2, 4, row_length)).astype(np.float32))
    shape = (LARGE_ROW_OFFSET + 4, row_length)
    large_matrices = [np.memmap(directory / name, np.float32, "w+", shape=shape).view(np.ndarray) for name in "ab"]
    for large_matrix, small_matrix in zip(large_matrices, small_matrices, strict=True):
        large_matrix[LARGE_ROW_OFFSET:] = small_matrix
    return large_matrices, small_matrices


def assert_same_rows(large_matrices, small_matrices):
    for large_matrix, small_matrix in zip(large_matrices, small_matrices, strict=True):
        np.testing.assert_array_equal(large_matrix[LARGE_ROW_OFFSET:], small_matrix)


@pytest.mark.parametrize("model", ["skipgram", "cbow"])
def test_word2vec_kernel_addresses_rows_with_64_bit_offsets(tmp_path, model):
    large_matrices, small_matrices = create_matrices(tmp_path, STRIDE)
    spec, sampler, *_ = build_sampling_tables(np.ones(4, np.int64), resolve_settings({"sample": 0, "model": model}))
    constants = np.zeros(LARGE_ROW_OFFSET + 4, np.float32)
    constants[:4] = constants[-4:] = [1, 2, 3, 4]
    row_tables = RowTables(np.ones(4, bool), constants, constants, constants)
    trainer = BatchTrainer(spec, sampler, row_tables, 40)
    initial_rows = small_matrices[0].copy()
    trainer.prepare_batch(np.arange(40, dtype=np.int32) % 4, derive_rng_key(1))
    trainer.train_batch(dict(zip(spec.row_counts, small_matrices, strict=True)), 0.05, 0.05)
    trainer.batch.word_ids[:] += LARGE_ROW_OFFSET
    trainer.batch.target_ids[:] += LARGE_ROW_OFFSET
    trainer.train_batch(dict(zip(spec.row_counts, large_matrices, strict=True)), 0.05, 0.05)
    assert (small_matrices[0] != initial_rows).any()
    assert_same_rows(large_matrices, small_matrices)


def test_glove_kernel_addresses_rows_with_64_bit_offsets(tmp_path):
    large_matrices, small_matrices = create_matrices(tmp_path, glove_kernels.get_row_length(100))
    for rows in (*small_matrices, *(matrix[LARGE_ROW_OFFSET:] for matrix in large_matrices)):
        rows[:, STRIDE:] = 1
    entries = np.arange(12, dtype=np.int32).reshape(4, 3) % 4
    ones = np.ones(4, np.float32)
    train_batch = glove_kernels.build_training_kernel(STRIDE)
    initial_rows = small_matrices[0].copy()
    expected_loss = train_batch(entries, ones, ones, *small_matrices, 0.05, 100)
    assert train_batch(entries + LARGE_ROW_OFFSET, ones, ones, *large_matrices, 0.05, 100) == expected_loss
    assert (small_matrices[0] != initial_rows).any()
    assert_same_rows(large_matrices, small_matrices)
