"""Writing a run directory: one driver acquires it, commits its stages, and publishes the result."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sparkvec.errors import DivergedError, SparkvecError
from sparkvec.run_directory.lock import RunLock
from sparkvec.run_directory.manifest import (
    MANIFEST_NAME,
    STAGING_DIRECTORY,
    CheckpointMetadata,
    Manifest,
    PendingRun,
    StageMetadata,
    StageRecord,
    StageSpec,
    assign_part_names,
    write_manifest,
)
from sparkvec.run_directory.publishing import apply_publication, plan_publication
from sparkvec.run_directory.validation import require_directory, validate_directory
from sparkvec.storage.paths import PathLike, StoragePath, generate_unique_path


def copy_files(directory: str, files: Iterable[StoragePath], job_directory: StoragePath) -> dict[str, StoragePath]:
    """Stage copies of small Parquet `files` in `job_directory`, to be published as the parts of `directory`."""
    copies = []
    for file in files:
        copies.append(generate_unique_path(job_directory))
        copies[-1].write_bytes(file.read_bytes())
        copies[-1].restrict_permissions(file.get_permissions())
    return assign_part_names(directory, copies)


class RunWriter:
    """A run directory whose lock this driver holds. Create one with `acquire_run_directory`."""

    def __init__(self, lock: RunLock, manifest: Manifest, pending: PendingRun) -> None:
        self.root = lock.root
        self.job_root = lock.root / STAGING_DIRECTORY / "jobs"
        self.specs = pending.specs
        self._lock = lock
        self._manifest = manifest
        self._pending = pending
        self._commit_counter = itertools.count()

    @property
    def stages(self) -> dict[str, StageRecord]:
        """The finished stages that match `specs`, published or not."""
        return self._pending.stages

    @property
    def published_stages(self) -> dict[str, StageRecord]:
        return self._manifest.stages

    @property
    def checkpoint(self) -> StageRecord[CheckpointMetadata] | None:
        return self._pending.checkpoint

    def allocate_job_directory(self) -> StoragePath:
        """A new directory for the files of one job. It is deleted once no stage or checkpoint references it."""
        return generate_unique_path(self.job_root)

    def list_files(self, stage_name: str, directory: str | None = None) -> list[StoragePath]:
        """See `RunReader.list_files`."""
        return self.stages[stage_name].list_files(self.root, directory or stage_name)

    def write_files(self, contents: Mapping[str, bytes]) -> dict[str, StoragePath]:
        """Stage a file for each published name in `contents`."""
        job_directory = self.allocate_job_directory()
        files = {name: generate_unique_path(job_directory) for name in contents}
        for name, file in files.items():
            file.write_bytes(contents[name])
        return files

    def record_settings(self, stage_name: str, settings: Mapping[str, Any]) -> None:
        """Add effective values to the settings that the stage and its checkpoints will be committed with."""
        self.specs[stage_name].settings.update(settings)

    def commit_stage(
        self, stage_name: str, files: Mapping[str, StoragePath], metadata: StageMetadata | None = None
    ) -> None:
        """Record a finished stage. `files` maps each published name to the successful attempt's path."""
        self.stages[stage_name] = self._build_record(stage_name, files, metadata or StageMetadata())
        if stage_name == self._pending.target_stage:
            self._pending.checkpoint = None
        self._commit()

    def save_checkpoint(self, files: Mapping[str, StoragePath], metadata: CheckpointMetadata) -> None:
        """Record the progress of the target stage, and delete the previous checkpoint."""
        self._pending.checkpoint = self._build_record(self._pending.target_stage, files, metadata)
        self._commit()
        self.delete_unreferenced_files()

    def delete_unreferenced_files(self) -> None:
        """Delete the job directories in which no stage or checkpoint has a file."""
        job_directories = self.job_root.list_entries()
        self._lock.check_held()  # after the listing, which therefore has no directory of a newer driver
        records: list[StageRecord[Any]] = [*self.stages.values(), *filter(None, [self.checkpoint])]
        referenced = {(self.root / source).parent for record in records for source in record.files.values()}
        for job_directory, _ in job_directories:
            if job_directory not in referenced:
                with suppress(OSError):  # a speculative attempt may still be writing there
                    job_directory.delete()

    def publish(self, stage_names: Iterable[str] | None = None, obsolete_stages: Collection[str] = ()) -> None:
        """Publish `stage_names`, by default all stages. Other published stages stay, except `obsolete_stages`."""
        manifest = self._manifest
        stages = {name: self.stages[name] for name in (self.specs if stage_names is None else stage_names)}
        retained = {name: stage for name, stage in manifest.stages.items() if name not in obsolete_stages}
        stages = retained | stages
        manifest.publication = plan_publication(self.root, manifest, stages)
        manifest.stages = stages
        for name in self.specs.keys() - {self._pending.target_stage}:
            manifest.explicit_settings.pop(name, None)  # these stages may have been rebuilt
        manifest.explicit_settings[self._pending.target_stage] = self._pending.explicit_settings
        manifest.pending = None
        self._commit()
        self._finish_publication()
        self._delete_staging_directory()

    def _build_record[M](self, stage_name: str, files: Mapping[str, StoragePath], metadata: M) -> StageRecord[M]:
        paths = {name: file.relative_to(self.root) for name, file in files.items()}
        return StageRecord(self.specs[stage_name].cache_key, self.specs[stage_name].settings, paths, metadata)

    def _commit(self) -> None:
        self._lock.check_held()
        write_manifest(self.root, self._manifest, f"{self._lock.lock_id}-{next(self._commit_counter):09d}")
        self._lock.check_held()  # a driver that took the lock meanwhile may have read the previous manifest

    def _finish_publication(self) -> None:
        apply_publication(self.root, self._manifest)
        self._commit()

    def _delete_staging_directory(self) -> None:
        with suppress(OSError):  # a speculative attempt may still be writing there
            (self.root / STAGING_DIRECTORY).delete()

    def _has_all_files(self, stage_name: str) -> bool:
        files = {self.root / source for source in self.stages[stage_name].files.values()}
        return files <= {path for directory in {file.parent for file in files} for path, _ in directory.list_entries()}

    def _start_pending_run(self, overwrite: bool) -> None:
        """Adopt the stages and the checkpoint that match `specs`. `overwrite` recomputes the published ones."""
        manifest = self._manifest
        if manifest.publication:
            self._finish_publication()
            overwrite = False  # the interrupted command had already computed its result
        previous_run = manifest.pending or PendingRun(self.specs)
        target_stage = self._pending.target_stage
        published = {name: stage for name, stage in manifest.stages.items() if not overwrite or name != target_stage}
        for name, stage in [*previous_run.stages.items(), *published.items()]:
            if name in self.specs and stage.cache_key == self.specs[name].cache_key:
                self.stages[name] = stage
        for name in self.stages.keys() - {target_stage}:
            if not self._has_all_files(name):  # users delete large intermediate stages
                del self.stages[name]
        if overwrite and self.stages.get(target_stage) == manifest.stages.get(target_stage):
            self.stages.pop(target_stage, None)
        if previous_run.checkpoint and previous_run.checkpoint.cache_key == self.specs[target_stage].cache_key:
            self._pending.checkpoint = previous_run.checkpoint
        manifest.pending = self._pending
        self._commit()
        self.delete_unreferenced_files()

    def _roll_back_pending_run(self, error: Exception) -> None:
        """After invalid input, let a corrected command use the directory. A usable checkpoint stays."""
        if isinstance(error, DivergedError):
            self._pending.checkpoint = None
        if not isinstance(error, SparkvecError) or self.checkpoint or self._pending.target_stage in self.stages:
            return
        self._pending.failed = True
        if all(source == name for stage in self.stages.values() for name, source in stage.files.items()):
            self._manifest.pending = None
        self._commit()
        self.delete_unreferenced_files()
        if not self._manifest.pending:
            self._delete_staging_directory()
            if not self._manifest.stages:
                (self.root / MANIFEST_NAME).delete()
                self.root.delete_if_empty()


