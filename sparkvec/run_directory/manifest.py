"""`manifest.json`, the typed record of a run directory.

Tasks write under `_sparkvec/`, each attempt to a path of its own. A file belongs to the run once the manifest
names it. `stages` describes the published files and `pending` the work in progress, so an old result stays complete
until a new one replaces it.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.run_directory.migration import migrate_format_1

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"
STAGING_DIRECTORY = "_sparkvec"
# Everything that a training run or a counting command may publish.
RUN_OUTPUT_NAMES = (
    *("vocab", "phrases", "holdout", "corpus", "cooccurrence"),
    *("vectors", "output_vectors", "subword_vectors", "global_parameters", "model_phrases"),
    *("metrics.json", "summary.json", "report.html"),
)
_UNMOVED_MANIFEST_DIRECTORY = f"{STAGING_DIRECTORY}/manifests"


type Json = dict[str, Any]


class StageMetadata(TypedDict, total=False):
    """Each stage has its own group of these keys. Earlier versions wrote only some of the vocabulary's."""

    # vocab
    token_count: int
    dropped_token_count: int  # by min_count and max_vocab
    repeated_token_count: int  # dropped by max_repeats
    singleton_token_count: int  # dropped by skip_singletons
    rows: Json  # as in metrics.json
    is_accumulated: bool  # the counts include those of a pretrained model
    is_corpus_directory: bool  # the run directory also holds the corpus's files
    # corpus
    block_counts: list[int]  # of each file
    adjacent_pair_count: int
    # cooccurrence
    nonzero_count: int
    # vectors
    plan: dict[str, int]


class SourceStage(TypedDict):
    """A finished stage that a run reads from another directory."""

    file_count: int
    metadata: StageMetadata


@dataclass(frozen=True)
class CheckpointMetadata:
    """The progress of a training run. The defaults also describe a checkpoint of format 1, which lacks those keys."""

    plan: dict[str, int]  # the settings `replicas` and `rounds`, as planned
    initial_thread_count: int  # of each replica
    epoch_loss_totals: list[tuple[float, int]]  # the summed loss, and the number of its terms
    completed_round_count: int = 0
    is_epoch_aligned: bool = False
    has_working_sets: bool = False
    elapsed_seconds: float = 0.0
    monitor_seconds: float = 0.0  # the part of `elapsed_seconds` for scores and callbacks
    scores: list[Json] = field(default_factory=list)  # as in metrics.json
    source_stages: dict[str, SourceStage] = field(default_factory=dict)
    init_path: str | None = None  # of a local `init`; absolute, unlike the setting


def _check_relative_paths(paths: Iterable[str]) -> None:
    for path in paths:
        if {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"the file {path!r} is outside the directory")


@dataclass(frozen=True)
class StageSpec:
    """What a stage computes. A finished stage is reused while its `cache_key` stays the same."""

    cache_key: Json  # the settings and input fingerprints that decide the result
    settings: Json  # the settings that readers are shown


@dataclass
class StageRecord[Metadata = StageMetadata]:
    """A finished stage, or a checkpoint of an unfinished one."""

    cache_key: Json
    settings: Json
    files: dict[str, str]  # published name → current path, both relative to the run directory
    metadata: Metadata

    def __post_init__(self) -> None:
        if not all(isinstance(value, dict | CheckpointMetadata) for value in vars(self).values()):
            raise TypeError("each entry of a stage must be an object")
        _check_relative_paths([*self.files, *self.files.values()])

    def select_files(self, directory: str) -> dict[str, str]:
        return {name: source for name, source in self.files.items() if name.partition("/")[0] == directory}

    def list_files(self, root: StoragePath, directory: str) -> list[StoragePath]:
        """The files of `directory` in the run directory `root`, unless a publication is moving them."""
        return [root / source for source in self.select_files(directory).values()]

    def group_files(self, root: StoragePath) -> dict[str, Sequence[StoragePath]]:
        """`list_files` for each directory."""
        directories = {name.partition("/")[0] for name in self.files}
        return {directory: self.list_files(root, directory) for directory in directories}

    @property
    def spec(self) -> StageSpec:
        return StageSpec(self.cache_key, self.settings)


@dataclass
class PendingRun:
    """The command in progress, or the last one that was interrupted."""

    specs: dict[str, StageSpec]  # in execution order; the last is the target stage
    stages: dict[str, StageRecord] = field(default_factory=dict)
    checkpoint: StageRecord[CheckpointMetadata] | None = None  # of the target stage
    failed: bool = False  # its input was rejected, so a corrected command may differ from it
    explicit_settings: list[str] = field(default_factory=list)  # the names of those that the command set

    def __post_init__(self) -> None:
        if not self.specs:
            raise ValueError("pending has no stages")

    @property
    def target_stage(self) -> str:
        return list(self.specs)[-1]


@dataclass
class Publication:
    """The file operations that remain after new stages were committed."""

    checksums: dict[str, str]  # by published name, for each file that is to be moved
    obsolete_files: list[str]

    def __post_init__(self) -> None:
        _check_relative_paths(self.obsolete_files)


