import math
from dataclasses import replace

import numpy as np
import pytest

from sparkvec.corpus.block_source import EncodedCorpus
from sparkvec.corpus.encoding import split_into_blocks
from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.distributed.damping import ValidationBatch, select_damping
from sparkvec.models.word2vec.distributed.merge import ReplicaDeltas, merge_deltas
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath

REPLICA_COUNT = 8
DIM = 32


def create_schedule(directory, token_ids):
    blocks = split_into_blocks(token_ids)
    source = EncodedCorpus([write_arrays(StoragePath.from_uri(directory), {"blocks": blocks})], [len(blocks)])
    return Schedule(source, 1, REPLICA_COUNT, seed=1, rate=0.025)


def test_validation_batch_renumbers_every_word_id(tmp_path):
    """The kernel reads a row past a window's end, so a word's id left there would point outside the matrix."""
    vocabulary_size = 1_000_000
    schedule = create_schedule(tmp_path, np.random.default_rng(0).integers(vocabulary_size, size=100_000, dtype="i4"))
    tables = build_sampling_tables(np.ones(vocabulary_size, np.int64), resolve_settings({"sample": 1e-7}))
    for seed in range(10):
        batch = ValidationBatch(tables, replace(schedule, seed=seed))
        assert batch._trainer.batch.word_ids.max() < len(batch.rows["input"]) < vocabulary_size / 10


@pytest.mark.parametrize(
    ("candidate_losses", "mean_loss", "round_count", "expected_index"),
    [
        ([102, 101, 100, 103], 110, 24, 2),  # few rounds take the lowest loss
        ([102, 101, 100, 103], 110, 36, 1),  # the tolerance is 1.5%
        ([102, 101, 100, 103], 110, 48, 0),  # the tolerance is 3%
        ([104, 101, 100, 103], 110, 1000, 1),  # and it rises no further
        ([102, 101, 100, 103], 99, 24, None),
        ([math.nan, math.inf, 100, 103], 110, 48, 2),
        ([math.nan] * 4, 110, 48, None),
    ],
)
def test_select_damping_takes_least_damping_within_tolerance(candidate_losses, mean_loss, round_count, expected_index):
    assert select_damping(candidate_losses, mean_loss, 100, round_count)[0] == expected_index


@pytest.mark.parametrize(
    ("applied_loss", "round_count", "expected"),
    [(101.02, 24, True), (101.04, 24, False), (102.9, 48, True), (103.1, 48, False), (math.nan, 48, False)],
)
def test_select_damping_accepts_applied_merge_near_lowest_loss(applied_loss, round_count, expected):
    assert select_damping([102, 101, 100, 103], 110, applied_loss, round_count)[1] is expected


def select_for_deltas(directory, delta_sign):
    """Two words that each occur in long runs. Every replica moves each row towards, or against, its word's axis."""
    schedule = create_schedule(directory, np.repeat(np.arange(400, dtype=np.int32) % 2, 50))
    tables = build_sampling_tables(np.array([10_000, 10_000]), resolve_settings({"sample": 0, "dim": DIM}))
    batch = ValidationBatch(tables, schedule)
    base = np.zeros((2, DIM), np.float32)
    base[:, 0] = 0.2, -0.2
    deltas = ReplicaDeltas(base, delta_sign * base, np.full(2, 0.04, np.float32), np.full(2, 1e-6, np.float32))
    arrays = {f"{matrix}_{field}": array for matrix in batch.rows for field, array in deltas._asdict().items()}
    file = write_arrays(StoragePath.from_uri(directory), arrays)
    return deltas, *batch.select_curvatures([file], {}, cumulative_rate=1.0, weight_scale=1.0, round_count=8)


def test_select_curvatures_sums_deltas_that_lower_loss(tmp_path):
    deltas, curvatures, is_within_tolerance = select_for_deltas(tmp_path, 1)
    np.testing.assert_allclose(merge_deltas(deltas, REPLICA_COUNT, curvatures["input"]), 2 * deltas.base, atol=1e-3)
    assert not is_within_tolerance


@pytest.mark.parametrize("delta_sign", [-1, math.nan])
def test_select_curvatures_keeps_mean_for_harmful_deltas(tmp_path, delta_sign):
    assert select_for_deltas(tmp_path, delta_sign)[1:] == ({}, True)
