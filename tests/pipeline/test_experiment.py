import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from sparkvec.cli import commands
from sparkvec.errors import SparkvecError
from sparkvec.pipeline.experiment import run_experiment
from tests.support import read_metrics


def test_example_experiment_counts_once_and_reports_six_models(synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(synthetic_dataset.corpus, "corpus.txt")
    shutil.copy(synthetic_dataset.questions, "questions-words.txt")
    result = CliRunner().invoke(commands, ["run", str(Path(__file__).parents[2] / "conf/experiment.toml")])
    assert result.exit_code == 0, result.output
    out = tmp_path / "runs/experiment"
    models = ("skipgram", "cbow", "glove", "subwords")
    summary = json.loads((out / "report/summary.json").read_text())
    assert [entry["model"] for entry in summary] == [*models, "hybrid", "hybrid-unscaled"]
    assert all(entry["accuracy"] > 0.9 for entry in summary)
    for model, entry in zip(models, summary, strict=False):
        assert set(read_metrics(out / model)["seconds"]) == {"start", "train", "score", "export"}
        assert read_metrics(out / model)["scores"][-1]["accuracy"] == entry["accuracy"]
    assert (out / "report/figures/scores-by-epoch.svg").exists()
    assert '<th scope="row">position_weights</th><td>false</td>' in (out / "report/report.html").read_text()


def test_demo_writes_report(spark, tmp_path):
    output = CliRunner().invoke(commands, ["demo", "--out", str(tmp_path)]).stdout
    assert "owl_young : owl_old" in output and "accuracy" in output
    assert output.endswith("report.html\n") and (tmp_path / "report/report.html").exists()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"models": {"../a": {}}}, "cannot name a model"),
        ({"models": {"a": {"dimm": 3}}}, "did you mean dim"),
        ({"models": {"a": {"min_count": 3}}}, "share one count"),
        ({"models": {"a": {}}, "hybrids": {"h": {"models": ["a", "b"]}}}, "no .models.b."),
        ({"evaluate": {"analogys": "q.txt"}}, "did you mean analogies"),
        ({"evaluate": {"analogies": "absent.txt"}}, "absent.txt"),
        ({"models": {"a": {}}, "pairs": "absent.txt"}, "absent.txt"),
    ],
)
def test_run_experiment_rejects_invalid_config_before_training(synthetic_dataset, tmp_path, tables, message):
    with pytest.raises(SparkvecError, match=message):
        run_experiment({"corpus": synthetic_dataset.corpus, "out": tmp_path / "out", **tables})
    assert not (tmp_path / "out").exists()
