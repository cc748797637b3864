"""The settings for reading a corpus, and the field types that all settings use."""

import codecs
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from sparkvec.storage.paths import PathLike


def declare_setting(default: Any, description: str, **constraints: Any) -> Any:
    return Field(default, description=description, **constraints)


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


type Integer = Annotated[int, BeforeValidator(_reject_bool)]
type FiniteFloat = Annotated[float, BeforeValidator(_reject_bool), Field(allow_inf_nan=False)]


class CorpusSettings(BaseModel):
    """The settings that the vocabulary and the encoded corpus depend on."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    input_format: Literal["auto", "text", "parquet", "jsonl", "csv", "counts"] = declare_setting(
        "auto", "The file format; auto infers it from the file names. counts is a table of word, context and weight."
    )
    column: str | None = declare_setting(None, "A table's column of text, arrays or items. Default: its only one.")
    group_by: list[str] | str | None = declare_setting(
        None,
        "Read a table as events: rows with equal values in these columns form a sequence. Repeat it, or use commas.",
    )
    order_by: list[str] | str | None = declare_setting(
        None,
        "The columns, usually a time, that order a group's events. Repeat it, or use commas. Default: input order.",
    )
    time_format: str | None = declare_setting(
        None,
        "The first order_by column's strptime format, such as %m/%d/%Y, or its unit, such as milliseconds or days. "
        "Default: seconds and unambiguous dates.",
    )
    session_gap: FiniteFloat | None = declare_setting(
        None, "Start a new sequence where a group's events are more than this many seconds apart.", ge=0
    )
    header: bool = declare_setting(True, "Whether CSV files name their columns. If not, they are numbered from 1.")
    delimiter: str | None = declare_setting(
        None, r"The separator in CSV files, of any length; \t is a tab. Default: inferred, among , ; tab | and ::"
    )
    separator: str | None = declare_setting(
        None, r"The separator of the items inside a line or a cell, such as , or \t. Default: whitespace."
    )
    encoding: str = declare_setting("utf-8", "The encoding of text, JSON Lines and CSV files.")
    encoding_errors: Literal["strict", "replace", "ignore"] = declare_setting("strict", "How to handle invalid bytes.")
    tokenizer: Literal["whitespace", "words"] = declare_setting(
        "whitespace", "whitespace changes no token; words also drops punctuation and composes accents."
    )
    lowercase: bool = declare_setting(False, "Lower-case every token.")
    language: str | None = declare_setting(
        None, "A language code. tr and az lower-case I to ı.", pattern="^[A-Za-z]{2}([-_].+)?$"
    )
    min_count: Integer = declare_setting(5, "Drop words that occur fewer times than this.", ge=1, lt=2**63)
    max_vocab: Integer | None = declare_setting(None, "Keep only this many of the most frequent words.", ge=1)
    phrases: Integer = declare_setting(0, "Passes of phrase detection. Each joins word pairs, as new_york.", ge=0, le=8)
    phrase_threshold: FiniteFloat = declare_setting(
        10.0, "Join a pair whose collocation score exceeds this. Higher gives fewer phrases.", gt=0
    )
    holdout: Integer = declare_setting(
        0, "Leave this many last items of each sequence out of training, and evaluate on the last.", ge=0, le=10**6
    )
    max_repeats: Integer | None = declare_setting(
        None,
        "Drop a token that already occurs this often among the previous 10, or in its basket. Default for items: 5.",
        ge=1,
        le=10**9,
    )
    skip_singletons: bool = declare_setting(
        False, "Drop sequences of only one distinct token, which have no pair to train. Default for items: true."
    )
    preset: Literal["text", "items"] | None = declare_setting(
        None, "The set of defaults. Default: items for events and for integer tokens, else text."
    )

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("is not a known text encoding") from None
        return codecs.lookup(name).name

    @field_validator("column", mode="before")
    @classmethod
    def _convert_column_number(cls, name: Any) -> Any:
        return str(name) if type(name) is int else name

    @field_validator("group_by", "order_by", mode="before")
    @classmethod
    def _normalize_column_names(cls, value: Any) -> Any:
        """A single name is a string, however it was passed, so that its cache key is always the same."""
        names = list(map(cls._convert_column_number, value if isinstance(value, list | tuple) else [value]))
        if value is not None and not all(isinstance(name, str) for name in names):
            raise ValueError("should be a column's name, or a list of names")
        return names if len(names) > 1 else next(iter(names), None)

    @field_validator("delimiter", "separator")
    @classmethod
    def _normalize_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is not None and (not delimiter or set(delimiter) & set('"\r\n\0')):
            raise ValueError("should be one or more characters other than a quote or a line ending")
        if delimiter == "tab":
            return "\t"
        return delimiter and delimiter.replace("\\t", "\t")

    @model_validator(mode="after")
    def _validate_corpus_combinations(self) -> Self:
        if (self.group_by and not self.column) or (self.order_by and not self.group_by):
            raise ValueError("events need both column and group_by, and usually order_by")
        if not self.order_by and (self.session_gap is not None or self.time_format):
            raise ValueError("session_gap and time_format need order_by")
        if self.input_format == "counts" and (self.phrases or self.holdout or self.max_repeats or self.skip_singletons):
            raise ValueError(
                "phrases, holdout, max_repeats and skip_singletons need sequences, not input_format counts"
            )
        if self.phrases and self.holdout:
            raise ValueError("holdout evaluates single items, so it cannot be combined with phrases")
        return self


CORPUS_SETTING_NAMES = tuple(CorpusSettings.model_fields)
VOCABULARY_SETTING_NAMES = tuple(name for name in CORPUS_SETTING_NAMES if name != "preset")  # it only selects defaults


class CorpusOptions(TypedDict, total=False):
    """The keyword arguments of `sparkvec.vocab`."""

    input_format: Literal["auto", "text", "parquet", "jsonl", "csv", "counts"] | None
    column: str | int | None
    group_by: str | int | Sequence[str | int] | None
    order_by: str | int | Sequence[str | int] | None
    time_format: str | None
    session_gap: float | None
    header: bool | None
    delimiter: str | None
    separator: str | None
    encoding: str | None
    encoding_errors: Literal["strict", "replace", "ignore"] | None
    tokenizer: Literal["whitespace", "words"] | None
    lowercase: bool | None
    language: str | None
    min_count: int | None
    max_vocab: int | None
    phrases: int | None
    phrase_threshold: float | None
    holdout: int | None
    max_repeats: int | None
    skip_singletons: bool | None
    preset: Literal["text", "items"] | None
    config: PathLike | None
    master: str | None
    overwrite: bool | None
