"""ML params, derived from the settings. Where MLlib has a name for a setting, the param has that name."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, get_type_hints

from pydantic.alias_generators import to_camel
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasInputCol, HasOutputCol

from sparkvec.config import Settings
from sparkvec.config.foreign_names import describe_foreign_name
from sparkvec.config.training_settings import TrainingOptions
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import TRAINERS, resolve_settings

_MLLIB_NAMES = frozendict(dim="vectorSize", window="windowSize", epochs="maxIter", rate="stepSize")
# A DataFrame has no file format, and `fit` keeps no run directory.
_FILE_SETTING_NAMES = frozenset({"input_format", "column", "delimiter", "header", "encoding", "encoding_errors"})
NON_PARAM_SETTING_NAMES = _FILE_SETTING_NAMES | {"keep_output", "holdout"}
IGNORED_PARAM_REASONS = frozendict(
    numPartitions="replicas are planned from the cluster, or set with `replicas`",
    maxSentenceLength="sequences are never truncated",
)


def _convert_to_json_value(value: Any) -> Any:
    """Params are saved as JSON, but a param grid may hold NumPy scalars, and `init` may be a `Path`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else value


def _create_getter(name: str) -> Callable[[VectorParams], Any]:
    return lambda self: self.getOrDefault(name)


def _create_setter(name: str) -> Callable[[VectorParams, Any], VectorParams]:
    return lambda self, value: self.setParams(**{name: value})


class VectorParams(HasInputCol, HasOutputCol):
    """A subclass names its default model, and gets a param, a getter and a setter for each setting of that model."""

    _default_model: ClassVar[str]
    _setting_names: ClassVar[dict[str, str]]  # by param name

    def __init_subclass__(cls, default_model: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if default_model is None:
            return
        excluded_names = NON_PARAM_SETTING_NAMES | TRAINERS[default_model].unused_setting_names
        cls._default_model = default_model
        cls._setting_names = {
            _MLLIB_NAMES.get(name, to_camel(name)): name for name in Settings.model_fields if name not in excluded_names
        }
        descriptions = {param: Settings.model_fields[name].description for param, name in cls._setting_names.items()}
        descriptions |= {param: f"Ignored: {reason}." for param, reason in IGNORED_PARAM_REASONS.items()}
        for param, description in descriptions.items():
            setattr(cls, param, Param(Params._dummy(), param, str(description), _convert_to_json_value))
            setattr(cls, f"get{param[0].upper()}{param[1:]}", _create_getter(param))
            setattr(cls, f"set{param[0].upper()}{param[1:]}", _create_setter(param))

    def __init__(self) -> None:
        super().__init__()
        self._update_defaults()

    def _get_default_settings(self) -> Mapping[str, Any]:
        """Some defaults depend on other settings."""
        try:
            return resolve_settings(self._get_explicit_settings()).model_dump()
        except SparkvecError:  # `fit` raises it, once all the params are set
            return resolve_settings({"model": self._default_model}).model_dump()

    def _update_defaults(self) -> None:
        settings = self._get_default_settings()
        self._setDefault(numPartitions=1, maxSentenceLength=1000)
        self._setDefault(**{param: settings[name] for param, name in self._setting_names.items()})

    def _get_explicit_settings(self) -> dict[str, Any]:
        settings = {name: self.getOrDefault(param) for param, name in self._setting_names.items() if self.isSet(param)}
        if settings.get("min_count") == 0:  # in MLlib, 0 keeps every word
            settings["min_count"] = 1
        if isinstance(settings.get("seed"), int):
            settings["seed"] %= 2**64  # MLlib's seeds may be negative
        return {"model": self._default_model} | {name: value for name, value in settings.items() if value is not None}

    def _suggest_param(self, name: str) -> str:
        param_names = {setting: param for param, setting in self._setting_names.items()}
        param_names |= dict.fromkeys(["corpus", "column"], "inputCol")
        if name in param_names:
            return f"; use {param_names[name]}."
        description = describe_foreign_name(name, param_names.get)
        return f". That name {description}." if description else ""

    def setParams(self, **params: Any) -> Self:
        """Set params by name. None restores a param's default."""
        for name in params:
            if not self.hasParam(name):
                raise TypeError(f"{type(self).__name__} has no param {name!r}{self._suggest_param(name)}")
        for name, value in params.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                self.set(self.getParam(name), value)
        self._update_defaults()
        return self

    def setInputCol(self, value: str) -> Self:
        return self.setParams(inputCol=value)

    def setOutputCol(self, value: str) -> Self:
        return self.setParams(outputCol=value)


def document_params[E: type[VectorParams]](estimator_class: E) -> E:
    """List every param in the signature that notebooks complete from, and in the docstring's Args."""
    option_types = get_type_hints(TrainingOptions)
    estimator = estimator_class()
    param_types: dict[str, Any] = {"inputCol": str | None, "outputCol": str | None}
    param_types |= {param: option_types.get(name, Any) for param, name in estimator._setting_names.items()}
    param_types |= dict.fromkeys(IGNORED_PARAM_REASONS, int | None)
    descriptions = {param: estimator.getParam(param).doc for param in param_types}
    descriptions["inputCol"] = "A column of text, or of arrays of strings or integers; with groupBy, of single items."
    descriptions["outputCol"] = "The column that the model's `transform` adds."
    for param in estimator._setting_names:
        if (default := estimator.getOrDefault(param)) is not None:
            descriptions[param] += f" Default: {default!r}."
    parameters = [
        inspect.Parameter(param, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for param, annotation in param_types.items()
    ]
    estimator_class.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    arguments = "".join(f"    {param}: {description}\n" for param, description in descriptions.items())
    estimator_class.__doc__ = f"{estimator_class.__doc__}\n\nArgs:\n{arguments}"
    return estimator_class
