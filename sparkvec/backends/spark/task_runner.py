"""The executor's side of the Spark backend."""

import gc
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import pyarrow as pa

from sparkvec.backends.machine import release_memory
from sparkvec.backends.protocol import PartitionFunction
from sparkvec.backends.spark.executor import ExecutorInfo, acquire_executor_permit, describe_executor
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath, generate_unique_path

DRIVER_ACCESS_CHECK = "driver_access_check"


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
    return (_serialize_result(capture_error(task, index)) for index in read_task_indices(batches))


def capture_error[R](function: Callable[..., R], *arguments: Any) -> R | SparkvecError:
    """Return a `SparkvecError` as the result: a retry would not help, and Spark would wrap it in a stack trace."""
    try:
        return function(*arguments)
    except SparkvecError as error:
        return error
    finally:
        release_memory()  # the worker stays alive between jobs


def run_calls(
    pickled_function: bytes, calls: Sequence[bytes], task_count: int, permit_count: int | None, task_index: int
) -> list[Any]:
    """Task t makes the calls t, t + task_count, … With `permit_count`, an executor runs that many tasks at a time."""
    function = pickle.loads(pickled_function)
    with acquire_executor_permit(permit_count) if permit_count else nullcontext():
        results = [function(*pickle.loads(call)) for call in calls[task_index::task_count]]
    _freeze_heap()
    return results


def run_partition(function: PartitionFunction[Any], column_names: list[str], batches: Iterator[Any]) -> Iterator[Any]:
    """Call `function` on a DataFrame's partition, with its columns renamed to `column_names`."""
    named_batches = (batch.rename_columns(column_names) for batch in batches if batch.num_rows)
    yield _serialize_result(capture_error(function, named_batches))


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
