"""Counting the executors that an application has, and waiting for those that a plan needs."""

import logging
import math
import pickle
import time
from functools import partial

from sparkvec.backends.spark import task_runner
from sparkvec.backends.spark.executor import ExecutorInfo
from sparkvec.backends.spark.jobs import JobRunner
from sparkvec.backends.spark.resources import ClusterConfig
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

FIRST_EXECUTOR_TIMEOUT_SETTING = "spark.sparkvec.executorTimeout"
WARNING_INTERVAL_SECONDS = 60
_INITIAL_PROBE_TASK_COUNT = 8
# While executors are requested, each probe task occupies its slot for a time that doubles between these bounds.
_MIN_HOLD_SECONDS = 3
_MAX_HOLD_SECONDS = 12

log = logging.getLogger(__name__)


class ExecutorPool:
    """It runs jobs whose tasks report their executor, since Spark Connect has no API that lists executors.

    Spark gives each executor one task of a job before it gives any a second, so n tasks find up to n executors.
    """

    def __init__(self, job_runner: JobRunner, config: ClusterConfig) -> None:
        config.check_schedulable()
        self._job_runner = job_runner
        self._config = config
        self.executors: list[ExecutorInfo] = []  # as of the last count

    def _report_waiting(self, elapsed_seconds: int) -> None:
        timeout_seconds = self._config.get_seconds(FIRST_EXECUTOR_TIMEOUT_SETTING, "30min")
        cause = (
            f"No executor has run a task after {elapsed_seconds} s. Either the cluster or its queue is full, or no "
            f"worker can hold an executor with {self._config.describe_request()}."
        )
        if elapsed_seconds >= timeout_seconds:
            raise SparkvecError(f"{cause} Request smaller executors, or raise {FIRST_EXECUTOR_TIMEOUT_SETTING}.")
        if elapsed_seconds % WARNING_INTERVAL_SECONDS == 0:
            log.warning("%s Still waiting.", cause)

    def _run_probe(self, task_count: int, directory: StoragePath | None = None, hold_seconds: float = 0) -> None:
        task = partial(task_runner.probe_executor, pickle.dumps(directory), time.time(), hold_seconds)
        reports = self._job_runner.run_tasks(task, task_count, on_wait=None if hold_seconds else self._report_waiting)
        # Of one executor's reports the last is kept, so those with an error go last.
        reports.sort(key=lambda report: report.storage_error is not None)
        self.executors = list({report.executor_id: report for report in reports}.values())

    def count_executors(self, directory: StoragePath | None = None) -> list[ExecutorInfo]:
        """Find the running executors. Each checks its access to `directory`."""
        limit = self._config.executor_limit or math.inf
        if not self.executors:  # the first job waits for an executor, and may run entirely on that one
            self._run_probe(1, directory)
            if limit == 1:
                return self.executors
        task_count = max(_INITIAL_PROBE_TASK_COUNT, 2 * len(self.executors))
        while True:
            self._run_probe(int(min(task_count, limit)), directory)
            if len(self.executors) < task_count:
                return self.executors
            task_count *= 4

    def request_executors(self, executor_count: int) -> None:
        """Wait until `executor_count` executors run, or until no new one has registered for a while.

        Dynamic allocation follows the number of pending tasks, so this keeps one pending for each missing slot.
        """
        self.count_executors()
        config = self._config
        executor_count = min(executor_count, config.executor_limit or 0)  # without a limit, Spark took every worker
        if len(self.executors) >= executor_count:
            return
        log.info("Waiting for %d executors; %d are running", executor_count, len(self.executors))
        timeout_seconds = config.get_seconds("spark.scheduler.maxRegisteredResourcesWaitingTime", "30s", "ms")
        slot_count = executor_count * config.compute_resources(self.executors).worker_count
        hold_seconds = _MIN_HOLD_SECONDS
        last_growth_time = time.monotonic()
        while len(self.executors) < executor_count and time.monotonic() - last_growth_time < timeout_seconds:
            previous_count = len(self.executors)
            self._run_probe(math.ceil(slot_count / config.allocation_ratio), hold_seconds=hold_seconds)
            hold_seconds = min(2 * hold_seconds, _MAX_HOLD_SECONDS)
            if len(self.executors) > previous_count:
                last_growth_time = time.monotonic()
        if len(self.executors) < executor_count:
            log.info("The cluster granted %d of %d executors", len(self.executors), executor_count)
