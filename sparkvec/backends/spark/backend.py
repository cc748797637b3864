"""Running tasks on Spark."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

lazy from pyspark import SparkContext
lazy from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests
lazy from pyspark.sql import DataFrame, SparkSession

from sparkvec.backends import event_sort
from sparkvec.backends.protocol import PartitionFunction, Resources
from sparkvec.backends.shuffle import get_file_sizes
from sparkvec.backends.spark import task_runner
from sparkvec.backends.spark.executor import describe_executor
from sparkvec.backends.spark.resources import ClusterConfig
from sparkvec.backends.spark.session import (
    EntryPoint,
    get_active_session,
    get_or_create_session,
    ignore_pandas_warning,
    is_connect_session,
    start_spark,
)
from sparkvec.backends.spark.versions import check_spark_version
from sparkvec.backends.worker_memory import check_worker_memory
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.uris import redact_secrets
lazy from sparkvec.backends.spark.executor_pool import ExecutorPool
lazy from sparkvec.backends.spark.jobs import RESULT_SCHEMA, collect_results, defer_interrupt, run_tasks

TASKS_PER_SLOT = 4

log = logging.getLogger(__name__)


def _get_conf(spark: EntryPoint) -> Any:
    with defer_interrupt():
        return spark.getConf() if isinstance(spark, SparkContext) else spark.conf


def _order_results[R](task_results: Sequence[Sequence[tuple[int, R]]]) -> list[R]:
    """Each task returns (index, result) pairs. An error has the index −1, so it sorts first."""
    results = sorted((pair for pairs in task_results for pair in pairs), key=lambda pair: pair[0])
    if results and isinstance(results[0][1], SparkvecError):
        raise results[0][1]
    return [result for _, result in results]


class SparkBackend:
    """Spark starts on first use. Create one with `connect_spark`."""

    def __init__(self, start: Callable[[], EntryPoint]) -> None:
        self._start = start
        self._resource_profiles: dict[int, Any] = {}
        self.start_seconds = 0.0

    @cached_property
    def _entry_point(self) -> EntryPoint:
        ignore_pandas_warning()
        start_time = time.perf_counter()
        spark = self._start()
        self.start_seconds = time.perf_counter() - start_time
        master = _get_conf(spark).get("spark.master", None)
        log.info("Backend: Spark, on %s", redact_secrets(master or "Spark Connect"))
        check_spark_version(spark.version, "the session")
        return spark

    @cached_property
    def spark(self) -> SparkSession:
        return get_or_create_session(self._entry_point)

    @cached_property
    def _config(self) -> ClusterConfig:
        conf = _get_conf(self._entry_point)
        return ClusterConfig(cache(defer_interrupt()(lambda name: conf.get(name, None))))

    @cached_property
    def _pool(self) -> ExecutorPool:
        return ExecutorPool(self._entry_point, self._config)

    @cached_property
    def _is_local(self) -> bool:
        # A Connect server may be on another machine, whatever its master.
        return self._config.has_local_master and not is_connect_session(self._entry_point)

    @cached_property
    def _local_resources(self) -> Resources:
        return self._config.compute_resources([describe_executor()])

    @property
    def resources(self) -> Resources:
        """On a cluster, those of the executors that were running at the last count."""
        if self._is_local:
            return self._local_resources
        resources = self._config.compute_resources(self._pool.executors or self._pool.count_executors())
        return replace(resources, request_executors=self._request_executors)

    def _request_executors(self, executor_count: int) -> Resources:
        self._pool.request_executors(executor_count)
        return self.resources

    def check_storage_access(self, job_directory: StoragePath, root: StoragePath) -> None:
        """Raise `SparkvecError` unless every executor can read and write `job_directory`, which is inside `root`."""
        if self._is_local:
            return
        (job_directory / task_runner.DRIVER_ACCESS_CHECK).write_bytes(b"")
        for executor in self._pool.count_executors(job_directory):
            if executor.storage_error:
                raise SparkvecError(
                    f"The executor on {executor.host} cannot use {root} ({redact_secrets(executor.storage_error)}). "
                    "Choose a directory that all machines share: a common mount, hdfs:// or an object store."
                )

    def check_shared_storage(self, job_directory: StoragePath, root: StoragePath) -> None:
        """This precedes the first pass over the corpus, so it also checks that an executor's workers fit in memory."""
        self._config.check_worker_memory()  # before any job, which the cluster manager might kill
        self.check_storage_access(job_directory, root)
        resources = self.resources
        check_worker_memory(resources.worker_count, resources.memory_bytes, resources.memory_setting)

    def limit_memory(self, max_memory_bytes: int | None) -> SparkBackend:
        """Each task has a process of its own."""
        return self

    def _count_tasks(self, call_count: int) -> int:
        """A task costs Spark tens of milliseconds, so each makes several calls.

        A cluster gets extra tasks, to balance its load, and enough for the executors that may still start.
        """
        resources = self.resources
        if resources.is_local:
            return min(call_count, resources.slot_count)
        executor_count = max(resources.executor_count, self._config.executor_limit or 0)
        return min(call_count, TASKS_PER_SLOT * resources.worker_count * executor_count)

    def map_tasks[R](
        self, function: Callable[..., R], task_arguments: Sequence[tuple[Any, ...]], thread_count: int = 1
    ) -> list[R]:
        if not task_arguments:
            return []
        resources, task_count = self.resources, self._count_tasks(len(task_arguments))
        core_count = min(thread_count, resources.cores_per_executor)  # Spark would wait indefinitely for more
        profile = permit_count = None
        if not resources.is_local and core_count > self._config.task_cpus:
            if not self._config.has_dynamic_allocation:
                profile = self._get_resource_profile(core_count)
            else:
                # Dynamic allocation would start separate executors for a profile. Without one, Spark spreads the
                # tasks evenly over the executors, so first replace any that were released or lost since the last job.
                permit_count = resources.cores_per_executor // core_count
                if (executor_count := min(task_count, resources.executor_count)) > 1:
                    self._request_executors(executor_count)
        calls = [pickle.dumps(arguments) for arguments in task_arguments]
        task = partial(task_runner.run_calls, pickle.dumps(function), calls, task_count, permit_count)
        return _order_results(run_tasks(self._entry_point, task, task_count, profile))

    def map_partitions[R](
        self, function: PartitionFunction[R], dataframe: DataFrame, column_names: Sequence[str]
    ) -> list[R]:
        """Call `function` on each partition of `dataframe`, with its columns renamed to `column_names`."""
        task = partial(task_runner.run_partition, function, column_names)
        return _order_results(collect_results(lambda: dataframe.mapInArrow(task, RESULT_SCHEMA)))

    def sort_events[R](self, files: Sequence[StoragePath], function: PartitionFunction[R]) -> list[R]:
        return event_sort.sort_by_bucket(self, get_file_sizes(files), function)

    def _get_resource_profile(self, core_count: int) -> Any:
        if core_count not in self._resource_profiles:
            with defer_interrupt():
                requests = TaskResourceRequests().cpus(core_count)
                self._resource_profiles[core_count] = ResourceProfileBuilder().require(requests).build
        return self._resource_profiles[core_count]


@contextmanager
def connect_spark(spark: SparkSession | None = None, master: str | None = None) -> Iterator[SparkBackend]:
    """Use the given or active session, and leave it running; or else start Spark on `master`, and stop it."""
    with ExitStack() as stack:
        yield SparkBackend(lambda: spark or get_active_session() or stack.enter_context(start_spark(master)))
