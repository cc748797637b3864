"""From a counted corpus to the effective settings, the plan and the context of its training."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from sparkvec.backends.protocol import Resources
from sparkvec.backends.worker_memory import format_byte_size
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus
from sparkvec.models.presets import derive_preset_settings
from sparkvec.models.registry import TRAINERS
from sparkvec.training.planner import CostModel, Plan, make_plan
from sparkvec.training.trainer import TrainingContext
from sparkvec.training.warm_start import map_pretrained_rows
from sparkvec.vectors import Vectors
lazy from sparkvec.numerics.jit import initialize_runtime

MAX_ALIGNMENT_SLOWDOWN, NEGLIGIBLE_SECONDS = 1.25, 15.0

log = logging.getLogger(__name__)


def derive_settings(corpus: Corpus) -> Settings:
    """Build the stages that planning needs, and fill in the defaults that depend on the corpus."""
    settings, checkpoint = corpus.settings, corpus.writer.checkpoint
    trainer_class = TRAINERS[settings.model]
    if not trainer_class.required_stages or not all(
        corpus.find_cached_stage(stage.name) for stage in trainer_class.required_stages
    ):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: initialize_runtime())  # imports Numba while the backend starts and counts
            corpus.prepare_input()
    derived_settings = trainer_class.derive_settings(settings, corpus) | derive_preset_settings(
        settings, corpus.read_counts()
    )
    if checkpoint:  # its values stand, even if this version would derive others
        derived_settings |= {
            name: checkpoint.settings[name] for name in derived_settings if checkpoint.settings.get(name) is not None
        }
    if derived_settings:
        log.info("Derived defaults: %s", ", ".join(f"{name} = {value:g}" for name, value in derived_settings.items()))
    corpus.writer.record_settings("vectors", derived_settings)
    return settings.model_copy(update=derived_settings)


def _is_alignment_cheap(cost_model: CostModel, resources: Resources) -> bool:
    """A round may write the whole model, which for a large vocabulary takes longer than a short epoch."""
    resources = replace(resources, request_executors=None)
    aligned_seconds, seconds = (make_plan(cost_model, resources, is_aligned).seconds for is_aligned in (True, False))
    return aligned_seconds <= MAX_ALIGNMENT_SLOWDOWN * seconds + NEGLIGIBLE_SECONDS


def plan_training(settings: Settings, corpus: Corpus, is_epoch_aligned: bool) -> Plan:
    """A checkpoint's replicas and rounds stand. A holdout aligns the rounds with the epochs where that is cheap."""
    checkpoint, has_working_sets = corpus.writer.checkpoint, None
    if checkpoint:
        settings = settings.model_copy(update=checkpoint.metadata["plan"])
        is_epoch_aligned = checkpoint.metadata.get("is_epoch_aligned", False)
        has_working_sets = checkpoint.metadata.get("has_working_sets", False)
    cost_model, resources = TRAINERS[settings.model].create_cost_model(settings, corpus), corpus.backend.resources
    if settings.holdout and not is_epoch_aligned and not checkpoint:
        is_epoch_aligned = _is_alignment_cheap(cost_model, resources)
    plan = make_plan(cost_model, resources, is_epoch_aligned, has_working_sets)
    if settings.max_memory_bytes and plan.process_bytes > settings.max_memory_bytes:
        log.warning(
            "--max-memory %s limits only the model's rows: with its libraries and buffers, a process may reach %s",
            settings.max_memory,
            format_byte_size(plan.process_bytes),
        )
    return plan


def create_training_context(
    corpus: Corpus, pretrained_vectors: Sequence[Vectors], is_epoch_aligned: bool
) -> TrainingContext:
    settings = derive_settings(corpus)
    plan, counts = plan_training(settings, corpus, is_epoch_aligned), corpus.read_counts()
    pretrained_rows = np.full(len(counts), -1)
    if pretrained_vectors:
        pretrained_rows = map_pretrained_rows(pretrained_vectors[0], corpus.read_vocabulary()["word"])
    return TrainingContext(settings, plan, corpus, corpus.writer, counts, pretrained_vectors, pretrained_rows)
