"""What the pipeline needs from the system that runs its tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from sparkvec.storage.paths import StoragePath

type PartitionFunction[R] = Callable[[Iterator[pa.RecordBatch]], R]  # its batches are never empty


@dataclass(frozen=True)
class Resources:
    is_local: bool  # one machine, whose tasks may start any number of threads
    slot_count: int  # tasks that can run concurrently
    executor_count: int  # that are running now
    cores_per_executor: int
    memory_bytes: int  # that the Python code of one executor may use
    memory_setting: str | None  # the setting that decides `memory_bytes`, unless the machine's size does
    worker_count: int = 0  # the Python workers of one executor of a cluster, which share `memory_bytes`
    max_executor_count: int = 0  # that the settings allow; the cluster may grant fewer
    # Waits for up to that many executors, and returns the resources that the cluster granted.
    request_executors: Callable[[int], Resources] | None = field(default=None, compare=False, repr=False)


class Backend(Protocol):
    """Tasks are picklable functions that read and write files, so the same task code runs on every backend."""

    start_seconds: float

    @property
    def resources(self) -> Resources: ...

    def check_shared_storage(self, job_directory: StoragePath, root: StoragePath) -> None:
        """Raise `SparkvecError` unless every task can read and write `job_directory`, which is inside `root`."""

    def limit_memory(self, max_memory_bytes: int | None) -> Backend:
        """This backend, with no more concurrent corpus tasks in one process than fit in `max_memory_bytes`."""

    def map_tasks[R](
        self, function: Callable[..., R], task_arguments: Sequence[tuple[Any, ...]], thread_count: int = 1
    ) -> list[R]:
        """Return `function(*arguments)` for each tuple, in order. Each call has `thread_count` cores reserved.

        A call may be repeated or abandoned, so it must write only to unique paths.
        """

    def sort_events[R](self, files: Sequence[StoragePath], function: PartitionFunction[R]) -> list[R]:
        """Call `function` on partitions of the rows of Arrow IPC files, which have `item`, `key` and `time`.

        The rows of one key are consecutive in one partition, ordered by `time`, then by any further columns. Tied
        rows keep their order in `files`, whatever their `item`. Temporary files may be left beside `files`.
        """


class DistributedTable(Protocol):
    """A table whose partitions only its own backend can read."""

    @property
    def schema(self) -> pa.Schema: ...

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        """Evaluate the table once, and return the result of `function` for each partition, in order."""
