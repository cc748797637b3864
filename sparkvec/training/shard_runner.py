"""Where tasks over a model's parameter shards run, and how many shards each may hold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.backends.machine import release_memory
from sparkvec.backends.protocol import Backend
from sparkvec.training.planner import WORKER_BYTES
from sparkvec.training.trainer import TrainingContext

# The driver processes a model up to these sizes itself, in about the time that Spark needs to schedule the jobs.
MAX_LOCAL_DRIVER_BYTES = 256 << 20
MAX_CLUSTER_DRIVER_BYTES = 32 << 20
MIN_CHUNK_BYTES = 64 << 20  # `WORKER_BYTES` includes corpus buffers, which these tasks do not have
MAX_PARALLEL_CHUNK_COUNT = 8  # unless memory needs more, since each chunk may read all of another matrix


@dataclass(frozen=True)
class ShardRunner:
    """A chunk is a range of shards whose rows one task holds at once."""

    backend: Backend
    chunk_bytes: int

    @classmethod
    def from_context(cls, context: TrainingContext, row_count: int) -> Self:
        """For tasks that read `row_count` rows in all. An executor's tasks share the memory of one replica."""
        backend = context.backend
        is_local = backend.resources.is_local and context.job_root.is_local
        if 4 * row_count * context.settings.dim <= (MAX_LOCAL_DRIVER_BYTES if is_local else MAX_CLUSTER_DRIVER_BYTES):
            backend = InProcessBackend()
        concurrent_task_count = max(1, backend.resources.slot_count // backend.resources.executor_count)
        task_bytes = (context.plan.memory_bytes - WORKER_BYTES) // concurrent_task_count
        return cls(backend, max(task_bytes // 2, MIN_CHUNK_BYTES))  # the other half is for the shards in transit

    def map_shards[R](self, task: Callable[[int], R], shard_count: int) -> list[R]:
        """Return `task(shard_index)` for each shard."""
        return self.backend.map_tasks(task, [(index,) for index in range(shard_count)])

    def map_chunks[R](self, task: Callable[[range], list[R]], shard_sizes: Iterable[int]) -> list[R]:
        """Concatenate `task(shard_indices)` over chunks of shards, which take `shard_sizes` bytes each."""
        sizes = list(shard_sizes)
        max_shards_per_chunk = max(1, self.chunk_bytes // max([1, *sizes]))
        parallel_count = min(self.backend.resources.slot_count, MAX_PARALLEL_CHUNK_COUNT, len(sizes))
        chunk_count = max(-(-len(sizes) // max_shards_per_chunk), parallel_count)
        starts = [len(sizes) * index // chunk_count for index in range(chunk_count)]
        chunks = [(range(start, stop),) for start, stop in pairwise([*starts, len(sizes)])]
        release_memory()  # on one machine, the tasks may share this process with what the previous stage freed
        chunk_results = self.backend.map_tasks(task, chunks)
        release_memory()
        return [result for results in chunk_results for result in results]
