import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from sparkvec.cli import commands

ARGUMENTS = ["v.txt", "--analogies", "q.txt", "--pairs", "p.csv", "--out", "report"]
EXPECTED_LINES = [
    "v.txt on q.txt: accuracy 100.0%, deviation 0.0000, shuffled 0.0000 (1 asked, 1 skipped)",
    "v.txt on p.csv: Spearman 1.000 (2 asked, 0 skipped)",
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v.txt").write_text("man 1 0 0\nwoman 0 1 0\nking 1 0 1\nqueen 0 1 1\nfig 0 -1 0\n")
    Path("q.txt").write_text("man king woman queen\nman king woman pear\n")
    Path("p.csv").write_text("man,king,8\nman,fig,1\n")


def test_evaluate_prints_line_for_each_dataset():
    result = CliRunner().invoke(commands, ["evaluate", *ARGUMENTS])
    assert result.stdout.splitlines() == [*EXPECTED_LINES, f"Report: {Path.cwd() / 'report/report.html'}"]


def test_evaluate_without_out_prints_table_and_writes_nothing():
    Path("q.txt").write_text("man king woman pear\n")
    result = CliRunner().invoke(commands, ["evaluate", *ARGUMENTS[:-2]])
    assert result.stdout.splitlines() == [
        "model  dataset  asked  skipped  accuracy  accuracy_cosmul  deviation  shuffled_deviation  spearman  coverage",
        "v.txt  q.txt        0        1         –                –          –                   –         –    0.0000",
        "v.txt  p.csv        2        0         –                –          –                   –    1.0000    1.0000",
        "v.txt on q.txt: missing words include 'pear'",
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["p.csv", "q.txt", "v.txt"]


def test_evaluate_requires_dataset():
    result = CliRunner().invoke(commands, "evaluate v.txt --out report")
    assert result.exit_code == 1
    assert "--analogies FILE" in result.stderr


def test_evaluate_reads_whole_model_by_default():
    words = [*(f"k{index:06d}" for index in range(400_000)), "zebra", "zinc", "zoo"]
    Path("v.txt").write_text("".join(f"{word} 1 {index % 5}\n" for index, word in enumerate(words)))
    Path("p.csv").write_text("zebra,zinc,8\nzebra,zoo,1\n")
    result = CliRunner().invoke(commands, "evaluate v.txt --pairs p.csv --out report")
    assert "Spearman 1.000 (2 asked, 0 skipped)" in result.stdout
    result = CliRunner().invoke(commands, "evaluate v.txt --pairs p.csv --out report --top 100")
    assert result.exit_code == 1
    assert "missing words include 'zebra', 'zinc', 'zoo'" in result.stderr
    assert "raise --top from 100" in result.stderr


def test_evaluate_shows_missing_words_of_dataset_without_score():
    Path("p.csv").write_text("man_NOUN,king_NOUN,8\n")
    result = CliRunner().invoke(commands, ["evaluate", *ARGUMENTS])
    assert "no score (0 asked, 1 skipped; missing words include 'man_NOUN', 'king_NOUN')" in result.stdout


def test_evaluate_prints_hit_rate_beside_popularity():
    Path("s.txt").write_text("woman queen\nman king man\nman pear\nfig\n")
    result = CliRunner().invoke(commands, "evaluate v.txt --sequences s.txt --out report")
    assert result.stdout.splitlines()[0] == (
        "v.txt on s.txt: hit rate at 10 0.3333, NDCG 0.3333, MRR 0.3333; popularity's hit rate 0.0000 "
        "(3 asked, 1 skipped; 33.3% of targets are excluded as seen; 33.3% of targets are unknown)"
    )
    assert "lacks 33.3% of the items to predict" in Path("report/report.html").read_text()


def test_evaluate_job_runs_under_spark_submit(pytestconfig):
    submit_command = ["spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    output = subprocess.check_output(
        [*submit_command, pytestconfig.rootpath / "jobs/evaluate.py", *ARGUMENTS],
        text=True,
    )
    assert set(EXPECTED_LINES) <= set(output.splitlines())
