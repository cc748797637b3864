"""From a counted corpus to the effective settings, the plan and the context of its training."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sparkvec.backends.protocol import Resources
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus
from sparkvec.models.presets import derive_preset_settings
from sparkvec.models.registry import TRAINERS
from sparkvec.run_directory.manifest import CheckpointMetadata, SourceStage
from sparkvec.run_directory.writer import RunWriter
from sparkvec.storage.paths import StoragePath
from sparkvec.training.planner import CostModel, Plan, make_plan
from sparkvec.training.trainer import TrainingContext
from sparkvec.vectors import Vectors
lazy from sparkvec.numerics.jit import initialize_runtime

MAX_ALIGNMENT_SLOWDOWN = 1.25
NEGLIGIBLE_SECONDS = 15.0

log = logging.getLogger(__name__)


def derive_settings(corpus: Corpus) -> Settings:
    """Build the stages that planning needs, and fill in the defaults that depend on the corpus."""
    settings = corpus.settings
    trainer_class = TRAINERS[settings.model]
    cached_stages = [corpus.find_cached_stage(stage.name) for stage in trainer_class.required_stages]
    if not cached_stages or not all(cached_stages):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: initialize_runtime())  # imports Numba while the backend starts and counts
            corpus.prepare_input()
    derived_settings = trainer_class.derive_settings(settings, corpus)
    derived_settings |= derive_preset_settings(settings, corpus.read_counts())
    if checkpoint := corpus.writer.checkpoint:  # its values take precedence, even if this version would derive others
        stored_names = [name for name in derived_settings if checkpoint.settings.get(name) is not None]
        derived_settings |= {name: checkpoint.settings[name] for name in stored_names}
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
    """A checkpoint fixes the replicas and the rounds. A holdout aligns the rounds with the epochs if that is cheap."""
    has_working_sets = None
    if checkpoint := corpus.writer.checkpoint:
        settings = settings.model_copy(update=checkpoint.metadata.plan)
        if settings.max_memory == checkpoint.settings.get("max_memory"):  # its rounds were planned for this limit
            settings = settings.model_copy(update={"max_memory": None})
        is_epoch_aligned = checkpoint.metadata.is_epoch_aligned
        has_working_sets = checkpoint.metadata.has_working_sets
    cost_model = TRAINERS[settings.model].create_cost_model(settings, corpus)
    resources = corpus.backend.resources
    if settings.holdout and not is_epoch_aligned and not checkpoint:
        is_epoch_aligned = _is_alignment_cheap(cost_model, resources)
    return make_plan(cost_model, resources, is_epoch_aligned, has_working_sets)


def create_training_context(
    corpus: Corpus, pretrained_vectors: Sequence[Vectors], is_epoch_aligned: bool
) -> TrainingContext:
    settings = derive_settings(corpus)
    plan = plan_training(settings, corpus, is_epoch_aligned)
    for derived_stage in TRAINERS[settings.model].required_stages:
        corpus.get_or_build_stage(derived_stage)
    counts = corpus.read_counts()
    writer = corpus.writer
    return TrainingContext(
        settings,
        plan,
        writer.checkpoint.metadata.initial_thread_count if writer.checkpoint else plan.thread_count,
        corpus.backend,
        writer.job_root,
        {name: stage for name in writer.specs if name != "vectors" and (stage := corpus.find_cached_stage(name))},
        writer.list_files("vocab", "phrases"),
        counts,
        pretrained_vectors,
    )


def create_checkpoint_metadata(context: TrainingContext, writer: RunWriter) -> CheckpointMetadata:
    """The metadata of the last round, or of the start, with this command's inputs outside the run directory."""
    plan = context.plan
    metadata = CheckpointMetadata(
        {"replicas": plan.replica_count, "rounds": plan.round_count},
        plan.thread_count,
        epoch_loss_totals=[(0.0, 0)] * context.settings.epoch_count,
        is_epoch_aligned=plan.is_epoch_aligned,
        has_working_sets=plan.has_working_sets,
    )
    init_path = StoragePath.from_uri(context.settings.init) if context.settings.init else None
    return replace(
        writer.checkpoint.metadata if writer.checkpoint else metadata,
        source_stages={
            name: SourceStage(file_count=len(stage.files), metadata=stage.metadata)
            for name, stage in context.stages.items()
            if name not in writer.stages
        },
        init_path=init_path.path if init_path and init_path.is_local else None,
    )
