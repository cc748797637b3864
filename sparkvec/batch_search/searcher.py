"""Running a search over many queries on a backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, pairwise
from typing import Any

lazy from threadpoolctl import threadpool_limits
lazy from tqdm import tqdm

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.backends.protocol import Backend
from sparkvec.backends.selection import BackendSelector, Session
from sparkvec.backends.spark.session import is_spark_submit
from sparkvec.batch_search.shared_value import SharedValue, call_shared_function
from sparkvec.run_directory.writer import RunWriter
from sparkvec.storage.paths import StoragePath

MAX_QUERIES_PER_TASK = 32_768


@dataclass(frozen=True)
class Searcher:
    """Runs the tasks of `sparkvec.batch_search.tasks`. A model reaches other processes through `job_directory`."""

    backend: Backend = field(default_factory=InProcessBackend)
    job_directory: StoragePath | None = None
    # In this process, run a task on each core. On a small model, BLAS's threads would idle between products.
    is_concurrent: bool = False

    def map_queries[T](self, task: Callable[[Any], T], queries: Any) -> list[T]:
        """Return `task(partition)` for each partition of the sliceable `queries`. `task` may hold a large model."""
        resources = self.backend.resources
        min_task_count = -(-len(queries) // MAX_QUERIES_PER_TASK)
        # Each task reads the whole model, and tasks in this process run one after another.
        is_sequential = isinstance(self.backend, InProcessBackend) and not self.is_concurrent
        slot_count = 1 if is_sequential else resources.slot_count
        task_count = min(max(min_task_count, slot_count), len(queries))
        boundaries = [len(queries) * index // task_count for index in range(task_count + 1)]
        task_arguments = [(queries[start:stop],) for start, stop in pairwise(boundaries)]
        function = partial(call_shared_function, SharedValue(task, self.job_directory))
        if self.is_concurrent:
            with threadpool_limits(1, "blas"):
                return self.backend.map_tasks(function, task_arguments)
        if not resources.is_local:
            return self.backend.map_tasks(function, task_arguments)
        # BLAS and faiss start a thread for each core that the process may use, so a task reserves them all.
        batches = list(batched(task_arguments, slot_count, strict=False))
        progress = tqdm(batches, "Searching", leave=False, disable=None) if len(batches) > 1 else batches
        thread_count = resources.cores_per_executor
        return [result for batch in progress for result in self.backend.map_tasks(function, batch, thread_count)]


@contextmanager
def open_searcher(spark: Session | None, master: str | None, run: RunWriter) -> Iterator[Searcher]:
    """Search on Spark if `spark` or `master` is given, or under spark-submit; else in this process.

    A session that is merely active is not used, since its executors may be unable to read the directory of `run`.
    """
    if spark is None and master is None and not is_spark_submit():
        yield Searcher()
        return
    with BackendSelector(spark, master) as backends:
        backend = backends.select_backend()
        job_directory = run.allocate_job_directory()
        backend.check_shared_storage(job_directory, run.root)
        yield Searcher(backend, job_directory)
