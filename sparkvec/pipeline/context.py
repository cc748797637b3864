"""Opening a command's inputs and its run directory."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from sparkvec.backends.selection import BackendSelector
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus
from sparkvec.corpus.sources.arguments import (
    CorpusSource,
    find_source_run,
    measure_input_bytes,
    open_source,
)
from sparkvec.corpus.sources.files import FileSource
from sparkvec.corpus.sources.integer_tokens import has_integer_tokens
from sparkvec.errors import SparkvecError
from sparkvec.models.presets import get_preset_settings
from sparkvec.models.registry import resolve_settings
from sparkvec.pipeline.migration import FingerprintMigration
from sparkvec.pipeline.request import Request
from sparkvec.pipeline.stage_graph import (
    FINGERPRINT_NAMES,
    adopt_stored_keys,
    build_stage_specs,
    find_obsolete_stages,
    inherit_source_settings,
    inherit_stored_settings,
)
from sparkvec.run_directory.lock import list_lock_ids
from sparkvec.run_directory.manifest import (
    RUN_OUTPUT_NAMES,
    STAGING_DIRECTORY,
    Json,
    Manifest,
    StageSpec,
    read_manifest,
)
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import RunWriter, acquire_run_directory, create_temporary_directory
from sparkvec.storage.paths import StoragePath, generate_unique_path, translate_system_errors
from sparkvec.training.planner import check_max_memory
from sparkvec.training.warm_start import (
    compute_init_fingerprint,
    get_inherited_settings,
    get_pretrained_counts,
    load_pretrained_vectors,
)
from sparkvec.vectors import Vectors, load

log = logging.getLogger(__name__)


def _format_settings(values: Json) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in values.items())


def _list_output_names(settings: Settings, request: Request) -> list[str]:
    """A user's file may have the name of an output that this command does not write."""
    is_written = {
        "holdout": settings.holdout,
        "summary.json": settings.holdout,
        "report.html": settings.holdout or request.analogies or request.pairs,
        "phrases": settings.phrases,
    }
    return [name for name in RUN_OUTPUT_NAMES if is_written.get(name, True)]


def _check_holdout_is_unseen(init: str, holdout: int, corpus_fingerprint: str) -> None:
    """Reject a warm start from a run on the same corpus that withheld fewer than `holdout` items of each sequence."""
    run = RunReader.try_open(init)
    cache_key = run.stages["vectors"].cache_key if run and "vectors" in run.stages else {}
    if cache_key.get("corpus_fingerprint") == corpus_fingerprint and cache_key.get("holdout", 0) < holdout:
        raise SparkvecError(
            f"--init was trained on this corpus, including items that --holdout {holdout} withholds, so the scores "
            f"would be too high. Train that model with --holdout {holdout} too, or omit --init or --holdout."
        )


