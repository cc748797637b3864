"""Running Spark jobs so that Ctrl-C cancels them, and so that a failure is reported in one message."""

import itertools
import pickle
import re
import signal
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Self

from pyspark import SparkContext, inheritable_thread_target
from pyspark.resource import ResourceProfile, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import BinaryType, StructField, StructType

from sparkvec.backends.spark import private_api
from sparkvec.backends.spark.task_runner import capture_error, iter_result_batches
from sparkvec.errors import SparkvecError
from sparkvec.storage.uris import redact_secrets

RESULT_SCHEMA = StructType([StructField("result", BinaryType())])
_POLL_INTERVAL_SECONDS = 0.2
_TASK_EXIT_TIMEOUT_SECONDS = 60
# Spark checks for a cancelled task every 2 s, and kills its worker spark.python.task.killTimeout (2 s) later.
_CONNECT_TASK_EXIT_SECONDS = 4.5
_USER_ERROR_PATTERN = re.compile(r"sparkvec\.errors\.SparkvecError: (.*?)(?: SQLSTATE|$)", re.MULTILINE)
_ENVIRONMENT_PATTERN = re.compile(
    r"No module named '(sparkvec|numba|numpy|pyarrow|hdfs_native)'|PYTHON_VERSION_MISMATCH"
)
_RESOURCE_PATTERN = re.compile(
    r"^(?:\w*OSError|\w*MemoryError|PermissionError|FileNotFoundError): .*|Python worker exited unexpectedly"
    r"|ExecutorLostFailure[^\n]*|No space left on device",
    re.MULTILINE,
)

type WaitCallback = Callable[[int], None]  # called each second with the elapsed seconds; it raises to cancel the job


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver Ctrl-C after the `with` block. Inside a Py4J call, it would corrupt the connection to the JVM."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    pending_signals: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: pending_signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending_signals:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _translate_spark_errors() -> Iterator[None]:
    """Raise `SparkvecError` for a job failure that the user can fix. Any other failure propagates."""
    try:
        yield
    except Exception as error:
        text = str(error)
        if match := _USER_ERROR_PATTERN.search(text):
            message = match[1]
        elif match := _ENVIRONMENT_PATTERN.search(text):
            message = (
                f"The executors' Python does not match the driver's ({match[0]}). Install sparkvec there or "
                "ship the environment with --archives, and point PYSPARK_PYTHON at it."
            )
        elif match := _RESOURCE_PATTERN.search(text):
            message = f"A Spark task failed: {match[0]}. Check memory and disk, then run the same command to resume."
        else:
            raise
        raise SparkvecError(redact_secrets(message)) from None


class JobRunner(ABC):
    """Submits jobs to a running Spark, either through a context or through a session."""

    def __init__(self, spark: SparkContext | SparkSession, context: SparkContext | None, conf: Any) -> None:
        self._spark: Any = spark
        self._context = context
        self._conf = conf
        self.is_connect = context is None

    @abstractmethod
    def get_session(self) -> SparkSession: ...

    @abstractmethod
    def run_tasks[R](
        self, task: Callable[[int], R], task_count: int, core_count: int = 0, on_wait: WaitCallback | None = None
    ) -> list[R]:
        """Run one job, whose task t returns `task(t)`. A nonzero `core_count` overrides spark.task.cpus."""

    def get_version(self) -> str:
        return str(self._spark.version)

    def get_setting(self, name: str) -> str | None:
        with defer_interrupt():
            value: str | None = self._conf.get(name, None)
        return value

    def stop_spark(self) -> None:
        private_api.detach_accumulator_server()
        self._spark.stop()

    def _inherit_job_properties[R](self, target: Callable[[], R]) -> Callable[[], R]:
        """Wrap `target` so that, on another thread, it has this thread's job group and tags."""
        return target

    def collect_results(self, action: Callable[[], list[Any]], on_wait: WaitCallback | None = None) -> list[Any]:
        """Run `action` on another thread, so that this one can receive Ctrl-C and cancel the job.

        `action` returns the tasks' results in partition order. The first error from `capture_error` is raised.
        """
        tag = f"sparkvec-{uuid.uuid4().hex}"
        # On a classic session, `addTag` would make the session unserializable, which breaks MLlib's fitted classifiers.
        add_tag = self._context.addJobTag if self._context else self._spark.addTag

        def run_tagged_action() -> list[Any]:
            add_tag(tag)
            return action()

        with ThreadPoolExecutor(1) as pool, _translate_spark_errors():
            future = pool.submit(self._inherit_job_properties(run_tagged_action))
            try:
                for elapsed_seconds in itertools.count(1):
                    if wait([future], 1).done:
                        break
                    if on_wait:
                        on_wait(elapsed_seconds)
            except BaseException:
                self._cancel_action(tag, future)
                raise
            results = future.result()
        for result in results:
            if isinstance(result, SparkvecError):
                raise result
        return results

    def _cancel_action(self, tag: str, future: Future[Any]) -> None:
        """Cancel the jobs with `tag`, and wait for their tasks, which could recreate files that the caller deletes."""
        cancel_jobs = self._context.cancelJobsWithTag if self._context else self._spark.interruptTag
        while not future.done():  # the job may not have been submitted yet
            cancel_jobs(tag)
            wait([future], _POLL_INTERVAL_SECONDS)
        if not self._context:  # Spark Connect does not report the status of tasks
            time.sleep(_CONNECT_TASK_EXIT_SECONDS)
            return
        deadline = time.monotonic() + _TASK_EXIT_TIMEOUT_SECONDS
        while future.exception() and time.monotonic() < deadline and not _have_jobs_ended(self._context, tag):
            time.sleep(_POLL_INTERVAL_SECONDS)


