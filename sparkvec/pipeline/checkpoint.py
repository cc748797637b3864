"""The vectors of an unfinished run.

Only a trainer can turn its checkpoint into vectors. It reads the checkpoint's files in place, and needs the vocabulary
and the metadata of the other stages, but not their files.
"""

import logging
import tempfile
from collections.abc import Sequence

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.config import Settings, get_implied_value
from sparkvec.corpus.corpus import StageResult, read_corpus_counts
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import TRAINERS, resolve_settings
from sparkvec.run_directory.manifest import CheckpointMetadata, PendingRun, StageRecord, read_manifest
from sparkvec.run_directory.migration import FORMAT_1_FINGERPRINT_PREFIX
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.training_corpus import TrainingCorpus
from sparkvec.storage.paths import PathLike, StoragePath, translate_system_errors
from sparkvec.training.exporting import write_vector_files
from sparkvec.training.planner import Plan
from sparkvec.training.trainer import TrainingContext
from sparkvec.training.warm_start import compute_init_fingerprint, get_pretrained_counts, load_pretrained_vectors
from sparkvec.vectors import Vectors, load
from sparkvec.vectors.io.loading import assign_labels
from sparkvec.vectors.io.run_files import read_run

MAX_ATTEMPT_COUNT = 10
PROGRESS_SETTING_NAME = "checkpoint_progress"

log = logging.getLogger(__name__)


def _load_init_model(
    root: StoragePath, checkpoint: StageRecord[CheckpointMetadata], settings: Settings
) -> Sequence[Vectors]:
    if not settings.init:
        return []
    cause = f"The checkpoint of {root} needs the model that the run started from, init = {settings.init!r}"
    try:
        pretrained_vectors = load_pretrained_vectors(load(settings.init), settings)
    except SparkvecError as error:
        raise SparkvecError(f"{cause}. {error}") from None
    fingerprint = checkpoint.cache_key["init_fingerprint"]
    is_comparable = not fingerprint.startswith(FORMAT_1_FINGERPRINT_PREFIX)
    if is_comparable and fingerprint != compute_init_fingerprint(pretrained_vectors):
        raise SparkvecError(f"{cause}, which has changed since. Restore it.")
    return pretrained_vectors


def _export_checkpoint(
    root: StoragePath, pending: PendingRun, checkpoint: StageRecord[CheckpointMetadata], top: int | None
) -> Vectors:
    metadata = checkpoint.metadata
    values = {name: checkpoint.settings.get(name, get_implied_value(name)) for name in Settings.model_fields}
    settings = resolve_settings(values | {"init": metadata.init_path or values["init"]})
    pretrained_vectors = _load_init_model(root, checkpoint, settings)
    pretrained_counts = get_pretrained_counts(pretrained_vectors[0]) if pretrained_vectors else None
    stages = {name: StageResult([], stage["metadata"]) for name, stage in metadata.source_stages.items()}
    for name, stage in pending.stages.items():
        stages[name] = StageResult(stage.list_files(root, name), stage.metadata)
    backend = InProcessBackend()
    plan = Plan(
        metadata.plan["replicas"],
        metadata.plan["rounds"],
        thread_count=1,
        memory_bytes=backend.resources.memory_bytes // 2,  # the loaded vectors need the rest
        is_epoch_aligned=metadata.is_epoch_aligned,
        has_working_sets=metadata.has_working_sets,
    )
    with tempfile.TemporaryDirectory(prefix="sparkvec-") as directory:
        context = TrainingContext(
            settings,
            plan,
            metadata.initial_thread_count,
            backend,
            StoragePath.from_uri(directory),
            stages,
            pending.stages["vocab"].list_files(root, "phrases"),
            read_corpus_counts(stages["vocab"], pretrained_counts),
            pretrained_vectors,
        )
        trainer = TRAINERS[settings.model](context)
        export = trainer.prepare_export(checkpoint.group_files(root), metadata.completed_round_count)
        files = write_vector_files(context, export, top)
        progress = trainer.get_progress(metadata.completed_round_count)
        stored_settings = checkpoint.settings | trainer.effective_settings | {PROGRESS_SETTING_NAME: progress}
        vectors = read_run(RunReader.from_files(context.job_root, "vectors", stored_settings, files), top, eager=True)
    vectors.training_corpora = TrainingCorpus.list_from_stage(checkpoint)
    return vectors


def _read_pending_run(root: StoragePath) -> PendingRun | None:
    manifest = read_manifest(root) if root.is_directory() else None
    return manifest.pending if manifest else None


def load_checkpoint(run: PathLike, top: int | None = None) -> Vectors:
    """Load the vectors of a stopped or running run, as of its last checkpoint. The run is neither changed nor locked.

    The result's `settings["checkpoint_progress"]` is the fraction of the training that it has had. If `run` has no
    checkpoint, because it has finished or is another kind of model, this is `load`.

    Args:
        run: The run directory.
        top: Read only the first `top` words.
    """
    if top is not None and (not isinstance(top, int) or top < 1):
        raise SparkvecError(f"top must be an integer of at least 1, not {top!r}.")
    root = StoragePath.from_uri(run)
    with translate_system_errors():
        for _ in range(MAX_ATTEMPT_COUNT):
            if not (pending := _read_pending_run(root)) or not pending.checkpoint:
                return load(run, top)
            try:
                vectors = _export_checkpoint(root, pending, pending.checkpoint, top)
            except OSError, SparkvecError:
                if _read_pending_run(root) == pending:  # else the driver has replaced the checkpoint's files
                    raise
            else:
                log.info("%s is unfinished: these vectors are from its %s", root, _describe_progress(vectors))
                return vectors
    raise SparkvecError(f"{root} replaced its checkpoint during each of {MAX_ATTEMPT_COUNT} reads. Stop the run first.")


def _describe_progress(vectors: Vectors) -> str:
    return f"checkpoint at {vectors.settings[PROGRESS_SETTING_NAME]:.0%}"


def load_labelled_checkpoints(models: Sequence[str], top: int | None) -> dict[str, PathLike | Vectors]:
    """`models` by label, with each unfinished run replaced by its checkpoint's vectors, under a label that says so."""
    sources: dict[str, PathLike | Vectors] = {}
    for label, model in assign_labels(models).items():
        pending = _read_pending_run(StoragePath.from_uri(model))
        vectors = load_checkpoint(model, top) if pending and pending.checkpoint else None
        if vectors and PROGRESS_SETTING_NAME in vectors.settings:
            sources[f"{label} ({_describe_progress(vectors)})"] = vectors
        else:
            sources[label] = model
    return sources
