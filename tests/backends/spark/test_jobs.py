import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from pyspark import TaskContext

from sparkvec import synthetic_corpus
from sparkvec.backends.spark.backend import connect_spark
from sparkvec.backends.spark.jobs import defer_interrupt


@pytest.mark.spark
def test_sigint_cancels_train_and_fit(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(map(" ".join, synthetic_corpus.generate_sentences(4000))))
    (temporary_directory := tmp_path / "temporary").mkdir()
    module = "tests.backends.spark.interrupted_caller"
    result = subprocess.run(
        [sys.executable, "-m", module, corpus, tmp_path / "run", temporary_directory],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYSPARK_PYTHON": sys.executable},
        start_new_session=True,
        capture_output=True,
        text=True,
        timeout=800,  # an uncancelled call would take hours
        check=False,
    )
    assert result.returncode == 0, result.stderr
    reports = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert [report["job_ids"] + report["temporary_files"] for report in reports] == [[]] * 3
    assert [report["running_task_count"] for report in reports[:2]] == [0, 0]  # the third signal may fall between jobs
    assert "Traceback" not in result.stderr and "\tat " not in result.stderr, result.stderr
    assert "Resuming after round" in result.stdout and "Words:" in result.stdout


def test_defer_interrupt_raises_after_block():
    completed_steps = []
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), defer_interrupt():
        signal.raise_signal(signal.SIGINT)
        completed_steps.append("after the signal")
    assert completed_steps and signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def test_collect_results_keeps_job_group_and_leaves_no_tag(spark, monkeypatch):
    monkeypatch.setattr(TaskContext, "_taskContext", None)  # unpickling one would mark this process as a worker
    context = spark.sparkContext
    context.setJobGroup("caller", "the caller's description")
    try:
        with connect_spark(spark) as backend:
            [task_context] = backend.map_tasks(TaskContext.get, [()])
        assert task_context.getLocalProperty("spark.jobGroup.id") == "caller"
        assert not list(context.getJobTags())
    finally:
        for name in ("spark.jobGroup.id", "spark.job.description", "spark.job.interruptOnCancel"):
            context.setLocalProperty(name, None)
