"""The settings for training."""

import os
import re
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from sparkvec.config.corpus_settings import CorpusOptions, CorpusSettings, FiniteFloat, Integer, declare_setting
from sparkvec.storage.paths import PathLike
from sparkvec.storage.uris import redact_secrets

MIN_DEFAULT_EPOCH_COUNT = 5
_BYTE_SIZE_PATTERN = re.compile(r"(?=[0.]*[1-9])([0-9]+(?:\.[0-9]+)?) ?([kmgt])(?:i?b)?", re.IGNORECASE)


class Settings(CorpusSettings):
    model: Literal["skipgram", "cbow", "glove"] = declare_setting("skipgram", "The model to train.")
    loss: Literal["negative", "hierarchical", "softmax"] = declare_setting("negative", "Skip-gram's and CBOW's loss.")
    dim: Integer = declare_setting(100, "The vector dimension.", ge=1, le=16384)
    window: Integer = declare_setting(5, "Context words on each side of a word. GloVe's default is 10.", ge=1, le=1000)
    window_mode: Literal["random", "fixed", "row", "forward"] = declare_setting(
        "random",
        "random draws each radius from 1 to the window; fixed uses the window; row uses the whole sequence; forward "
        "is like random, but a word's input vector predicts only the words that follow it.",
    )
    max_basket_size: Integer | None = declare_setting(
        None,
        "With window_mode row, split a longer sequence at random, into parts with about as many pairs as one of this "
        "length. Default for items: 64.",
        ge=2,
        le=10**9,
    )
    position_weights: bool = declare_setting(False, "CBOW learns a weight vector for each offset in the window.")
    subwords: bool = declare_setting(False, "Also train character n-grams, which give vectors to unseen words.")
    min_ngram: Integer = declare_setting(3, "With subwords, the characters in the shortest n-gram.", ge=1, le=32)
    max_ngram: Integer = declare_setting(6, "With subwords, the characters in the longest n-gram.", ge=1, le=32)
    buckets: Integer = declare_setting(
        2_000_000, "With subwords, the hash buckets of the n-grams. Only those in use take memory.", ge=1, lt=2**31
    )
    embedding: Literal["input", "sum"] | None = declare_setting(
        None, "Save each word's input vector, or its sum with the output vector. Default: input; for GloVe, sum."
    )
    center: bool = declare_setting(True, "Subtract the mean vector from Skip-gram's and CBOW's saved vectors.")
    negative: Integer = declare_setting(5, "Negative samples for each prediction.", ge=1, le=1000)
    noise_exponent: FiniteFloat = declare_setting(0.75, "Negatives are drawn by count to this power.", ge=-4, le=4)
    sample: FiniteFloat | None = declare_setting(
        None,
        "Subsample words above this frequency; 0 keeps all. Default: 1e-4, raised to keep half the tokens.",
        ge=0,
        le=1,
    )
    epochs: Integer | None = declare_setting(
        None,
        "Passes over the corpus. Default: 5, or up to 20 on a small corpus. GloVe's default is 15.",
        ge=1,
        le=100_000,
    )
    rate: FiniteFloat = declare_setting(
        0.03,
        "The initial learning rate; it decays to zero. CBOW's default is 0.075 and GloVe's 0.1. Skip-gram's is 0.05 "
        "with subwords or for one epoch, and 0.04 for two.",
        gt=0,
    )
    row_rate_exponent: FiniteFloat = declare_setting(
        0.4, "Each row's learning rate is scaled by its relative frequency to the power of minus this.", ge=0, le=1
    )
    weight_decay: FiniteFloat | None = declare_setting(
        None,
        "Shrink the weights by a factor of e to this power over the run. Default: 2.5, or less in a short run.",
        ge=0,
        le=20,
    )
    logit_offset: bool = declare_setting(
        True, "Add each word's prior log-odds to its score in negative sampling, so the vectors need not learn it."
    )
    initial_scale: FiniteFloat | None = declare_setting(
        None, "Input vectors start uniform within ±this/dim. Default: the square root of dim.", gt=0, le=16384
    )
    x_max: FiniteFloat = declare_setting(100.0, "GloVe gives full weight to counts of at least this.", gt=0)
    seed: Integer = declare_setting(1, "The seed of every random draw.", ge=0)
    init: str | None = declare_setting(None, "Warm-start from this run directory or vector file, and add new words.")
    init_weight: FiniteFloat = declare_setting(
        1.0,
        "With init, a word's rate is scaled by new count / (new count + this × pretrained count). Lower adapts more.",
        ge=0,
        le=1e6,
    )
    freeze: bool = declare_setting(False, "With init, leave the pretrained words' vectors unchanged.")
    keep_output: bool = declare_setting(False, "Also save the output (context) vectors.")
    merge: Literal["adaptive", "mean"] = declare_setting(
        "adaptive", "How replicas are merged. mean is the plain average after each epoch, and loses accuracy."
    )
    replicas: Integer | None = declare_setting(None, "Tasks that train concurrently. Default: planned.", ge=1, le=4096)
    rounds: Integer | None = declare_setting(
        None, "Merges, or checkpoints, in the run. Default: planned.", ge=1, le=100_000
    )
    threads: Integer | None = declare_setting(
        None, "Threads for each replica. Default: its executor's cores.", ge=1, le=1024
    )
    max_memory: str | None = declare_setting(
        None, "The memory limit of a training process, such as 512m or 2g. Default: what its executor has."
    )

    @field_validator("init", mode="before")
    @classmethod
    def _convert_path(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("max_memory")
    @classmethod
    def _validate_byte_size(cls, value: str | None) -> str | None:
        if value is not None and not _BYTE_SIZE_PATTERN.fullmatch(value):
            raise ValueError("should be a positive number and a unit (k, m, g or t), such as 512m or 2g")
        return value

    @model_validator(mode="after")
    def _validate_training_combinations(self) -> Self:
        if self.freeze and not self.init:
            raise ValueError("freeze needs init")
        if self.min_ngram > self.max_ngram:
            raise ValueError(f"min_ngram = {self.min_ngram} exceeds max_ngram = {self.max_ngram}")
        return self

    @property
    def epoch_count(self) -> int:
        """`epochs`, or its least default while the corpus, which decides the default, is not yet counted."""
        return self.epochs or MIN_DEFAULT_EPOCH_COUNT

    @property
    def max_memory_bytes(self) -> int | None:
        """`max_memory`, whose units are powers of 1,024, as in Spark's settings."""
        if not (match := _BYTE_SIZE_PATTERN.fullmatch(self.max_memory or "")):
            return None
        exponent = {"k": 10, "m": 20, "g": 30, "t": 40}[match[2].lower()]
        return int(float(match[1]) * 2**exponent)

    def dump_redacted_settings(self) -> dict[str, Any]:
        """The settings as a manifest stores them."""
        return self.model_dump() | {"init": self.init and redact_secrets(self.init)}


# `threads` and `max_memory` describe the machine, and `init` is identified by the fingerprint of its content.
CACHE_KEY_SETTING_NAMES = tuple(name for name in Settings.model_fields if name not in ("threads", "max_memory", "init"))
# The settings whose defaults differ from the behaviour of version 0.1.0, which lacked them.
_IMPLIED_VALUES = frozendict(
    center=False, row_rate_exponent=0.0, logit_offset=False, initial_scale=1.0, init_weight=0.0, weight_decay=0.0
)


def get_implied_value(name: str) -> Any:
    """The value that describes a run whose manifest is older than the setting `name`."""
    return _IMPLIED_VALUES.get(name, Settings.model_fields[name].default)


class CountingOptions(CorpusOptions, total=False):
    max_memory: str | None


class CooccurrenceOptions(CountingOptions, total=False):
    window: int | None


class TrainingOptions(CooccurrenceOptions, total=False):
    model: Literal["skipgram", "cbow", "glove"] | None
    loss: Literal["negative", "hierarchical", "softmax"] | None
    dim: int | None
    window_mode: Literal["random", "fixed", "row", "forward"] | None
    max_basket_size: int | None
    position_weights: bool | None
    subwords: bool | None
    min_ngram: int | None
    max_ngram: int | None
    buckets: int | None
    embedding: Literal["input", "sum"] | None
    center: bool | None
    negative: int | None
    noise_exponent: float | None
    sample: float | None
    epochs: int | None
    rate: float | None
    row_rate_exponent: float | None
    weight_decay: float | None
    logit_offset: bool | None
    initial_scale: float | None
    x_max: float | None
    seed: int | None
    init: PathLike | None
    init_weight: float | None
    freeze: bool | None
    keep_output: bool | None
    merge: Literal["adaptive", "mean"] | None
    replicas: int | None
    rounds: int | None
    threads: int | None
