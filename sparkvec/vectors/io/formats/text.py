"""The rows of word2vec's text format, fastText's .vec and GloVe's .txt: a key, then `dim` decimal values."""

import logging
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import batched, chain, takewhile
lazy import statistics

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_keys, to_lists, to_numpy
from sparkvec.numerics.layout import Float32Array
from sparkvec.vectors.io.formats.keys import KeyDecoder, format_bytes, to_binary_array

MAX_LINE_SIZE = 1 << 24
BYTES_PER_CHUNK = 1 << 22  # parsed at a time
VALUES_PER_TASK = 1 << 16
SAMPLE_LINE_COUNT = 20  # from which the dimension of a file without a header is inferred

_TAB = ord("\t")
_NUMBER_PATTERN = re.compile(rb"[-+]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf(?:inity)?)", re.IGNORECASE)
# Numbers that are typical of vectors and not of names, unlike those in "route 66" or "web 2.0".
_VALUE_PATTERN = re.compile(rb"[-+]?(?:0?\.\d++|\d++\.\d{3,}+|[\d.]++e[-+]\d++)|-\d++\.\d++", re.IGNORECASE)

log = logging.getLogger(__name__)


def count_trailing_numbers(line: bytes, limit: int) -> int:
    """The number of numeric fields at the end of `line`, at most `limit`. The key is not counted."""
    fields = line.rsplit(None, limit)
    has_blank_key = line[:1].isspace() and len(fields) <= limit and fields and _NUMBER_PATTERN.fullmatch(fields[0])
    return sum(1 for _ in takewhile(_NUMBER_PATTERN.fullmatch, reversed(fields if has_blank_key else fields[1:])))


def infer_dim(lines: Sequence[bytes], max_dim: int) -> int:
    """The most common count of values in the first lines; 0 if they are not vectors with keys."""
    sample = lines[:SAMPLE_LINE_COUNT]
    if all(_VALUE_PATTERN.fullmatch(line.split(None, 1)[0]) for line in sample) and len(sample) > 2:
        return 0
    # A key can end in a number, so the smaller of two equally common counts is the likelier.
    counts = statistics.multimode(count_trailing_numbers(line, max_dim) for line in sample)
    return min(filter(None, counts), default=0)


def iter_line_batches(chunks: Iterator[bytes], keys: KeyDecoder) -> Iterator[list[bytes]]:
    """Yield the lines that are not blank, in batches, without trailing whitespace."""
    remainder = b""
    newline = None
    for chunk in chain(chunks, [None]):
        data = remainder + (chunk or b"")
        if newline is None and (b"\n" in data or b"\r" in data[:-1]):
            newline = b"\n" if b"\n" in data else b"\r"
        lines = data.split(newline or b"\n")
        if len(lines[0]) > MAX_LINE_SIZE:
            raise keys.create_error(0, f"the line exceeds {MAX_LINE_SIZE >> 20} MB.")
        remainder = b"" if chunk is None else lines.pop()
        if lines := [*filter(None, map(bytes.rstrip, lines))]:
            yield lines


def _get_decimal_count(field: bytes) -> int:
    return len(field.partition(b".")[2])


def _split_irregular_line(line: bytes, dim: int) -> tuple[bytes, list[bytes]]:
    """Split off the last `dim` fields; the rest is the key. Raises `ValueError` with the line's problem."""
    fields = line.rsplit(None, dim)
    min_field_count = dim if line[:1].isspace() else dim + 1  # A line that starts with whitespace may have a blank key.
    if len(fields) < min_field_count:
        raise ValueError(f"{format_bytes(fields[0])} has {len(fields) - 1:,} values; expected {dim:,}.")
    values = fields[-dim:]
    prefix = line[: line.index(values[0], len(fields[0]) if len(fields) > dim else 0)]
    key = prefix.strip(b" \t") or prefix[:-1]
    # A surplus value or column must not be read as the end of the key. A single tab delimits the key unambiguously.
    name, *suffix = key.replace(b"\t", b" ").split(b" ")
    key_end = len(prefix.rstrip(b" \t"))
    if _TAB in key.strip():
        has_surplus_field = _TAB in line[key_end:] or any(map(_NUMBER_PATTERN.fullmatch, suffix))
    else:
        has_surplus_field = bool(suffix) and _TAB not in prefix[key_end:] and _contains_value(suffix, values)
    if has_surplus_field:
        raise ValueError(
            f"{format_bytes(name or key)} has {dim + len([*filter(None, suffix)]):,} values; expected {dim:,}. "
            f"If the key is {format_bytes(key)}, put a tab after it and none inside it."
        )
    return key, values


