"""Opening a command's inputs and its run directory."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

from sparkvec.backends.selection import BackendSelector
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus
from sparkvec.corpus.sources.arguments import (
    CorpusSource,
    ScannedSource,
    find_source_run,
    measure_input_bytes,
    open_source,
)
from sparkvec.corpus.sources.files import FileSource
from sparkvec.corpus.sources.fingerprint import compute_format_1_fingerprint
from sparkvec.corpus.sources.integer_tokens import has_integer_tokens
from sparkvec.corpus.sources.listing import list_input_files
from sparkvec.corpus.vocabulary.building import look_up_counts
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.errors import SparkvecError
from sparkvec.models.presets import get_preset_settings
from sparkvec.models.registry import resolve_settings
from sparkvec.numerics.arrow_conversion import to_numpy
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
from sparkvec.run_directory.migration import FORMAT_1_FINGERPRINT_PREFIX
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import RunWriter, acquire_run_directory, create_temporary_directory
from sparkvec.storage.paths import StoragePath, generate_unique_path, translate_system_errors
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


def _get_vocabulary_settings(pretrained: Vectors) -> Json:
    """A warm start from a run keeps its phrases and its preset. A run from before the presets was trained as text."""
    settings = {
        name: pretrained.settings[name] for name in ("phrases", "phrase_threshold") if name in pretrained.settings
    }
    return settings | (
        {"preset": pretrained.settings.get("preset", "text")} if "min_count" in pretrained.settings else {}
    )


def _list_output_names(settings: Settings, request: Request) -> list[str]:
    """A user's file may have the name of an output that this command does not write."""
    unused_names = [] if settings.holdout else ["holdout", "summary.json"]
    unused_names += [] if settings.holdout or request.analogies or request.pairs else ["report.html"]
    unused_names += [] if settings.phrases else ["phrases"]
    return [name for name in RUN_OUTPUT_NAMES if name not in unused_names]


