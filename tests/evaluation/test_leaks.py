import pickle

import numpy as np
import pytest

import sparkvec
from sparkvec import SparkvecError
from tests.support import interrupt_training

OPTIONS = {"column": "item", "group_by": "user", "order_by": "time", "dim": 32, "epochs": 1, "threads": 1}
MESSAGE = "was trained on the items that it would predict in .*--holdout 1"


def write_log(file, seed):
    rng = np.random.default_rng(seed)
    events = np.column_stack([np.arange(600) // 6, rng.integers(30, size=600), rng.permutation(600), np.arange(600)])
    np.savetxt(file, events, "%d", ",", header="user,item,time,position", comments="")
    return file


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("leaks")
    sparkvec.vocab(
        write_log(directory / "log.csv", 0),
        directory / "split",
        holdout=1,
        column="item",
        group_by="user",
        order_by="time",
    )
    return directory


def test_evaluate_rejects_model_of_whole_log(directory, tmp_path):
    trained = sparkvec.train(directory / "log.csv", tmp_path / "full", **OPTIONS)
    hybrid = sparkvec.combine([trained, trained], tmp_path / "hybrid")
    models = [tmp_path / "full", trained, sparkvec.load(tmp_path / "full", top=20), pickle.loads(pickle.dumps(trained))]
    for model in [*models, hybrid, tmp_path / "hybrid", sparkvec.train(directory / "log.csv", **OPTIONS)]:
        with pytest.raises(SparkvecError, match=MESSAGE):
            sparkvec.evaluate(model, sequences=directory / "split/holdout", top=10)
    (tmp_path / "link").symlink_to(directory / "split/holdout")
    for sequences in (directory / "split/holdout/*.parquet", tmp_path / "link"):
        with pytest.raises(SparkvecError, match=MESSAGE):
            sparkvec.evaluate(trained, sequences=sequences)


def test_evaluate_rejects_checkpoint_of_whole_log(directory, tmp_path):
    interrupt_training(2, corpus=directory / "log.csv", out=tmp_path / "run", **OPTIONS | {"epochs": 4})
    with pytest.raises(SparkvecError, match=MESSAGE):
        sparkvec.evaluate(sparkvec.load_checkpoint(tmp_path / "run"), sequences=directory / "split/holdout")


def test_evaluate_rejects_model_that_held_out_other_events(directory):
    vectors = sparkvec.train(directory / "log.csv", holdout=1, **OPTIONS | {"order_by": "position"})
    with pytest.raises(SparkvecError, match="another grouping or order"):
        sparkvec.evaluate(vectors, sequences=directory / "split/holdout")


def test_evaluate_accepts_model_that_did_not_see_targets(directory):
    models = {
        "longer holdout": sparkvec.train(directory / "log.csv", holdout=2, **OPTIONS),
        "other log": sparkvec.train(write_log(directory / "other.csv", 1), **OPTIONS),
    }
    assert [entry["asked"] for entry in sparkvec.evaluate(models, sequences=directory / "split/holdout")] == [100, 100]
