"""Choosing replicas, rounds and threads from a model's estimates of time and memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from sparkvec.backends.protocol import Resources
from sparkvec.backends.worker_memory import (
    BUSY_WORKER_BYTES,
    IDLE_WORKER_FRACTION,
    format_byte_size,
    suggest_memory_remedy,
)
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus
from sparkvec.corpus.encoding import Shard
from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float64Array, Int64Array

# Shared by the cost models; docs/cluster.md gives the measurements. Plans need them only within a factor of two.
WORKER_BYTES = 500 << 20  # a Python worker with its libraries and two corpus buffers
ROW_SECONDS = 2.4e-10  # one thread, for each float of each row that a step fetches
JOB_SECONDS = 0.15
MIN_CHECKPOINT_INTERVAL_SECONDS = 20
MAX_SCALING_THREAD_COUNT = 16  # of one replica; each further thread is assumed to add half a core
DRIVER_BYTES_PER_WORD = 60  # the counts and the tables, during training
EXTRA_DRIVER_BYTES_PER_WORD = 120  # for a warm start, and again for subwords
MAX_LOCAL_MEMORY_FRACTION = 0.75  # that working sets are sized for; the page cache and other programs need the rest
EXTRA_REPLICA_BYTES = 300 << 20  # the buffers of each further replica in the same process


class CountHistogram(NamedTuple):
    """The words, in bins of similar count."""

    mean_counts: Float64Array
    word_counts: Float64Array

    @classmethod
    def from_counts(cls, counts: Int64Array) -> CountHistogram:
        counts, word_counts = np.unique(counts[counts > 0], return_counts=True)
        _, bins = np.unique((8 * np.log2(counts)).astype(np.int64), return_inverse=True)
        bin_word_counts = np.bincount(bins, word_counts)
        return cls(np.bincount(bins, counts * word_counts) / bin_word_counts, bin_word_counts)

    def estimate_distinct_words(self, corpus_fraction: float) -> float:
        """In a random sample of the tokens. Clustered occurrences give fewer."""
        return float(self.word_counts @ (1 - (1 - min(corpus_fraction, 1)) ** self.mean_counts))


class Workload(NamedTuple):
    vocabulary_size: int
    token_count: int  # of words in the vocabulary
    block_count: int
    is_local_storage: bool  # whether the run directory is on a local or mounted disk
    histogram: CountHistogram

    @property
    def bytes_per_second(self) -> float:
        """The throughput of one thread's reads and writes."""
        return 3e8 if self.is_local_storage else 2e8


class Placement(NamedTuple):
    replica_count: int
    thread_count: int  # for each replica
    wave_count: int  # replicas that run one after another on the same cores
    slot_count: int
    is_epoch_aligned: bool = False
    has_working_sets: bool | None = None  # None leaves it to the cost model
    max_model_bytes: float = math.inf  # that a replica should use beyond WORKER_BYTES


@dataclass(frozen=True)
class Plan:
    """Replicas and rounds decide the result, so a checkpoint fixes them. The rest follows the cluster."""

    replica_count: int
    round_count: int
    thread_count: int
    memory_bytes: int  # of one replica
    storage_bytes: int = 0  # the peak in the run directory
    seconds: float = 0.0
    exchange_seconds: float = 0.0  # the part of `seconds` outside the kernels
    task_bytes: int = BUSY_WORKER_BYTES  # the peak of a worker in any task other than training
    executor_memory_bytes: int = 0  # the peak of all the Python workers of one executor, in any stage
    process_bytes: int = 0  # the peak of a training process
    is_epoch_aligned: bool = False  # every epoch ends where a round does
    has_working_sets: bool = False  # a replica holds only the rows that its partition of a round uses
    working_set_fraction: float = 1.0  # of the model's rows, expected in the longest round
    max_generation_count: int = 1  # of files for one parameter shard, before they are compacted

    def __str__(self) -> str:
        return (
            f"replicas: {self.replica_count}\nthreads: {self.thread_count} a replica\nrounds: {self.round_count}\n"
            f"memory: {format_byte_size(self.memory_bytes)} a replica, "
            f"{format_byte_size(self.executor_memory_bytes)} an executor\n"
            f"working set: {self.working_set_fraction:.0%} of the model\n"
            f"storage: {format_byte_size(self.storage_bytes)}\ntraining time: about {self.seconds:,.0f} s"
        )


