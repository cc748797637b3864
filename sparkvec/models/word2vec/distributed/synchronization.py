"""The driver's side of moving rows between the model's files and the replicas.

A checkpoint holds these files, besides the tables:

    model       for each generation, a file for each row block
    usage       with working sets, each replica's masks for the current window
    broadcast   with several replicas, for each row block, their rows for the next round
    curvature   with the adaptive merge, the curvatures that the last round selected, for a unit cumulative rate
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
lazy from threadpoolctl import threadpool_limits

from sparkvec.models.word2vec.distributed.damping import ValidationBatch
from sparkvec.models.word2vec.distributed.merge import Curvature
from sparkvec.models.word2vec.distributed.merge_tasks import BlockFiles, BlockUpdate, update_block
from sparkvec.models.word2vec.distributed.shard_files import SLOT_COUNT
from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.distributed.working_sets import scan_usage
from sparkvec.storage.array_file import read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.trainer import CheckpointFiles, TrainingContext


def _read_curvatures(files: Sequence[StoragePath]) -> tuple[dict[str, Curvature], bool]:
    """The last round's curvatures, and whether those of the round before it would have served it."""
    arrays = read_arrays(files[0]) if files else {}
    names = [name for name in arrays if f"{name}_eigenvalues" in arrays]
    curvatures = {name: Curvature(arrays[name], arrays[f"{name}_eigenvalues"]) for name in names}
    return curvatures, bool(arrays and arrays["is_stable"][0])


def _write_curvatures(directory: StoragePath, curvatures: Mapping[str, Curvature], is_stable: bool) -> StoragePath:
    eigenvectors = {name: curvature.eigenvectors for name, curvature in curvatures.items()}
    eigenvalues = {f"{name}_eigenvalues": curvature.eigenvalues for name, curvature in curvatures.items()}
    return write_arrays(directory, eigenvectors | eigenvalues | {"is_stable": np.array([is_stable])})


def _scale_curvatures(curvatures: Mapping[str, Curvature], factor: float) -> dict[str, Curvature]:
    return {name: value._replace(eigenvalues=value.eigenvalues * factor) for name, value in curvatures.items()}


