"""Reading the published stages of a run directory."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import Json, Manifest, StageRecord, read_manifest
from sparkvec.run_directory.publishing import resolve_file
from sparkvec.storage.paths import PathLike, StoragePath


@dataclass(frozen=True)
class RunReader:
    root: StoragePath
    manifest: Manifest

    @classmethod
    def try_open(cls, path: PathLike) -> RunReader | None:
        """Open a run directory. Returns None if `path` is anything else."""
        root = StoragePath.from_uri(path)
        manifest = read_manifest(root)
        return cls(root, manifest) if manifest else None

    @classmethod
    def from_files(cls, root: StoragePath, name: str, settings: Json, files: Mapping[str, StoragePath]) -> RunReader:
        """A reader of `files` inside `root`, as if they had been published as the stage `name`."""
        paths = {published_name: file.relative_to(root) for published_name, file in files.items()}
        return cls(root, Manifest("run", {name: StageRecord({}, settings, paths, {})}))

    @property
    def stages(self) -> dict[str, StageRecord]:
        return self.manifest.stages

    def get_stage(self, stage_name: str) -> StageRecord:
        if stage_name not in self.stages:
            raise SparkvecError(
                f"{self.root} holds no finished {stage_name}. If a run was interrupted, run its command again."
            )
        return self.stages[stage_name]

    def get_settings(self, stage_name: str) -> Json:
        return dict(self.get_stage(stage_name).settings)

    def list_files(self, stage_name: str, directory: str | None = None) -> list[StoragePath]:
        """The stage's files in `directory`, by default the one of the stage's name, in order."""
        files = self.get_stage(stage_name).select_files(directory or stage_name)
        return [resolve_file(self.root, name, source, self.manifest.publication) for name, source in files.items()]
