"""Converting rows of text, or of tokens, to ids in a dictionary. Arrow decides what a token is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkvec.corpus.dictionary_encoding import encode_tokens, is_kernel_input
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy, to_scalar
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID
lazy from sparkvec.corpus.phrases.joining import apply_phrases
lazy from sparkvec.numerics.key_index import encode_keys

# Letters, marks and digits of any script, the joiners in Indic and Persian words, underscores and apostrophes.
_WORD_SEPARATOR_PATTERN = r"[^\pL\pM\pN\x{200C}\x{200D}_']+"
_DOTLESS_I_LANGUAGES = {"tr", "az"}  # languages in which I pairs with ı, and İ with i
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class Tokens(NamedTuple):
    """Row r is `words[ids[offsets[r]:offsets[r + 1]]]`. No word is null or empty, and none repeats."""

    words: pa.Array
    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, _LIST_TYPES)


def compute_offsets(lists: pa.Array) -> NDArray[np.int64]:
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(to_numpy(pc.list_value_length(lists).fill_null(to_scalar(np.int32(0)))), out=offsets[1:])
    return offsets


def _wrap_in_lists(tokens: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(np.arange(len(tokens) + 1)), tokens)


def _encode_lists(lists: pa.Array) -> Tokens:
    offsets = compute_offsets(lists)
    words, ids = encode_tokens(lists.flatten())
    words = words.cast(pa.large_string() if is_text(words.type) else pa.int64())
    is_token = words.is_valid()
    if is_text(words.type):
        is_token = pc.and_kleene(is_token, pc.not_equal(words, to_scalar("")))
    if is_token.false_count:
        token_mask = to_numpy(is_token.cast(pa.uint8())).view(bool)
        ids = np.where(token_mask, np.cumsum(token_mask) - 1, -1).astype(np.int32).take(ids)
        is_kept = ids >= 0
        offsets -= np.searchsorted(np.flatnonzero(~is_kept), offsets)
        words = words.filter(is_token)
        ids = ids[is_kept]
    return Tokens(words, ids, offsets)


def _expand_tokens(tokens: Tokens, replacements: Tokens) -> Tokens:
    """Replace each occurrence of `tokens.words[i]` by the tokens in row i of `replacements`."""
    id_lists = pa.LargeListArray.from_arrays(to_arrow(replacements.offsets), to_arrow(replacements.ids))
    expanded = id_lists.take(to_arrow(tokens.ids))
    return Tokens(replacements.words, to_numpy(expanded.flatten()), compute_offsets(expanded)[tokens.offsets])


@dataclass(frozen=True)
class Tokenizer:
    tokenizer: str = "whitespace"
    lowercase: bool = False
    language: str | None = None
    phrase_table: pa.Table | None = field(default=None, compare=False)  # of a trained model
    separator: str | None = None  # of the items in a text; a space stands for any whitespace, which is the default

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], phrase_table: pa.Table | None = None) -> Self:
        options = {name: settings[name] for name in cls.__dataclass_fields__ if name in settings}
        return cls(**options, phrase_table=phrase_table)

    @property
    def splits_at_whitespace(self) -> bool:
        return self.separator in (None, " ")

    @property
    def has_default_splitting(self) -> bool:
        return self.separator is None and self.tokenizer == "whitespace"

    def __call__(self, rows: pa.Array) -> Tokens:
        """Tokenize a column of text, or of arrays whose elements are not split at spaces."""
        tokens = self._split_words(rows)
        if not self.phrase_table:
            return tokens
        marked_ids = np.insert(tokens.ids, tokens.offsets[1:], END_OF_SEQUENCE_ID)
        words, marked_ids = apply_phrases(tokens.words, marked_ids, self.phrase_table)
        ends = np.flatnonzero(marked_ids == END_OF_SEQUENCE_ID)
        return Tokens(words, np.delete(marked_ids, ends), np.append(0, ends - np.arange(len(ends))))

    def _split_words(self, rows: pa.Array) -> Tokens:
        if pa.types.is_dictionary(rows.type) or pa.types.is_string_view(rows.type):
            rows = rows.cast(pa.large_string())
        if not is_text(rows.type):
            return self._apply_rules(_encode_lists(rows))
        if not self.splits_at_whitespace:
            items = _encode_lists(pc.split_pattern(rows, self.separator))
            trimmed_items = _encode_lists(_wrap_in_lists(pc.utf8_trim_whitespace(items.words)))
            return _expand_tokens(items, self._apply_rules(trimmed_items))
        if not is_kernel_input(rows):
            return self._apply_rules(_encode_lists(pc.utf8_split_whitespace(rows)))
        # The kernel splits only at spaces. Arrow finds other whitespace in the distinct segments between them.
        segments = Tokens(*encode_keys(rows, splits_at_spaces=True))
        word_lists = pc.utf8_split_whitespace(segments.words)
        if len(word_lists.values) == len(word_lists):
            return self._apply_rules(segments)
        # The rules are applied to the distinct segments first, so that the partition's ids are expanded only once.
        return _expand_tokens(segments, self._apply_rules(_encode_lists(word_lists)))

    def _apply_rules(self, tokens: Tokens) -> Tokens:
        if not is_text(tokens.words.type) or (self.tokenizer == "whitespace" and not self.lowercase):
            return tokens
        # Only the distinct tokens pass through the slow string functions. Each becomes zero or more words.
        return _expand_tokens(tokens, _encode_lists(self._normalize_tokens(tokens.words)))

    def _normalize_tokens(self, tokens: pa.Array) -> pa.Array:
        if self.tokenizer == "words":
            tokens = pc.utf8_normalize(pc.replace_substring(tokens, "\u00ad", ""), "NFC")
        if self.lowercase:
            if (self.language or "")[:2].lower() in _DOTLESS_I_LANGUAGES:
                tokens = pc.replace_substring(pc.replace_substring(tokens, "I\u0307", "i"), "I", "ı")
            tokens = pc.utf8_lower(pc.replace_substring_regex(tokens, r"(\pL)Σ($|\PL)", r"\1ς\2"))
        if self.tokenizer == "whitespace":
            return _wrap_in_lists(tokens)
        lists = pc.split_pattern_regex(pc.replace_substring(tokens, "’", "'"), _WORD_SEPARATOR_PATTERN)
        return pa.LargeListArray.from_arrays(to_arrow(compute_offsets(lists)), pc.utf8_trim(lists.flatten(), "'"))
