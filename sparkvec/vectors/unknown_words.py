"""The error for a word that has no vector."""

lazy import difflib

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import get_string_bytes
from sparkvec.numerics.layout import BoolArray, ByteArray, Int64Array

MAX_SUGGESTIONS = 3  # of each kind
MAX_SPELLING_CANDIDATES = 2000  # The first keys, which are the most frequent, are compared.

_IS_SEPARATOR = np.array([byte < 0x80 and not chr(byte).isalnum() for byte in range(256)])
_ASCII_LOWERCASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)


class UnknownWordError(SparkvecError, KeyError):
    """A word has no vector. It is also a `KeyError`, as from any mapping."""

    __str__ = SparkvecError.__str__


def _match_bytes(data: ByteArray, starts: Int64Array, text: bytes) -> BoolArray:
    """Whether `text` is at each of `starts` in `data`, ignoring ASCII case."""
    indices = np.arange(len(starts))
    for position, byte in enumerate(text.lower()):
        indices = indices[_ASCII_LOWERCASE[data[starts[indices] + position]] == byte]
    is_match = np.zeros(len(starts), bool)
    is_match[indices] = True
    return is_match


def _find_affixed_rows(query: bytes, offsets: Int64Array, data: ByteArray) -> Int64Array:
    """The keys that are `query` and an affix, with a separator between them: `sun-n`, `sun_NOUN`, `/c/en/sun`."""
    rows = np.flatnonzero(np.diff(offsets) > len(query))
    suffixed_rows = rows[_IS_SEPARATOR[data[offsets[rows] + len(query)]]]
    suffixed_rows = suffixed_rows[_match_bytes(data, offsets[suffixed_rows], query)]
    prefixed_rows = rows[_IS_SEPARATOR[data[offsets[rows + 1] - len(query) - 1]]]
    prefixed_rows = prefixed_rows[_match_bytes(data, offsets[prefixed_rows + 1] - len(query), query)]
    rows = np.union1d(suffixed_rows, prefixed_rows)
    # The shortest affixes are tags; longer ones make other words, such as `sun-dried`.
    return rows[np.argsort(offsets[rows + 1] - offsets[rows], kind="stable")]


def _find_spelling_candidates(query: str, offsets: Int64Array, data: ByteArray) -> Int64Array:
    """A typo seldom changes both ends of a word, so most keys can skip difflib's slow comparison."""
    head = query[:2].encode()
    tail = query[-2:].encode()
    size = len(query.encode())
    sizes = np.diff(offsets)
    rows = np.flatnonzero((np.abs(sizes - size) < 3 * size / len(query)) & (sizes >= max(len(head), len(tail))))
    has_head = _match_bytes(data, offsets[rows], head)
    has_tail = _match_bytes(data, offsets[rows + 1] - len(tail), tail)
    # The keys that match at both ends come before those that match at one.
    return np.concatenate([rows[mask][:MAX_SPELLING_CANDIDATES] for mask in (has_head & has_tail, has_head ^ has_tail)])


def _suggest_keys(query: str, keys: pa.Array) -> list[str]:
    if not query or pa.types.is_integer(keys.type):
        return []
    offsets, data = get_string_bytes(keys)
    affixed_words = [keys[row].as_py() for row in _find_affixed_rows(query.encode(), offsets, data)[:MAX_SUGGESTIONS]]
    word_by_lowercase: dict[str, str] = {}
    query = query.lower()
    for word in (keys[row].as_py() for row in _find_spelling_candidates(query, offsets, data)):
        word_by_lowercase.setdefault(word.lower(), word)
    matches = difflib.get_close_matches(query, word_by_lowercase, MAX_SUGGESTIONS)
    case_variants = [word_by_lowercase[query]] if query in word_by_lowercase else []
    return list(dict.fromkeys([*case_variants, *affixed_words, *map(word_by_lowercase.__getitem__, matches)]))


def create_unknown_word_error(word: str | int, keys: pa.Array, used_subwords: bool = False) -> UnknownWordError:
    """An error that names `word`, and suggests those of `keys` that add an affix to it or are spelled like it."""
    message = f"{word!r} is not among the model's {len(keys):,} words"
    message += ", and none of its character n-grams has a vector." if used_subwords else "."
    if suggestions := _suggest_keys(str(word).encode(errors="replace").decode(), keys):
        message += f" Did you mean {', '.join(map(repr, suggestions))}?"
    return UnknownWordError(message)
