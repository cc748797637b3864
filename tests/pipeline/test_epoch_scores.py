import base64
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import sparkvec
from sparkvec import synthetic_corpus
from sparkvec.cli import commands
from sparkvec.errors import SparkvecError
from sparkvec.pipeline import epoch_scores, planning
from sparkvec.training import planner
from tests.support import interrupt_training, read_matrix_bytes, read_metrics, write_sessions

SETTINGS = {"dim": 32, "epochs": 3, "threads": 1}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    corpus, questions = synthetic_corpus.write_dataset(directory, 4000)
    questions.write_text(questions.read_text().replace(": young-", ": gram-young-"))
    animals = synthetic_corpus.ANIMALS
    lines = [f"fox_old {animal}_{trait} {int(trait == 'old')}" for animal in animals for trait in ("old", "toy")]
    (directory / "pairs.txt").write_text("\n".join(lines))
    return {"corpus": corpus, "analogies": questions, "pairs": directory / "pairs.txt"}


def read_chart_points(run_directory):
    """The number of points on each line of each chart in the run's report."""
    images = re.findall(r"svg\+xml;base64,([^\"]+)", (run_directory / "report.html").read_text())
    charts = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [[len(line.get("points").split()) for line in chart.findall(".//{*}polyline")] for chart in charts]


def assert_last_epoch_matches_evaluate(inputs, run_directory, top=30_000):
    *_, analogy_entry, pair_entry = read_metrics(run_directory)["scores"]
    files = {name: inputs[name] for name in ("analogies", "pairs")}
    analogy_summary, pair_summary = sparkvec.evaluate(run_directory, top=top, **files)
    assert (analogy_entry["asked"], analogy_entry["accuracy"]) == (
        analogy_summary["asked"],
        analogy_summary["accuracy"],
    )
    assert all(analogy_entry[name] == analogy_summary[name]["accuracy"] for name in ("semantic", "syntactic"))
    assert pair_entry["spearman"] == pair_summary["spearman"] is not None


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "cbow", "subwords": True, "embedding": "sum", "replicas": 2},
        {"model": "glove"},
        {"model": "glove", "replicas": 2},
    ],
    ids=str,
)
def test_train_scores_each_epoch(inputs, tmp_path, settings, caplog):
    results = []
    with caplog.at_level("INFO", "sparkvec"):
        vectors = sparkvec.train(out=tmp_path, callback=results.append, **inputs, **SETTINGS, **settings)
    metrics = read_metrics(tmp_path)
    assert [(result.epoch, result.epoch_count) for result in results] == [(1, 3), (2, 3), (3, 3)]
    assert [result.loss for result in results] == metrics["loss"]
    assert metrics["scores"] == [
        {"epoch": result.epoch, "dataset": name, **scores}
        for result in results
        for name, scores in result.scores.items()
    ]
    assert len({result.vectors.checksum() for result in results}) == 3
    assert results[-1].vectors.checksum() == vectors.checksum() and results[0].vectors.words == vectors.words
    assert f"Epoch 2/3: planted-questions.txt: accuracy {metrics['scores'][2]['accuracy']:.4f}" in caplog.text
    assert read_chart_points(tmp_path) == [[3], [3]]
    assert_last_epoch_matches_evaluate(inputs, tmp_path)


def test_train_scores_each_epoch_on_spark(inputs, spark, tmp_path):
    sparkvec.train(out=tmp_path, spark=spark, **inputs, **SETTINGS)
    assert [entry["epoch"] for entry in read_metrics(tmp_path)["scores"]] == [1, 1, 2, 2, 3, 3]
    assert_last_epoch_matches_evaluate(inputs, tmp_path)


def test_train_scores_only_first_words(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(epoch_scores, "SCORED_WORD_COUNT", 170)
    monkeypatch.setattr(epoch_scores, "MAX_MATRIX_VALUE_COUNT", 1)
    monkeypatch.setattr("sparkvec.training.trainer.partition_model_rows", lambda *_: [slice(0, 99), slice(99, 200)])
    results = []
    sparkvec.train(out=tmp_path, callback=results.append, **inputs, **SETTINGS)
    assert [len(result.vectors) for result in results] == [170] * 3
    assert len({result.scores["planted-questions.txt"]["asked"] for result in results}) == 1
    assert_last_epoch_matches_evaluate(inputs, tmp_path, top=170)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, SparkvecError])