class Pipeline:
    """A command whose settings are resolved and whose inputs are identified. It has written no result yet."""

    def __init__(
        self, request: Request, backends: BackendSelector, temporary_directory: StoragePath, includes_training: bool
    ) -> None:
        self._request = request
        self._backends = backends
        self._temporary_directory = temporary_directory
        self.root = request.output_directory
        self._manifest = read_manifest(self.root) or Manifest("run")
        source_run = find_source_run(request.corpus, self.root)
        init = request.explicit_settings.get("init")
        if init and StoragePath.from_uri(init) == self.root:
            raise SparkvecError("--init and --out name the same directory. Set --out to a new one.")
        pretrained = load(init) if init and not source_run else None
        input_settings = get_inherited_settings(pretrained) if pretrained else {}
        if source_run:
            input_settings = inherit_source_settings(request.explicit_settings, source_run)
        stored_settings = self._read_stored_settings(input_settings, includes_training)
        # In rising precedence: the model's defaults, the preset's, those of the inputs, the explicit and stored ones.
        values = input_settings | request.explicit_settings | stored_settings
        settings = resolve_settings(values)
        stored_limits = [spec.settings.get("max_memory") for spec in self._manifest.list_specs("vectors")]
        if request.overwrite or settings.max_memory not in stored_limits:  # a run always resumes with its own limit
            check_max_memory(settings)
        self._source: CorpusSource = source_run or open_source(
            request.corpus, settings, backends, self.root, temporary_directory
        )
        self.settings = self._apply_preset(values, settings)
        self.pretrained_vectors: Sequence[Vectors] = (
            load_pretrained_vectors(pretrained, self.settings) if pretrained else []
        )
        run = RunReader(self.root, self._manifest)
        migration = FingerprintMigration(run, self._source, self.settings.init, request.overwrite, backends)
        self._is_same_input = cache(migration.matches_fingerprint)
        fingerprints = self._compute_fingerprints()
        if pretrained and self.settings.holdout:
            _check_holdout_is_unseen(str(init), self.settings.holdout, fingerprints["corpus_fingerprint"])
        specs = build_stage_specs(self.settings, fingerprints, includes_training)
        manifests = [source_run.manifest, self._manifest] if source_run else [self._manifest]
        self.specs: dict[str, StageSpec] = adopt_stored_keys(specs, manifests, self._is_same_input)

    def _read_stored_settings(self, input_settings: Json, includes_training: bool) -> Json:
        explicit_settings = self._request.explicit_settings
        if self._request.overwrite or self._manifest.artifact_type != "run":
            return {}
        stored_settings = inherit_stored_settings(
            explicit_settings, input_settings, self.root, self._manifest, includes_training
        )
        defaults = resolve_settings(input_settings | explicit_settings).model_dump() | {"preset": "text"}
        non_default_settings = {
            name: value
            for name, value in stored_settings.items()
            if name not in explicit_settings and value != defaults[name]
        }
        if non_default_settings:
            log.info("Settings from %s: %s", self.root, _format_settings(non_default_settings))
        return stored_settings

    def _apply_preset(self, values: Json, settings: Settings) -> Settings:
        """No preset changes how the input is read, so the opened source can decide it."""
        if not settings.preset:
            is_item_log = settings.group_by or has_integer_tokens(self._source, settings)
            needs_words = settings.phrases or settings.subwords or settings.input_format == "counts"
            settings = settings.model_copy(update={"preset": "items" if is_item_log and not needs_words else "text"})
        defaults = {name: value for name, value in get_preset_settings(settings).items() if name not in values}
        if defaults:
            log.info("Preset %s: %s", settings.preset, _format_settings(defaults))
        return resolve_settings(defaults | values | {"preset": settings.preset})

    def _compute_fingerprints(self) -> Json:
        if isinstance(self._source, RunReader):
            stored_key = self._source.get_stage("vocab").cache_key
            return {name: stored_key[name] for name in FINGERPRINT_NAMES if name in stored_key}
        fingerprints = {"corpus_fingerprint": self._source.fingerprint}
        if self.pretrained_vectors:
            fingerprints["init_fingerprint"] = compute_init_fingerprint(self.pretrained_vectors)
        return fingerprints

    def is_finished(self) -> bool:
        """Whether the directory holds the requested result, and no interrupted publication needs completing."""
        manifest = self._manifest
        target_stage, spec = list(self.specs.items())[-1]
        if self._request.overwrite or manifest.publication or (not manifest.pending and list_lock_ids(self.root)):
            return False
        return target_stage in manifest.stages and manifest.stages[target_stage].cache_key == spec.cache_key

    def _find_obsolete_stages(self, manifest: Manifest) -> list[str]:
        return find_obsolete_stages(self.root, manifest, self.specs, self._is_same_input)

    @contextmanager
    def open_corpus(self, is_dry_run: bool = False) -> Iterator[Corpus]:
        """Lock the run directory, or for a dry run a temporary one, and select the backend."""
        root = generate_unique_path(self._temporary_directory) if is_dry_run else self.root
        output_names = _list_output_names(self.settings, self._request)
        pretrained_counts = get_pretrained_counts(self.pretrained_vectors[0]) if self.pretrained_vectors else None
        pretrained_phrases = self.pretrained_vectors[0].phrases if self.pretrained_vectors else None
        with acquire_run_directory(
            root,
            self.specs,
            output_names,
            self._request.overwrite,
            "run",
            self._find_obsolete_stages,
            self._request.explicit_settings,
        ) as writer:
            search_permissions = self._corpus_permissions >> 2 & 0o11  # for the group and others, if they may read
            (root / STAGING_DIRECTORY).restrict_permissions(self._corpus_permissions | search_permissions)
            backend = self._backends.select_backend(measure_input_bytes(self._source))
            yield Corpus(self._source, self.settings, backend, writer, pretrained_counts, pretrained_phrases)

    @property
    def _corpus_permissions(self) -> int:
        """The encoded corpus and the holdout reveal the input, so they get no wider permissions than it has."""
        if isinstance(self._source, FileSource):
            return self._source.permissions
        return 0o777

    def publish_stages(self, writer: RunWriter, stage_names: Sequence[str]) -> None:
        """Publish those of `stage_names` that the writer holds, and any other that replaces a published stage."""
        names = [name for name in writer.stages if name in stage_names or name in writer.published_stages]
        corpus_files = writer.list_files("corpus") if "corpus" in names else []
        for file in corpus_files + (writer.list_files("vocab", "holdout") if "vocab" in names else []):
            file.restrict_permissions(self._corpus_permissions)
        obsolete_stages = self._find_obsolete_stages(Manifest("run", writer.published_stages))
        obsolete_stages += [
            name
            for name, stage in writer.published_stages.items()
            if name in self.specs and name not in names and stage.cache_key != self.specs[name].cache_key
        ]
        writer.publish([name for name in self.specs if name in names], obsolete_stages)


@contextmanager
def open_pipeline(request: Request, backends: BackendSelector, includes_training: bool) -> Iterator[Pipeline]:
    """A storage or memory failure, here or in the `with` block, becomes a `SparkvecError`."""
    with translate_system_errors(), create_temporary_directory(request.output_directory) as temporary_directory:
        yield Pipeline(request, backends, temporary_directory, includes_training)
