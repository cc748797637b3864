"""The backend for one machine without a JVM: tasks run on threads, since Arrow and the kernels release the GIL."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from sparkvec.backends.cancellation import CANCELLATION_EVENT
from sparkvec.backends.machine import get_core_count, get_memory_bytes
from sparkvec.backends.protocol import PartitionFunction, Resources
from sparkvec.backends.shuffle import get_file_sizes
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.backends import event_sort

# benchmarks/corpus_memory.py measures these.
BASE_PROCESS_BYTES = 300 << 20
CORPUS_TASK_BYTES = 300 << 20


class InProcessBackend:
    start_seconds = 0.0

    def __init__(self, max_core_count: int | None = None) -> None:
        core_count = min(get_core_count(), max_core_count or get_core_count())
        self.resources = Resources(True, core_count, 1, core_count, get_memory_bytes(), None)

    def limit_memory(self, max_memory_bytes: int | None) -> InProcessBackend:
        memory_bytes = min(self.resources.memory_bytes, max_memory_bytes or self.resources.memory_bytes)
        task_count = max(1, (memory_bytes - BASE_PROCESS_BYTES) // CORPUS_TASK_BYTES)
        return self if task_count >= self.resources.slot_count else InProcessBackend(task_count)

    def check_shared_storage(self, job_directory: StoragePath, root: StoragePath) -> None:
        """Tasks run in this process, so they have the same access to storage."""

    def map_tasks[R](
        self, function: Callable[..., R], task_arguments: Sequence[tuple[Any, ...]], thread_count: int = 1
    ) -> list[R]:
        worker_count = max(1, self.resources.slot_count // thread_count)
        cancellation_event = threading.Event()
        with ThreadPoolExecutor(worker_count, "sparkvec", CANCELLATION_EVENT.set, (cancellation_event,)) as pool:
            try:
                futures = [pool.submit(function, *arguments) for arguments in task_arguments]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                cancellation_event.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def sort_events[R](self, files: Sequence[StoragePath], function: PartitionFunction[R]) -> list[R]:
        file_sizes = get_file_sizes(files)
        if sum(file_sizes.values()) <= event_sort.MAX_IN_MEMORY_BYTES:
            return event_sort.sort_in_memory(self, files, function)
        return event_sort.sort_by_bucket(self, file_sizes, function)