def test_train_resumes_with_its_scores_after_callback_raises(inputs, tmp_path, error_type):
    interrupt_training(2, error_type, out=tmp_path / "resumed", **inputs, **SETTINGS)
    results = []
    sparkvec.train(out=tmp_path / "resumed", callback=results.append, **inputs, **SETTINGS)
    sparkvec.train(out=tmp_path / "baseline", **inputs, **SETTINGS)
    assert [result.epoch for result in results] == [3]
    assert read_matrix_bytes(tmp_path / "resumed") == read_matrix_bytes(tmp_path / "baseline")
    assert read_metrics(tmp_path / "resumed")["scores"] == read_metrics(tmp_path / "baseline")["scores"]


def test_train_resumes_with_other_files_and_keeps_finished_run(inputs, tmp_path, caplog):
    interrupt_training(1, corpus=inputs["corpus"], out=tmp_path, analogies=inputs["analogies"], **SETTINGS)
    interrupt_training(3, corpus=inputs["corpus"], out=tmp_path, pairs=[inputs["pairs"]], **SETTINGS)
    entries = read_metrics(tmp_path)["scores"]
    expected_entries = [(1, "planted-questions.txt"), (2, "pairs.txt"), (3, "pairs.txt")]
    assert [(entry["epoch"], entry["dataset"]) for entry in entries] == expected_entries
    sparkvec.train(out=tmp_path, **inputs, **SETTINGS)
    assert "No epoch was trained" in caplog.text and read_metrics(tmp_path)["scores"] == entries


def test_train_scores_fixed_sample_of_holdout_until_last_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(epoch_scores, "MAX_SEQUENCE_COUNT", 600)
    sessions = write_sessions(tmp_path / "sessions.txt", 400, 20, 10_000)
    results = []
    sparkvec.train(sessions, tmp_path / "run", holdout=1, callback=results.append, **SETTINGS)
    metrics = read_metrics(tmp_path / "run")
    assert [entry["asked"] for entry in metrics["scores"]] == [600, 600, 1000]
    assert metrics["scores"][-1]["hit_rate"] == metrics["holdout"]["hit_rate"]
    assert read_chart_points(tmp_path / "run") == [[2, 1]]
    [summary] = sparkvec.evaluate(results[1].vectors, sequences=tmp_path / "run/holdout", max_sequences=600)
    for name, value in results[1].scores["holdout"].items():
        assert value == pytest.approx(summary[name])
    assert summary["ndcg"] > summary["popularity_ndcg"]


def test_holdout_alone_adds_no_expensive_rounds(tmp_path, monkeypatch):
    sessions = write_sessions(tmp_path / "sessions.txt", 400, 20, 10_000)
    sparkvec.train(sessions, tmp_path / "cheap", holdout=1, **SETTINGS)
    monkeypatch.setattr(planning, "NEGLIGIBLE_SECONDS", planner.JOB_SECONDS / 10)
    sparkvec.train(sessions, tmp_path / "expensive", holdout=1, **SETTINGS)
    assert [len(read_metrics(tmp_path / name)["scores"]) for name in ("cheap", "expensive")] == [3, 1]


def test_train_command_reports_dataset_without_covered_item(inputs, tmp_path, caplog):
    (tmp_path / "other.txt").write_text("king queen man woman\n")
    arguments = [inputs["corpus"], "--out", tmp_path / "run", "--epochs", 2, "--analogies", tmp_path / "other.txt"]
    with caplog.at_level("INFO", "sparkvec"):
        assert CliRunner().invoke(commands, ["train", *map(str, arguments)]).exit_code == 0
    assert "Epoch 1/2: other.txt: no score" in caplog.text
    assert read_metrics(tmp_path / "run")["scores"][1] == {
        "epoch": 2,
        "dataset": "other.txt",
        "asked": 0,
        "accuracy": None,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"analogies": "absent.txt"}, "absent.txt"),
        ({"pairs": __file__}, "test_epoch_scores.py"),
        ({"pairs": 3}, "pairs = 3"),
        ({"callback": [print]}, "callback = "),
    ],
)
def test_train_rejects_invalid_option_before_reading_corpus(tmp_path, options, message):
    sentences = iter([["a", "b"]])
    with pytest.raises(SparkvecError, match=message):
        sparkvec.train(sentences, tmp_path / "out", **options)
    assert list(sentences) and not (tmp_path / "out").exists()


def test_train_stops_diverged_run_before_scoring(inputs, tmp_path):
    with pytest.raises(SparkvecError, match="diverged"):
        sparkvec.train(out=tmp_path, rate=1e6, callback=pytest.fail, **inputs, **SETTINGS)
