"""Rounds of GloVe. Replicas train disjoint submatrices, so the result is exact and nothing is averaged."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus, DerivedStage
from sparkvec.models.glove.cooccurrence import COOCCURRENCE_STAGE, estimate_nonzero_count
from sparkvec.models.glove.cost_model import GloveCostModel
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.paths import StoragePath
from sparkvec.training.planner import describe_workload
from sparkvec.training.progress_reporting import ReplicaResult
from sparkvec.training.trainer import CheckpointFiles, ModelExport, TrainingContext
lazy from sparkvec.models.glove.partitioning import choose_partitioning, sort_submatrix_entries, split_shard
lazy from sparkvec.models.glove.tasks import GloveTaskConfig, train_partition_pair
lazy from sparkvec.models.glove.warm_start import write_initial_parameters
lazy from sparkvec.numerics.rng import RngPurpose

_PARAMETER_NAMES = ("word_parameters", "context_parameters")
# These are rejected unless they have their defaults, or are 0.
_REJECTED_SETTING_NAMES = ("loss", "window_mode", "merge", "subwords", "position_weights", "weight_decay")
MIN_DOMINANT_FREQUENCY = 0.15  # above that of any word in natural text


def compute_dominant_log_scales(counts: Int64Array) -> Float32Array:
    """The logarithm of the factor for each word's co-occurrences, up to the first 0 after the last dominant word.

    The heaviest entry of every rare word is the one with a dominant token, so all their vectors would align with it.
    A token of frequency f above the limit t is scaled by (t / f)⁴, as if it had been subsampled. In a small catalogue,
    where many items are frequent, t rises to twice the third highest frequency.
    """
    frequencies = counts / counts.sum()
    limit = max(MIN_DOMINANT_FREQUENCY, 2 * np.sort(frequencies)[-3:][0])
    log_scales = 4 * np.log(limit / np.maximum(frequencies, limit))
    return np.append(np.trim_zeros(log_scales, "b"), 0).astype(np.float32)


class GloveTrainer:
    required_stages: ClassVar[Sequence[DerivedStage]] = (COOCCURRENCE_STAGE,)
    unused_setting_names: ClassVar[frozenset[str]] = frozenset(
        {*_REJECTED_SETTING_NAMES, "model", "negative", "noise_exponent", "sample", "max_basket_size"}
        | {"min_ngram", "max_ngram", "buckets", "row_rate_exponent", "logit_offset", "initial_scale", "center"}
    )
    work_unit: ClassVar[str] = "entries"

    @staticmethod
    def get_default_settings(explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
        return {"rate": 0.1, "window": 10, "epochs": 15}

    @staticmethod
    def list_setting_conflicts(settings: Settings) -> Iterable[str]:
        for name in _REJECTED_SETTING_NAMES:
            if getattr(settings, name) not in (Settings.model_fields[name].default, 0):
                yield f"{name} = {getattr(settings, name)!r} applies to skipgram and cbow, not to glove"

    @staticmethod
    def derive_settings(settings: Settings, corpus: Corpus) -> dict[str, Any]:
        return {}

    @staticmethod
    def create_cost_model(settings: Settings, corpus: Corpus) -> GloveCostModel:
        if settings.input_format == "counts" or corpus.find_cached_stage(COOCCURRENCE_STAGE.name):
            nonzero_count = corpus.get_or_build_stage(COOCCURRENCE_STAGE).metadata["nonzero_count"]
            return GloveCostModel(settings, describe_workload(corpus, []), nonzero_count)
        workload = describe_workload(corpus, corpus.get_trainable_shards())
        estimate = estimate_nonzero_count(workload.vocabulary_size, workload.token_count, settings.window)
        return GloveCostModel(settings, workload, estimate)

    def __init__(self, context: TrainingContext) -> None:
        self._context = context
        settings = context.settings
        self._shard_files, metadata = context.stages[COOCCURRENCE_STAGE.name]
        self._partitioning = choose_partitioning(
            len(context.counts),
            metadata["nonzero_count"],
            settings.dim,
            context.plan.replica_count,
            context.initial_thread_count,
        )
        self.total_work: int = settings.epoch_count * metadata["nonzero_count"]
        self._is_sum = settings.embedding != "input" or bool(context.pretrained_vectors)
        self.effective_settings: Json = {"embedding": "sum" if self._is_sum else "input"}

    def get_progress(self, round_index: int) -> float:
        epoch_count = self._context.settings.epoch_count
        plan = self._context.plan
        if plan.replica_count > 1:
            return round_index / plan.round_count
        return epoch_count * round_index // plan.round_count / epoch_count

    def _build_task_config(self, state: CheckpointFiles) -> GloveTaskConfig:
        settings = self._context.settings
        submatrix_files = state["cooccurrence_blocks"]
        word_files, context_files = (state.get(name, []) for name in _PARAMETER_NAMES)
        return GloveTaskConfig(
            self._partitioning,
            submatrix_files,
            settings.dim,
            settings.rate,
            settings.x_max,
            settings.seed,
            (word_files, context_files),
        )

    def initialize_state(self) -> CheckpointFiles:
        context = self._context
        partitioning = self._partitioning
        is_unscaled = context.settings.sample == 0 or context.settings.input_format == "counts"
        log_scales = np.zeros(1, np.float32) if is_unscaled else compute_dominant_log_scales(context.counts)
        split_task = partial(split_shard, partitioning, log_scales, context.allocate_job_directory())
        split_files = context.backend.map_tasks(split_task, [(file,) for file in self._shard_files])
        sort_task = partial(
            sort_submatrix_entries, partitioning, split_files, context.settings.seed, context.allocate_job_directory()
        )
        state: CheckpointFiles = {"cooccurrence_blocks": context.map_indices(sort_task, partitioning.file_count)}
        if context.pretrained_vectors:
            files = write_initial_parameters(context, self._build_task_config(state))
            state |= dict(zip(_PARAMETER_NAMES, files, strict=True))
        return state

    def train_round(
        self, round_index: int, state: CheckpointFiles, job_directory: StoragePath
    ) -> tuple[CheckpointFiles, list[ReplicaResult]]:
        settings = self._context.settings
        plan = self._context.plan
        partition_count = self._partitioning.partition_count
        if partition_count == 1:
            start, stop = (settings.epoch_count * index // plan.round_count for index in (round_index, round_index + 1))
            epochs = range(start, stop)
            shift = 0
        else:
            epoch, diagonal_index = divmod(round_index, partition_count)
            epochs = range(epoch, epoch + 1)
            rng = np.random.default_rng([settings.seed, epoch, RngPurpose.GLOVE_PARTITION_ORDER])
            shift = int(rng.permutation(partition_count)[diagonal_index])
        partition_pairs = [(index, (index + shift) % partition_count) for index in range(partition_count)]
        progress_range = (self.get_progress(round_index), self.get_progress(round_index + 1))
        config = self._build_task_config(state)
        task = partial(train_partition_pair, config, epochs, progress_range, plan.thread_count, job_directory)
        results = self._context.backend.map_tasks(task, partition_pairs, plan.thread_count)
        word_files = [result.files[0] for result in results]
        context_files = [results[(index - shift) % partition_count].files[1] for index in range(partition_count)]
        return state | dict(zip(_PARAMETER_NAMES, (word_files, context_files), strict=True)), results

    def prepare_export(
        self, state: CheckpointFiles, completed_round_count: int, include_subwords: bool = True
    ) -> ModelExport:
        config = self._build_task_config(state)
        return ModelExport(partial(config.read_shard, self._context.word_shards, self._is_sum), {})
