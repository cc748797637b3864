"""The vectors of an unfinished run.

Only a trainer can turn its checkpoint into vectors. So the trainer is rebuilt in a temporary run directory, from which
it reads the checkpoint's files in place. That needs the metadata of the corpus's stages, and none of their files.
"""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.config import Settings, get_implied_value
from sparkvec.corpus.corpus import Corpus
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import TRAINERS, resolve_settings
from sparkvec.pipeline.planning import create_training_context
from sparkvec.run_directory.manifest import Json, Manifest, PendingRun, StageRecord, read_manifest
from sparkvec.run_directory.migration import FORMAT_1_FINGERPRINT_PREFIX
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.storage.paths import PathLike, StoragePath, translate_system_errors
from sparkvec.training.exporting import write_vector_files
from sparkvec.training.rounds import read_checkpoint_files
from sparkvec.training.warm_start import compute_init_fingerprint, get_pretrained_counts, load_pretrained_vectors
from sparkvec.vectors import Vectors, load
from sparkvec.vectors.io.loading import assign_labels
from sparkvec.vectors.io.run_files import read_run

MAX_ATTEMPT_COUNT = 10
PROGRESS_SETTING_NAME = "checkpoint_progress"

log = logging.getLogger(__name__)


def describe_external_inputs(corpus: Corpus) -> Json:
    """The entries of a checkpoint's metadata that describe its inputs outside the run directory."""
    writer, init = corpus.writer, corpus.settings.init
    stages = {name: corpus.find_cached_stage(name) for name in writer.specs if name not in writer.stages}
    init_path = StoragePath.from_uri(init) if init else None
    return {
        "source_stages": {
            name: {"file_count": len(stage.files), "metadata": stage.metadata}
            for name, stage in stages.items()
            if stage and name != "vectors"
        },
        "init_path": init_path.path if init_path and init_path.is_local else None,  # absolute, unlike the setting
    }


def _collect_stages(pending: PendingRun, checkpoint: StageRecord) -> dict[str, StageRecord]:
    """The run's finished stages. The files of those in another directory are placeholders, which nothing opens."""
    stages = dict(pending.stages)
    for name, stage in checkpoint.metadata.get("source_stages", {}).items():
        files = dict.fromkeys((f"{name}/{index}" for index in range(stage["file_count"])), name)
        stages[name] = StageRecord(pending.specs[name].cache_key, {}, files, stage["metadata"])
    return stages


def _load_init_model(root: StoragePath, checkpoint: StageRecord, settings: Settings) -> Sequence[Vectors]:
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


def _export_checkpoint(root: StoragePath, pending: PendingRun, checkpoint: StageRecord, top: int | None) -> Vectors:
    values = {name: checkpoint.settings.get(name, get_implied_value(name)) for name in Settings.model_fields}
    values |= {"init": checkpoint.metadata.get("init_path") or values["init"], "threads": None, "max_memory": None}
    settings, round_count = resolve_settings(values), checkpoint.metadata["completed_round_count"]
    pretrained_vectors = _load_init_model(root, checkpoint, settings)
    pretrained_counts = get_pretrained_counts(pretrained_vectors[0]) if pretrained_vectors else None
    source, backend = RunReader(root, Manifest("run", _collect_stages(pending, checkpoint))), InProcessBackend()
    backend.resources = replace(backend.resources, memory_bytes=1 << 62)  # the plan is restored, but never run
    with (
        tempfile.TemporaryDirectory(prefix="sparkvec-") as directory,
        acquire_run_directory(directory, pending.specs | {"vectors": checkpoint.spec}, [], overwrite=False) as writer,
    ):
        writer.save_checkpoint({}, **checkpoint.metadata)
        corpus = Corpus(source, settings, backend, writer, pretrained_counts, None)
        context = create_training_context(corpus, pretrained_vectors, is_epoch_aligned=False)
        trainer = TRAINERS[settings.model](context)
        writer.record_settings("vectors", {PROGRESS_SETTING_NAME: trainer.get_progress(round_count)})
        export = trainer.prepare_export(read_checkpoint_files(root, checkpoint), round_count)
        return read_run(writer.preview_stage("vectors", write_vector_files(context, export, top)), top, eager=True)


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
