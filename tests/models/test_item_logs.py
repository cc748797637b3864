"""The default settings on synthetic logs of difficult shapes. Item i belongs to the category i // 1000."""

import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec.errors import DivergedError, SparkvecError
from tests.support import read_metrics

EVENT_SETTINGS = {"column": "item", "group_by": "group", "threads": 1}


def build_log(groups):
    items = np.concatenate(groups)
    group_ids = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    return pa.table({"group": group_ids, "item": items, "time": np.arange(len(items))})


def draw_groups(group_count, size):
    rng = np.random.default_rng(0)
    return [index % 10 * 1000 + rng.choice(30, size, replace=False) for index in range(group_count)]


def draw_groups_with_runs(run_length):
    rng = np.random.default_rng(1)
    return [group.repeat(np.where(rng.random(8) < 0.1, run_length, 1)) for group in draw_groups(500, 8)]


def compute_neighbor_precision(vectors):
    categories = np.array(vectors.words) // 1000
    similarities = vectors.unit @ vectors.unit.T
    np.fill_diagonal(similarities, -2)
    return (categories[np.argsort(-similarities)[:, :10]] == categories[:, None]).mean()


@pytest.mark.parametrize("size", [1000, 5000])
def test_large_basket_does_not_dominate(size):
    rng = np.random.default_rng(2)
    large_basket = rng.integers(10, size=size) * 1000 + rng.integers(30, size=size)
    vectors = sparkvec.train(build_log([*draw_groups(2000, 5), large_basket]), **EVENT_SETTINGS)
    assert compute_neighbor_precision(vectors) >= 0.95


@pytest.mark.parametrize("order_by", [None, "time"])
@pytest.mark.parametrize("run_length", [10, 16, 300, 1000])
def test_runs_of_one_item_train_well(run_length, order_by):
    vectors = sparkvec.train(build_log(draw_groups_with_runs(run_length)), order_by=order_by, **EVENT_SETTINGS)
    assert compute_neighbor_precision(vectors) >= 0.95 and np.abs(vectors.matrix).max() < 5


def test_loop_of_two_items_trains_well():
    groups = [np.append(group, np.tile(group[:2], 200)) for group in draw_groups(500, 8)]
    assert compute_neighbor_precision(sparkvec.train(build_log(groups), order_by="time", **EVENT_SETTINGS)) >= 0.95


def test_weights_reveal_divergence_that_loss_misses(tmp_path, monkeypatch):
    """With a negligible rate, only the initial rows of the store decide the weights."""
    monkeypatch.setattr(
        "sparkvec.models.word2vec.distributed.parameter_store.fill_uniform", lambda rows, *_: rows.fill(100)
    )
    with pytest.raises(DivergedError):
        sparkvec.train(
            build_log(draw_groups(50, 8)), tmp_path, rate=1e-9, weight_decay=0, center=False, **EVENT_SETTINGS
        )
    assert not (tmp_path / "vectors").exists()


def test_items_of_one_event_sequences_are_counted_and_get_no_vector(tmp_path):
    singletons = [[item] for item in range(500, 700)] + [[700, 700]]
    vectors = sparkvec.train(build_log(draw_groups(500, 8) + singletons), tmp_path, order_by="time", **EVENT_SETTINGS)
    assert len(vectors) == 300 and not any(item in vectors for item in range(500, 701))
    assert read_metrics(tmp_path)["singleton_token_count"] == 202


def test_holdout_rejects_init_that_was_trained_on_its_targets(tmp_path):
    log = build_log(draw_groups(100, 8))
    settings = EVENT_SETTINGS | {"order_by": "time", "epochs": 1}
    sparkvec.train(log, tmp_path / "whole", **settings)
    with pytest.raises(SparkvecError, match="including items that --holdout 1 withholds"):
        sparkvec.train(log, tmp_path / "warm", init=tmp_path / "whole", holdout=1, **settings)
    sparkvec.train(log, tmp_path / "withheld", holdout=2, **settings)
    sparkvec.train(log, tmp_path / "warm", init=tmp_path / "withheld", holdout=1, **settings)
    assert read_metrics(tmp_path / "warm")["holdout"]["asked"] == 100


@pytest.mark.parametrize(("old_format", "new_format"), [("0{}".format, int), (int, "00{}".format)])
def test_warm_start_rejects_ids_that_differ_only_by_leading_zeros(tmp_path, old_format, new_format):
    old_log, new_log = (
        [list(map(convert, group)) for group in draw_groups(100, 8)] for convert in (old_format, new_format)
    )
    sparkvec.train(old_log, tmp_path / "old", epochs=1)
    with pytest.raises(SparkvecError, match="differ from those of --init only in their format"):
        sparkvec.train(new_log, init=tmp_path / "old", epochs=1)
