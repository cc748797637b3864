"""Rounds of Skip-gram and CBOW: replicas train on partitions of the corpus, then are merged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus, DerivedStage
from sparkvec.models.word2vec.cost_model import Word2VecCostModel
from sparkvec.models.word2vec.round_starts import compute_round_starts
from sparkvec.models.word2vec.setting_rules import Word2VecSettingRules
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.planner import describe_workload
from sparkvec.training.progress_reporting import ReplicaResult
from sparkvec.training.trainer import CheckpointFiles, ModelExport, TrainingContext
lazy from sparkvec.models.word2vec.distributed.damping import ValidationBatch
lazy from sparkvec.models.word2vec.distributed.replica_task import train_replica
lazy from sparkvec.models.word2vec.distributed.synchronization import Exchange
lazy from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
lazy from sparkvec.models.word2vec.export import prepare_model_export
lazy from sparkvec.models.word2vec.sampling_tables import SamplingTables, build_sampling_tables
lazy from sparkvec.models.word2vec.schedule import MAX_BLOCKS_PER_READ, Schedule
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
        settings, plan = context.settings, context.plan
        self._context = context
        self._schedule = Schedule(context.corpus.get_shards(), settings.epoch_count, plan.replica_count, settings.seed)
        if plan.has_working_sets:
            read_count = plan.round_count * plan.replica_count * MIN_READS_PER_WORKING_SET
            read_size = min(max(1, self._schedule.total_steps // read_count), MAX_BLOCKS_PER_READ)
            self._schedule = replace(self._schedule, max_blocks_per_read=read_size)
        self._warm_start = WarmStart(context) if context.pretrained_vectors else None
        self._tables = self._build_tables()
        self._is_adaptive = plan.replica_count > 1 and settings.merge == "adaptive"
        self._round_starts = compute_round_starts(
            self._schedule.block_count,
            settings.epoch_count,
            plan.round_count,
            plan.replica_count,
            is_increasing=self._is_adaptive,
            has_working_sets=plan.has_working_sets,
            is_epoch_aligned=plan.is_epoch_aligned,
        )
        self._rounds = [range(start, stop) for start, stop in pairwise(self._round_starts)]
        create_batch = partial(ValidationBatch, self._tables, self._schedule) if self._is_adaptive else None
        self._exchange = Exchange(context, self._rounds, self._build_task_config, create_batch)
        self.total_work = settings.epoch_count * int(context.counts.sum())
        # A warm start stays in the space of the pretrained vectors.
        self._is_sum = self._warm_start.is_sum if self._warm_start else settings.embedding == "sum"
        self._is_centered = self._warm_start.is_centered if self._warm_start else settings.center
        context.record_effective_settings(embedding="sum" if self._is_sum else "input", center=self._is_centered)

    def _build_tables(self) -> SamplingTables:
        context, settings, warm_start = self._context, self._context.settings, self._warm_start
        rate_scales = warm_start.compute_rate_scales() if warm_start else (1.0, 1.0)
        tables = build_sampling_tables(context.counts, settings, context.pretrained_rows < 0, rate_scales)
        if not settings.subwords:
            return tables
        subword_tables = build_subword_tables(
            context.corpus.read_vocabulary()["word"],
            settings,
            context.counts / context.counts.sum() * (tables.sampler.keep_thresholds / 2**32),
            count_concurrent_blocks(self._schedule.block_count, context.initial_thread_count),
            warm_start.buckets if warm_start else np.empty(0, np.int32),
        )
        if warm_start:
            warm_start.scale_ngram_steps(subword_tables)
        return tables.add_subwords(subword_tables)

    def get_progress(self, round_index: int) -> float:
        return self._round_starts[round_index] / self._schedule.total_steps

    def _build_task_config(self, state: CheckpointFiles, slot: int = 0) -> Word2VecTaskConfig:
        context, settings, subwords = self._context, self._context.settings, self._tables.subwords
        assert settings.initial_scale and settings.weight_decay is not None
        doubling_count = math.log2(context.plan.replica_count) * self._is_adaptive
        return Word2VecTaskConfig(
            self._tables.spec,
            self._schedule,
            tables_file=state["sampling_tables"][0],
            rate=settings.rate,
            replica_rate_scale=1 + LEARNING_RATE_SCALE_PER_DOUBLING * doubling_count,
            weight_decay=settings.weight_decay * (self._warm_start.new_token_fraction if self._warm_start else 1),
            initial_scale=settings.initial_scale,
            concurrent_block_count=subwords.concurrent_block_count if subwords else None,
            row_blocks=context.row_blocks,
            model_files=state.get("model", []),
            usage_files=state.get("usage", []),
            slot=slot,
        )

    def initialize_state(self) -> CheckpointFiles:
        writer = self._context.writer
        state = {"sampling_tables": [write_arrays(writer.allocate_job_directory(), self._tables.collect_arrays())]}
        if self._warm_start:
            config = self._build_task_config(state)
            state["model"] = self._warm_start.write_initial_blocks(config, self._tables.subwords)
        return state

    def train_round(
        self, round_index: int, state: CheckpointFiles, job_directory: StoragePath
    ) -> tuple[CheckpointFiles, list[ReplicaResult]]:
        plan, state = self._context.plan, self._exchange.prepare_round(state, round_index)
        config, broadcast_files = self._exchange.get_config(state, round_index), state.get("broadcast", [])
        if broadcast_files:
            config = replace(config, model_files=[])
        steps, replica_indices = self._rounds[round_index], [(index,) for index in range(plan.replica_count)]
        task = partial(train_replica, config, broadcast_files, steps, plan.thread_count, job_directory)
        results = self._context.backend.map_tasks(task, replica_indices, plan.thread_count)
        files = [result.files for result in results]
        if plan.replica_count > 1:
            return self._exchange.merge_replicas(state, round_index, files), results
        return self._exchange.append_generation(state, files[0], is_complete=False), results

    def prepare_export(
        self, state: CheckpointFiles, completed_round_count: int, include_subwords: bool = True
    ) -> ModelExport:
        config = self._exchange.get_checkpoint_config(state, completed_round_count)
        step = self._round_starts[completed_round_count]
        return prepare_model_export(
            self._context, config, self._warm_start, self._is_sum, self._is_centered, step, include_subwords
        )