class CostModel(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def workload(self) -> Workload: ...

    def list_replica_counts(self, resources: Resources) -> Iterable[int]:
        """The candidates, which respect `settings.replicas`."""

    def estimate_plan(self, placement: Placement) -> Plan: ...

    def explain_memory(self, plan: Plan) -> str:
        """For an error, why `plan` cannot need less memory, or an empty string."""


def describe_workload(corpus: Corpus, shards: Sequence[Shard]) -> Workload:
    counts = corpus.read_counts()
    block_count = sum(shard.block_count for shard in shards)
    histogram = CountHistogram.from_counts(counts)
    return Workload(len(counts), int(counts.sum()), block_count, corpus.writer.root.is_local, histogram)


def partition_model_rows(vocabulary_size: int, dim: int, has_working_sets: bool = False) -> list[slice]:
    """Equal parameter shards of about 8 MB for each matrix: the unit of merging and of the saved vectors.

    With working sets a round opens many files for each shard, so shards grow to 32 MB before there are over 64.
    """
    shard_count = -(-vocabulary_size * dim // 2**21)
    if has_working_sets:
        shard_count = max(min(shard_count, 64), shard_count // 4)
    shard_count = min(shard_count, 512, vocabulary_size)
    starts = [vocabulary_size * index // shard_count for index in range(shard_count + 1)]
    return list(map(slice, starts, starts[1:], strict=False))


def count_max_replicas_per_executor(resources: Resources) -> int:
    """Beyond this many, more replicas only save memory."""
    return -(-resources.cores_per_executor // MAX_SCALING_THREAD_COUNT)


def compute_max_round_count(compute_seconds: float, exchange_seconds: float) -> int:
    """The most rounds for which exchange stays under a twentieth of the compute time."""
    return int(compute_seconds / max(MIN_CHECKPOINT_INTERVAL_SECONDS, 20 * exchange_seconds))


class _RoundLayout(NamedTuple):
    is_epoch_aligned: bool
    has_working_sets: bool | None


class _Candidate(NamedTuple):
    plan: Plan
    concurrent_replica_count: int  # on one executor
    fits_max_memory: bool


def _estimate_idle_bytes(task_bytes: int, concurrent_replica_count: int, worker_count: int) -> int:
    return max(0, worker_count - concurrent_replica_count) * int(IDLE_WORKER_FRACTION * task_bytes)


def _estimate_executor_bytes(plan: Plan, concurrent_replica_count: int, worker_count: int) -> int:
    """The larger of training, when the other workers are idle, and the stages that run a task in every slot."""
    idle_bytes = _estimate_idle_bytes(plan.task_bytes, concurrent_replica_count, worker_count)
    return max(concurrent_replica_count * plan.memory_bytes + idle_bytes, worker_count * plan.task_bytes)


def _estimate_driver_bytes(settings: Settings, vocabulary_size: int) -> int:
    extra_bytes = sum(EXTRA_DRIVER_BYTES_PER_WORD for is_enabled in (settings.init, settings.subwords) if is_enabled)
    return (DRIVER_BYTES_PER_WORD + extra_bytes) * vocabulary_size


def check_max_memory(settings: Settings) -> None:
    """Reject a `max_memory` that no command can meet, before the corpus is read."""
    if settings.max_memory_bytes and settings.max_memory_bytes <= WORKER_BYTES:
        raise SparkvecError(
            f"--max-memory is {settings.max_memory}, but a process needs {format_byte_size(WORKER_BYTES)} for its "
            "libraries and buffers, besides the model. Raise it, for example to 1g."
        )


def _compute_row_limit(settings: Settings, overhead_bytes: int, replica_count: int) -> float:
    """What `max_memory` leaves for the rows of each of `replica_count` replicas in one process."""
    return (settings.max_memory_bytes - overhead_bytes) / replica_count if settings.max_memory_bytes else math.inf


def _build_candidate(
    cost_model: CostModel, resources: Resources, replica_count: int, layout: _RoundLayout
) -> _Candidate:
    settings = cost_model.settings
    core_count = resources.cores_per_executor
    replicas_per_executor = -(-replica_count // resources.executor_count)
    capacity = max(1, resources.slot_count // resources.executor_count)
    thread_count = settings.threads or max(1, core_count // min(replicas_per_executor, capacity))
    if not resources.is_local:  # Spark may put as many replicas on one executor as its cores allow
        capacity = min(capacity, max(1, core_count // thread_count))
    concurrent_replica_count = min(replica_count, capacity)
    wave_count = -(-replicas_per_executor // concurrent_replica_count)

    driver_bytes = 0
    replicas_per_process = 1
    available_bytes: float = resources.memory_bytes
    if resources.is_local:  # one process may hold the driver and every running replica
        driver_bytes = _estimate_driver_bytes(settings, cost_model.workload.vocabulary_size)
        replicas_per_process = concurrent_replica_count
        available_bytes = MAX_LOCAL_MEMORY_FRACTION * resources.memory_bytes - driver_bytes
    available_bytes -= _estimate_idle_bytes(BUSY_WORKER_BYTES, concurrent_replica_count, resources.worker_count)
    overhead_bytes = driver_bytes + WORKER_BYTES + (replicas_per_process - 1) * EXTRA_REPLICA_BYTES
    explicit_limit = _compute_row_limit(settings, overhead_bytes, replicas_per_process)
    max_model_bytes = min(available_bytes / concurrent_replica_count - WORKER_BYTES, explicit_limit)

    placement = Placement(replica_count, thread_count, wave_count, resources.slot_count, *layout, max_model_bytes)
    plan = cost_model.estimate_plan(placement)
    plan = replace(
        plan,
        executor_memory_bytes=_estimate_executor_bytes(plan, concurrent_replica_count, resources.worker_count),
        process_bytes=overhead_bytes + replicas_per_process * (plan.memory_bytes - WORKER_BYTES),
        is_epoch_aligned=layout.is_epoch_aligned,
    )
    return _Candidate(plan, concurrent_replica_count, plan.memory_bytes - WORKER_BYTES <= explicit_limit)


def _build_memory_error(cost_model: CostModel, resources: Resources, candidate: _Candidate) -> SparkvecError:
    plan, concurrent_replica_count, _ = candidate
    settings = cost_model.settings
    if plan.executor_memory_bytes <= resources.memory_bytes:
        process_size = format_byte_size(plan.process_bytes)
        need = f"{process_size} in a process, but --max-memory is {settings.max_memory}. Raise that"
    else:
        idle_worker_count = resources.worker_count - concurrent_replica_count
        idle_workers = f" and {idle_worker_count} other Python worker(s)" if idle_worker_count > 0 else ""
        need = (
            f"{format_byte_size(plan.executor_memory_bytes)} outside the JVM for {concurrent_replica_count} "
            f"replica(s){idle_workers} on an executor, which has {format_byte_size(resources.memory_bytes)}. "
            f"{suggest_memory_remedy(plan.executor_memory_bytes, resources.memory_setting)}"
        )
    explanation = cost_model.explain_memory(plan)
    return SparkvecError(
        f"The model does not fit in memory: {cost_model.workload.vocabulary_size:,} words at dim {settings.dim} need "
        f"{need}, lower --dim or --max-vocab, or raise --min-count.{explanation and ' '}{explanation}"
    )


def _select_candidate(cost_model: CostModel, resources: Resources, layout: _RoundLayout) -> _Candidate:
    replica_counts = cost_model.list_replica_counts(resources)
    candidates = [_build_candidate(cost_model, resources, count, layout) for count in replica_counts]
    feasible_candidates = [
        candidate
        for candidate in candidates
        if candidate.fits_max_memory and candidate.plan.executor_memory_bytes <= resources.memory_bytes
    ]
    if not feasible_candidates:
        smallest_candidate = min(candidates, key=lambda candidate: candidate.plan.executor_memory_bytes)
        raise _build_memory_error(cost_model, resources, smallest_candidate)
    max_replica_count = resources.executor_count * count_max_replicas_per_executor(resources)
    return min(
        feasible_candidates,
        key=lambda candidate: (candidate.plan.replica_count > max_replica_count, candidate.plan.seconds),
    )


def make_plan(
    cost_model: CostModel, resources: Resources, is_epoch_aligned: bool = False, has_working_sets: bool | None = None
) -> Plan:
    """The fastest plan that fits in memory. If none fits, the error names the settings that would help.

    If more executors than are running would be faster, this requests them, and plans for those that are granted.
    A resumed run passes the `has_working_sets` of its checkpoint.
    """
    layout = _RoundLayout(is_epoch_aligned, has_working_sets)
    if resources.request_executors:
        executor_count = max(resources.executor_count, resources.max_executor_count)
        slot_count = executor_count * resources.slot_count // resources.executor_count
        max_resources = replace(resources, executor_count=executor_count, slot_count=slot_count)
        replica_count = _select_candidate(cost_model, max_resources, layout).plan.replica_count
        if min(replica_count, executor_count) > 1:
            resources = resources.request_executors(min(replica_count, executor_count))
    return _select_candidate(cost_model, resources, layout).plan
