"""CSV and TSV files as Arrow batches of text.

Arrow's parser is fast, but accepts malformed quoting, merges rows after an unmatched quote, and knows no line
numbers. So a regular expression first checks each chunk's quoting, and Python's parser handles, or explains, a chunk
whose rows differ in width.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from itertools import batched, chain, islice
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.columns import require_columns
from sparkvec.corpus.readers.csv_layout import CsvLayout, get_parser_delimiter
from sparkvec.corpus.readers.text_reader import MAX_TABLE_ROW_LENGTH
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_scalar
from sparkvec.storage.paths import StoragePath

type Quoting = Literal["doubled", "backslash", "literal"]  # RFC 4180's, Spark's, and none

ITEM_LIST_TYPE = pa.list_(pa.string())
_ITEM_BATCH_ROW_COUNT = 4096
_FIELD_CONTENT_PATTERNS = frozendict(doubled=r'[^"]*+(?:""[^"]*+)*+', backslash=r'[^"\\]*+(?:\\.[^"\\]*+)*+')


@dataclass
class _MalformedRowError(Exception):
    line_index: int  # within the chunk
    problem: str


@cache
def _compile_patterns(delimiter: str, quoting: Quoting, has_padding: bool) -> list[re.Pattern[str]]:
    """Patterns for complete rows, for a row that ends inside a quoted field, and for one quoted field."""
    boundary = re.escape(delimiter) + r"\n"
    content = _FIELD_CONTENT_PATTERNS[quoting]
    field_start = rf"(?:(?<![^{boundary}])|(?<={re.escape(delimiter)} ))" if has_padding else rf"(?<![^{boundary}])"
    quoted_field = rf'{field_start}"{content}"(?= *[{boundary}])'
    row_content = rf'[^"\n]*+(?:(?:{quoted_field}|(?!{field_start})")[^"\n]*+)*+'
    patterns = (rf"(?:{row_content}\n)*+", rf'{row_content}"{content}', quoted_field)
    return [re.compile(pattern, re.DOTALL) for pattern in patterns]


def _convert_backslash_escapes(match: re.Match[str]) -> str:
    """Spark escapes only inside quotes, whereas both parsers would also drop the backslashes outside."""
    return "\\".join(part.replace('\\"', '""') for part in match[0].split("\\\\"))


def iter_item_batches(
    file: StoragePath, chunks: Iterator[str], separator: str, first_line_index: int
) -> Iterator[pa.RecordBatch]:
    """One column, named 1, of arrays that hold all the fields of a row. Rows may differ in width."""
    delimiter = get_parser_delimiter(separator)
    lines = (line for chunk in chunks for line in io.StringIO(chunk.replace(separator, delimiter)))
    reader = csv.reader(islice(lines, first_line_index, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for rows in batched(reader, _ITEM_BATCH_ROW_COUNT, strict=False):
            items = [[field.replace(delimiter, separator).strip() for field in row] for row in rows]
            yield pa.record_batch({"1": pa.array(items, ITEM_LIST_TYPE)})
    except csv.Error as error:
        raise SparkvecError(
            f"{file}, line {first_line_index + reader.line_num}: {error}. Close the quoted field, or set "
            "--input-format text if quotes are ordinary characters."
        ) from None


class CsvParser:
    """Parses the successive chunks of one file."""

    def __init__(self, file: StoragePath, layout: CsvLayout, names: Sequence[str], result: ScanResult) -> None:
        self._file = file
        self._layout = layout
        self._names = names
        self._result = result
        self._indices = list(map(layout.column_names.index, require_columns(names, layout.column_names, file)))
        if len(names) == 1 and len(layout.column_names) > 1:  # A second column identifies a repeated header.
            self._indices.append(1 if self._indices[0] == 0 else 0)
        self._delimiter = get_parser_delimiter(layout.delimiter)
        self._width = len(layout.column_names)
        # Writers of comma- and semicolon-separated text must quote, so there an unmatched quote is corruption.
        self._quotings: list[Quoting] = ["doubled", "backslash"]
        if layout.delimiter not in (",", ";"):
            self._quotings.append("literal")

    def _parse_with_arrow(self, text: str, has_quotes: bool) -> list[pa.Array]:
        data = text.encode()
        names = [str(index) for index in range(self._width)]
        selected_names = [names[index] for index in self._indices]
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=self._width > 1,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string()), include_columns=selected_names
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _parse_with_python(self, text: str, has_quotes: bool) -> list[pa.Array]:
        """Accepts blank lines, and missing or extra fields that are empty and unnamed."""
        reader = csv.reader(
            io.StringIO(text),
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self._layout.has_padding,
        )
        names = self._layout.column_names
        min_width = 1 + max(index for index, name in enumerate(names) if name or index in self._indices)
        rows = []
        line_index = 0
        for row in reader:
            if len(row) >= min_width and not "".join(row[self._width :]).strip():
                rows.append(row)
            elif "".join(row).strip():
                raise _MalformedRowError(line_index, f"{len(row)} field(s) in a table of {self._width} column(s)")
            elif len(row) > 1 or self._width == 1:
                rows.append([""] * self._width)
            line_index = reader.line_num
        return [pa.array([row[index] for row in rows], pa.string()) for index in self._indices]

    def _parse_rows(self, text: str, has_quotes: bool) -> list[pa.Array]:
        if not (has_quotes and self._layout.has_padding):
            with suppress(pa.ArrowInvalid):
                return self._parse_with_arrow(text, has_quotes)
        return self._parse_with_python(text, has_quotes)

    def _parse_quoted_rows(self, text: str, quoting: Quoting, is_last: bool) -> tuple[list[pa.Array], int]:
        """The complete rows' columns, and the length of their text."""
        if quoting == "literal" or '"' not in text:
            return self._parse_rows(text, has_quotes=False), len(text)
        patterns = _compile_patterns(self._delimiter, quoting, self._layout.has_padding)
        rows_pattern, open_row_pattern, field_pattern = patterns
        match = rows_pattern.match(text)
        assert match
        rows = match[0]
        is_open = not is_last and len(text) - len(rows) < MAX_TABLE_ROW_LENGTH
        if len(rows) < len(text) and not (is_open and open_row_pattern.fullmatch(text, len(rows))):
            problem = "a quoted field is not closed, or has text after its closing quote"
            raise _MalformedRowError(rows.count("\n"), problem)
        standard_rows = field_pattern.sub(_convert_backslash_escapes, rows) if quoting == "backslash" else rows
        columns = self._parse_rows(standard_rows, has_quotes=True)
        if "literal" in self._quotings and self._width > 1 and (not rows or len(columns[0]) < rows.count("\n")):
            with suppress(pa.ArrowInvalid):  # If every line is a complete row, then no field spans lines.
                literal_columns = self._parse_with_arrow(rows or text, has_quotes=False)
                if len(literal_columns[0]) > max(len(columns[0]), 1):
                    return literal_columns, len(rows or text)
        return columns, len(rows)

    def _parse_chunk(self, text: str, line_index: int, is_last: bool) -> tuple[list[pa.Array], int]:
        """Parse with the first quoting that fits. The length is 0 if the first row continues in the next chunk."""
        errors = []
        empty_result = None
        for quoting in self._quotings:
            if empty_result and quoting == "literal":
                continue
            try:
                columns, length = self._parse_quoted_rows(text, quoting, is_last)
            except _MalformedRowError as error:
                errors.append(error)
                continue
            if length:
                self._quotings.sort(key=lambda other: other != quoting)  # The next chunk tries this quoting first.
                return columns, length
            empty_result = (columns, 0)  # The field is longer than the chunk, unless another quoting closes it.
        if empty_result:
            return empty_result
        furthest_error = max(errors, key=lambda error: error.line_index)
        line = text.split("\n", furthest_error.line_index + 1)[furthest_error.line_index]
        raise SparkvecError(
            f"{self._file}, line {line_index + furthest_error.line_index + 1}: {furthest_error.problem}: "
            f"{line.replace(self._delimiter, self._layout.delimiter)!r:.120}. The delimiter is "
            f"{self._layout.delimiter!r}, and a field that contains it must be quoted. See --delimiter and "
            "--no-header, and --separator for lines of items."
        )

    def _build_batch(self, columns: list[pa.Array]) -> pa.RecordBatch:
        if self._delimiter != self._layout.delimiter:
            columns = [pc.replace_substring(column, self._delimiter, self._layout.delimiter) for column in columns]
        columns = list(map(pc.ascii_trim_whitespace, columns))
        batch = pa.RecordBatch.from_arrays(columns[: len(self._names)], self._names)
        # In a table of one column, a value that equals the column's name is data.
        if not self._layout.has_header or len(columns) < 2:
            return batch
        names = (to_scalar(self._layout.column_names[index]) for index in self._indices)
        is_header = reduce(pc.and_, map(pc.equal, columns, names, strict=True))
        self._result.skip_rows("repeated_header", is_header.true_count)  # from concatenated files
        return batch.filter(pc.invert(is_header)) if is_header.true_count else batch

    def iter_batches(self, chunks: Iterator[str]) -> Iterator[pa.RecordBatch]:
        """`chunks` are the file's complete lines, from its first."""
        line_index = self._layout.first_data_line
        self._result.skip_rows("title", self._layout.title_line_count)
        chunk = next(chunks).split("\n", line_index)[-1]
        remainder = ""
        for next_chunk in chain(chunks, [None]):
            text = remainder + chunk.replace(self._layout.delimiter, self._delimiter)
            columns, length = self._parse_chunk(text, line_index, is_last=next_chunk is None)
            line_index += text.count("\n", 0, length)
            remainder = text[length:]
            chunk = next_chunk or ""
            yield self._build_batch(columns)
