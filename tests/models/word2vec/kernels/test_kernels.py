import itertools
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.kernels.batch_trainer import BatchTrainer
from sparkvec.models.word2vec.kernels.cbow import WINDOWS_PER_STEP
from sparkvec.models.word2vec.kernels.context_means import POSITION_GRADIENT_INTERVAL
from sparkvec.models.word2vec.kernels.skipgram import INPUTS_PER_TILE, MAX_TARGETS_PER_STEP, NEGATIVE_SOURCE_DISTANCE
from sparkvec.models.word2vec.kernels.softmax import MAX_UPDATES_PER_ROW, list_examples
from sparkvec.models.word2vec.sampling import NEGATIVE_REUSE_INTERVAL
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, allocate_aligned_matrix
from sparkvec.numerics.rng import derive_rng_key


def compute_loss_and_updates(x, c, weights, is_softmax, logit_offsets=0):
    """The textbook loss of input rows x against output rows c, and its negative gradient for each.

    `weights` has a row for each input. It counts the label 1 if it is positive, and the label 0 if it is negative.
    """
    scores, positive_weights, negative_weights = x @ c.T + logit_offsets, weights.clip(0), (-weights).clip(0)
    if is_softmax:
        p = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        loss, errors = -(weights * np.log(p)).sum(), weights - weights.sum(1, keepdims=True) * p
    else:
        p = 1 / (1 + np.exp(-scores))
        loss = -(positive_weights * np.log(p) + negative_weights * np.log(1 - p)).sum()
        errors = positive_weights * (1 - p) - negative_weights * p
    return loss, errors @ c, errors.T @ x


def list_context(batch, i):
    return [j for j in range(batch.window_starts[i], batch.window_stops[i]) if j != i]


def list_targets(batch, spec, i):
    """The output row and the signed weight of each target of position i."""
    size = spec.target_group_size
    return [
        (batch.target_ids[g * size + k], 1.0 if batch.label_masks[g] >> k & 1 else -1.0)
        for g in range(batch.group_indptr[i], batch.group_indptr[i + 1])
        for k in range(size)
        if batch.valid_masks[g] >> k & 1
    ]


def iter_softmax_steps(batch, spec, position_count):
    """Each step is a list of input positions, a list of output rows, and a weight matrix."""
    positions, indptr, target_ids, size = list_examples(batch, position_count, spec.is_cbow)
    word_count = spec.vocabulary_size
    weights = np.array([np.bincount(ids, minlength=word_count) for ids in np.split(target_ids, indptr[1:-1])])
    for start in range(0, len(positions), size):
        yield positions[start : start + size], np.arange(word_count), weights[start : start + size]


def iter_cbow_steps(batch, spec, position_count):
    for window_indices in itertools.batched(range(position_count), WINDOWS_PER_STEP, strict=False):
        if positions := [i for i in window_indices if list_context(batch, i)]:
            targets = [(row, weight, i) for i in positions for row, weight in list_targets(batch, spec, i)]
            ids, weights, centers = map(np.array, zip(*targets, strict=True))
            yield positions, ids, weights * np.equal.outer(positions, centers)


def iter_hierarchical_steps(batch, spec, position_count):
    for i in range(position_count):
        for positions in itertools.batched(list_context(batch, i), INPUTS_PER_TILE, strict=False):
            ids, weights = map(np.array, zip(*list_targets(batch, spec, i), strict=True))
            step_count = math.ceil(len(ids) / MAX_TARGETS_PER_STEP)
            for k in range(step_count):
                yield positions, ids[k::step_count], np.tile(weights[k::step_count], (len(positions), 1))


def iter_negative_sampling_steps(batch, spec, position_count):
    indices = np.arange(position_count)
    sequence_ids, distances = np.cumsum(batch.window_starts[indices] == indices), indices - indices[:, None]
    is_pair = (sequence_ids == sequence_ids[:, None]) & (
        distances > 0 if spec.window_mode == "forward" else distances != 0
    )
    radii = [spec.window] if spec.window_mode in ("fixed", "row") else range(1, spec.window + 1)
    pair_weights = is_pair * np.mean([abs(distances) <= radius for radius in radii], axis=0)
    for positions in itertools.batched(range(position_count), INPUTS_PER_TILE, strict=False):
        tile_weights = pair_weights[list(positions)]
        centers, window_counts = np.flatnonzero(tile_weights.any(0)), tile_weights.sum(1)
        if not len(centers):
            continue
        target_count = len(centers) + int(
            (int(window_counts.sum() + 0.501) / INPUTS_PER_TILE + 1) / 2 * spec.negative_count
        )
        step_count = math.ceil(target_count / MAX_TARGETS_PER_STEP)
        shared_count = 2 * step_count * math.floor(target_count / (2 * step_count) + 0.5) - len(centers)
        shared_count += 2 * step_count * (shared_count <= 0)
        rotation = positions[0] // NEGATIVE_REUSE_INTERVAL * math.ceil(shared_count / spec.negative_count)
        sources = (
            (positions[0] + start + (k + rotation) % INPUTS_PER_TILE) % position_count
            for start in itertools.count(0, NEGATIVE_SOURCE_DISTANCE)
            for k in range(INPUTS_PER_TILE)
        )
        negatives = (row for source in sources for row, _ in list_targets(batch, spec, source)[1:])
        ids = np.array([*batch.word_ids[centers], *itertools.islice(negatives, shared_count)])
        negative_weights = np.outer(window_counts, np.full(shared_count, -spec.negative_count / shared_count))
        weights = np.hstack([tile_weights[:, centers], negative_weights])
        for k in range(step_count):
            yield positions, ids[k::step_count], weights[:, k::step_count]


