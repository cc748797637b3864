"""An experiment from one settings file: count once, train several models, combine them, and report."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sparkvec.backends.selection import BackendSelector
from sparkvec.config import CORPUS_SETTING_NAMES, convert_validation_error, normalize_keys
from sparkvec.errors import SparkvecError
from sparkvec.evaluation.runner import evaluate
from sparkvec.models.registry import TRAINERS, resolve_settings
from sparkvec.pipeline.commands import run_counting, run_training
from sparkvec.pipeline.epoch_scores import WordDatasets
from sparkvec.pipeline.request import Request
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.hybrid import combine

COUNTS_DIRECTORY = "counts"
REPORT_DIRECTORY = "report"


class _StrictConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _HybridConfig(_StrictConfig):
    models: list[str] = Field(min_length=2)
    scale: Literal["unit", "none"] = "unit"


class _EvaluationConfig(_StrictConfig):
    analogies: list[str] | str = []
    pairs: list[str] | str = []
    top: int | None = Field(None, ge=1)
    each_epoch: bool = False  # also score these files during training


class _ExperimentConfig(_StrictConfig):
    models: dict[str, dict[str, Any]] = {}
    hybrids: dict[str, _HybridConfig] = {}
    evaluate: _EvaluationConfig | None = None


@dataclass(frozen=True)
class ExperimentResult:
    models: dict[str, StoragePath]
    report: StoragePath | None
    summary: list[dict[str, Any]]


def _validate_experiment(config: _ExperimentConfig) -> None:
    names = [*config.models, *config.hybrids, COUNTS_DIRECTORY, REPORT_DIRECTORY]
    for name in names:
        if not re.fullmatch(r"[^\W_][\w.+-]*", name) or [*map(str.lower, names)].count(name.lower()) > 1:
            raise SparkvecError(f"{name!r} cannot name a model. It must be unique, and valid as a directory name.")
    for name, model_settings in config.models.items():
        if setting_name := min(normalize_keys(model_settings).keys() & {*CORPUS_SETTING_NAMES, "init"}, default=None):
            raise SparkvecError(f"[models.{name}] sets {setting_name}, but the models share one count of the corpus.")
    for name, hybrid in config.hybrids.items():
        if unknown_names := sorted(set(hybrid.models) - config.models.keys()):
            source_name = unknown_names[0]
            raise SparkvecError(f"[hybrids.{name}] names {source_name!r}, and there is no [models.{source_name}].")


def _add_evaluation_files(request: Request, evaluation: _EvaluationConfig) -> Request:
    """Validate the files of `evaluation`. With `each_epoch`, the result scores them instead of those of `request`."""
    files = Request.from_options(analogies=evaluation.analogies, pairs=evaluation.pairs)
    if not WordDatasets.from_request(files):
        raise SparkvecError("[evaluate] needs `analogies`, `pairs` or both.")
    return replace(request, analogies=files.analogies, pairs=files.pairs) if evaluation.each_epoch else request


def _resolve_model_settings(values: Json) -> Json:
    """The explicit settings of one model. Those of its derived stages are included, since the counts' may differ."""
    settings = resolve_settings(values)
    stage_names = [name for stage in TRAINERS[settings.model].required_stages for name in stage.setting_names]
    return settings.model_dump(include={*values, *stage_names, "model"})


def _train_models(request: Request, config: _ExperimentConfig) -> dict[str, StoragePath]:
    root = request.output_directory
    model_settings = {
        name: _resolve_model_settings(request.explicit_settings | normalize_keys(values))
        for name, values in config.models.items()
    }
    with BackendSelector(master=request.master) as backends:
        if not model_settings:
            run_training(request, backends)
            return {root.name: root}
        settings = max(model_settings.values(), key=lambda values: len(TRAINERS[values["model"]].required_stages))
        counts_directory = root / COUNTS_DIRECTORY
        run_counting(replace(request, out=counts_directory, explicit_settings=settings), backends, settings["model"])
        for name, values in model_settings.items():
            run_training(replace(request, corpus=counts_directory, out=root / name, explicit_settings=values), backends)
    return {name: root / name for name in model_settings}


def run_experiment(options: dict[str, Any]) -> ExperimentResult:
    """Run what a settings file describes. Without [models.NAME] tables, that is one model, in `out` itself."""
    table_names = _ExperimentConfig.model_fields
    try:
        config = _ExperimentConfig(**{name: options[name] for name in table_names if name in options})
    except ValidationError as error:
        raise convert_validation_error(error, [*_HybridConfig.model_fields, *_EvaluationConfig.model_fields]) from None
    request = Request.from_options(**{name: value for name, value in options.items() if name not in table_names})
    _validate_experiment(config)
    WordDatasets.from_request(request)  # an invalid file is rejected before the corpus is counted
    request = _add_evaluation_files(request, config.evaluate) if config.evaluate else request
    root = request.output_directory
    models = _train_models(request, config)
    for name, hybrid in config.hybrids.items():
        source_models = {source_name: models[source_name] for source_name in hybrid.models}
        combine(source_models, root / name, hybrid.scale, overwrite=request.overwrite)
        models[name] = root / name
    if not config.evaluate:
        return ExperimentResult(models, None, [])
    summary = evaluate(models, root / REPORT_DIRECTORY, **config.evaluate.model_dump(exclude={"each_epoch"}))
    return ExperimentResult(models, root / REPORT_DIRECTORY / "report.html", summary)