def _have_jobs_ended(context: SparkContext, tag: str) -> bool:
    """Whether jobs with `tag` and all their tasks have ended. A cancelled task ends when Spark kills its worker."""
    with defer_interrupt():
        tracker = context.statusTracker()
        jobs = [job for job in map(tracker.getJobInfo, private_api.list_job_ids(context, tag)) if job]
        if not jobs or any(job.status == "RUNNING" for job in jobs):  # the tracker is updated asynchronously
            return False
        stages = [tracker.getStageInfo(stage_id) for job in jobs for stage_id in job.stageIds]
    return not any(stage and stage.numActiveTasks for stage in stages)


class RddJobRunner(JobRunner):
    """For a local Spark that sparkvec starts. A session and its first query take seconds longer than a context."""

    def __init__(self, context: SparkContext) -> None:
        with defer_interrupt():
            super().__init__(context, context, context.getConf())

    def get_session(self) -> SparkSession:
        return SparkSession(self._spark)

    def run_tasks[R](
        self, task: Callable[[int], R], task_count: int, core_count: int = 0, on_wait: WaitCallback | None = None
    ) -> list[R]:
        """A local master has no resource profiles, so `core_count` is ignored."""
        with defer_interrupt():
            results = self._spark.parallelize(range(task_count), task_count).map(partial(capture_error, task))
        return self.collect_results(results.collect, on_wait)

    def stop_spark(self) -> None:
        # If only the context were stopped, a session that was created on it would remain the active session.
        self._spark = private_api.get_instantiated_session() or self._spark
        super().stop_spark()


class DataFrameJobRunner(JobRunner):
    """For the caller's session, Spark Connect and clusters. RDD jobs would start a second set of Python workers."""

    def __init__(self, session: SparkSession) -> None:
        is_connect = type(session).__module__.startswith("pyspark.sql.connect")
        with defer_interrupt():
            super().__init__(session, None if is_connect else session.sparkContext, session.conf)
        self._session = session
        self._create_range = cache(session.range)
        self._create_profile = cache(_create_resource_profile)

    @classmethod
    def start_session(cls, settings: Mapping[str, str]) -> Self:
        return cls(SparkSession.builder.config(map=dict(settings)).getOrCreate())

    def get_session(self) -> SparkSession:
        return self._session

    def _inherit_job_properties[R](self, target: Callable[[], R]) -> Callable[[], R]:
        with defer_interrupt():
            wrapped_target: Callable[[], R] = inheritable_thread_target(self._session)(target)
        return wrapped_target

    def run_tasks[R](
        self, task: Callable[[int], R], task_count: int, core_count: int = 0, on_wait: WaitCallback | None = None
    ) -> list[R]:
        with defer_interrupt():
            indices = self._create_range(task_count, numPartitions=task_count)
            profile = self._create_profile(core_count) if core_count else None
        return self.map_batches(indices, partial(iter_result_batches, task), profile, on_wait)

    def map_batches(
        self,
        dataframe: DataFrame,
        function: Callable[..., Iterator[Any]],
        profile: ResourceProfile | None = None,
        on_wait: WaitCallback | None = None,
    ) -> list[Any]:
        """Call `function` on the batches of each partition. It yields pickled results, with `RESULT_SCHEMA`."""
        with defer_interrupt():
            job = dataframe.mapInArrow(function, RESULT_SCHEMA, profile=profile)
        return self.collect_results(lambda: [pickle.loads(row[0]) for row in job.collect()], on_wait)


def _create_resource_profile(core_count: int) -> ResourceProfile:
    return ResourceProfileBuilder().require(TaskResourceRequests().cpus(core_count)).build
