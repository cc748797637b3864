import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import sparkvec
from sparkvec import synthetic_corpus
from sparkvec.cli import commands
from sparkvec.errors import SparkvecError
from sparkvec.pipeline import checkpoint, planning
from sparkvec.training.exporting import write_vector_files
from sparkvec.training.planner import make_plan
from tests.support import interrupt_training, snapshot_directory, write_sessions

SETTINGS = {"dim": 32, "epochs": 4, "threads": 1}


@pytest.fixture
def dataset(tmp_path):
    return synthetic_corpus.write_dataset(tmp_path, 3000)


@pytest.mark.parametrize(
    "settings",
    [
        {"weight_decay": 2, "replicas": 2, "phrases": 1, "phrase_threshold": 0.001},
        {"model": "cbow", "subwords": True, "position_weights": True, "embedding": "sum"},
        {"model": "glove", "replicas": 2},
    ],
    ids=["skipgram", "subwords", "glove"],
)
@pytest.mark.parametrize("is_counted", [False, True], ids=["text", "counts"])
def test_load_checkpoint_needs_no_corpus_and_changes_nothing(dataset, tmp_path, settings, is_counted):
    corpus, run = tmp_path / "counts" if is_counted else dataset.corpus, tmp_path / "run"
    if is_counted:
        corpus_settings = {name: value for name, value in settings.items() if name.startswith("phrase")}
        sparkvec.cooccur(dataset.corpus, corpus, **corpus_settings)
    expected = interrupt_training(2, corpus=corpus, out=run, **SETTINGS, **settings).vectors
    dataset.corpus.unlink()
    shutil.rmtree(tmp_path / "counts", ignore_errors=True)
    before = snapshot_directory(run)
    vectors = sparkvec.load_checkpoint(run)
    assert (vectors.words, vectors.checksum(), vectors.phrases) == (
        expected.words,
        expected.checksum(),
        expected.phrases,
    )
    assert vectors.settings == expected.settings | {"checkpoint_progress": 0.5}
    assert "checkpoint at 50%" in repr(vectors)
    assert vectors.get_vectors(["fox_youngs"])[1].all() == ("subwords" in settings)
    assert snapshot_directory(run) == before


@pytest.mark.parametrize("replica_count", [1, 2])
def test_load_checkpoint_reads_working_sets(dataset, tmp_path, monkeypatch, replica_count):
    with monkeypatch.context() as patch:
        patch.setattr(planning, "make_plan", lambda *arguments: make_plan(*arguments[:3], has_working_sets=True))
        options = {"out": tmp_path / "run", "replicas": replica_count, "rounds": 12, **SETTINGS}
        expected = interrupt_training(2, corpus=dataset.corpus, **options).vectors
    assert json.loads((tmp_path / "run/manifest.json").read_text())["pending"]["checkpoint"]["metadata"][
        "has_working_sets"
    ]
    assert sparkvec.load_checkpoint(tmp_path / "run").checksum() == expected.checksum()


def test_load_checkpoint_recommends_as_callback_vectors_do(tmp_path):
    sessions = write_sessions(tmp_path / "sessions.txt", 400, 20, 10_000)
    expected = interrupt_training(3, corpus=sessions, out=tmp_path / "run", **SETTINGS).vectors
    assert sparkvec.load_checkpoint(tmp_path / "run").recommend([1, 21]) == expected.recommend([1, 21])
    np.testing.assert_array_equal(sparkvec.load_checkpoint(tmp_path / "run", top=7).matrix, expected.matrix[:7])


def test_load_checkpoint_of_warm_start_needs_same_init(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparkvec.train(dataset.corpus, "init", keep_output=True, **SETTINGS)
    expected = interrupt_training(1, corpus=dataset.corpus, out="run", init="init", epochs=2).vectors
    monkeypatch.chdir("run")
    assert sparkvec.load_checkpoint(tmp_path / "run").checksum() == expected.checksum()
    sparkvec.train(dataset.corpus, tmp_path / "init", seed=2, overwrite=True, **SETTINGS)
    with pytest.raises(SparkvecError, match=r"init = .*has changed"):
        sparkvec.load_checkpoint(tmp_path / "run")


def test_load_checkpoint_leaves_running_driver_its_lock(dataset, tmp_path):
    def compare_vectors(result):
        assert sparkvec.load_checkpoint(tmp_path / "run").checksum() == result.vectors.checksum()

    sparkvec.train(dataset.corpus, tmp_path / "run", callback=compare_vectors, **SETTINGS)
    assert "checkpoint_progress" not in sparkvec.load_checkpoint(tmp_path / "run").settings


def test_load_checkpoint_retries_when_driver_replaces_checkpoint(dataset, tmp_path, monkeypatch):
    options = {"corpus": dataset.corpus, "out": tmp_path / "run"}
    interrupt_training(1, **options, **SETTINGS)

    def train_then_export(*arguments):
        monkeypatch.undo()
        interrupt_training(3, **options, **SETTINGS)
        return write_vector_files(*arguments)

    monkeypatch.setattr(checkpoint, "write_vector_files", train_then_export)
    assert sparkvec.load_checkpoint(tmp_path / "run").settings["checkpoint_progress"] == 0.75


def test_commands_use_checkpoint_only_on_request(dataset, tmp_path):
    run = tmp_path / "run"
    expected = interrupt_training(3, corpus=dataset.corpus, out=run, analogies=dataset.questions, **SETTINGS)
    similar = ["similar", str(run), "fox_old"]
    evaluate = ["evaluate", str(run), "--analogies", str(dataset.questions), "--out", str(tmp_path / "report")]
    for arguments in similar, evaluate:
        result = CliRunner().invoke(commands, arguments)
        assert result.exit_code == 1 and "--checkpoint" in result.stderr
    words = CliRunner().invoke(commands, [*similar, "--checkpoint"]).stdout.split()[::2]
    assert words == [word for word, _ in expected.vectors.most_similar("fox_old")]
    accuracy = expected.scores[dataset.questions.name]["accuracy"]
    output = CliRunner().invoke(commands, [*evaluate, "--checkpoint"]).stdout
    assert f"run (checkpoint at 75%) on planted-questions.txt: accuracy {accuracy:.1%}" in output


def test_load_keeps_finished_vectors_while_they_are_overwritten(dataset, tmp_path):
    options = {"corpus": dataset.corpus, "out": tmp_path / "run", **SETTINGS}
    finished = sparkvec.train(**options)
    interrupt_training(1, overwrite=True, **options | {"dim": 16})
    assert sparkvec.load(tmp_path / "run").checksum() == finished.checksum()
    assert sparkvec.load_checkpoint(tmp_path / "run").dim == 16
