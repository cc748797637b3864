"""The driver's side of moving rows between the parameter store and the replicas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from threadpoolctl import threadpool_limits

from sparkvec.models.word2vec.distributed.damping import ValidationBatch
from sparkvec.models.word2vec.distributed.merge import Curvature
from sparkvec.models.word2vec.distributed.merge_tasks import (
    DeltaFiles,
    ShardFiles,
    ShardJob,
    compact_shard,
    merge_shard,
    write_validation_deltas,
)
from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore
from sparkvec.models.word2vec.distributed.shard_files import ROUNDS_PER_LOOKAHEAD
from sparkvec.models.word2vec.distributed.working_sets import scan_usage
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.storage.array_file import read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.trainer import TrainingContext

type Curvatures = Mapping[Matrix, Curvature]


def _read_curvatures(files: Sequence[StoragePath]) -> tuple[Curvatures, bool]:
    """The last round's curvatures for a unit cumulative rate, and whether its predecessor's were within tolerance."""
    if not files:
        return {}, False
    arrays = read_arrays(files[0])
    curvatures = {name: Curvature(arrays[name], arrays[f"{name}_eigenvalues"]) for name in Matrix if name in arrays}
    return curvatures, bool(arrays["is_stable"][0])


def _write_curvatures(directory: StoragePath, curvatures: Curvatures, is_stable: bool) -> StoragePath:
    arrays = {"is_stable": np.array([is_stable])}
    for matrix, curvature in curvatures.items():
        arrays[matrix] = curvature.eigenvectors
        arrays[f"{matrix}_eigenvalues"] = curvature.eigenvalues
    return write_arrays(directory, arrays)


def _scale_curvatures(curvatures: Curvatures, factor: float) -> Curvatures:
    return {matrix: value._replace(eigenvalues=value.eigenvalues * factor) for matrix, value in curvatures.items()}


def _add_shard_files(store: ParameterStore, shards: Sequence[ShardFiles], is_compacted: bool) -> ParameterStore:
    model_files = [shard.model for shard in shards]
    store = store.replace_files(model=model_files) if is_compacted else store.add_generation(model_files)
    return store.replace_files(broadcast=[shard.broadcast for shard in shards if shard.broadcast])


@dataclass(frozen=True)
class Synchronizer:
    """Runs the jobs before and after the replicas' training. Each method returns the store that results."""

    context: TrainingContext
    schedule: Schedule
    rounds: Sequence[range]  # the steps of each
    validation_batch: ValidationBatch | None  # with the adaptive merge

    def _map_shards[R](self, task: Callable[..., R], store: ParameterStore, *arguments: object) -> list[R]:
        """Return `task(job, *arguments, shard_index)` for each shard of `store`."""
        job = ShardJob(
            store,
            self.schedule.replica_count,
            self.validation_batch.rows if self.validation_batch else {},
            model_directory=self.context.allocate_job_directory(),
            exchange_directory=self.context.allocate_job_directory(),
        )
        with threadpool_limits(1, "blas"):  # as in Spark's workers; more threads would round differently
            return self.context.map_indices(partial(task, job, *arguments), len(store.word_shards))

    def _scan_usage(self, store: ParameterStore, round_index: int) -> list[StoragePath]:
        rounds = self.rounds[round_index : round_index + ROUNDS_PER_LOOKAHEAD]
        job_directory = self.context.allocate_job_directory()
        task = partial(scan_usage, store.replace_files(model=()), self.schedule, rounds, job_directory)
        return self.context.map_indices(task, self.schedule.replica_count)

    def prepare_round(self, previous_store: ParameterStore, round_index: int) -> ParameterStore:
        """Run the jobs that only some rounds need: scanning a new lookahead, compaction, and a first broadcast."""
        store = previous_store.look_ahead(partial(self._scan_usage, previous_store, round_index))
        if self.schedule.replica_count > 1:
            is_ready = bool(store.files.broadcast)  # the merge has compacted too
        else:
            is_ready = store.generation_count <= self.context.plan.max_generation_count
        if is_ready and store is previous_store:
            return store
        return _add_shard_files(store, self._map_shards(compact_shard, store, previous_store), is_compacted=True)

    def merge_replicas(self, store: ParameterStore, round_index: int, delta_files: DeltaFiles) -> ParameterStore:
        is_compacting = store.generation_count >= self.context.plan.max_generation_count
        is_broadcasting = round_index + 1 < len(self.rounds) and store.round_offset + 1 < ROUNDS_PER_LOOKAHEAD
        task = partial(merge_shard, is_compacting=is_compacting, is_broadcasting=is_broadcasting)
        run_merge = partial(self._map_shards, task, store, delta_files)
        if not self.validation_batch:
            return _add_shard_files(store, run_merge({}), is_compacting)

        steps = self.rounds[round_index]
        weight_scale = self.schedule.get_weight_scale(steps.stop)
        rate = self.schedule.get_learning_rate((steps.start + steps.stop) / 2) * weight_scale**2
        cumulative_rate = rate * max(len(steps), 1) / len(delta_files)  # for an update in each token block
        unit_curvatures, is_stable = _read_curvatures(store.files.curvature)
        last_curvatures = _scale_curvatures(unit_curvatures, cumulative_rate)
        if is_stable:  # the last round's curvatures are likely to be accepted, which saves a job
            shards = run_merge(last_curvatures)
            validation_files = [shard.validation for shard in shards]
        else:
            validation_files = self._map_shards(write_validation_deltas, store, delta_files)
        curvatures, is_within_tolerance = self.validation_batch.select_curvatures(
            list(filter(None, validation_files)), last_curvatures, cumulative_rate, weight_scale, len(self.rounds)
        )
        if not (is_stable and is_within_tolerance):
            shards = run_merge(curvatures)
        unit_curvatures = _scale_curvatures(curvatures, 1 / cumulative_rate)
        curvature_file = _write_curvatures(self.context.allocate_job_directory(), unit_curvatures, is_within_tolerance)
        return _add_shard_files(store, shards, is_compacting).replace_files(curvature=[curvature_file])
