import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import sparkvec
from sparkvec.cli import commands
from sparkvec.evaluation import analogy_accuracy
from tests.support import run_sparkvec

ROOT = Path(__file__).parents[2]


def test_train_logs_plain_lines_to_stderr(synthetic_dataset, tmp_path):
    process = run_sparkvec("train", synthetic_dataset.corpus, "--out", "run", "--dim", 32, cwd=tmp_path)
    assert process.returncode == 0 and not process.stdout
    assert {line.split()[0].rstrip(":") for line in process.stderr.splitlines()} == {
        "Backend",
        "Counted",
        "Derived",
        "Using",
        "Training",
        "The",
    }
    assert "tokens/s, loss" in process.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["run"]


def test_train_updates_terminal_bar_within_round(synthetic_dataset, tmp_path):
    reader_fd, terminal_fd = pty.openpty()  # of size 0 × 0, as in a container
    command = [
        sys.executable,
        "-m",
        "sparkvec",
        "train",
        synthetic_dataset.corpus,
        "--out",
        tmp_path,
        "--epochs=200",
        "--rounds=1",
    ]
    output = b""
    with subprocess.Popen(command, stderr=terminal_fd), suppress(OSError):
        os.close(terminal_fd)
        while chunk := os.read(reader_fd, 4096):
            output += chunk
    frames = {frame.partition("%|")[0] for frame in output.decode().split("\r") if "%|" in frame and "left" in frame}
    assert len(frames) > 2


def test_train_job_runs_under_spark_submit(synthetic_dataset, tmp_path):
    job = [ROOT / "jobs/train.py", "--config", ROOT / "conf/skipgram.toml", synthetic_dataset.corpus]
    subprocess.run(["spark-submit", "--master", "local[*]", *job], cwd=tmp_path, check=True, capture_output=True)
    assert analogy_accuracy(sparkvec.load(tmp_path / "runs/skipgram"), synthetic_dataset.questions) > 0.95


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epochs", 0], "epochs = 0"),
        (["--config", "a.toml"], "did you mean window"),
        (["--master", "local"], "apt install"),
    ],
)
def test_train_without_java_reports_invalid_settings_or_missing_java(synthetic_dataset, tmp_path, flags, message):
    (tmp_path / "a.toml").write_text("windw = 3")
    environment = os.environ | {"JAVA_HOME": str(tmp_path)}
    process = run_sparkvec("train", synthetic_dataset.corpus, "--out", "run", *flags, cwd=tmp_path, env=environment)
    assert process.returncode == 1 and message in process.stderr and len(process.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_dry_run_prints_plan_and_writes_nothing(synthetic_dataset, tmp_path):
    arguments = ["train", str(synthetic_dataset.corpus), "--out", str(tmp_path / "run"), "--replicas", "4", "--dry-run"]
    output = CliRunner().invoke(commands, arguments).stdout
    assert "replicas: 4" in output and "memory:" in output and "storage:" in output
    assert not (tmp_path / "run").exists()