def _contains_value(key_fields: list[bytes], values: list[bytes]) -> bool:
    """Whether the fields of a key include a number that is indistinguishable from the row's `values`."""
    if any(map(_VALUE_PATTERN.fullmatch, key_fields)):
        return True
    is_number = _NUMBER_PATTERN.fullmatch(key_fields[-1]) and not key_fields[-1].isalpha()
    return bool(is_number) and set(map(_get_decimal_count, values)) == {_get_decimal_count(key_fields[-1])}


def _parse_values(rows: Sequence[bytes], dim: int) -> memoryview | None:
    """The float32 values of `rows`, or None unless each is `dim` decimals with one space between them."""
    lists = pc.split_pattern(to_binary_array(rows), " ")
    if (np.diff(to_numpy(lists.offsets)) != dim).any():
        return None
    try:
        return to_numpy(lists.values.cast(pa.float32())).data
    except pa.ArrowInvalid:
        return None


class TextRowParser:
    """Accumulates rows. The values go into one buffer that grows in place and becomes the matrix."""

    def __init__(self, keys: KeyDecoder, dim: int, pool: Executor) -> None:
        self.keys = keys
        self.dim = dim
        self.pool = pool
        self.values = bytearray()
        self._has_logged_numeric_suffix = False

    def parse_lines(self, lines: list[bytes]) -> None:
        keys, _, rows = map(list, zip(*[line.partition(b" ") for line in lines], strict=True))
        if any(_TAB in key for key in keys) or not self._append_values(rows):
            for index, (line, row) in enumerate(zip(lines, rows, strict=True)):
                if not row or row.count(b" ") != self.dim - 1 or _TAB in line:
                    keys[index], values = self._split_line(line, index)
                    rows[index] = b" ".join(values)
            if not self._append_values(rows):
                index = self._find_invalid_row(rows)
                raise self._create_value_error(index, *self._split_line(lines[index], index))
        self.keys.extend(keys)

    def append_rows(self, keys: list[bytes], rows: list[bytes]) -> None:
        """Append `keys`, each with a row of values that have one space between them."""
        if not self._append_values(rows):
            index = self._find_invalid_row(rows)
            raise self._create_value_error(index, keys[index], rows[index].split(b" "))
        self.keys.extend(keys)

    def _append_values(self, rows: list[bytes]) -> bool:
        """Append the values of all rows, or of none if one does not parse."""
        batches = batched(rows, max(1, VALUES_PER_TASK // self.dim), strict=False)
        chunks = list(self.pool.map(partial(_parse_values, dim=self.dim), batches))
        if None in chunks:
            return False
        for chunk in filter(None, chunks):
            self.values += chunk
        return True

    def _split_line(self, line: bytes, index: int) -> tuple[bytes, list[bytes]]:
        try:
            key, values = _split_irregular_line(line, self.dim)
        except ValueError as error:
            raise self.keys.create_error(index, str(error)) from None
        if not self._has_logged_numeric_suffix and b" " in key and _NUMBER_PATTERN.fullmatch(key.rpartition(b" ")[2]):
            self._has_logged_numeric_suffix = True
            problem = f"read {format_bytes(key)} as the key, since each vector has {self.dim:,} values."
            log.warning("%s", self.keys.create_error(index, problem))
        return key, values

    def _find_invalid_row(self, rows: list[bytes]) -> int:
        """The index of the first of `rows` that does not parse, which is found by bisection."""
        return bisect_left(range(len(rows)), True, key=lambda last: _parse_values(rows[: last + 1], self.dim) is None)

    def _create_value_error(self, index: int, key: bytes, values: list[bytes]) -> SparkvecError:
        for field in values:
            if not _NUMBER_PATTERN.fullmatch(field):
                hint = " Values need a decimal point, and spaces or tabs between them." if b"," in field else ""
                problem = f"the value {format_bytes(field)} of {format_bytes(key)} is not a number.{hint}"
                return self.keys.create_error(index, problem)
        return self.keys.create_error(index, f"cannot parse {self.dim:,} values after {format_bytes(key)}.")


def format_decimal_rows(matrix: Float32Array, separator: str = " ") -> list[bytes]:
    """Each row in the shortest decimals that parse back to the same float32 values."""
    lists = to_lists(matrix).cast(pa.list_(pa.large_string()))
    return list(pc.binary_join(lists, to_keys([separator])[0]).cast(pa.large_binary()).to_pylist())


def encode_text_rows(keys: pa.Array, matrix: Float32Array) -> bytes:
    rows = zip(keys.to_pylist(), format_decimal_rows(matrix), strict=True)
    return b"".join([b"%b %b\n" % (word.encode(), values) for word, values in rows])