def train_reference(trainer, spec, matrices, rate, weight_scale):
    """Train the model `weight_scale` × `matrices` in place."""
    batch, tables, loss_sum, is_softmax = trainer.batch, trainer.row_tables, 0.0, spec.loss == "softmax"
    inputs, outputs = weight_scale * matrices["input"], weight_scale * matrices["output"]
    input_rates = rate * tables.input_rate_scales * tables.trainable_mask
    position_weights = matrices.get("position", np.ones((2 * spec.window, 1)))
    position_updates = np.zeros((2 * spec.window, inputs.shape[1]))

    def list_context_rows(i):
        positions = np.array(list_context(batch, i))
        return batch.word_ids[positions], positions - i + spec.window - (positions > i)

    def compute_input(i):
        if not spec.is_cbow:
            return inputs[batch.word_ids[i]]
        rows, weight_rows = list_context_rows(i)
        return (inputs[rows] * position_weights[weight_rows]).mean(0)

    def update_input(i, update):
        if not spec.is_cbow:
            inputs[batch.word_ids[i]] += input_rates[batch.word_ids[i]] * update
            return
        for row, weight_row in zip(*list_context_rows(i), strict=True):
            if i % POSITION_GRADIENT_INTERVAL == 0:
                position_updates[weight_row] += POSITION_GRADIENT_INTERVAL * rate * update * inputs[row]
            inputs[row] += input_rates[row] * update * position_weights[weight_row]

    iter_steps = iter_hierarchical_steps if spec.loss == "hierarchical" else iter_negative_sampling_steps
    iter_steps = iter_softmax_steps if is_softmax else iter_cbow_steps if spec.is_cbow else iter_steps
    for positions, ids, weights in iter_steps(batch, spec, trainer.position_count):
        x = np.array([compute_input(i) for i in positions])
        loss, dx, dc = compute_loss_and_updates(x, outputs[ids], weights, is_softmax, tables.logit_offsets[ids])
        loss_sum += loss
        np.add.at(outputs, ids, rate * tables.output_rate_scales[ids, None] * dc)
        for i, update in zip(positions, dx, strict=True):
            update_input(i, update)
        if is_softmax and "position" in matrices:
            position_weights += spec.position_rate_scale * position_updates
            position_updates[:] = 0
    matrices["input"][:], matrices["output"][:] = inputs / weight_scale, outputs / weight_scale
    if "position" in matrices:
        position_weights += spec.position_rate_scale * position_updates
    return loss_sum


@pytest.mark.parametrize("is_softmax", [False, True])
def test_reference_gradient_matches_finite_differences(is_softmax):
    rng = np.random.default_rng(0)
    x, c = rng.normal(size=(3, 5)), rng.normal(size=(4, 5))
    weights = rng.uniform(0 if is_softmax else -2, 2, (3, 4))
    _, *updates = compute_loss_and_updates(x, c, weights, is_softmax)
    for rows, update in zip((x, c), updates, strict=True):
        for index in np.ndindex(rows.shape):
            rows[index] += 1e-6
            loss_above = compute_loss_and_updates(x, c, weights, is_softmax)[0]
            rows[index] -= 2e-6
            loss_below = compute_loss_and_updates(x, c, weights, is_softmax)[0]
            rows[index] += 1e-6
            assert (loss_below - loss_above) / 2e-6 == pytest.approx(update[index], abs=1e-6)


def create_training_inputs(vocabulary_size, seed, **overrides):
    rng = np.random.default_rng(seed)
    counts = np.sort(rng.integers(1, 1000, vocabulary_size))[::-1].copy()
    settings = resolve_settings({"sample": 0, **overrides})
    tables = build_sampling_tables(counts, settings, rng.random(vocabulary_size) < (0.5 if settings.freeze else 1))
    spec = tables.spec._replace(position_rate_scale=1.0) if settings.position_weights else tables.spec
    trainer = BatchTrainer(spec, tables.sampler, tables.row_tables, 80)
    token_ids = np.where(rng.random(80) < 0.05, END_OF_SEQUENCE_ID, rng.integers(vocabulary_size, size=80))
    trainer.prepare_batch(token_ids.astype(np.int32), derive_rng_key(seed))
    matrices = {name: allocate_aligned_matrix(row_count, spec.dim) for name, row_count in spec.row_counts.items()}
    for matrix in matrices.values():
        matrix[:, : spec.dim] = rng.normal(size=(len(matrix), spec.dim)) / spec.dim**0.25
    return trainer, spec, matrices


