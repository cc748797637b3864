import json
from collections import Counter
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkvec
from sparkvec.backends import event_sort
from sparkvec.corpus import counting_tasks, holdout
from sparkvec.corpus.events import tasks as event_tasks
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from tests.support import read_cooccurrences, read_metrics, read_word_counts

EVENTS = {"column": "item", "group_by": "user", "order_by": "time"}


def read_holdout(directory):
    return sorted(pq.read_table(directory / "holdout")["items"].to_pylist())


@given(st.lists(st.integers(0, 4) | st.integers(0, 40), max_size=8), st.integers(1, 3), st.integers(8, 200))
def test_holdout_keeps_last_items_out_of_training(tmp_path, monkeypatch, lengths, holdout_count, partition_bytes):
    """Every token is unique, and the file is split inside its lines."""
    monkeypatch.setattr(files, "PARTITION_BYTES", partition_bytes)
    sequences = [[f"s{row}i{index}" for index in range(length)] for row, length in enumerate([*lengths, 5])]
    (tmp_path / "a.txt").write_text("\n".join(map(" ".join, sequences)))
    sparkvec.vocab(tmp_path / "a.txt", tmp_path / "out", holdout=holdout_count, min_count=1, overwrite=True)
    assert read_word_counts(tmp_path / "out") == Counter(chain(*(items[:-holdout_count] for items in sequences)))
    assert read_holdout(tmp_path / "out") == sorted(items for items in sequences if len(items) > 1)


def test_holdout_takes_latest_events(optional_spark, tmp_path):
    events = pa.table({"user": [1, 2, 1, 2, 1, 2], "time": [3, 1, 1, 3, 2, 2], "item": [13, 21, 11, 23, 12, 22]})
    sparkvec.cooccur(events, tmp_path, column="item", group_by="user", order_by="time", holdout=1, spark=optional_spark)
    assert read_cooccurrences(tmp_path).keys() == {(11, 12), (12, 11), (21, 22), (22, 21)}
    assert read_holdout(tmp_path) == [[11, 12, 13], [21, 22, 23]]


def create_tied_log(seed, user_count, time_count):
    """Item i is the event in row i."""
    rng = np.random.default_rng(seed)
    users = rng.integers(user_count, size=200)
    return {"user": users, "time": rng.integers(time_count, size=200), "item": np.arange(200)}


@pytest.mark.parametrize(("holdout_count", "user_count", "is_split"), [(1, 60, False), (3, 30, False), (2, 3, True)])
def test_holdout_keeps_tied_events_together(tmp_path, monkeypatch, holdout_count, user_count, is_split):
    if is_split:  # sequences and runs of ties then span partitions
        monkeypatch.setattr(event_sort, "MAX_IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(event_sort, "BUCKET_BYTES", 200)
        monkeypatch.setattr(event_sort, "_SAMPLE_STEP", 2)
        for module in (counting_tasks, event_tasks):
            monkeypatch.setattr(module, "PARTITION_BYTES", 100)
    log = create_tied_log(0, user_count, 3)
    sparkvec.vocab(pa.table(log), tmp_path, holdout=holdout_count, min_count=1, preset="text", **EVENTS)
    targets = {tuple(row[:-1]): row[-1] for row in read_holdout(tmp_path)}
    expected_items = []
    for user in np.unique(log["user"]):
        items = np.array(sorted(log["item"][log["user"] == user], key=log["time"].__getitem__))
        times = log["time"][items]
        if times[0] < times[-1]:
            assert targets.pop(tuple(items[times < times[-1]])) in items[times == times[-1]]
            expected_items += items[times < times[-holdout_count:][0]].tolist()
        elif len(items) > 1:
            expected_items += items.tolist()
    assert not targets and read_word_counts(tmp_path) == Counter(expected_items)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("time_count", "order_by"), [(3, "time"), (1, "time"), (1, None)])
