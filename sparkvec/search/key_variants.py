"""Finding a key by another spelling: an id of another type or zero padding, or a word in another Unicode form."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
lazy import unicodedata

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from sparkvec.numerics.layout import Int64Array
from sparkvec.search.arguments import InvalidArgumentError

KEY_SAMPLE_SIZE = 100

_ID_PATTERN = re.compile(r"([-+]?[0-9]{1,60})(?:\.0*)?")


def validate_float_id(value: object) -> None:
    """Reject a float that is so large that several integers round to it."""
    if isinstance(value, float | np.floating) and np.spacing(np.abs(value)) > 1:
        raise InvalidArgumentError(
            f"The id {value!r} is a float that is too large to identify one integer. Read the ids as integers or text."
        )


def parse_id(word: object) -> int | None:
    """The integer that `word` denotes, as 7 for "007", "7.0" and 7.0; or None."""
    if isinstance(word, float | np.floating):
        validate_float_id(word)
        return int(word) if word.is_integer() else None
    match = _ID_PATTERN.fullmatch(str(word))
    return int(match[1]) if match else None


def has_item_keys(keys: pa.Array, settings: Mapping[str, Any]) -> bool:
    """Whether a model was trained on items, or most of its first keys are integers."""
    sample = keys[:KEY_SAMPLE_SIZE].to_pylist()
    ids = [key for key in sample if parse_id(key) is not None]
    return settings.get("preset") == "items" or bool(settings.get("group_by")) or 2 * len(ids) > len(sample)


@dataclass(eq=False)
class KeyVariants:
    """Resolves the queries that have no exact match in `keys`."""

    keys: pa.Array
    parses_text_ids: bool  # False for a model of words, in which "007" and "7" are different words

    @cached_property
    def _padded_widths(self) -> list[int]:
        """The lengths of the keys that have leading zeros."""
        padded_keys = self.keys.filter(pc.match_substring_regex(self.keys, r"^-?0[0-9]+$"))
        return list(pc.binary_length(padded_keys).unique().to_pylist())

    def list_spellings(self, word: Any) -> list[str]:
        """The other spellings that the key of `word` may have."""
        if isinstance(word, bytes):
            text = word.decode(errors="replace")
            return [text, *self.list_spellings(text)]
        if isinstance(word, str) and not word.isascii():
            forms = (unicodedata.normalize("NFC", word), unicodedata.normalize("NFD", word))
            return [form for form in forms if form != word]
        if (isinstance(word, str) and not self.parses_text_ids) or (item_id := parse_id(word)) is None:
            return []
        if pa.types.is_integer(self.keys.type):
            return [str(item_id)]
        return [str(item_id), f"{item_id}.0", *map(str(item_id).zfill, self._padded_widths)]

    def find_rows(self, words: Sequence[Any], find_exact_rows: Callable[[list[str]], Int64Array]) -> Int64Array:
        """The row of another spelling of each of `words`, or −1. An id that matches two keys is an error."""
        rows = np.full(len(words), -1)
        pairs = [(index, spelling) for index, word in enumerate(words) for spelling in self.list_spellings(word)]
        if not pairs:
            return rows
        spelling_rows = find_exact_rows([spelling for _, spelling in pairs]).tolist()
        for (index, spelling), row in zip(pairs, spelling_rows, strict=True):
            if row < 0:
                continue
            if rows[index] < 0:
                rows[index] = row
            elif rows[index] != row and spelling.isascii():
                raise InvalidArgumentError(
                    f"The id {words[index]!r} matches both the keys {self.keys[rows[index]].as_py()!r} and "
                    f"{spelling!r}. Pass the ids as text, spelled as in the model."
                )
        return rows
