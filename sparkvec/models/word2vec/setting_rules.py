"""The defaults of Skip-gram and CBOW that depend on the model or on the corpus, and the settings that conflict."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.config import Settings, parse_settings
from sparkvec.config.training_settings import MIN_DEFAULT_EPOCH_COUNT
from sparkvec.corpus.corpus import Corpus
from sparkvec.errors import SparkvecError
lazy from sparkvec.models.word2vec.sampling_tables import choose_subsampling_threshold

MAX_DEFAULT_EPOCH_COUNT = 20  # more would overfit a corpus that is small enough to get them
MIN_TRAINED_TOKENS_PER_WORD = 1000
DEFAULT_EPOCHS_TOKEN_BUDGET = 50_000_000  # over all epochs, so that a raised default stays quick
MAX_DEFAULT_WEIGHT_DECAY = 2.5


def choose_epoch_count(token_count: int, vocabulary_size: int) -> int:
    """Enough epochs for the average word's vector to separate from the others."""
    epoch_count = math.ceil(MIN_TRAINED_TOKENS_PER_WORD * vocabulary_size / token_count)
    max_epoch_count = min(MAX_DEFAULT_EPOCH_COUNT, DEFAULT_EPOCHS_TOKEN_BUDGET // token_count)
    return max(MIN_DEFAULT_EPOCH_COUNT, min(epoch_count, max_epoch_count))


def _are_integers(words: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(words.type) or pc.all(pc.match_substring_regex(words, "^-?[0-9]+$")).as_py())


class Word2VecSettingRules:
    """The part of `Trainer` that concerns settings."""

    @staticmethod
    def get_default_settings(explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
        if explicit_settings["model"] == "cbow":
            return {"rate": 0.075}
        settings = parse_settings(explicit_settings)
        if settings.subwords:  # damping shortens the n-grams' steps
            return {"rate": 0.05}
        return {"rate": {1: 0.05, 2: 0.04}[settings.epoch_count]} if settings.epoch_count <= 2 else {}

    @staticmethod
    def list_setting_conflicts(settings: Settings) -> Iterable[str]:
        if settings.input_format == "counts":
            yield "input_format counts needs model glove"
        if settings.loss == "softmax" and (settings.replicas or 1) > 1:
            yield f"loss softmax requires replicas = 1, not {settings.replicas}"
        if settings.keep_output and settings.loss == "hierarchical":
            yield "keep_output does not apply to loss hierarchical, whose output rows are not words"
        if settings.embedding == "sum" and settings.loss == "hierarchical":
            yield "embedding sum does not apply to loss hierarchical, whose output rows are not words"
        if settings.position_weights and settings.model != "cbow":
            yield f"position_weights needs model cbow, not {settings.model}"
        if settings.position_weights and settings.window_mode == "row":
            yield "position_weights does not apply to window_mode row, which ignores positions"

    @staticmethod
    def derive_settings(settings: Settings, corpus: Corpus) -> dict[str, Any]:
        counts = corpus.read_counts()
        if settings.subwords and _are_integers(words := corpus.read_vocabulary()["word"]):
            raise SparkvecError(
                f"--subwords needs words, but the corpus holds integer ids such as {words[0]}, whose "
                "digits have no meaning. Omit --subwords."
            )
        derived_settings: dict[str, Any] = {}
        token_count = int(corpus.read_accumulated_counts().sum())  # pretrained tokens too, so new ones weigh no more
        epoch_count = settings.epochs or choose_epoch_count(token_count, len(counts))
        if settings.epochs is None:
            derived_settings["epochs"] = epoch_count
        if settings.weight_decay is None:
            # In a short run, the full decay would shrink the weights faster than they grow.
            trained_fraction = epoch_count * token_count / (MIN_TRAINED_TOKENS_PER_WORD * len(counts))
            derived_settings["weight_decay"] = round(MAX_DEFAULT_WEIGHT_DECAY * min(trained_fraction, 1), 2)
        if settings.sample is None:
            derived_settings["sample"] = choose_subsampling_threshold(counts / counts.sum())
        if settings.initial_scale is None:
            derived_settings["initial_scale"] = math.sqrt(settings.dim)
        return derived_settings
