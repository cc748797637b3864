"""Running Spark jobs so that Ctrl-C cancels them."""

import itertools
import pickle
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from pyspark import SparkContext, inheritable_thread_target
from pyspark.resource import ResourceProfile
from pyspark.sql import DataFrame
from pyspark.sql.types import BinaryType, StructField, StructType

from sparkvec.backends.spark import task_runner
from sparkvec.backends.spark.errors import translate_spark_errors
from sparkvec.backends.spark.session import EntryPoint, is_connect_session

RESULT_SCHEMA = StructType([StructField("result", BinaryType())])
# Spark checks for a cancelled task every 2 s, and kills its worker spark.python.task.killTimeout (2 s) later.
_WORKER_EXIT_SECONDS = 4.5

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


def run_action[R](spark: EntryPoint, action: Callable[[], R], on_wait: WaitCallback | None = None) -> R:
    """Run `action` on another thread, so that this one can receive Ctrl-C and cancel the job."""
    tag = f"sparkvec-{uuid.uuid4().hex}"
    owner: Any = spark if isinstance(spark, SparkContext) or is_connect_session(spark) else spark.sparkContext
    # On a classic session, `addTag` would make the session unserializable, which breaks MLlib's fitted classifiers.
    add_tag = owner.addTag if is_connect_session(spark) else owner.addJobTag
    cancel_jobs = owner.interruptTag if is_connect_session(spark) else owner.cancelJobsWithTag

    def run_tagged_action() -> R:
        add_tag(tag)
        return action()

    target: Callable[[], R] = run_tagged_action
    if not isinstance(spark, SparkContext):  # only a session can be the caller's, with a job group to keep
        with defer_interrupt():
            target = inheritable_thread_target(spark)(target)
    with ThreadPoolExecutor(1) as pool, translate_spark_errors():
        future = pool.submit(target)
        try:
            for elapsed_seconds in itertools.count(1):
                if wait([future], 1).done:
                    break
                if on_wait:
                    on_wait(elapsed_seconds)
        except BaseException:
            while not future.done():  # the job may not have been submitted yet
                cancel_jobs(tag)
                wait([future], 0.2)
            time.sleep(_WORKER_EXIT_SECONDS)  # until then, workers may recreate a directory that the caller deletes
            raise
        result: R = future.result()
    return result


def collect_results(build_job: Callable[[], DataFrame], on_wait: WaitCallback | None = None) -> list[Any]:
    """Run a job whose rows have `RESULT_SCHEMA`, and unpickle them."""
    with defer_interrupt():
        job = build_job()
    return [pickle.loads(row[0]) for row in run_action(job.sparkSession, job.collect, on_wait)]


def run_tasks[R](
    spark: EntryPoint,
    task: Callable[[int], R],
    task_count: int,
    profile: ResourceProfile | None = None,
    on_wait: WaitCallback | None = None,
) -> list[R]:
    """Run one job, whose task t returns `task(t)`. A context has a local master, which takes no `profile`."""
    if isinstance(spark, SparkContext):
        return run_action(spark, lambda: spark.parallelize(range(task_count), task_count).map(task).collect(), on_wait)
    function = partial(task_runner.iter_result_batches, task)
    return collect_results(
        lambda: spark.range(task_count, numPartitions=task_count).mapInArrow(function, RESULT_SCHEMA, profile=profile),
        on_wait,
    )
