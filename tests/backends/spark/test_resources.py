"""Spark's rules for executors and memory, on configurations of clusters that the tests cannot start."""

import pytest

from sparkvec.backends.spark.executor import ExecutorInfo
from sparkvec.backends.spark.resources import DEFAULT_MAX_EXECUTOR_COUNT, ClusterConfig
from sparkvec.errors import SparkvecError


def create_config(text):
    return ClusterConfig({f"spark.{name}": value for name, value in (item.split("=") for item in text.split())}.get)


def create_executors(count, core_count=16):
    return [ExecutorInfo(str(index), f"host{index // 2}", core_count, 32, 64 << 30) for index in range(count)]


@pytest.mark.parametrize(
    ("settings", "expected_slot_count"),
    [("task.cpus=16", 4), ("task.cpus=5", 12), ("default.parallelism=1000", 64), ("default.parallelism=8", 64)],
)
def test_compute_resources_counts_executors(settings, expected_slot_count):
    resources = create_config(f"master=spark://master:7077 {settings}").compute_resources(create_executors(4))
    assert (resources.executor_count, resources.cores_per_executor, resources.slot_count) == (
        4,
        16,
        expected_slot_count,
    )
    assert resources.memory_bytes == 31 << 30  # half of a host, less the heap


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("master=yarn", 2),
        ("master=yarn executor.instances=16", 16),
        ("master=yarn executor.instances=3 dynamicAllocation.enabled=TRUE", DEFAULT_MAX_EXECUTOR_COUNT),
        ("master=k8s://api dynamicAllocation.enabled=true dynamicAllocation.maxExecutors=10", 10),
        ("master=spark://master executor.cores=16 cores.max=70", 4),
        ("master=spark://master executor.cores=16", None),
        ("master=local-cluster[2,4,1024] executor.cores=2 dynamicAllocation.enabled=true", 4),
    ],
)
def test_executor_limit_follows_settings(settings, expected):
    assert create_config(settings).executor_limit == expected


@pytest.mark.parametrize(
    ("settings", "expected_mib"),
    [
        ("master=yarn", 384),
        ("master=yarn executor.memory=10g kubernetes.memoryOverheadFactor=0.4", 1024),
        ("master=yarn executor.minMemoryOverhead=1G", 1024),
        ("master=yarn executor.memoryOverhead=2048 executor.pyspark.memory=1gb", 3072),
        ("master=k8s://api executor.memory=10g", 1024),
        ("master=k8s://api executor.memory=10g kubernetes.memoryOverheadFactor=0.4", 4096),
        (
            "master=k8s executor.memory=10g kubernetes.memoryOverheadFactor=0.4 executor.memoryOverheadFactor=0.2",
            2048,
        ),
        ("master=spark://master executor.memoryOverhead=1073741824b", 1024),
    ],
)
def test_python_memory_follows_overhead_rules(settings, expected_mib):
    assert create_config(settings).python_memory_bytes == expected_mib << 20


def test_check_worker_memory_counts_every_slot():
    settings = "master=yarn executor.cores=8 executor.memoryOverhead=1g"
    with pytest.raises(SparkvecError, match=r"8 Python worker.*has 1.0 GiB.*memoryOverhead=\dg"):
        create_config(settings).check_worker_memory()
    create_config(f"{settings} task.cpus=8").check_worker_memory()


@pytest.mark.parametrize("settings", ["executor.cores=3", "task.cpus=3"])
def test_check_schedulable_names_impossible_setting(settings):
    with pytest.raises(SparkvecError, match=f"No task can run.*spark.{settings}"):
        create_config(f"master=local-cluster[2,2,1024] {settings}").check_schedulable()


@pytest.mark.parametrize(("master", "expected_core_count"), [("local", 1), ("local[3,2]", 3), ("local[*]", 32)])
def test_compute_resources_ignores_default_parallelism_in_local_mode(master, expected_core_count):
    resources = create_config(f"master={master} default.parallelism=1000").compute_resources(create_executors(1, None))
    assert (resources.is_local, resources.slot_count) == (True, expected_core_count)
