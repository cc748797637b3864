"""Validating settings, and reading them from TOML."""

from collections.abc import Mapping, Sequence
from typing import Any
lazy import difflib
lazy import tomllib

from pydantic import ValidationError

from sparkvec.config.foreign_names import describe_foreign_name
from sparkvec.config.training_settings import Settings
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import PathLike, StoragePath


def convert_validation_error(error: ValidationError, known_names: Sequence[str]) -> SparkvecError:
    """One message for all invalid settings."""
    messages = []
    for details in error.errors():
        name = ".".join(map(str, details["loc"]))
        message = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if details["type"] == "extra_forbidden" and (description := describe_foreign_name(name)):
            message = f"{name} {description}"
        elif details["type"] == "extra_forbidden":
            matches = difflib.get_close_matches(str(details["loc"][-1]), known_names, n=1)
            message = f"{name} is not a setting" + (f" (did you mean {matches[0]}?)" if matches else "")
        elif details["type"] == "missing":
            message = f"{name} is missing"
        elif name:
            message = f"{name} = {details['input']!r} {message}"
        messages.append(message)
    return SparkvecError(f"Invalid settings: {'; '.join(messages)}.")


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Validate each setting. One that is missing or None takes its declared default."""
    try:
        return Settings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        known_names = [*Settings.model_fields, "corpus", "out", "master", "overwrite", "analogies", "pairs"]
        raise convert_validation_error(error, known_names) from None


def read_toml(file: PathLike) -> dict[str, Any]:
    """Read a settings file. Its keys may contain dashes, as flags do."""
    path = StoragePath.from_uri(file)
    if not path.get_info().is_file:
        raise SparkvecError(f"There is no settings file {path}.")
    try:
        return normalize_keys(tomllib.loads(path.read_bytes().decode("utf-8-sig")))
    except UnicodeError:
        raise SparkvecError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SparkvecError(
            f"{path} is not valid TOML: {error}. A string needs straight quotes, and 'single' ones if it has a "
            "backslash."
        ) from None


def normalize_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in table.items()}