@pytest.mark.parametrize(
    "overrides",
    [
        {"dim": 100},
        {"dim": 100, "model": "cbow"},
        {"dim": 100, "window_mode": "forward"},
        {"dim": 100, "model": "cbow", "window_mode": "forward"},
        {"dim": 100, "model": "cbow", "position_weights": True},
        {"dim": 1, "negative": 1},
        {"dim": 300, "negative": 15},
        {"dim": 17, "negative": 12, "model": "cbow", "init": "old", "freeze": True, "position_weights": True},
        {"dim": 32, "init": "old", "freeze": True},
        {"dim": 32, "loss": "hierarchical"},
        {"dim": 32, "loss": "hierarchical", "model": "cbow"},
        {"dim": 100, "window_mode": "row"},
        {"dim": 100, "window_mode": "fixed"},
        {"dim": 32, "loss": "softmax"},
        {"dim": 32, "loss": "softmax", "window_mode": "forward"},
        {"dim": 17, "loss": "softmax", "init": "old", "freeze": True},
        {"dim": 32, "loss": "softmax", "model": "cbow"},
        {"dim": 32, "loss": "softmax", "model": "cbow", "position_weights": True, "window_mode": "forward"},
    ],
    ids=str,
)
@settings(max_examples=10)
@given(vocabulary_size=st.integers(2, 60), window=st.integers(1, 14), seed=st.integers(0, 1000))
def test_train_batch_matches_reference(overrides, vocabulary_size, window, seed):
    trainer, spec, matrices = create_training_inputs(vocabulary_size, seed, window=window, **overrides)
    expected_matrices = {name: matrix.astype(np.float64) for name, matrix in matrices.items()}
    expected_loss = train_reference(trainer, spec, expected_matrices, 0.005, 0.8)
    loss, _ = trainer.train_batch(matrices, 0.005, 0.005, 0.8)
    assert loss == pytest.approx(expected_loss, rel=1e-3)
    for name, expected in expected_matrices.items():
        np.testing.assert_allclose(matrices[name], expected, atol=1e-4)


@pytest.mark.parametrize("window_mode", ["random", "forward", "row"])
@given(window=st.integers(1, 14), seed=st.integers(0, 1000))
@settings(max_examples=10)
def test_list_examples_covers_each_pair_once(window_mode, window, seed):
    trainer, _, _ = create_training_inputs(30, seed, dim=32, loss="softmax", window=window, window_mode=window_mode)
    batch, position_count = trainer.batch, trainer.position_count
    positions, indptr, target_ids, _ = list_examples(batch, position_count, is_cbow=False)
    expected = [(j, batch.word_ids[i]) for i in range(position_count) for j in list_context(batch, i)]
    assert sorted(zip(np.repeat(positions, np.diff(indptr)), target_ids, strict=True)) == sorted(expected)
    assert np.diff(indptr).max() <= MAX_UPDATES_PER_ROW


ALL_KERNELS = [{"dim": 100}, {"dim": 100, "model": "cbow"}, {"dim": 32, "loss": "softmax"}]


@pytest.mark.parametrize("overrides", ALL_KERNELS, ids=str)
def test_train_batch_accepts_batch_without_windows(overrides):
    trainer, _, matrices = create_training_inputs(10, 0, **overrides)
    trainer.prepare_batch(np.array([3, END_OF_SEQUENCE_ID], np.int32), derive_rng_key(0))
    assert trainer.train_batch(matrices, 0.01, 0.01) == (0, 0)


@pytest.mark.parametrize("overrides", ALL_KERNELS, ids=str)
def test_train_batch_propagates_nan_to_loss(overrides):
    trainer, _, matrices = create_training_inputs(10, 0, **overrides)
    matrices["input"][:] = np.nan
    assert np.isnan(trainer.train_batch(matrices, 0.01, 0.01)[0])


# The second selects AVX-512's vector width and register count, which LLVM then splits for any CPU.
@pytest.mark.parametrize("features", ["", "+avx512f,-avx512f"], ids=["8 lanes", "16 lanes"])
def test_train_batch_is_correct_on_generic_cpu_with_bounds_checks(features):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_BOUNDSCHECK": "1"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "matches_reference and (15 or 17) and not softmax"]
    assert subprocess.run(command, env=environment, capture_output=True, check=False).returncode == 0
