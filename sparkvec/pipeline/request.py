"""One command's validated arguments."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparkvec.config import read_toml
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import resolve_settings
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.paths import PathLike, StoragePath
from sparkvec.training.epochs import EpochResult


def _list_paths(name: str, value: Any) -> tuple[PathLike, ...]:
    paths = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(path, str | os.PathLike | StoragePath) for path in paths):
        raise SparkvecError(f"Invalid settings: {name} = {value!r} should be a path or a list of paths.")
    return paths


@dataclass(frozen=True)
class Request:
    corpus: Any
    out: PathLike | None
    explicit_settings: Json  # only those that the user set, normalized
    master: str | None = None
    overwrite: bool = False
    # These only observe the training, so no cache key holds them.
    analogies: tuple[PathLike, ...] = ()
    pairs: tuple[PathLike, ...] = ()
    callback: Callable[[EpochResult], object] | None = None

    @classmethod
    def from_options(cls, config: PathLike | None = None, **options: Any) -> Request:
        """Options that are not None override those of the settings file `config`."""
        values = read_toml(config) if config else {}
        values |= {name: value for name, value in options.items() if value is not None}
        corpus = values.pop("corpus", [])
        out = values.pop("out", None)
        master = values.pop("master", None)
        overwrite = values.pop("overwrite", False)
        if not isinstance(overwrite, bool) or isinstance(corpus, int | float) or isinstance(out, int | float | list):
            raise SparkvecError("Invalid settings: corpus and out must be paths, and overwrite true or false.")
        if values.keys() & {"models", "hybrids", "evaluate"}:
            raise SparkvecError("These settings describe an experiment. Pass the file to `sparkvec run`.")
        analogies, pairs = (_list_paths(name, values.pop(name, ())) for name in ("analogies", "pairs"))
        if (callback := values.pop("callback", None)) is not None and not callable(callback):
            raise SparkvecError(f"Invalid settings: callback = {callback!r} should be a function of one EpochResult.")
        explicit_settings = resolve_settings(values).model_dump(include=set(values))
        return cls(corpus, out, explicit_settings, master, overwrite, analogies, pairs, callback)

    @property
    def observes_epochs(self) -> bool:
        return bool(self.analogies or self.pairs or self.callback)

    @property
    def output_directory(self) -> StoragePath:
        if not self.out:
            raise SparkvecError("No run directory was given. Set --out, or `out` in the settings file.")
        return StoragePath.from_uri(self.out)
