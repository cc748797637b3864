import numpy as np
import pytest

from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.kernels.batch_trainer import BatchTrainer
from sparkvec.models.word2vec.kernels.replica_training import allocate_replica_matrix
from sparkvec.models.word2vec.kernels.thread_local_rows import (
    ThreadModel,
    extend_row_tables,
    select_contended_rows,
    select_private_rows,
)
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.numerics.rng import derive_rng_key

TOKEN_COUNT = 2000


def create_model(vocabulary_size, thread_count, **overrides):
    """Zipf's distribution, with a trainer that has prepared a batch."""
    rng, counts = np.random.default_rng(0), 100_000 // np.arange(1, vocabulary_size + 1)
    settings = resolve_settings({"sample": 0, "dim": 32, **overrides})
    spec, sampler, row_tables, *_ = build_sampling_tables(counts, settings, rng.random(vocabulary_size) < 0.5)
    matrices = {name: allocate_replica_matrix(count, 32, thread_count) for name, count in spec.row_counts.items()}
    for matrix in matrices.values():
        matrix[:] = rng.normal(size=matrix.shape) / 8
    trainer = BatchTrainer(spec, sampler, row_tables, TOKEN_COUNT)
    token_ids = rng.choice(vocabulary_size, TOKEN_COUNT, p=counts / counts.sum()).astype(np.int32)
    trainer.prepare_batch(token_ids, derive_rng_key(0))
    return spec, trainer, matrices


def test_select_contended_rows_follows_frequency_and_thread_count():
    used_ids, rate_scales = (
        np.repeat(np.array([7, 3, 5, 1], np.int32), [50_000, 3000, 500, 100]),
        np.ones(8, np.float32),
    )
    ids, tier_indptr, _ = select_contended_rows(used_ids, 100_000, 1.0, rate_scales, 2)
    assert ids.tolist() == [7, 3] and tier_indptr.tolist() == [0, 1, 1, 2]
    assert select_contended_rows(used_ids, 100_000, 1.0, rate_scales, 64).ids.tolist() == [7, 3, 5]
    assert not len(select_contended_rows(np.arange(100_000, dtype=np.int32), 100_000, 1.0, rate_scales, 64).ids)


@pytest.mark.parametrize(("reserved_thread_count", "loss"), [(1, "negative"), (4, "softmax")])
def test_select_private_rows_needs_reserved_rows_and_sampled_targets(reserved_thread_count, loss):
    assert select_private_rows(*create_model(50, reserved_thread_count, loss=loss), 4) == {}


@pytest.mark.parametrize(
    "overrides",
    [{}, {"loss": "hierarchical"}, {"model": "cbow", "position_weights": True}, {"init": "old", "freeze": True}],
    ids=str,
)
def test_thread_model_alone_matches_training_on_shared_rows(overrides):
    _, trainer, expected_matrices = create_model(3000, 1, **overrides)
    expected_loss, _ = trainer.train_batch(expected_matrices, 0.02, 0.02)
    spec, trainer, matrices = create_model(3000, 3, **overrides)
    selections = select_private_rows(spec, trainer, matrices, 3)
    assert selections.keys() == matrices.keys()
    undamped = {name: rows._replace(curvatures=0 * rows.curvatures) for name, rows in selections.items()}
    trainer.row_tables = extend_row_tables(trainer.row_tables, undamped, 3)
    loss, _ = ThreadModel(matrices, undamped, 2, 3).train_batch(trainer, 0.02, 0.02, 1.0)
    assert trainer.get_row_ids()["output"].max() >= 3000 and loss == pytest.approx(expected_loss, rel=1e-4)
    for name, expected in expected_matrices.items():
        np.testing.assert_allclose(matrices[name], expected, atol=1e-4)


@pytest.mark.parametrize("loss", ["negative", "hierarchical"])
def test_thread_models_converge_when_all_train_on_stale_copies(loss):
    spec, trainer, matrices = create_model(20, 64, loss=loss)
    selections = select_private_rows(spec, trainer, matrices, 64)
    trainer.row_tables = extend_row_tables(trainer.row_tables, selections, 64)
    models, rng = [ThreadModel(matrices, selections, index, 64) for index in range(64)], np.random.default_rng(1)
    for step, model in enumerate(models * 20):
        trainer.prepare_batch(np.repeat(rng.integers(20, size=8, dtype=np.int32), 16), derive_rng_key(step))
        loss_sum, prediction_count = model.train_batch(trainer, 0.025, 0.025, 1.0)
    assert loss_sum < 0.7 * spec.baseline_loss * prediction_count
