import operator

import pytest
from pyspark import TaskContext

import sparkvec
from sparkvec.backends.spark.backend import connect_spark
from sparkvec.backends.spark.executor import describe_executor
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

on_executors = pytest.mark.parametrize("parametrized_spark", ["local-cluster"], indirect=True)


def test_map_tasks_returns_results_in_order(parametrized_spark):
    with connect_spark(parametrized_spark) as backend:
        assert backend.map_tasks(operator.mul, [(value, 2) for value in range(50)]) == list(range(0, 100, 2))


@on_executors
def test_map_tasks_reserves_executor_cores(parametrized_spark, monkeypatch):
    monkeypatch.setattr(TaskContext, "_taskContext", None)  # unpickling one would mark this process as a worker
    with connect_spark(parametrized_spark) as backend:
        assert (backend.resources.executor_count, backend.resources.cores_per_executor) == (2, 2)
        assert {executor.core_count for executor in backend.map_tasks(describe_executor, [()] * 2)} == {2}
        contexts = backend.map_tasks(operator.call, [(TaskContext.get,)] * 2, thread_count=8)
        assert [context.cpus() for context in contexts] == [2, 2]


@on_executors
def test_check_shared_storage_rejects_private_directory(parametrized_spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # each process has its own /proc/self, as each machine has its own disk
    root = StoragePath.from_uri("/proc/self/cwd/out")
    with connect_spark(parametrized_spark) as backend, pytest.raises(SparkvecError, match="all machines share"):
        backend.check_shared_storage(root / "job", root)


def test_map_tasks_reports_failure_in_one_line(spark, tmp_path):
    missing_file = StoragePath.from_uri(tmp_path / "missing")
    with (
        connect_spark(spark) as backend,
        pytest.raises(SparkvecError, match=r"^A Spark task failed: FileNotFound[^\n]*$"),
    ):
        backend.map_tasks(StoragePath.read_bytes, [(missing_file,)])


@on_executors
def test_train_rejects_small_executor_memory_before_reading_corpus(parametrized_spark, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_bytes(b"a b c\n" * 100_000 + b"\xff")  # a scan would report this byte
    spark = parametrized_spark.newSession()
    spark.conf.set("spark.sql.legacy.setCommandRejectsSparkCoreConfs", "false")
    spark.conf.set("spark.executor.memoryOverhead", "500m")
    with pytest.raises(SparkvecError, match=r"2 Python worker.*has 500 MiB.*spark.executor.memoryOverhead=1g"):
        sparkvec.train(corpus, tmp_path / "run", spark=spark)
