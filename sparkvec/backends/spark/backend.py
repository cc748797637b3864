"""Running tasks on Spark."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

lazy from pyspark.sql import SparkSession

from sparkvec.backends import event_sort
from sparkvec.backends.protocol import PartitionFunction, Resources
from sparkvec.backends.shuffle import get_file_sizes
from sparkvec.backends.spark import task_runner
from sparkvec.backends.spark.executor import describe_executor
from sparkvec.backends.spark.resources import ClusterConfig
from sparkvec.backends.spark.session import check_spark_version, get_active_session, start_spark
from sparkvec.backends.worker_memory import check_worker_memory
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.uris import redact_secrets
lazy from sparkvec.backends.spark.executor_pool import ExecutorPool
lazy from sparkvec.backends.spark.jobs import DataFrameJobRunner, JobRunner

TASKS_PER_SLOT = 4

log = logging.getLogger(__name__)


class SparkBackend:
    """Spark starts on first use. Create one with `connect_spark`."""

    def __init__(self, start_job_runner: Callable[[], JobRunner]) -> None:
        self._start_job_runner = start_job_runner
        self.start_seconds = 0.0

    @cached_property
    def job_runner(self) -> JobRunner:
        start_time = time.perf_counter()
        job_runner = self._start_job_runner()
        self.start_seconds = time.perf_counter() - start_time
        log.info("Backend: Spark, on %s", redact_secrets(job_runner.get_setting("spark.master") or "Spark Connect"))
        check_spark_version(job_runner.get_version(), "the session")
        return job_runner

    @cached_property
    def _config(self) -> ClusterConfig:
        return ClusterConfig(cache(self.job_runner.get_setting))

    @cached_property
    def _pool(self) -> ExecutorPool:
        return ExecutorPool(self.job_runner, self._config)

    @cached_property
    def _is_local(self) -> bool:
        # A Connect server may be on another machine, whatever its master.
        return self._config.has_local_master and not self.job_runner.is_connect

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
        """The number of Spark tasks for `call_count` calls. A task costs tens of milliseconds.

        Each task therefore makes several calls. A cluster gets extra tasks, to balance its load, and enough for the
        executors that may still start.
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
        resources = self.resources
        task_count = self._count_tasks(len(task_arguments))
        core_count = min(thread_count, resources.cores_per_executor)  # Spark would wait indefinitely for more
        permit_count = None
        if resources.is_local or core_count <= self._config.task_cpus:
            core_count = 0
        elif self._config.has_dynamic_allocation:
            # Dynamic allocation would start separate executors for a resource profile, so permits reserve the cores.
            permit_count = resources.cores_per_executor // core_count
            core_count = 0
            # Spark spreads the tasks evenly over the executors, so first replace any that were released or lost.
            if (executor_count := min(task_count, resources.executor_count)) > 1:
                self._request_executors(executor_count)
        calls = [pickle.dumps(arguments) for arguments in task_arguments]
        task = partial(task_runner.run_calls, pickle.dumps(function), calls, task_count, permit_count)
        task_results = self.job_runner.run_tasks(task, task_count, core_count)
        return [task_results[index % task_count][index // task_count] for index in range(len(calls))]

    def sort_events[R](self, files: Sequence[StoragePath], function: PartitionFunction[R]) -> list[R]:
        return event_sort.sort_by_bucket(self, get_file_sizes(files), function)


@contextmanager
def connect_spark(spark: SparkSession | None = None, master: str | None = None) -> Iterator[SparkBackend]:
    """Use the given or active session, and leave it running; or else start Spark on `master`, and stop it."""
    with ExitStack() as stack:

        def start_job_runner() -> JobRunner:
            session = spark or get_active_session()
            return DataFrameJobRunner(session) if session else stack.enter_context(start_spark(master))

        yield SparkBackend(start_job_runner)
