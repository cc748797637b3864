"""The time, memory and storage of GloVe. docs/cluster.md gives the measurements."""

from collections.abc import Iterable
from dataclasses import dataclass

from sparkvec.backends.protocol import Resources
from sparkvec.config import Settings
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, TOKENS_PER_BLOCK, get_row_stride
from sparkvec.training.planner import (
    JOB_SECONDS,
    ROW_SECONDS,
    WORKER_BYTES,
    Placement,
    Plan,
    Workload,
    compute_max_round_count,
)

MAX_PLANNED_REPLICA_COUNT = 256


@dataclass(frozen=True)
class GloveCostModel:
    settings: Settings
    workload: Workload
    nonzero_count: int  # of the co-occurrence matrix, counted or estimated

    def list_replica_counts(self, resources: Resources) -> Iterable[int]:
        if self.settings.replicas:
            return [min(self.settings.replicas, self.workload.vocabulary_size)]
        # More replicas than executors is slower, but each holds less of the model.
        return range(1, min(MAX_PLANNED_REPLICA_COUNT, self.workload.vocabulary_size) + 1)

    def explain_memory(self, plan: Plan) -> str:
        return f"GloVe divides its model among the replicas, of which this plan has {plan.replica_count}."

    def estimate_plan(self, placement: Placement) -> Plan:
        replica_count, thread_count, wave_count, *_ = placement
        settings = self.settings
        workload = self.workload
        stride = get_row_stride(settings.dim)
        model_bytes = 8 * workload.vocabulary_size * (stride + FLOATS_PER_CACHE_LINE)
        entry_seconds = 2 * stride * ROW_SECONDS + 12 / workload.bytes_per_second
        compute_seconds = (
            settings.epoch_count * self.nonzero_count * entry_seconds * wave_count / (replica_count * thread_count)
        )
        exchange_seconds = JOB_SECONDS + 2 * wave_count * model_bytes / replica_count / workload.bytes_per_second
        round_count = settings.epoch_count * replica_count  # a round is one diagonal of submatrices
        if replica_count == 1 and not placement.is_epoch_aligned:
            max_round_count = compute_max_round_count(compute_seconds, exchange_seconds)
            round_count = max(1, min(settings.rounds or max_round_count, settings.epoch_count))
        replica_bytes = (model_bytes + 16 * workload.vocabulary_size) // replica_count
        return Plan(
            replica_count,
            round_count,
            thread_count,
            memory_bytes=WORKER_BYTES + replica_bytes + thread_count * (48 << 20),
            storage_bytes=4 * TOKENS_PER_BLOCK * workload.block_count + 36 * self.nonzero_count + 3 * model_bytes,
            task_bytes=500 << 20,  # counting and sorting a shard
            seconds=compute_seconds + round_count * exchange_seconds,
        )
