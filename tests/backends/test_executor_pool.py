"""Scheduling on real executors. Each test starts its own cluster, so most run only with SPARKVEC_CLUSTER_TESTS=1."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from pyspark.sql import SparkSession

from sparkvec import synthetic_corpus
from sparkvec.backends.spark import executor_pool
from sparkvec.backends.spark.backend import connect_spark
from sparkvec.backends.spark.executor import describe_executor
from sparkvec.backends.spark.jvm import start_jvm
from sparkvec.errors import SparkvecError
from sparkvec.ml import Word2Vec

pytestmark = pytest.mark.spark
slow = pytest.mark.skipif(not os.environ.get("SPARKVEC_CLUSTER_TESTS"), reason="SPARKVEC_CLUSTER_TESTS is not set")

DYNAMIC_ALLOCATION = {"dynamicAllocation.enabled": "true", "dynamicAllocation.shuffleTracking.enabled": "true"}


@pytest.fixture
def start_cluster(monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)

    @contextmanager
    def start_session(master, settings):
        settings = settings | {"master": master, "ui.enabled": "false", "driver.host": "127.0.0.1"}
        settings["executor.defaultJavaOptions"] = "-XX:TieredStopAtLevel=1"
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


@slow
@pytest.mark.parametrize("limit", [{}, {"dynamicAllocation.maxExecutors": 10000}], ids=["unset", "10000"])
def test_request_executors_returns_granted_count(start_cluster, limit):
    settings = DYNAMIC_ALLOCATION | limit | {"executor.cores": 2, "scheduler.maxRegisteredResourcesWaitingTime": "60s"}
    # Each worker has the cores for two executors, but the memory for one.
    with start_cluster("local-cluster[2,4,1024]", settings) as spark, connect_spark(spark) as backend:
        assert backend.resources.request_executors(500).executor_count == 2
        ports = list_executor_ports(spark)
        executors = backend.map_tasks(describe_executor, [()] * 2, thread_count=2)
        assert len({executor.executor_id for executor in executors}) == 2
        assert list_executor_ports(spark) == ports


@slow
@pytest.mark.parametrize(
    "settings", [{"task.cpus": 16}, {"default.parallelism": 1000}, {"default.parallelism": 8}], ids=str
)
def test_resources_count_executors(start_cluster, settings):
    with start_cluster("local-cluster[4,16,1024]", settings) as spark, connect_spark(spark) as backend:
        while len(list_executor_ports(spark)) < 5:
            time.sleep(0.2)
        assert (backend.resources.executor_count, backend.resources.cores_per_executor) == (4, 16)


@slow
def test_job_without_executors_names_request(start_cluster, monkeypatch, caplog):
    monkeypatch.setattr(executor_pool, "WARNING_INTERVAL_SECONDS", 1)
    settings = {"executor.resource.gpu.amount": 1, "executor.memory": "1g", "sparkvec.executorTimeout": "2s"}
    with start_cluster("local-cluster[1,1,1024]", settings) as spark, connect_spark(spark) as backend:
        with pytest.raises(SparkvecError, match=r"No executor has run a task after 2 s.*spark.executor.memory=1g"):
            backend.map_tasks(abs, [(1,)])
        assert "Still waiting" in caplog.text and not spark.sparkContext.statusTracker().getActiveJobsIds()
