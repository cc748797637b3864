import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sparkvec
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.errors import LockLostError, SparkvecError
from sparkvec.run_directory.writer import RunWriter
from tests.support import read_matrix_bytes, read_metrics

SKIPGRAM = {"dim": 32, "threads": 1, "replicas": 2, "rounds": 6, "epochs": 5}
SUBWORDS = SKIPGRAM | {"model": "cbow", "subwords": True, "position_weights": True, "embedding": "sum", "epochs": None}
GLOVE = {"dim": 32, "threads": 1, "replicas": 2, "model": "glove", "epochs": 3}


def read_completed_round_count(run_directory):
    try:
        checkpoint = json.loads((run_directory / "manifest.json").read_text())["pending"]["checkpoint"]
        return checkpoint["metadata"]["completed_round_count"]
    except FileNotFoundError, TypeError:
        return 0


def list_flags(settings):
    flags = {f"--{name.replace('_', '-')}": value for name, value in settings.items() if value is not None}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def call_after_checkpoints(monkeypatch, callback):
    save_checkpoint = RunWriter.save_checkpoint

    def save_and_call(writer, files, metadata):
        save_checkpoint(writer, files, metadata)
        callback(metadata.completed_round_count)

    monkeypatch.setattr(RunWriter, "save_checkpoint", save_and_call)


@pytest.fixture
def assert_matches_baseline(synthetic_dataset, tmp_path):
    def assert_matches(run_directory, settings):
        sparkvec.train(synthetic_dataset.corpus, tmp_path / "baseline", **settings)
        assert read_matrix_bytes(run_directory) == read_matrix_bytes(tmp_path / "baseline")
        assert read_metrics(run_directory)["loss"] == read_metrics(tmp_path / "baseline")["loss"]

    return assert_matches


@pytest.mark.parametrize(
    ("settings", "kills"),
    [
        (SKIPGRAM, [("train_replica", 2, 1), ("merge_shard", 1, 1), ("manifest.json", 4, 3), ("vectors", 1, 0)]),
        (GLOVE, [("train_partition_pair", 4, 3)]),
        (SUBWORDS, [("train_replica", 3, 2), ("write_feature_vectors", 1, 6)]),
    ],
    ids=["skipgram", "glove", "subwords"],
)
def test_train_resumes_bitwise_after_driver_kill(synthetic_dataset, tmp_path, assert_matches_baseline, settings, kills):
    run_directory, flags = tmp_path / "killed", list_flags(settings)
    for event_name, event_count, expected_round_count in kills:
        command = [sys.executable, Path(__file__).with_name("killed_driver.py"), event_name, str(event_count)]
        command += ["train", synthetic_dataset.corpus, "--out", run_directory, *flags]
        process = subprocess.run(command, capture_output=True, check=False)
        assert process.returncode == -signal.SIGKILL, process.stderr
        assert read_completed_round_count(run_directory) == expected_round_count
    sparkvec.train(synthetic_dataset.corpus, run_directory, **settings)
    assert_matches_baseline(run_directory, settings)
    assert not (run_directory / "_sparkvec").exists()


@pytest.mark.parametrize("parametrized_spark", ["local-cluster"], indirect=True)
def test_train_is_unaffected_by_executor_kill(
    parametrized_spark, synthetic_dataset, tmp_path, monkeypatch, assert_matches_baseline
):
    """The driver itself kills the executor as it submits the second round, so the run cannot finish first."""
    run_directory = tmp_path / "executor_killed"
    jvm_pid = str(parametrized_spark.sparkContext._gateway.proc.pid)
    killed_pids = []

    def kill_executor(round_count):
        if round_count == 1:
            pids = subprocess.check_output(["pgrep", "-P", jvm_pid, "-f", "CoarseGrainedExecutorBackend"]).split()
            killed_pids.append(int(pids[0]))
            os.kill(killed_pids[0], signal.SIGKILL)

    with monkeypatch.context() as patch:
        call_after_checkpoints(patch, kill_executor)
        sparkvec.train(synthetic_dataset.corpus, run_directory, spark=parametrized_spark, **SKIPGRAM)
    assert len(killed_pids) == 1
    assert_matches_baseline(run_directory, SKIPGRAM)


@pytest.mark.parametrize("settings", [SKIPGRAM | {"rounds": 2}, GLOVE | {"epochs": 1}], ids=["skipgram", "glove"])
def test_train_is_unaffected_by_repeated_tasks(
    synthetic_dataset, tmp_path, monkeypatch, assert_matches_baseline, settings
):
    map_tasks = InProcessBackend.map_tasks

    def map_tasks_twice(backend, function, task_arguments, thread_count=1):
        return map_tasks(backend, function, task_arguments * 2, thread_count)[: len(task_arguments)]

    with monkeypatch.context() as patch:
        patch.setattr(InProcessBackend, "map_tasks", map_tasks_twice)
        sparkvec.train(synthetic_dataset.corpus, tmp_path / "repeated", **settings)
    assert_matches_baseline(tmp_path / "repeated", settings)


def test_train_deletes_previous_checkpoints(synthetic_dataset, tmp_path, monkeypatch):
    file_counts = []
    call_after_checkpoints(monkeypatch, lambda _: file_counts.append(sum(map(Path.is_file, tmp_path.rglob("*")))))
    sparkvec.train(synthetic_dataset.corpus, tmp_path, **SKIPGRAM)
    assert len(file_counts) == 6 and len(set(file_counts[:-1])) == 1
    assert file_counts[-1] < file_counts[0]  # the last round broadcasts no rows


def test_train_stops_older_of_two_concurrent_runs(synthetic_dataset, tmp_path, monkeypatch, assert_matches_baseline):
    with monkeypatch.context() as patch:

        def run_newer_driver(round_count):
            patch.undo()
            sparkvec.train(synthetic_dataset.corpus, tmp_path / "shared", **SKIPGRAM)

        call_after_checkpoints(patch, run_newer_driver)
        with pytest.raises(LockLostError, match="Another run"):
            sparkvec.train(synthetic_dataset.corpus, tmp_path / "shared", **SKIPGRAM)
    assert_matches_baseline(tmp_path / "shared", SKIPGRAM)


def test_train_reports_full_disk_and_resumes(synthetic_dataset, tmp_path, monkeypatch, assert_matches_baseline):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", mount_point], check=False).returncode:
        pytest.skip("mounting a small disk needs root")

    def fill_disk(round_count):
        if round_count == 2:
            statistics = os.statvfs(mount_point)
            (mount_point / "filler").write_bytes(bytes(statistics.f_bavail * statistics.f_bsize - 20_000))

    try:
        with monkeypatch.context() as patch, pytest.raises(SparkvecError, match="disk is full"):
            call_after_checkpoints(patch, fill_disk)
            sparkvec.train(synthetic_dataset.corpus, mount_point / "out", **SKIPGRAM)
        assert read_completed_round_count(mount_point / "out") == 2
        (mount_point / "filler").unlink()
        sparkvec.train(synthetic_dataset.corpus, mount_point / "out", **SKIPGRAM)
        assert_matches_baseline(mount_point / "out", SKIPGRAM)
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
