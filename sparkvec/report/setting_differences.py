"""The settings in which a report's models differ."""

from collections.abc import Mapping
from typing import Any

from sparkvec.vectors import Vectors
lazy from sparkvec.config import Settings, get_implied_value
lazy from sparkvec.models.registry import TRAINERS


def _get_applicable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, with those that its version lacked, and without those that its model ignores."""
    # Only a training run has `min_count`. A hybrid or a vector file keeps the settings that it has.
    if not (trainer_class := TRAINERS.get(settings.get("model", ""))) or "min_count" not in settings:
        return dict(settings)
    values = {name: get_implied_value(name) for name in Settings.model_fields} | {"preset": "text"} | dict(settings)
    ignored_names = trainer_class.unused_setting_names - {"model"}
    return {name: value for name, value in values.items() if name not in ignored_names}


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    return "unset" if value is None else str(value)


def list_setting_differences(models: Mapping[str, Vectors]) -> dict[str, list[str | None]]:
    """For each setting that differs, its value in each of `models`, or None where it does not apply.

    A setting differs if two models have different values for it, or if a run that ignores it is compared with one that
    changed its default. The entries that describe a hybrid or a checkpoint differ wherever another model lacks them.
    """
    if len(models) < 2 or not any(model.settings for model in models.values()):
        return {}
    model_settings = [_get_applicable_settings(model.settings) for model in models.values()]
    differences = {}
    for name in dict.fromkeys(["model", *(name for settings in model_settings for name in settings)]):
        values = [_format_value(settings[name]) if name in settings else None for settings in model_settings]
        distinct_values = set(values)
        if field := Settings.model_fields.get(name):
            distinct_values.discard(None)
            is_ignored = any("min_count" in settings and name not in settings for settings in model_settings)
            if is_ignored and field.default is not None:
                distinct_values.add(_format_value(field.default))
        if len(distinct_values) > 1:
            differences[name] = values
    return differences