class Pipeline:
    """A command whose settings are resolved and whose inputs are identified. It has written no result yet."""

    def __init__(
        self, request: Request, backends: BackendSelector, temporary_directory: StoragePath, trains: bool
    ) -> None:
        self._request, self._backends, self._temporary_directory = request, backends, temporary_directory
        self.root = request.output_directory
        self._manifest = read_manifest(self.root) or Manifest("run")
        source_run, init = find_source_run(request.corpus, self.root), request.explicit_settings.get("init")
        if init and StoragePath.from_uri(init) == self.root:
            raise SparkvecError("--init and --out name the same directory. Set --out to a new one.")
        pretrained = load(init) if init and not source_run else None
        input_settings = get_inherited_settings(pretrained) | _get_vocabulary_settings(pretrained) if pretrained else {}
        if source_run:
            input_settings = inherit_source_settings(request.explicit_settings, source_run)
        stored_settings = self._read_stored_settings(input_settings, trains)
        # In rising precedence: the model's defaults, the preset's, those of the inputs, the explicit and stored ones.
        values = input_settings | request.explicit_settings | stored_settings
        settings = resolve_settings(values)
        self._source: CorpusSource = source_run or open_source(
            request.corpus, settings, backends, self.root, temporary_directory
        )
        self.settings = self._apply_preset(values, settings)
        self.pretrained_vectors: Sequence[Vectors] = (
            load_pretrained_vectors(pretrained, self.settings) if pretrained else []
        )
        self._is_same_input = cache(self._matches_format_1_fingerprint)
        specs = build_stage_specs(self.settings, self._compute_fingerprints(), trains)
        manifests = [*([source_run.manifest] if source_run else []), self._manifest]
        self.specs: dict[str, StageSpec] = adopt_stored_keys(specs, manifests, self._is_same_input)

    def _read_stored_settings(self, input_settings: Json, trains: bool) -> Json:
        explicit_settings = self._request.explicit_settings
        if self._request.overwrite or self._manifest.artifact_type != "run":
            return {}
        stored_settings = inherit_stored_settings(explicit_settings, input_settings, self.root, self._manifest, trains)
        defaults = resolve_settings(input_settings | explicit_settings).model_dump() | {"preset": "text"}
        if names := [
            name for name, value in stored_settings.items() if name not in explicit_settings and value != defaults[name]
        ]:
            log.info(
                "Settings from %s: %s", self.root, _format_settings({name: stored_settings[name] for name in names})
            )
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

    def _matches_format_1_fingerprint(self, name: str, stored_fingerprint: str) -> bool:
        """Format 1 fingerprints are weaker, so a command that replaces a finished result does not rely on them."""
        digest = stored_fingerprint.removeprefix(FORMAT_1_FINGERPRINT_PREFIX)
        replaces_vectors = self._request.overwrite and "vectors" in self._manifest.stages and not self._manifest.pending
        if digest == stored_fingerprint or replaces_vectors or isinstance(self._source, RunReader):
            return False
        if name == "init_fingerprint":
            return digest == compute_format_1_fingerprint(list_input_files([str(self.settings.init)]))
        if isinstance(self._source, FileSource):
            return digest == self._source.format_1_fingerprint
        return self._has_stored_vocabulary(self._source)

    def _has_stored_vocabulary(self, source: ScannedSource) -> bool:
        """A table's format 1 fingerprint depends on how Spark partitioned it, so the word counts are compared."""
        pending = self._manifest.pending
        record = (pending and pending.stages.get("vocab")) or self._manifest.stages.get("vocab")
        if not record or record.metadata["token_count"] != sum(
            partition.token_count for partition in source.partitions
        ):
            return False
        count_files = [partition.counts_file for partition in source.partitions]
        counts = Dictionaries(count_files, self._backends.select_backend()).sum_counts(1)
        vocabulary = read_vocabulary([self.root / path for path in record.files.values()])
        return bool((look_up_counts(counts, vocabulary["word"]) == to_numpy(vocabulary["count"])).all())

    def is_finished(self) -> bool:
        """Whether the directory holds the requested result, and no interrupted publication needs completing."""
        manifest, (target_stage, spec) = self._manifest, list(self.specs.items())[-1]
        if self._request.overwrite or manifest.publication or (not manifest.pending and list_lock_ids(self.root)):
            return False
        return target_stage in manifest.stages and manifest.stages[target_stage].cache_key == spec.cache_key

    def _find_obsolete_stages(self, manifest: Manifest) -> list[str]:
        return find_obsolete_stages(self.root, manifest, self.specs, self._is_same_input)

    @contextmanager
    def open_corpus(self, is_dry_run: bool = False) -> Iterator[Corpus]:
        """Lock the run directory, or for a dry run a temporary one, and select the backend."""
        root = generate_unique_path(self._temporary_directory) if is_dry_run else self.root
        overwrite, output_names = self._request.overwrite, _list_output_names(self.settings, self._request)
        pretrained_counts = get_pretrained_counts(self.pretrained_vectors[0]) if self.pretrained_vectors else None
        pretrained_phrases = self.pretrained_vectors[0].phrases if self.pretrained_vectors else None
        with acquire_run_directory(
            root, self.specs, output_names, overwrite, "run", self._find_obsolete_stages
        ) as writer:
            (root / STAGING_DIRECTORY).restrict_permissions(
                self._corpus_permissions | (self._corpus_permissions >> 2 & 0o11)
            )
            backend = self._backends.select_backend(measure_input_bytes(self._source))
            yield Corpus(self._source, self.settings, backend, writer, pretrained_counts, pretrained_phrases)

    @cached_property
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
def open_pipeline(request: Request, backends: BackendSelector, trains: bool) -> Iterator[Pipeline]:
    """A storage or memory failure, here or in the `with` block, becomes a `SparkvecError`."""
    with translate_system_errors(), create_temporary_directory(request.output_directory) as temporary_directory:
        yield Pipeline(request, backends, temporary_directory, trains)