@contextmanager
def acquire_run_directory(
    out: PathLike,
    specs: Mapping[str, StageSpec],
    output_names: Collection[str],
    overwrite: bool,
    artifact_type: str = "run",
    check_manifest: Callable[[Manifest], object] = lambda _: None,
    explicit_settings: Iterable[str] = (),
) -> Iterator[RunWriter]:
    """Lock the directory `out`, and reuse its finished stages whose cache keys match.

    Args:
        out: The directory.
        specs: The stages in execution order. The last is the target stage.
        output_names: The files and directories that the stages may publish.
        overwrite: Replace stages with other cache keys, and recompute the target stage.
        artifact_type: Directories of different types never mix.
        check_manifest: Raises `SparkvecError` to reject the directory before anything is written.
        explicit_settings: The names of the settings that the user has set.
    """
    root = StoragePath.from_uri(out)
    specs = {name: StageSpec(**json.loads(json.dumps(vars(spec)))) for name, spec in specs.items()}

    def validate() -> Manifest:
        manifest = validate_directory(root, artifact_type, specs, output_names, overwrite)
        check_manifest(manifest)
        return manifest

    validate()  # before locking, so that a rejected command does not stop a running one
    lock = RunLock.acquire(root)
    try:
        manifest = validate()
    except SparkvecError:
        lock.release()
        raise
    writer = RunWriter(lock, manifest, PendingRun(specs, explicit_settings=sorted(explicit_settings)))
    writer._start_pending_run(overwrite)
    try:
        yield writer
    except Exception as error:
        if manifest.pending:
            lock.check_held()  # a newer driver deletes this one's files, and is then the real cause
            with suppress(OSError, SparkvecError):
                writer._roll_back_pending_run(error)
        raise


@contextmanager
def create_temporary_directory(out: PathLike) -> Iterator[StoragePath]:
    """A directory inside the run directory `out` that needs no lock. It is created on first write, and deleted."""
    root = StoragePath.from_uri(out)
    require_directory(root)
    missing_directories = [path for path in (root / STAGING_DIRECTORY, root) if not path.exists()]
    directory = generate_unique_path(root / STAGING_DIRECTORY)
    try:
        yield directory
    finally:
        with suppress(OSError):
            directory.delete()
            for path in missing_directories:
                path.delete_if_empty()