@dataclass
class Manifest:
    artifact_type: str  # run, report, export or neighbors
    stages: dict[str, StageRecord] = field(default_factory=dict)
    pending: PendingRun | None = None
    publication: Publication | None = None
    # The `explicit_settings` of the command that published each target stage. Versions up to 0.2.0 recorded none.
    explicit_settings: dict[str, list[str]] = field(default_factory=dict)

    @property
    def result(self) -> StageRecord | None:
        """The stage that supplies the directory's top-level `settings` and `corpus`."""
        return self.stages.get("vectors") or next(reversed(self.stages.values()), None)

    @property
    def settings(self) -> Json:
        return dict(self.result.settings) if self.result else {}

    def list_specs(self, stage_name: str) -> list[StageSpec]:
        """The stage's published spec, then that of an interrupted command. Either may be missing."""
        specs = [self.stages[stage_name].spec] if stage_name in self.stages else []
        if self.pending and not self.pending.failed and stage_name in self.pending.specs:
            specs.append(self.pending.specs[stage_name])
        return specs

    def get_explicit_settings(self, stage_name: str) -> list[str]:
        """The settings that were explicit in the command whose target stage is the first of `list_specs`."""
        if stage_name not in self.stages and self.pending and self.pending.target_stage == stage_name:
            return self.pending.explicit_settings
        return self.explicit_settings.get(stage_name, [])

    def get_published_names(self) -> set[str]:
        return {name for stage in self.stages.values() for name in stage.files}

    def serialize(self) -> bytes:
        corpus_fingerprint = self.result and self.result.cache_key.get("corpus_fingerprint")
        header = {"program": "sparkvec", "format": FORMAT_VERSION, "settings": self.settings}
        return json.dumps(header | {"corpus": corpus_fingerprint} | asdict(self), indent=1).encode()


def _parse_stage_records(entries: Json) -> dict[str, StageRecord]:
    return {name: StageRecord(**entry) for name, entry in entries.items()}


def parse_manifest(data: bytes, path: StoragePath) -> Manifest | None:
    """Parse and migrate a manifest. Returns None for a file that sparkvec did not write."""
    if not re.search(rb'"program"\s*:\s*"sparkvec"', data):
        return None
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("program") != "sparkvec":
            return None
        if document["format"] > FORMAT_VERSION:
            raise SparkvecError(f"{path} has format {document['format']}. Upgrade sparkvec to open it.")
        if document["format"] == 1:
            document = migrate_format_1(document)
        manifest = Manifest(document["artifact_type"], _parse_stage_records(document["stages"]))
        if pending := document["pending"]:
            specs = {name: StageSpec(**entry) for name, entry in pending["specs"].items()}
            if checkpoint := pending["checkpoint"]:
                checkpoint = StageRecord(**checkpoint | {"metadata": CheckpointMetadata(**checkpoint["metadata"])})
            manifest.pending = PendingRun(specs, _parse_stage_records(pending["stages"]), checkpoint, pending["failed"])
            manifest.pending.explicit_settings = list(pending.get("explicit_settings", ()))
        manifest.explicit_settings = dict(document.get("explicit_settings", {}))
        if publication := document["publication"]:
            manifest.publication = Publication(**publication)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise SparkvecError(f"{path} is a corrupt sparkvec manifest: {problem}. Restore it from a copy.") from None
    return manifest


def read_manifest(root: StoragePath) -> Manifest | None:
    """The manifest of `root`, or None if `root` is not a sparkvec directory."""
    path = root / MANIFEST_NAME
    try:
        return parse_manifest(path.read_bytes(), path)
    except OSError:  # HDFS reports any I/O error as a missing file, so a second kind of call must agree
        if root.get_info().is_file:
            return None
    if any(entry == path and info.is_file for entry, info in root.list_entries()):
        return parse_manifest(path.read_bytes(), path)
    # Where a rename deletes its target first, a kill in between leaves only the file that was to be moved.
    for unmoved_path in reversed((root / _UNMOVED_MANIFEST_DIRECTORY).list_files()):
        with suppress(SparkvecError):  # a kill may also have truncated it
            if manifest := parse_manifest(unmoved_path.read_bytes(), unmoved_path):
                return manifest
    return None


def write_manifest(root: StoragePath, manifest: Manifest, version: str) -> None:
    """Replace the manifest. Each `version` must sort after those of all earlier writes to `root`."""
    temporary_path = root / _UNMOVED_MANIFEST_DIRECTORY / version
    temporary_path.write_bytes(manifest.serialize())
    temporary_path.move_to(root / MANIFEST_NAME)


def assign_part_names(directory: str, files: Iterable[StoragePath], suffix: str = ".parquet") -> dict[str, StoragePath]:
    """Map the published names `directory/part-00000`, … to `files`."""
    return {f"{directory}/part-{index:05d}{suffix}": file for index, file in enumerate(files)}
