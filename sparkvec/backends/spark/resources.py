"""A cluster's executors, cores and memory, from its configuration and from what its tasks report."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sparkvec.backends.protocol import Resources
from sparkvec.backends.spark.executor import ExecutorInfo
from sparkvec.backends.worker_memory import check_worker_memory
from sparkvec.errors import SparkvecError

DEFAULT_MAX_EXECUTOR_COUNT = 256  # the most that a plan requests when no setting gives a limit
MAX_EXECUTOR_COUNT = 4096  # the limit of the setting `replicas`
MEMORY_SETTING = "spark.executor.memoryOverhead"

_BYTES_PER_UNIT = frozendict({"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "p": 1 << 50})
_SECONDS_PER_UNIT = frozendict({"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0})


@dataclass(frozen=True)
class ClusterConfig:
    """Spark's settings, with the defaults that Spark applies to those that are unset."""

    get_value: Callable[[str], str | None]

    def _get_text(self, name: str, default: str = "") -> str:
        return (self.get_value(name) or default).strip().lower()

    def _get_bytes(self, name: str, default: str) -> int:
        """A memory setting, in which a bare number is MiB."""
        match = re.match(r"(\d+)([a-z]?)", self._get_text(name, default))
        assert match, "Spark has parsed it already"
        return int(match[1]) * _BYTES_PER_UNIT[match[2] or "m"]

    def get_seconds(self, name: str, default: str, default_unit: str = "s") -> float:
        text = self._get_text(name, default)
        match = re.fullmatch(rf"(\d+)({'|'.join(_SECONDS_PER_UNIT)})?", text)
        if match is None:
            raise SparkvecError(f"{name} = {text!r} is not a duration, such as 90s or 15min.")
        return int(match[1]) * _SECONDS_PER_UNIT[match[2] or default_unit]

    @cached_property
    def master(self) -> str:
        return self._get_text("spark.master")

    @property
    def has_local_master(self) -> bool:
        return bool(re.fullmatch(r"local(\[.*\])?", self.master))

    @property
    def _has_containers(self) -> bool:
        return self.master.startswith(("yarn", "k8s"))

    @property
    def _local_cluster_size(self) -> tuple[int, int] | None:
        """The number of workers, and the cores of each."""
        match = re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", self.master)
        return (int(match[1]), int(match[2])) if match else None

    @cached_property
    def task_cpus(self) -> float:
        return float(self._get_text("spark.task.cpus", "1"))

    @cached_property
    def has_dynamic_allocation(self) -> bool:
        return not self.has_local_master and self._get_text("spark.dynamicAllocation.enabled") == "true"

    @cached_property
    def allocation_ratio(self) -> float:
        """The fraction of the pending tasks for which dynamic allocation requests executors."""
        return float(self._get_text("spark.dynamicAllocation.executorAllocationRatio", "1"))

    @cached_property
    def executor_core_count(self) -> int | None:
        """None if an executor takes all the cores of its machine."""
        if self.has_local_master:
            match = re.match(r"local(?:\[(\d+)|$)", self.master)
            return int(match[1] or 1) if match else None
        if core_count := self._get_text("spark.executor.cores"):
            return int(core_count)
        if self._local_cluster_size:
            return self._local_cluster_size[1]
        return 1 if self._has_containers else None

    @cached_property
    def executor_limit(self) -> int | None:
        """The most executors that Spark would start for this application, or None if it takes every worker."""
        if self.has_local_master:
            return 1
        limits = []
        core_count = self.executor_core_count
        if self.has_dynamic_allocation:
            limits.append(int(self._get_text("spark.dynamicAllocation.maxExecutors") or DEFAULT_MAX_EXECUTOR_COUNT))
        elif self._has_containers:
            limits.append(int(self._get_text("spark.executor.instances", "2")))
        if core_count and not self._has_containers and (total_cores := self._get_text("spark.cores.max")):
            limits.append(int(total_cores) // core_count)
        if core_count and self._local_cluster_size:
            worker_count, cores_per_worker = self._local_cluster_size
            limits.append(worker_count * (cores_per_worker // core_count))
        return min(*limits, MAX_EXECUTOR_COUNT) if limits else None

    @cached_property
    def python_memory_bytes(self) -> int | None:
        """What an executor's container has beyond the JVM's heap, or None if no setting or container limits it."""
        if self.has_local_master or not (self._has_containers or self._get_text(MEMORY_SETTING)):
            return None
        # In cluster mode, spark-submit itself sets spark.kubernetes.memoryOverheadFactor to 0.4 for a Python job.
        is_kubernetes = self.master.startswith("k8s")
        default_factor = self._get_text("spark.kubernetes.memoryOverheadFactor", "0.1") if is_kubernetes else "0.1"
        factor = float(self._get_text("spark.executor.memoryOverheadFactor", default_factor))
        heap_mib = self._get_bytes("spark.executor.memory", "1g") >> 20
        default_mib = max(int(factor * heap_mib), self._get_bytes("spark.executor.minMemoryOverhead", "384m") >> 20)
        return self._get_bytes(MEMORY_SETTING, str(default_mib)) + self._get_bytes("spark.executor.pyspark.memory", "0")

    def count_slots(self, core_count: int) -> int:
        return max(1, int(core_count / self.task_cpus))

    def describe_request(self) -> str:
        """The settings that decide whether the cluster manager can start an executor."""
        names = ["spark.executor.cores", "spark.executor.memory", MEMORY_SETTING, "spark.task.cpus", "spark.cores.max"]
        names.append("spark.executor.resource.gpu.amount")
        values = [f"{name}={value}" for name in names if (value := self._get_text(name))]
        return ", ".join(values) or "Spark's default cores and memory"

    def check_schedulable(self) -> None:
        """Raise `SparkvecError` if the settings alone show that no task could ever start."""
        if self.executor_limit == 0 or self.task_cpus > (self.executor_core_count or self.task_cpus):
            raise SparkvecError(
                f"No task can run on {self.master} with {self.describe_request()}. An executor must fit on one worker "
                "and within the application's limits, and have at least spark.task.cpus cores."
            )

    def check_worker_memory(self) -> None:
        """Raise `SparkvecError` if the settings alone show that an executor's Python workers do not fit."""
        if self.executor_core_count and self.python_memory_bytes is not None:
            check_worker_memory(self.count_slots(self.executor_core_count), self.python_memory_bytes, MEMORY_SETTING)

    def compute_resources(self, executors: Sequence[ExecutorInfo]) -> Resources:
        """The resources of `executors`, which are running now. If they differ, the smallest decides."""
        host_memory_bytes = min(executor.host_memory_bytes for executor in executors)
        if self.has_local_master:
            core_count = self.executor_core_count or executors[0].host_core_count
            return Resources(True, self.count_slots(core_count), 1, core_count, host_memory_bytes, None)
        core_count = min(
            executor.core_count or self.executor_core_count or max(1, int(self.task_cpus)) for executor in executors
        )
        worker_count = self.count_slots(core_count)
        memory_bytes = self.python_memory_bytes
        if memory_bytes is None:
            executors_per_host = max(Counter(executor.host for executor in executors).values())
            heap_bytes = self._get_bytes("spark.executor.memory", "1g")
            memory_bytes = max(0, host_memory_bytes // executors_per_host - heap_bytes)
        return Resources(
            is_local=False,
            slot_count=len(executors) * worker_count,
            executor_count=len(executors),
            cores_per_executor=core_count,
            memory_bytes=memory_bytes,
            memory_setting=None if self.python_memory_bytes is None else MEMORY_SETTING,
            worker_count=worker_count,
            max_executor_count=max(len(executors), self.executor_limit or DEFAULT_MAX_EXECUTOR_COUNT),
        )
