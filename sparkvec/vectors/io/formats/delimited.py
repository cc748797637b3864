"""Vectors in a CSV or TSV table, as pandas, R and spreadsheets write it: a column of keys, and one for each value."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, islice
from statistics import mode
from typing import Self

from sparkvec.errors import SparkvecError
from sparkvec.vectors.io.formats.keys import KeyDecoder
from sparkvec.vectors.io.formats.text import VALUES_PER_TASK, TextRowParser

SAMPLE_LINE_COUNT = 100
MAX_TITLE_COUNT = 10

_BYTE_ENCODING = "latin-1"  # It maps each byte to one character, so `KeyDecoder` receives the file's own bytes.
_NUMBER_PATTERN = re.compile(r"[-+]?(\d++[.,]?+\d*+|[.,]\d++)(e[-+]?\d++)?", re.IGNORECASE)
_INTEGER_PATTERN = re.compile(r"-?\d+(\.0)?")
_KEY_NAME_PATTERN = re.compile(r"|0|unnamed: 0|.*(word|token|term|key|id|index|item|name|label)s?", re.IGNORECASE)
_KEY_AND_VALUE_PATTERN = re.compile(r"[\s;|:][-+]?\d+\.\d+$")  # The key has another delimiter than the values.


def _iter_rows(lines: Iterable[bytes], delimiter: str) -> Iterator[list[str]]:
    """The rows that are not blank, without their trailing empty fields."""
    texts = (line.decode(_BYTE_ENCODING) + "\n" for line in lines)
    for fields in csv.reader(texts, delimiter=delimiter, skipinitialspace=True):
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield fields


def _is_mostly(pattern: re.Pattern[str], fields: Sequence[str]) -> bool:
    return 2 * sum(1 for field in fields if pattern.fullmatch(field.strip())) > len(fields)


def _is_integral(fields: Iterable[str]) -> bool:
    return all(_INTEGER_PATTERN.fullmatch(field.strip()) for field in fields)


def _is_header(fields: list[str], last_row: list[str]) -> bool:
    """Whether `fields` name the value columns, by words or by numbers from 0 or 1."""
    if len(fields) not in (len(last_row), len(last_row) - 1):  # R's write.table has no name for the keys.
        return False
    names = [field for field in fields if _NUMBER_PATTERN.fullmatch(field.strip())]
    if not names:
        return fields[-1] != fields[-2]  # unlike a row of NA
    is_numbered = any(names == [*map(str, range(start, start + len(names)))] for start in (0, 1))
    return is_numbered and (
        bool(_KEY_NAME_PATTERN.fullmatch(fields[0])) or (len(names) > 3 and not _is_integral(last_row[-3:]))
    )


def _count_preamble_rows(rows: list[list[str]], last_row: list[str]) -> int:
    """The number of rows up to and including the header, which only titles may precede; or 0."""
    for index, fields in enumerate(rows[:-1][:MAX_TITLE_COUNT]):
        if _is_header(fields, last_row):
            return index + 1
        if _is_mostly(_NUMBER_PATTERN, fields[1:]) and len(fields) > 2:
            break
    return 0


@dataclass(frozen=True)
class TableLayout:
    delimiter: str
    header: list[str]  # empty if there is none
    skipped_row_count: int  # titles and the header
    column_count: int
    key_column: int
    value_columns: range

    @classmethod
    def try_detect(cls, lines: Sequence[bytes], keys: KeyDecoder) -> Self | None:
        """The layout of a file that starts with `lines`, or None if it is not such a table."""
        for delimiter in "\t;,":
            try:
                rows = list(_iter_rows(lines[:SAMPLE_LINE_COUNT], delimiter))
            except csv.Error:
                continue
            column_count = mode(map(len, reversed(rows))) if rows else 0
            data_rows = [fields for fields in rows if len(fields) == column_count]
            if column_count < 3 or sum(1 for field in data_rows[-1] if _NUMBER_PATTERN.fullmatch(field.strip())) < 2:
                continue
            skipped_row_count = _count_preamble_rows(rows, data_rows[-1])
            if delimiter == "\t" and not skipped_row_count:  # word2vec's text, in which a quote is part of a key
                return None
            header = rows[skipped_row_count - 1] if skipped_row_count else []
            data_rows = [fields for fields in rows[skipped_row_count:] if len(fields) == column_count]
            if all(_KEY_AND_VALUE_PATTERN.search(fields[0]) for fields in data_rows):
                return None
            return cls(delimiter, header, skipped_row_count, column_count, *_select_columns(header, data_rows, keys))
        return None

    def parse_lines(self, lines: Iterable[bytes], parser: TextRowParser, top: int | None) -> None:
        """Append the first `top` rows of the table to `parser`."""
        rows = islice(_iter_rows(lines, self.delimiter), self.skipped_row_count, None)
        data_rows = (fields for fields in rows if fields != self.header)  # Concatenated files repeat the header.
        values = slice(self.value_columns.start, self.value_columns.stop)
        try:
            for batch in batched(islice(data_rows, top), max(1, 4 * VALUES_PER_TASK // parser.dim), strict=False):
                for index, fields in enumerate(batch):
                    if len(fields) != self.column_count:
                        problem = f"{fields[0]!r:.40} has {len(fields):,} fields; expected {self.column_count:,}."
                        raise parser.keys.create_error(index, problem)
                keys = [fields[self.key_column].encode(_BYTE_ENCODING) for fields in batch]
                texts = (" ".join(map(str.strip, fields[values])).replace(",", ".") for fields in batch)
                parser.append_rows(keys, [text.encode(_BYTE_ENCODING) for text in texts])
        except csv.Error as error:
            raise SparkvecError(f"{parser.keys.path} is not valid CSV: {error}. Check its quotes.") from None


def _select_columns(header: list[str], rows: list[list[str]], keys: KeyDecoder) -> tuple[int, range]:
    """The column of the keys, and those of the values. A first column of row numbers is neither."""
    columns = list(zip(*rows, strict=True))
    text_columns = [index for index, fields in enumerate(columns) if not _is_mostly(_NUMBER_PATTERN, fields)]
    integer_columns = [index for index, fields in enumerate(columns) if _is_integral(fields)]
    has_fractions = len(text_columns) + len(integer_columns) < len(columns)
    # Among fractional values, a column of integers above 1 holds ids or counts.
    id_columns = [
        index
        for index in integer_columns
        if has_fractions and len(rows) > 2 and any(abs(float(field)) > 1 for field in columns[index])
    ]
    has_unnamed_column = bool(header) and (len(header) < len(columns) or header[0] in ("", "Unnamed: 0", "index"))
    has_index = 0 in integer_columns and (1 in text_columns or (has_unnamed_column and 1 in id_columns))
    first_column = 1 if has_index else 0
    last_column = len(columns) - 1
    if text_columns == [last_column]:
        key_column = last_column
        value_columns = range(1 if has_unnamed_column else 0, last_column)
    else:
        key_column = first_column
        value_columns = range(first_column + 1, len(columns))
    if other_columns := [index for index in sorted(text_columns + id_columns) if index in value_columns]:
        raise SparkvecError(
            f"{keys.path} has {columns[other_columns[0]][0]!r:.40} in column {other_columns[0] + 1}, which holds ids, "
            "counts or text rather than a vector's values. Keep one column of keys, and the columns of values."
        )
    if key_column not in text_columns and not _is_mostly(_INTEGER_PATTERN, columns[key_column]):
        raise SparkvecError(f"{keys.path} has values such as {rows[0][key_column]} but no keys. Add a column of keys.")
    return key_column, value_columns
