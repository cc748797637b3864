import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec.corpus.sources import arguments
from sparkvec.errors import SparkvecError
from tests.support import interrupt_training, read_metrics, snapshot_directory

SETTINGS = {"column": "item", "group_by": "user", "order_by": "time", "holdout": 1, "dim": 32, "epochs": 2}
POSITIONS = np.arange(200)
EVENTS = pa.table({"user": POSITIONS // 20, "time": POSITIONS // 5, "item": POSITIONS * 7 % 31})
RELEASED_FINGERPRINT = "17d63c5acb8522cee801e4070c2c7fc5"  # that version 0.2.0 computed for `EVENTS`


def test_run_with_ties_in_item_order_resumes_and_stays_finished(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(arguments, "compute_table_fingerprint", lambda *_: RELEASED_FINGERPRINT)
        interrupt_training(1, corpus=EVENTS, out=tmp_path, **SETTINGS)
    sparkvec.train(EVENTS, tmp_path, **SETTINGS)
    assert RELEASED_FINGERPRINT in (tmp_path / "manifest.json").read_text() and read_metrics(tmp_path)["holdout"]
    snapshot = snapshot_directory(tmp_path)
    sparkvec.train(EVENTS, tmp_path, **SETTINGS)
    assert snapshot_directory(tmp_path) == snapshot


def test_fingerprint_covers_which_events_are_tied(tmp_path):
    settings = {"column": "item", "group_by": "user", "order_by": "time", "holdout": 1}
    sparkvec.vocab(EVENTS, tmp_path, **settings)
    with pytest.raises(SparkvecError, match="overwrite"):
        sparkvec.vocab(EVENTS.set_column(1, "time", [POSITIONS // 4]), tmp_path, **settings)
