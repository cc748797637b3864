"""Rounds of Skip-gram and CBOW: replicas train on partitions of the corpus, then are merged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from sparkvec.config import Settings
from sparkvec.corpus.block_source import EncodedCorpus
from sparkvec.corpus.corpus import Corpus, DerivedStage
from sparkvec.models.word2vec.cost_model import Word2VecCostModel
from sparkvec.models.word2vec.schedule import MAX_BLOCKS_PER_READ, MAX_GROWING_ROUND_COUNT, Schedule
from sparkvec.models.word2vec.setting_rules import Word2VecSettingRules
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.planner import describe_workload
from sparkvec.training.progress_reporting import ReplicaResult
from sparkvec.training.trainer import CheckpointFiles, ModelExport, TrainingContext
from sparkvec.vectors.features import FeatureExtractor, NgramExtractor
lazy from sparkvec.models.word2vec.distributed.damping import ValidationBatch
lazy from sparkvec.models.word2vec.distributed.parameter_store import DenseStore, ParameterStore, StoreFiles
lazy from sparkvec.models.word2vec.distributed.replica_task import train_replica
lazy from sparkvec.models.word2vec.distributed.synchronization import Synchronizer
lazy from sparkvec.models.word2vec.distributed.working_sets import WorkingSetStore
lazy from sparkvec.models.word2vec.export import prepare_model_export
lazy from sparkvec.models.word2vec.export_tasks import FinishedModel
lazy from sparkvec.models.word2vec.sampling_tables import SamplingTables, build_sampling_tables
lazy from sparkvec.models.word2vec.subwords.tables import build_subword_tables, count_concurrent_blocks
lazy from sparkvec.models.word2vec.warm_start import WarmStart

LEARNING_RATE_SCALE_PER_DOUBLING = 0.07  # of the replica count, since the adaptive merge shortens the replicas' steps
MIN_READS_PER_WORKING_SET = 256  # so that it is a fair sample of the corpus, and has the planned size


class Word2VecTrainer(Word2VecSettingRules):
    required_stages: ClassVar[Sequence[DerivedStage]] = ()
    unused_setting_names: ClassVar[frozenset[str]] = frozenset({"x_max"})
    work_unit: ClassVar[str] = "tokens"

    @staticmethod
    def create_cost_model(settings: Settings, corpus: Corpus) -> Word2VecCostModel:
        return Word2VecCostModel(settings, describe_workload(corpus, corpus.get_trainable_shards()))

    def __init__(self, context: TrainingContext) -> None:
        self._context = context
        settings = context.settings
        extractor = None
        if settings.subwords:
            extractor = NgramExtractor(settings.min_ngram, settings.max_ngram, settings.buckets)
        self._warm_start = WarmStart(context, extractor) if context.pretrained_vectors else None
        self._is_adaptive = context.plan.replica_count > 1 and settings.merge == "adaptive"
        self._schedule = self._build_schedule()
        self._round_starts = self._compute_round_starts()
        self._tables = self._build_tables(extractor)
        self.total_work = settings.epoch_count * int(context.counts.sum())
        # A warm start stays in the space of the pretrained vectors.
        self._is_sum = self._warm_start.is_sum if self._warm_start else settings.embedding == "sum"
        is_centered = self._warm_start.is_centered if self._warm_start else settings.center
        self.effective_settings: Json = {"embedding": "sum" if self._is_sum else "input", "center": is_centered}

    def _build_schedule(self) -> Schedule:
        settings = self._context.settings
        plan = self._context.plan
        files, metadata = self._context.stages["corpus"]
        source = EncodedCorpus(files, metadata["block_counts"])
        rate_scale = 1 + LEARNING_RATE_SCALE_PER_DOUBLING * math.log2(plan.replica_count) if self._is_adaptive else 1
        assert settings.weight_decay is not None
        weight_decay = settings.weight_decay * (self._warm_start.new_token_fraction if self._warm_start else 1)
        schedule = Schedule(
            source, settings.epoch_count, plan.replica_count, settings.seed, settings.rate, rate_scale, weight_decay
        )
        if not plan.has_working_sets:
            return schedule
        read_size = schedule.total_steps // (plan.round_count * plan.replica_count * MIN_READS_PER_WORKING_SET)
        return replace(schedule, max_blocks_per_read=min(max(read_size, 1), MAX_BLOCKS_PER_READ))

    def _compute_round_starts(self) -> list[int]:
        plan = self._context.plan
        growing_round_count = 0
        if self._is_adaptive:
            growing_round_count = MAX_GROWING_ROUND_COUNT if plan.has_working_sets else plan.round_count
        return self._schedule.compute_round_starts(plan.round_count, growing_round_count, plan.is_epoch_aligned)

    def _build_tables(self, extractor: FeatureExtractor | None) -> SamplingTables:
        context = self._context
        rate_scales = self._warm_start.compute_rate_scales() if self._warm_start else (1.0, 1.0)
        tables = build_sampling_tables(context.counts, context.settings, context.pretrained_rows < 0, rate_scales)
        if not extractor:
            return tables
        concurrent_block_count = count_concurrent_blocks(self._schedule.block_count, context.initial_thread_count)
        subword_tables = build_subword_tables(
            context.read_vocabulary()["word"],
            extractor,
            context.settings.model,
            context.counts / context.counts.sum() * (tables.sampler.keep_thresholds / 2**32),
            concurrent_block_count,
            self._warm_start.feature_ids if self._warm_start else np.empty(0, np.int32),
        )
        if self._warm_start:
            self._warm_start.scale_feature_steps(subword_tables)
        return tables.add_subwords(subword_tables, concurrent_block_count)

    @cached_property
    def _synchronizer(self) -> Synchronizer:
        """Built on first use, since its validation batch reads the corpus, which an export may not have."""
        rounds = [range(start, stop) for start, stop in pairwise(self._round_starts)]
        validation_batch = ValidationBatch(self._tables, self._schedule) if self._is_adaptive else None
        return Synchronizer(self._context, self._schedule, rounds, validation_batch)

    def _open_store(self, state: CheckpointFiles, completed_round_count: int) -> ParameterStore:
        settings = self._context.settings
        assert settings.initial_scale
        store_class = WorkingSetStore if self._context.plan.has_working_sets else DenseStore
        store = store_class(
            self._tables.spec, self._context.word_shards, settings.seed, settings.initial_scale, StoreFiles(**state)
        )
        return store.seek_round(completed_round_count)

    def get_progress(self, round_index: int) -> float:
        return self._round_starts[round_index] / self._schedule.total_steps

    def initialize_state(self) -> CheckpointFiles:
        tables_file = write_arrays(self._context.allocate_job_directory(), self._tables.collect_arrays())
        state: CheckpointFiles = {"sampling_tables": [tables_file]}
        if self._warm_start:
            state["model"] = self._warm_start.write_initial_shards(self._open_store(state, 0), self._tables.subwords)
        return state

    def train_round(
        self, round_index: int, state: CheckpointFiles, job_directory: StoragePath
    ) -> tuple[CheckpointFiles, list[ReplicaResult]]:
        plan = self._context.plan
        store = self._synchronizer.prepare_round(self._open_store(state, round_index), round_index)
        task_store = store.replace_files(model=()) if store.files.broadcast else store  # a smaller task to serialize
        steps = self._synchronizer.rounds[round_index]
        task = partial(train_replica, task_store, self._schedule, steps, plan.thread_count, job_directory)
        results = self._context.map_indices(task, plan.replica_count, plan.thread_count)
        if plan.replica_count > 1:
            store = self._synchronizer.merge_replicas(store, round_index, [result.files for result in results])
        else:
            store = store.add_generation(results[0].files)
        return store.files._asdict(), results

    def prepare_export(
        self, state: CheckpointFiles, completed_round_count: int, include_subwords: bool = True
    ) -> ModelExport:
        weight_scale = np.float32(self._schedule.get_weight_scale(self._round_starts[completed_round_count]))
        model = FinishedModel(self._open_store(state, completed_round_count), weight_scale, self._is_sum)
        return prepare_model_export(self._context, model, self._warm_start, include_subwords)
