"""Scheduling on real executors. Each test starts its own cluster."""

import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest
from pyspark.sql import SparkSession

from sparkvec import synthetic_corpus
from sparkvec.backends.spark import executor_pool
from sparkvec.backends.spark.backend import connect_spark
from sparkvec.backends.spark.executor import describe_executor
from sparkvec.backends.spark.jvm import start_jvm
from sparkvec.errors import SparkvecError
from sparkvec.ml import Word2Vec
from tests.backends.polling import wait_until

pytestmark = pytest.mark.spark

DYNAMIC_ALLOCATION = {
    "dynamicAllocation.enabled": "true",
    "dynamicAllocation.shuffleTracking.enabled": "true",
    "dynamicAllocation.executorIdleTimeout": "1h",  # on a loaded machine, the default would release executors
}


@pytest.fixture
def start_cluster(monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)

    @contextmanager
    def start_session(master, settings):
        settings = settings | {"master": master, "ui.enabled": "false", "driver.host": "127.0.0.1"}
        settings = {f"spark.{name}": str(value) for name, value in settings.items()}
        with start_jvm(settings), SparkSession.builder.config(map=settings).getOrCreate() as spark:
            yield spark

    return start_session


def list_executor_ports(spark):
    """The driver is among them."""
    return {executor.port for executor in spark.sparkContext.statusTracker().getExecutorInfos()}


def test_fit_keeps_executors_under_dynamic_allocation(start_cluster, tmp_path):
    with start_cluster("local-cluster[1,2,1024]", DYNAMIC_ALLOCATION | {"executor.cores": 2}) as spark:
        rows = spark.createDataFrame([(row,) for row in synthetic_corpus.generate_sentences(500)], ["words"]).cache()
        rows.count()
        ports = list_executor_ports(spark)
        assert len(Word2Vec(inputCol="words", vectorSize=32, maxIter=2, rounds=2).fit(rows).vectors) > 0
        assert list_executor_ports(spark) == ports

        with connect_spark(spark) as backend:  # each call needs both cores, so they must not overlap
            command = ["sh", "-c", f"mkdir {tmp_path}/lock && sleep 1 && rmdir {tmp_path}/lock"]
            assert backend.map_tasks(subprocess.call, [(command,)] * 2, thread_count=2) == [0, 0]


def override_settings(spark, settings):
    """A session of the same cluster, in which sparkvec reads `settings`. The scheduler keeps its own."""
    session = spark.newSession()
    session.conf.set("spark.sql.legacy.setCommandRejectsSparkCoreConfs", "false")
    for name, value in settings.items():
        session.conf.set(f"spark.{name}", value)
    return session


def test_request_executors_returns_granted_count(start_cluster, monkeypatch):
    hours = count(1)

    def read_clock():
        """The pool's timeout cannot expire while an executor is starting, and expires at once afterwards."""
        return 3600 * next(hours) if len(backend._pool.executors) == 2 else 0

    monkeypatch.setattr(executor_pool, "time", SimpleNamespace(time=time.time, monotonic=read_clock))
    monkeypatch.setattr(executor_pool, "_MAX_HOLD_SECONDS", 3)
    # Each worker has the cores for two executors, but the memory for one.
    with start_cluster("local-cluster[2,4,1024]", DYNAMIC_ALLOCATION | {"executor.cores": 2}) as spark:
        for limit in ({}, {"dynamicAllocation.maxExecutors": 10000}):
            with connect_spark(override_settings(spark, limit)) as backend:
                assert backend.resources.request_executors(500).executor_count == 2
                ports = list_executor_ports(spark)
                executors = backend.map_tasks(describe_executor, [()] * 2, thread_count=2)
                assert len({executor.executor_id for executor in executors}) == 2
                assert list_executor_ports(spark) == ports


def test_resources_count_executors(start_cluster):
    with start_cluster("local-cluster[4,16,1024]", {"default.parallelism": 1000, "task.cpus": 16}) as spark:
        wait_until(lambda: len(list_executor_ports(spark)) == 5)
        for settings in ({}, {"task.cpus": 1}, {"task.cpus": 1, "default.parallelism": 8}):
            with connect_spark(override_settings(spark, settings)) as backend:
                assert (backend.resources.executor_count, backend.resources.cores_per_executor) == (4, 16)


def test_job_without_executors_names_request(start_cluster, monkeypatch, caplog):
    monkeypatch.setattr(executor_pool, "WARNING_INTERVAL_SECONDS", 1)
    settings = {"executor.resource.gpu.amount": 1, "executor.memory": "1g", "sparkvec.executorTimeout": "2s"}
    with start_cluster("local-cluster[1,1,1024]", settings) as spark, connect_spark(spark) as backend:
        with pytest.raises(SparkvecError, match=r"No executor has run a task after 2 s.*spark.executor.memory=1g"):
            backend.map_tasks(abs, [(1,)])
        assert "Still waiting" in caplog.text and not spark.sparkContext.statusTracker().getActiveJobsIds()
