"""Starting sessions, which also exercises each function of `private_api` but `list_job_ids` (see test_jobs.py)."""

import os
import subprocess
import sys

import pytest

import sparkvec
from sparkvec.backends.spark import session
from sparkvec.backends.spark.backend import connect_spark
from sparkvec.errors import SparkvecError
from tests.support import run_sparkvec

# The JVM has the settings that YARN's application master passes to a driver, but a local master.
CLUSTER_MODE_SCRIPT = """
import atexit, os, sys
from pyspark import SparkContext
from sparkvec.backends.spark import private_api, session
from sparkvec.backends.spark.jvm import start_jvm
from sparkvec.cli import main

with start_jvm({"spark.master": "local[1]"}):
    os.environ["PYSPARK_GATEWAY_PORT"] = "0"
    session.start_cluster_mode_session()
    assert private_api.has_jvm() and not private_api.has_active_context(), "client mode needs no session"
    SparkContext._jvm.System.setProperty("spark.submit.deployMode", "cluster")
    try:
        main(sys.argv[1:])
    except SystemExit as exit:
        assert exit.code == 0 and private_api.has_active_context()
    assert SparkContext._active_spark_context._accumulatorServer.server_address
    atexit._run_exitfuncs()
    assert not private_api.has_active_context()
assert not private_api.has_jvm()
"""


@pytest.mark.spark
def test_finished_run_starts_session_in_cluster_mode(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("a b c\n" * 9)
    sparkvec.vocab(corpus, tmp_path / "run")
    result = subprocess.run(
        [sys.executable, "-c", CLUSTER_MODE_SCRIPT, "vocab", corpus, "--out", tmp_path / "run"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0 and "already holds" in result.stderr, result.stderr


LOCAL_CONTEXT_SCRIPT = r"""
import os, pytest
from sparkvec import SparkvecError
lazy from sparkvec.backends.spark import private_api
from sparkvec.backends.spark.backend import connect_spark
from sparkvec.backends.spark.session import get_active_session

with connect_spark(master="local[2]") as backend:
    assert backend.map_tasks(abs, [(-value,) for value in range(9)]) == list(range(9))
    with pytest.raises(SparkvecError, match=r"^A Spark task failed: FileNotFound[^\n]*$"):
        backend.map_tasks(os.stat, [("missing",)])
    assert not private_api.get_instantiated_session()
    assert backend.job_runner.get_session() is private_api.get_instantiated_session() is get_active_session()
assert not get_active_session()
"""


@pytest.mark.spark
def test_local_backend_runs_tasks_without_session():
    result = subprocess.run([sys.executable, "-c", LOCAL_CONTEXT_SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "FutureWarning" not in result.stderr, result.stderr


def test_job_rejects_old_spark_submit(tmp_path):
    (package := tmp_path / "pyspark").mkdir()
    (package / "__init__.py").write_text("raise AttributeError('an old PySpark does not import on this Python')")
    (package / "version.py").write_text("__version__: str = '3.5.1'")
    python_path = os.pathsep.join([str(tmp_path), *sys.path])
    result = run_sparkvec("train", "corpus", env=os.environ | {"PYTHONPATH": python_path, "PYSPARK_GATEWAY_PORT": "0"})
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1
    assert "needs Spark 4.3 or later" in result.stderr and "version 3.5.1" in result.stderr


def test_backend_rejects_old_session(spark, monkeypatch):
    monkeypatch.setattr(session, "MIN_SPARK_VERSION", (99, 0))
    with connect_spark(spark) as backend, pytest.raises(SparkvecError, match=f"Spark 99.0.*version {spark.version}"):
        backend.map_tasks(abs, [(1,)])
