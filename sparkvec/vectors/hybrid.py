"""Hybrid models: each word's vectors from several models, concatenated."""

import logging
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.run_directory.training_corpus import TRAINING_CORPORA_KEY
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.search.exact import normalize_rows
from sparkvec.storage.paths import PathLike, translate_system_errors
from sparkvec.vectors.case_insensitive_index import CaseInsensitiveIndex
from sparkvec.vectors.io.loading import ModelSource, OneOrMore, assign_labels, load
from sparkvec.vectors.io.parquet import write_parts
from sparkvec.vectors.key_lookup import Key
from sparkvec.vectors.model import TOKENIZER_SETTINGS, Vectors
from sparkvec.vectors.row_store import freeze_array

type Scale = Literal["unit", "none"]

log = logging.getLogger(__name__)


def _list_common_words(indexes: Sequence[CaseInsensitiveIndex]) -> list[Key]:
    """The words that every model has in some case, with the case variants of the model that has the most."""
    common_keys = [key for key in indexes[0].first_row_by_key if all(key in i.first_row_by_key for i in indexes)]
    group_ids = np.array([[index.first_row_by_key[key] for key in common_keys] for index in indexes], np.int64)
    variant_counts = [np.bincount(index.group_ids)[ids] for index, ids in zip(indexes, group_ids, strict=True)]
    selected_models = np.argmax(variant_counts, axis=0)
    words = [
        index.vectors.words[row]
        for position, index in enumerate(indexes)
        for row in np.flatnonzero(np.isin(index.group_ids, group_ids[position, selected_models == position])).tolist()
    ]
    return words if len(set(map(type, words))) == 1 else [*map(str, words)]


def concatenate(models: Sequence[Vectors], scale: Scale = "unit") -> Vectors:
    """Build a hybrid in memory, over the words in every model's vocabulary. It has no subword table.

    Args:
        models: At least two models. The first supplies the word order and the counts.
        scale: "unit" normalizes each part to unit length; "none" leaves it unchanged.
    """
    if len(models) < 2:
        raise SparkvecError(f"Pass at least two models to combine, not {len(models)}.")
    if scale not in ("unit", "none"):
        raise SparkvecError(f"scale must be 'unit' or 'none', not {scale!r}.")
    indexes = [CaseInsensitiveIndex(model) for model in models]
    if not (words := _list_common_words(indexes)):
        examples = "; ".join(str(model.words[:3]) for model in models)
        raise SparkvecError(f"The models have no word in common. Their first words are {examples}.")
    rows = np.array([index.find_rows(words) for index in indexes])
    order = np.argsort(rows[0], kind="stable")
    matrix = np.empty((len(words), sum(model.dim for model in models)), np.float32)
    parts = np.split(matrix, np.cumsum([model.dim for model in models])[:-1], axis=1)
    for model, model_rows, part in zip(models, rows[:, order], parts, strict=True):
        part[:] = normalize_rows(model.read_rows(model_rows)) if scale == "unit" else model.read_rows(model_rows)

    settings: dict[str, Any] = {"model": "hybrid", "scale": scale, "dim": matrix.shape[1]}
    tokenizer_settings = [
        {name: model.settings[name] for name in TOKENIZER_SETTINGS if name in model.settings} for model in models
    ]
    if all(other == tokenizer_settings[0] for other in tokenizer_settings):
        settings |= tokenizer_settings[0]
    if len(separators := {model.settings.get("separator") for model in models} - {None}) == 1:
        settings["separator"] = separators.pop()
    if any(model.settings.get("subwords") for model in models):
        log.warning("A hybrid has no subword table, so it has vectors only for its %d words.", len(words))
    counts = None if models[0].counts is None else models[0].counts[rows[0, order]]
    hybrid = Vectors([words[position] for position in order.tolist()], freeze_array(matrix), counts, settings)
    hybrid.training_corpora = [corpus for model in models for corpus in model.training_corpora]
    return hybrid


def combine(
    models: OneOrMore[ModelSource],
    out: PathLike,
    scale: Scale = "unit",
    top: int | None = None,
    overwrite: bool = False,
    *,
    encoding: str = "utf-8",
) -> Vectors:
    """Concatenate models into a hybrid, save it as a run directory, and return it.

    Args:
        models: At least two models, each as for `load`, or a mapping from labels to models.
        out: The run directory to write.
        scale: "unit" normalizes each part, so that the hybrid's cosine is the mean of the parts' cosines. "none"
            leaves the parts unchanged.
        top: Read only the first `top` words of each model.
        overwrite: Replace a different model in `out`.
        encoding: The encoding of those models that are vector files.
    """
    sources = assign_labels(models)
    hybrid = concatenate([load(model, top, encoding=encoding) for model in sources.values()], scale)
    hybrid.settings["parts"] = list(sources)
    stored_settings = hybrid.settings | {TRAINING_CORPORA_KEY: hybrid.training_corpora}
    spec = StageSpec({"model": "hybrid", "scale": scale, "checksum": hybrid.checksum()}, stored_settings)
    with translate_system_errors(), acquire_run_directory(out, {"vectors": spec}, ["vectors"], overwrite) as run:
        run.commit_stage("vectors", assign_part_names("vectors", write_parts(hybrid, run.allocate_job_directory())))
        run.publish()
    return hybrid