class Exchange:
    """`build_config` gives the task configuration for a state and a slot."""

    def __init__(
        self,
        context: TrainingContext,
        rounds: Sequence[range],
        build_config: Callable[[CheckpointFiles, int], Word2VecTaskConfig],
        create_validation_batch: Callable[[], ValidationBatch] | None,
    ) -> None:
        self._context, self._rounds, self._build_config = context, rounds, build_config
        self._create_validation_batch = create_validation_batch
        self._has_working_sets, self._is_merged = context.plan.has_working_sets, context.plan.replica_count > 1

    @cached_property
    def _validation_batch(self) -> ValidationBatch | None:
        """It reads the corpus, which an export does without."""
        return self._create_validation_batch() if self._create_validation_batch else None

    def get_config(self, state: CheckpointFiles, round_index: int) -> Word2VecTaskConfig:
        """For training a round, after `prepare_round`."""
        return self._build_config(state, round_index % SLOT_COUNT * self._has_working_sets)

    def get_checkpoint_config(self, state: CheckpointFiles, completed_round_count: int) -> Word2VecTaskConfig:
        """For reading the model that the completed rounds left."""
        has_slots = self._has_working_sets and completed_round_count > 0
        return self._build_config(state, (completed_round_count - 1) % SLOT_COUNT + 1 if has_slots else 0)

    def append_generation(self, state: CheckpointFiles, files: list[StoragePath], is_complete: bool) -> CheckpointFiles:
        """`is_complete` says that `files` hold every row."""
        return state | {"model": files if is_complete or not self._has_working_sets else state["model"] + files}

    def _count_generations(self, state: CheckpointFiles) -> int:
        return len(state.get("model", [])) // len(self._context.row_blocks)

    def _update_blocks(
        self,
        state: CheckpointFiles,
        config: Word2VecTaskConfig,
        usage_config: Word2VecTaskConfig,
        *,
        is_compacting: bool,
        is_broadcasting: bool,
        is_trial: bool = False,
        delta_files: Sequence[Sequence[StoragePath]] = (),
        curvatures: Mapping[str, Curvature] = frozendict(),
    ) -> tuple[CheckpointFiles, list[BlockFiles]]:
        writer = self._context.writer
        update = BlockUpdate(
            config,
            usage_config,
            delta_files,
            curvatures,
            self._validation_batch.rows if self._validation_batch else {},
            is_compacting,
            is_broadcasting,
            is_trial,
            model_directory=writer.allocate_job_directory(),
            exchange_directory=writer.allocate_job_directory(),
        )
        block_indices = [(index,) for index in range(len(config.row_blocks))]
        with threadpool_limits(1, "blas"):  # as in Spark's workers; more threads would round differently
            blocks = self._context.backend.map_tasks(partial(update_block, update), block_indices)
        state = self.append_generation(state, [block.model for block in blocks if block.model], is_compacting)
        return state | {"broadcast": [block.broadcast for block in blocks if block.broadcast]}, blocks

    def prepare_round(self, state: CheckpointFiles, round_index: int) -> CheckpointFiles:
        """Run the jobs that only some rounds need: scanning a new window, compaction, and a first broadcast."""
        config = self.get_checkpoint_config(state, round_index)
        if self._has_working_sets and round_index % SLOT_COUNT == 0:
            rounds = self._rounds[round_index : round_index + SLOT_COUNT]
            task = partial(
                scan_usage, replace(config, model_files=[]), rounds, self._context.writer.allocate_job_directory()
            )
            replica_indices = [(index,) for index in range(self._context.plan.replica_count)]
            state = state | {"usage": self._context.backend.map_tasks(task, replica_indices)}
        elif self._is_merged and state.get("broadcast"):
            return state  # the merge has compacted too
        elif not self._is_merged and self._count_generations(state) <= self._context.plan.max_generation_count:
            return state
        usage_config = replace(self.get_config(state, round_index), model_files=[])
        return self._update_blocks(state, config, usage_config, is_compacting=True, is_broadcasting=self._is_merged)[0]

    def merge_replicas(
        self, state: CheckpointFiles, round_index: int, delta_files: Sequence[Sequence[StoragePath]]
    ) -> CheckpointFiles:
        """One job merges with the last round's curvatures. A second replaces it if others prove clearly better.

        While the curvatures are not stable, the first job is a trial that saves writing the rows.
        """
        config, steps = self.get_config(state, round_index), self._rounds[round_index]
        is_broadcasting = round_index + 1 < len(self._rounds) and config.slot + 1 < SLOT_COUNT
        merge = partial(
            self._update_blocks,
            state,
            config,
            replace(config, model_files=[]),
            is_compacting=self._count_generations(state) >= self._context.plan.max_generation_count,
            is_broadcasting=is_broadcasting,
            delta_files=delta_files,
        )
        if not self._validation_batch:
            return merge()[0]
        weight_scale = config.get_weight_scale(steps.stop)
        rate = config.get_learning_rate((steps.start + steps.stop) / 2) * weight_scale**2
        cumulative_rate = rate * max(len(steps), 1) / len(delta_files)  # for an update in each block
        unit_curvatures, is_stable = _read_curvatures(state.get("curvature", []))
        curvatures = _scale_curvatures(unit_curvatures, cumulative_rate)
        next_state, blocks = merge(curvatures=curvatures, is_trial=not is_stable)
        validation_files = [block.validation for block in blocks if block.validation]
        selected_curvatures, is_adequate = self._validation_batch.select_curvatures(
            validation_files, curvatures, cumulative_rate, weight_scale, len(self._rounds)
        )
        if not (is_stable and is_adequate):
            next_state, _ = merge(curvatures=selected_curvatures)
        unit_curvatures = _scale_curvatures(selected_curvatures, 1 / cumulative_rate)
        return next_state | {
            "curvature": [
                _write_curvatures(self._context.writer.allocate_job_directory(), unit_curvatures, is_adequate)
            ]
        }
