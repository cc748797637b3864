import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparkvec
from tests.support import read_word_counts

EVENTS = pa.table({"user": [1, 1, 1, 2, 2], "time": range(5), "item": list("abcab")})


@pytest.mark.parametrize(
    ("name", "content", "is_item_log"),
    [
        ("a.txt", b"12 -3\n" * 20_000 + b"7 8", True),
        ("a.txt.gz", gzip.compress(b"1 2\n" * 5 + b"7 8"), True),
        ("a.jsonl", b'{"items": [1, 2]}\n' * 5 + b'{"items": [7, 8]}', True),
        ("a.csv", b"items\n" + b'"[1, 2]"\n' * 5 + b'"[7, 8]"', True),
        ("a.txt", b"1 2.5\n" * 5 + b"7 8", False),
        ("a.txt", b"in 1984\n" * 5 + b"7 8", False),
    ],
    ids=range(6),
)
def test_vocab_keeps_rare_tokens_only_in_files_of_integers(tmp_path, name, content, is_item_log):
    (tmp_path / name).write_bytes(content)
    sparkvec.vocab(tmp_path / name, tmp_path / "out")
    assert len(read_word_counts(tmp_path / "out")) == (4 if is_item_log else 2)


@pytest.mark.parametrize(
    ("corpus", "settings", "expected_window_mode"),
    [
        (iter([[1, 2]]), {}, "forward"),
        (["1 2"], {}, "forward"),
        (np.eye(2, dtype=int), {"model": "cbow"}, "forward"),
        (pd.DataFrame({"items": [[1, 2]]}), {"loss": "hierarchical"}, "forward"),
        (["a b"], {"preset": "items", "loss": "softmax"}, "forward"),
        (EVENTS, {"column": "item", "group_by": "user", "order_by": "time"}, "forward"),
        (EVENTS, {"column": "item", "group_by": "user"}, "row"),
        ([[1, 2]], {"window_mode": "fixed"}, "fixed"),
        ([[1, 2]], {"model": "glove"}, "random"),
    ],
    ids=range(9),
)
def test_train_applies_item_preset(corpus, settings, expected_window_mode):
    actual = sparkvec.train(corpus, dim=32, **settings).settings
    assert (actual["preset"], actual["min_count"], actual["window_mode"]) == ("items", 1, expected_window_mode)


def test_text_preset_restores_text_defaults_and_warm_start_keeps_it(tmp_path):
    settings = sparkvec.train([[1, 2]] * 5, tmp_path, dim=32, epochs=1, preset="text").settings
    assert (settings["min_count"], settings["window_mode"], settings["keep_output"]) == (5, "random", False)
    assert sparkvec.train([[1, 2]] * 5, init=tmp_path, epochs=1).settings["preset"] == "text"


def test_repeated_command_keeps_stored_preset(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sparkvec.pipeline.context.has_integer_tokens", lambda *_: False)
        checksum = sparkvec.train([[1, 2]] * 5, tmp_path).checksum()
    assert sparkvec.train([[1, 2]] * 5, tmp_path).checksum() == checksum


@pytest.mark.parametrize(("name", "min_hit_rate"), [("beauty", 0.065), ("lastfm", 0.055)])
def test_item_defaults_beat_popularity_on_real_logs(data, tmp_path, name, min_hit_rate):
    sparkvec.train(data / f"{name}-sequences.txt.gz", tmp_path, holdout=2, threads=1)
    [summary] = json.loads((tmp_path / "summary.json").read_text())
    assert summary["hit_rate"] > min_hit_rate and summary["popularity_differences"]["hit_rate"]["low"] > 0
