"""Which stages a command needs, with which settings, and how they relate to those that are stored.

Every stage depends on the vocabulary, so its cache key extends the vocabulary's. Stored settings take precedence
over defaults, so a run stays valid when a default changes or a setting is added.
"""

from collections.abc import Callable, Iterable, Mapping

from sparkvec.config import CACHE_KEY_SETTING_NAMES, VOCABULARY_SETTING_NAMES, Settings, get_implied_value
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import TRAINERS, resolve_settings
from sparkvec.run_directory.manifest import Json, Manifest, StageSpec
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.validation import build_conflict_error
from sparkvec.storage.paths import StoragePath

FINGERPRINT_NAMES = ("corpus_fingerprint", "init_fingerprint")


def list_stages(settings: Settings, includes_training: bool) -> dict[str, tuple[str, ...]]:
    """The names of the settings that each stage depends on, in execution order."""
    stages = {"vocab": VOCABULARY_SETTING_NAMES}
    if settings.input_format != "counts":
        stages["corpus"] = VOCABULARY_SETTING_NAMES
    for stage in TRAINERS[settings.model].required_stages:
        stages[stage.name] = VOCABULARY_SETTING_NAMES + stage.setting_names
    return stages | ({"vectors": CACHE_KEY_SETTING_NAMES} if includes_training else {})


def _read_stored_settings(spec: StageSpec, names: Iterable[str]) -> Json:
    stored_values = {"preset": "text"} | spec.cache_key  # None would select one
    return {name: stored_values.get(name, get_implied_value(name)) for name in names}


def _find_conflicts(stored_settings: Json, explicit_settings: Json) -> Json:
    return {name: value for name, value in stored_settings.items() if explicit_settings.get(name, value) != value}


def inherit_stored_settings(
    explicit_settings: Json, defaults: Json, root: StoragePath, manifest: Manifest, includes_training: bool
) -> Json:
    """The settings of the stages in `root` that the command needs. An explicit one that differs is an error.

    A setting that was explicit and is now omitted is not inherited. It takes its default, and so changes the cache key.
    """
    inherited: Json = {}

    def inherit_stage(stage_name: str, setting_names: Iterable[str]) -> bool:
        specs = manifest.list_specs(stage_name)
        if specs and "corpus_fingerprint" in specs[0].cache_key:  # a hybrid has none
            stored_settings = _read_stored_settings(specs[0], setting_names)
            effective_settings = {
                name: specs[0].settings.get(name) for name, value in stored_settings.items() if value is None
            }
            if conflicts := _find_conflicts(stored_settings | effective_settings, explicit_settings):
                raise build_conflict_error(root, conflicts, {name: explicit_settings[name] for name in conflicts})
            inherited.update(stored_settings)
        return bool(specs)

    if not (includes_training and inherit_stage("vectors", CACHE_KEY_SETTING_NAMES)):
        inherit_stage("vocab", VOCABULARY_SETTING_NAMES)
        settings = resolve_settings(defaults | inherited | explicit_settings)
        for stage_name, setting_names in list_stages(settings, includes_training=False).items():
            inherit_stage(stage_name, setting_names)
    target_stage = "vectors"
    if not includes_training:
        target_stage = list(list_stages(resolve_settings(defaults | inherited | explicit_settings), False))[-1]
    omitted_names = set(manifest.get_explicit_settings(target_stage)) - explicit_settings.keys()
    return {name: value for name, value in inherited.items() if name not in omitted_names}


def inherit_source_settings(explicit_settings: Json, source: RunReader) -> Json:
    """The settings that the counts of `source` were made with. A derived stage's are only defaults."""
    inherited = _read_stored_settings(source.get_stage("vocab").spec, VOCABULARY_SETTING_NAMES)
    if conflicts := _find_conflicts(inherited | {"init": None}, explicit_settings):
        name, value = next(iter(conflicts.items()))
        raise SparkvecError(f"{source.root} was counted with {name} = {value!r}. Pass the raw corpus as CORPUS.")
    for stage_name, setting_names in list_stages(
        resolve_settings(inherited | explicit_settings), includes_training=False
    ).items():
        if stage_name in source.stages:
            inherited |= _read_stored_settings(source.stages[stage_name].spec, setting_names)
    return inherited


def build_stage_specs(settings: Settings, fingerprints: Json, includes_training: bool) -> dict[str, StageSpec]:
    specs = {}
    all_settings = settings.dump_redacted_settings()
    for stage_name, setting_names in list_stages(settings, includes_training).items():
        stage_settings = {name: all_settings[name] for name in setting_names}
        shown_settings = all_settings if stage_name == "vectors" else stage_settings
        specs[stage_name] = StageSpec(stage_settings | fingerprints, shown_settings)
    return specs


type FingerprintMatcher = Callable[[str, str], bool]  # given a name and a stored value, whether it is this input's


def _extends_key(stored_spec: StageSpec, cache_key: Json, is_same_input: FingerprintMatcher) -> bool:
    """Whether a stored stage has the settings and the inputs of `cache_key`, whichever version wrote it."""
    settings = {name: value for name, value in cache_key.items() if name not in FINGERPRINT_NAMES}

    def has_same_fingerprint(name: str) -> bool:
        stored = stored_spec.cache_key.get(name)
        return stored == cache_key.get(name) or (
            stored is not None and name in cache_key and is_same_input(name, stored)
        )

    return _read_stored_settings(stored_spec, settings) == settings and all(
        map(has_same_fingerprint, FINGERPRINT_NAMES)
    )


def adopt_stored_keys(
    specs: Mapping[str, StageSpec], manifests: Iterable[Manifest], is_same_input: FingerprintMatcher
) -> dict[str, StageSpec]:
    """Replace each cache key by an equivalent stored one, so that equal keys mean reusable stages."""
    adopted_specs = dict(specs)
    for manifest in manifests:
        for stage_name, spec in specs.items():
            for stored_spec in manifest.list_specs(stage_name):
                if _extends_key(stored_spec, spec.cache_key, is_same_input):
                    adopted_specs[stage_name] = StageSpec(stored_spec.cache_key, spec.settings)
    return adopted_specs


def find_obsolete_stages(
    root: StoragePath, manifest: Manifest, specs: Mapping[str, StageSpec], is_same_input: FingerprintMatcher
) -> list[str]:
    """The published stages whose word ids the new vocabulary invalidates, and which the command does not rebuild.

    `vectors` holds its own words, so it is never among them. A stage may go only with the vectors that it was built
    for; any other is a result of its own, and the command is rejected.
    """
    vocabulary_key = specs["vocab"].cache_key
    stage_names = [
        name
        for name, stage in manifest.stages.items()
        if name not in (*specs, "vectors") and not _extends_key(stage.spec, vocabulary_key, is_same_input)
    ]
    replaceable_names = {"corpus"}
    replaced_vectors = manifest.stages.get("vectors") if "vectors" in specs else None
    if replaced_vectors and (trainer_class := TRAINERS.get(replaced_vectors.settings.get("model", ""))):
        replaceable_names.update(stage.name for stage in trainer_class.required_stages)
    if name := min(set(stage_names) - replaceable_names, default=None):
        raise SparkvecError(
            f"{root / name} uses the word ids of the vocabulary that this command would replace, and the command does "
            "not rebuild it. Choose another --out, or replace both with `sparkvec cooccur --overwrite`."
        )
    return stage_names
