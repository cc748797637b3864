"""The trainer of each model, and the settings that depend on the model."""

from collections.abc import Mapping
from typing import Any

from sparkvec.config import Settings, parse_settings
from sparkvec.errors import SparkvecError
from sparkvec.models.glove.trainer import GloveTrainer
from sparkvec.models.word2vec.trainer import Word2VecTrainer
from sparkvec.training.trainer import Trainer

TRAINERS: Mapping[str, type[Trainer]] = frozendict(skipgram=Word2VecTrainer, cbow=Word2VecTrainer, glove=GloveTrainer)
COOCCURRENCE_MODEL = "glove"  # the model whose stages `cooccur` builds, and the default for a table of counts


def resolve_settings(values: Mapping[str, Any]) -> Settings:
    """Validate `values`, and complete them with the model's defaults. None means the default."""
    values = {name: value for name, value in values.items() if value is not None}
    if values.get("input_format") == "counts":
        values.setdefault("model", COOCCURRENCE_MODEL)
    values["model"] = parse_settings(values).model
    trainer_class = TRAINERS[values["model"]]
    settings = parse_settings(trainer_class.get_default_settings(values) | values)
    if conflicts := "; ".join(trainer_class.list_setting_conflicts(settings)):
        raise SparkvecError(f"Invalid settings: {conflicts}.")
    return settings
