"""The rows of keys, by exact match."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import get_string_bytes, to_keys, to_numpy
from sparkvec.numerics.layout import ByteArray, Float32Array, Int32Array, Int64Array
from sparkvec.search.key_variants import validate_float_id
lazy from sparkvec.numerics import key_index

type Key = str | int
type Keys = Key | Iterable[Key]
type Neighbors = list[tuple[Key, float]]

MAX_SCANNED_QUERIES = 16  # An index takes longer to build than this many scans of the keys.
MAX_DICTIONARY_KEYS = 1 << 20  # A dict is the fastest index for one query, but takes over 100 bytes for each key.

_ID_PATTERN = re.compile(r"-?\d{1,30}")
_INT64_RANGE = range(-(2**63), 2**63)


class KeyLookup:
    """Finds the first row of a key. An integer and its decimal digits are the same key.

    The first few queries scan the keys, so that a single query does not pay for an index.

    Args:
        keys: Strings or integers.
        words: `keys` as a list, if the caller has one already.
    """

    def __init__(self, keys: pa.Array, words: list[Any] | None = None) -> None:
        self.keys = keys
        self.has_integer_keys = bool(pa.types.is_integer(keys.type))
        self._query_count = 0
        self._row_by_key: dict[Key, int] = {}
        if words is not None:
            self.words = words

    @cached_property
    def words(self) -> list[Any]:
        return list(self.keys.to_pylist())

    @cached_property
    def _string_bytes(self) -> tuple[Int64Array, ByteArray]:
        return get_string_bytes(self.keys)

    @cached_property
    def _index(self) -> key_index.KeyIndex:
        return key_index.KeyIndex.from_keys(self.keys)

    def get_dictionary(self) -> dict[Key, int]:
        """The first row of every key, in row order. Later queries use it."""
        if not self._row_by_key:
            row_by_key = dict(zip(self.words, range(len(self.keys)), strict=True))
            if len(row_by_key) < len(self.keys):
                row_by_key.update(zip(reversed(self.words), reversed(range(len(self.keys))), strict=True))
            self._row_by_key = row_by_key
        return self._row_by_key

    def get_keys(self, rows: Int64Array) -> list[Key]:
        """The keys at `rows`."""
        if "words" in vars(self) or 8 * len(rows) > len(self.keys):
            return list(map(self.words.__getitem__, rows.tolist()))
        return [self.keys[row].as_py() for row in rows.tolist()]

    def pair_keys(self, rows: Int64Array, scores: Float32Array) -> Neighbors:
        """Pair the key at each of `rows` with its element of `scores`."""
        return list(zip(self.get_keys(rows), scores.tolist(), strict=True))

    def _convert_key(self, word: Any) -> Key | None:
        """`word` in the type of the keys, or None if it can equal none of them."""
        if not self.has_integer_keys:
            text = str(word)
            return text if text.isascii() or text.encode(errors="replace").decode() == text else None
        if isinstance(word, str):
            word = int(word) if _ID_PATTERN.fullmatch(word) else None
        is_integer = isinstance(word, int | np.integer) or (isinstance(word, float | np.floating) and word.is_integer())
        return int(word) if is_integer and int(word) in _INT64_RANGE else None

    def _scan_keys(self, key: Key) -> int:
        if isinstance(key, int):
            rows = np.flatnonzero(to_numpy(self.keys) == key)
        else:
            offsets, data = self._string_bytes
            rows = np.flatnonzero(np.diff(offsets) == len(key.encode()))
            for position, byte in reversed(list(enumerate(key.encode()))):
                rows = rows[data[offsets[rows] + position] == byte]
        return int(rows[0]) if len(rows) else -1

    def _find_converted_keys(self, keys: list[Key]) -> list[int] | Int32Array:
        if self._row_by_key:
            return list(map(self._row_by_key.get, keys, repeat(-1)))
        if self._query_count <= MAX_SCANNED_QUERIES:
            return list(map(self._scan_keys, keys))
        return self._index.find_rows(to_keys(keys))

    def find_rows(self, words: Sequence[Any]) -> Int64Array:
        """The row of each of `words`, or −1."""
        if self.has_integer_keys and not set(map(type, words)) <= {int, str, np.int64}:
            for word in words:
                validate_float_id(word)
        self._query_count += len(words)
        if self._query_count > MAX_SCANNED_QUERIES and len(self.keys) <= MAX_DICTIONARY_KEYS:
            self.get_dictionary()
        try:
            rows = np.fromiter(map(self._row_by_key.get, words, repeat(-1)), np.int64, len(words))
        except TypeError as error:
            raise SparkvecError(f"A key must be a word or an item id: {error}.") from None
        missing_indices = (rows < 0).nonzero()[0].tolist()
        key_by_index = {index: key for index in missing_indices if (key := self._convert_key(words[index])) is not None}
        if key_by_index:
            rows[list(key_by_index)] = self._find_converted_keys(list(key_by_index.values()))
        return rows

    def find_row(self, word: Any) -> int | None:
        """The row of `word`, or None."""
        if self._row_by_key and type(word) is (int if self.has_integer_keys else str):
            return self._row_by_key.get(word)
        row = int(self.find_rows([word])[0])
        return None if row < 0 else row
