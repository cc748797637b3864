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
from sparkvec.corpus import holdout
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from tests.support import read_cooccurrences, read_metrics, read_word_counts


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
