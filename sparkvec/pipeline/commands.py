"""What `sparkvec train`, `vocab` and `cooccur` run: the stages in order, skipping those that are finished."""

import json
import logging
from dataclasses import replace

from sparkvec.backends.selection import BackendSelector
from sparkvec.config import CORPUS_SETTING_NAMES
from sparkvec.corpus.corpus import Corpus
from sparkvec.models.registry import TRAINERS
from sparkvec.pipeline.context import open_pipeline
from sparkvec.pipeline.epoch_scores import EpochScorer, WordDatasets
from sparkvec.pipeline.planning import (
    create_checkpoint_metadata,
    create_training_context,
    derive_settings,
    plan_training,
)
from sparkvec.pipeline.request import Request
from sparkvec.training.epochs import EpochResult
from sparkvec.training.planner import Plan
from sparkvec.training.rounds import train_in_rounds
from sparkvec.training.trainer import Trainer, TrainingContext

log = logging.getLogger(__name__)


def _create_trainer(context: TrainingContext, corpus: Corpus) -> Trainer:
    """Also log and record those of its effective settings that differ from the requested ones."""
    trainer = TRAINERS[context.settings.model](context)
    differences = {
        name: value for name, value in trainer.effective_settings.items() if value != getattr(context.settings, name)
    }
    if differences:
        text = ", ".join(f"{name} = {value}" for name, value in differences.items())
        log.info("Using %s%s", text, ", to stay in the space of --init" if context.pretrained_vectors else "")
        corpus.writer.record_settings("vectors", differences)
    return trainer


def _build_vectors(context: TrainingContext, corpus: Corpus, scorer: EpochScorer | None) -> EpochResult | None:
    """Train, and commit the stage `vectors`. With `scorer`, returns the last epoch's result."""
    settings = context.settings
    plan = context.plan
    writer = corpus.writer
    trainer = _create_trainer(context, corpus)
    plan_summary = {"replicas": plan.replica_count, "threads": plan.thread_count, "rounds": plan.round_count}
    log.info("Training %s on %d replica(s) × %d thread(s), %d round(s)", settings.model, *plan_summary.values())
    if scorer and not plan.is_epoch_aligned:
        log.warning("The rounds are not aligned with the epochs, so only an epoch that ends with a round is scored.")

    files, metrics = train_in_rounds(context, trainer, writer, create_checkpoint_metadata(context, writer), scorer)
    metrics["seconds"] = {"start": corpus.backend.start_seconds} | corpus.stage_seconds | metrics["seconds"]
    metrics["tokens_per_second"] = settings.epoch_count * int(context.counts.sum()) / metrics["seconds"]["train"]
    metrics["plan"] = plan_summary
    counter_names = ("rows", "dropped_token_count", "repeated_token_count", "singleton_token_count")
    metrics |= {name: writer.stages["vocab"].metadata.get(name) for name in counter_names}
    last_epoch, contents = scorer.score_finished_vectors(files, metrics) if scorer else (None, {})
    files |= writer.write_files(contents | {"metrics.json": json.dumps(metrics, indent=1).encode()})
    writer.commit_stage("vectors", files, {"plan": plan_summary})
    return last_epoch


def run_training(request: Request, backends: BackendSelector) -> None:
    datasets = WordDatasets.from_request(request)
    last_epoch = None
    with open_pipeline(request, backends, includes_training=True) as pipeline:
        if pipeline.is_finished():
            log.info("%s already holds these vectors", pipeline.root)
            if request.observes_epochs:
                log.warning("No epoch was trained or scored. Use `evaluate`, or train again with --overwrite.")
            return
        with pipeline.open_corpus() as corpus:
            if "vectors" not in corpus.writer.stages:
                context = create_training_context(corpus, pipeline.pretrained_vectors, request.observes_epochs)
                is_scored = request.observes_epochs or context.settings.holdout
                scorer = EpochScorer(context, corpus.writer, datasets, request.callback) if is_scored else None
                last_epoch = _build_vectors(context, corpus, scorer)
            pipeline.publish_stages(corpus.writer, [name for name in pipeline.specs if name != "corpus"])
        log.info("The vectors are in %s", pipeline.root)
    if last_epoch and request.callback:
        request.callback(last_epoch)


def run_planning(request: Request, backends: BackendSelector) -> Plan:
    """Count the vocabulary and plan the training, leaving nothing in the run directory."""
    WordDatasets.from_request(request)
    with (
        open_pipeline(replace(request, overwrite=True), backends, includes_training=True) as pipeline,
        pipeline.open_corpus(is_dry_run=True) as corpus,
    ):
        return plan_training(derive_settings(corpus), corpus, request.observes_epochs)


def run_counting(request: Request, backends: BackendSelector, model: str | None = None) -> None:
    """Build the vocabulary, the encoded corpus, and the further stages that `model` needs."""
    derived_stages = TRAINERS[model].required_stages if model else ()
    setting_names = {*CORPUS_SETTING_NAMES, "init", "max_memory"}.union(
        *(stage.setting_names for stage in derived_stages)
    )
    explicit_settings = {name: value for name, value in request.explicit_settings.items() if name in setting_names}
    if model:
        explicit_settings["model"] = model
    request = replace(request, explicit_settings=explicit_settings, analogies=(), pairs=())
    with open_pipeline(request, backends, includes_training=False) as pipeline:
        if pipeline.is_finished():
            log.info("%s already holds these counts", pipeline.root)
            return
        with pipeline.open_corpus() as corpus:
            if "corpus" in pipeline.specs:
                corpus.get_shards()
            for stage in TRAINERS[pipeline.settings.model].required_stages:
                corpus.get_or_build_stage(stage)
            corpus.read_vocabulary()
            pipeline.publish_stages(corpus.writer, list(pipeline.specs))
