"""The executor's side of the Spark backend."""

import gc
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

import pyarrow as pa
lazy from pyspark import TaskContext

from sparkvec.backends.machine import release_memory
from sparkvec.backends.protocol import PartitionFunction
from sparkvec.backends.spark.executor import ExecutorInfo, acquire_executor_permit, describe_executor
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath, generate_unique_path

DRIVER_ACCESS_CHECK = "driver_access_check"
_ERROR_INDEX = -1  # sorts before the index of every result


@cache
def _freeze_heap() -> None:
    """Spark collects garbage after each task. Excluding the imported libraries saves 50 ms every time."""
    gc.freeze()


def _serialize_result(value: Any) -> pa.RecordBatch:
    return pa.record_batch({"result": pa.array([pickle.dumps(value)], pa.binary())})


def read_task_indices(batches: Iterator[Any]) -> list[int]:
    """A task's partition of a `spark.range`."""
    return [index for batch in batches for index in batch.column(0).to_pylist()]


def iter_result_batches(task: Callable[[int], Any], batches: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    """The result of `task` for each index in a partition of a `spark.range`."""
    return (_serialize_result(task(index)) for index in read_task_indices(batches))


def run_calls(
    function: bytes, calls: Sequence[bytes], task_count: int, permit_count: int | None, task_index: int
) -> list[tuple[int, Any]]:
    """Task t makes the calls t, t + task_count, … and returns (index, result) for each.

    With `permit_count`, at most that many tasks run at once on one executor.
    A `SparkvecError` is returned as a result: a retry would not help, and Spark would wrap it in a stack trace.
    """
    results = []
    try:
        task = pickle.loads(function)
        with acquire_executor_permit(permit_count) if permit_count else nullcontext():
            for call_index in range(task_index, len(calls), task_count):
                results.append((call_index, task(*pickle.loads(calls[call_index]))))
    except SparkvecError as error:
        results.append((_ERROR_INDEX, error))
    _freeze_heap()
    release_memory()  # the worker stays alive between jobs
    return results


def run_partition(
    function: PartitionFunction[Any], column_names: Sequence[str], batches: Iterator[Any]
) -> Iterator[Any]:
    """Like `run_calls`, for one call on a DataFrame's partition."""
    context = TaskContext.get()
    assert context
    try:
        named_batches = (batch.rename_columns(list(column_names)) for batch in batches if batch.num_rows)
        result = (context.partitionId(), function(named_batches))
    except SparkvecError as error:
        result = (_ERROR_INDEX, error)
    release_memory()
    yield _serialize_result([result])


def order_results(task_results: Iterable[list[tuple[int, Any]]]) -> list[Any]:
    """On the driver, order the (index, result) pairs of all tasks, or raise an error that a task returned."""
    results = [result for _, result in sorted(chain.from_iterable(task_results), key=itemgetter(0))]
    if results and isinstance(results[0], SparkvecError):
        raise results[0]
    return results


def probe_executor(pickled_directory: bytes, job_start_time: float, hold_seconds: float, _: int) -> ExecutorInfo:
    """Describe this executor, and check that it can read the driver's file in a directory and write there.

    The task occupies its slot until `hold_seconds` after `job_start_time`.
    """
    storage_error = None
    try:
        directory: StoragePath | None = pickle.loads(pickled_directory)  # connects to the file system
        if directory is not None:
            (directory / DRIVER_ACCESS_CHECK).read_bytes()
            generate_unique_path(directory).write_bytes(b"")
    except (OSError, pa.ArrowException, SparkvecError) as error:
        storage_error = str(error)
    time.sleep(min(hold_seconds, max(0, job_start_time + hold_seconds - time.time())))  # the clocks may differ
    return describe_executor(storage_error)
