"""What a run's metrics.json records by epoch."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import ModelSource, Vectors


class TrainingHistory(NamedTuple):
    losses: Sequence[float]
    scores: Sequence[Json]  # an entry for each epoch and data set


def read_training_histories(models: Mapping[str, ModelSource]) -> dict[str, TrainingHistory]:
    """The histories of those `models` that are training runs."""
    histories = {}
    for label, model in models.items():
        if isinstance(model, Vectors) or not StoragePath.from_uri(model).is_directory():
            continue
        if (path := StoragePath.from_uri(model) / "metrics.json").exists():
            try:
                metrics = json.loads(path.read_bytes())
                histories[label] = TrainingHistory(metrics.get("loss") or [], metrics.get("scores") or [])
            except ValueError, AttributeError:
                raise SparkvecError(f"{path} is not a JSON object. Restore it, or delete it.") from None
    return histories