def test_holdout_events_do_not_depend_on_item_ids(tmp_path, seed, time_count, order_by):
    log = create_tied_log(seed, 30, time_count)
    results = []
    for labels in (log["item"], np.random.default_rng(seed).permutation(200)):
        settings = EVENTS | {"order_by": order_by, "holdout": 1, "overwrite": True}
        sparkvec.vocab(pa.table(log | {"item": labels}), tmp_path, **settings)
        events = np.argsort(labels)
        rows = sorted(events[row].tolist() for row in read_holdout(tmp_path))
        results.append((rows, sorted(events[list(read_word_counts(tmp_path))])))
    assert results[0] == results[1] and len(results[0][0]) > 20


def test_holdout_of_baskets_is_random_items_that_are_not_trained_on(tmp_path):
    log = {"user": np.arange(1000) // 5, "item": np.arange(1000)}
    sparkvec.vocab(pa.table(log), tmp_path, column="item", group_by="user", holdout=2)
    rows = np.array(read_holdout(tmp_path))
    assert (np.sort(rows).ravel() == log["item"]).all() and (np.diff(rows[:, :3]) > 0).all()
    assert read_word_counts(tmp_path) == Counter(rows[:, :3].ravel().tolist())
    assert np.bincount(rows[:, -1] % 5).min() > 25


def test_holdout_keeps_tied_events_together_if_tokenizer_splits_items(tmp_path):
    log = {"user": [1] * 5, "time": [1, 2, 3, 3, 3], "item": ["a-b", "c", "!", "d-e", "f"]}
    sparkvec.vocab(log, tmp_path, holdout=1, tokenizer="words", **EVENTS)
    assert list(read_word_counts(tmp_path)) == ["a", "b", "c"] and read_holdout(tmp_path)[0][:-1] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("tie_length", "is_sorted_by_item", "order_by"),
    [(1, False, "time"), (5, False, "time"), (5, True, "time"), (10, True, "time"), (10, True, None)],
)
def test_holdout_hit_rate_of_random_log_is_at_chance(tmp_path, tie_length, is_sorted_by_item, order_by):
    rng = np.random.default_rng(0)
    items = np.argsort(rng.random((2000, 200)))[:, :10].reshape(-1, tie_length)
    items = np.sort(items) if is_sorted_by_item else items
    log = pa.table({"user": np.arange(20_000) // 10, "time": np.arange(20_000) // tie_length, "item": items.ravel()})
    sparkvec.train(log, tmp_path, holdout=1, dim=32, epochs=3, threads=1, **EVENTS | {"order_by": order_by})
    summary = read_metrics(tmp_path)["holdout"]
    chance = 10 / (200 - (5 if tie_length == 5 else 9))  # the items of the history are not recommended
    interval = summary["intervals"]["hit_rate"]
    assert summary["asked"] == 2000 and interval["low"] < chance < interval["high"]
    assert sparkvec.evaluate(tmp_path, sequences=tmp_path / "holdout")[0]["hit_rate"] == summary["hit_rate"]


def test_holdout_saves_sample_of_large_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "MAX_SAVED_TOKENS", 300)
    sparkvec.vocab([[1, 2, 3]] * 1000, tmp_path, holdout=1)
    assert 60 < len(read_holdout(tmp_path)) < 140 and read_word_counts(tmp_path) == {1: 1000, 2: 1000}


def test_holdout_rejects_sequences_that_are_all_too_short(tmp_path):
    with pytest.raises(SparkvecError, match="--holdout 2 leaves nothing"):
        sparkvec.train([[1, 2]] * 9, tmp_path, holdout=2)


def test_train_reports_holdout_as_evaluate_does(tmp_path):
    starts = np.random.default_rng(0).integers(200, size=(2000, 1))
    sparkvec.vocab((starts + np.arange(6)) % 200, tmp_path / "counts", holdout=1)
    sparkvec.train(tmp_path / "counts", tmp_path / "run", dim=32)
    [summary] = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary == read_metrics(tmp_path / "run")["holdout"] and summary["asked"] == 2000
    assert summary["hit_rate"] > 0.9 and summary["popularity_hit_rate"] < 0.2
    assert "NDCG" in (tmp_path / "run/report.html").read_text()
    assert sparkvec.evaluate(tmp_path / "run", tmp_path / "report", sequences=tmp_path / "run/holdout") == [summary]
