"""Finding a CSV file's header and delimiter from its first lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from sparkvec.corpus.readers.columns import has_columns, match_column
from sparkvec.corpus.readers.text_reader import MAX_TABLE_ROW_LENGTH

DELIMITERS = (",", ";", "\t", "|", "::")
PLACEHOLDER_DELIMITER = "\x1f"  # replaces a delimiter that is not one ASCII character, which the parsers require
_MAX_SAMPLE_LINE_COUNT = 100
_MAX_TITLE_LINE_COUNT = 5  # of a title that is as wide as the table, and so needs a blank line after it


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    column_names: list[str]
    first_data_line: int  # an index
    title_line_count: int = 0
    has_padding: bool = False  # a space follows each delimiter
    has_header: bool = True


def get_parser_delimiter(delimiter: str) -> str:
    return delimiter if len(delimiter) == 1 and delimiter.isascii() else PLACEHOLDER_DELIMITER


def _iter_rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each row, and the number of lines up to its end."""
    parser_delimiter = get_parser_delimiter(delimiter)
    texts = (line.replace(delimiter, parser_delimiter) + "\n" for line in lines)
    reader = csv.reader(texts, delimiter=parser_delimiter, skipinitialspace=delimiter != " ")
    with suppress(csv.Error):
        for row in reader:
            yield [field.strip().replace(parser_delimiter, delimiter) for field in row], reader.line_num


def has_several_fields(text: str, delimiter: str) -> bool:
    """Whether any row of `text` has `delimiter` outside quotes."""
    return any(len(row) > 1 for row, _ in _iter_rows(text.split("\n"), delimiter))


def _count_values(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _find_headerless_layout(lines: Sequence[str], delimiters: Sequence[str], start: int) -> CsvLayout:
    comment_count = next((index for index, line in enumerate(lines[start:]) if not line.startswith("# ")), 0)
    data_lines = [line for line in lines[start + comment_count :] if line.strip()]

    def measure_layout(delimiter: str) -> tuple[bool, int]:
        """Whether the first row has several fields and most rows have as many, then that field count."""
        widths = [len(row) for row, _ in _iter_rows(data_lines, delimiter)] or [0]
        return widths[0] > 1 and 2 * widths.count(widths[0]) > len(widths), widths[0]

    # A tie goes to the later delimiter, since commas are the most likely to be part of a value.
    delimiter = max(reversed(delimiters), key=measure_layout)
    if measure_layout(delimiter)[1] == 1:
        delimiter = delimiters[0]
    names = [str(number + 1) for number in range(measure_layout(delimiter)[1])]
    return CsvLayout(delimiter, names, start + comment_count, comment_count, has_header=False)


def _iter_header_candidates(
    lines: Sequence[str], delimiter: str, indices: range, required_names: Sequence[str]
) -> Iterator[CsvLayout]:
    """The rows that have the required names, and that follow nothing that could itself be the header."""
    title_widths: list[int] = []
    follows_blank_line = False
    for index in indices:
        row, line_count = next(_iter_rows(lines[index:], delimiter), ([], 1))
        if row and row[0].startswith("#") and match_column(row[0].lstrip("# "), required_names):
            row[0] = row[0].lstrip("# ")
        if any(row) and has_columns(required_names, row):
            follows_title = all(width < _count_values(row) for width in title_widths)
            if follows_title or (follows_blank_line and len(title_widths) <= _MAX_TITLE_LINE_COUNT):
                has_padding = delimiter != " " and len(row) > 1 and f"{delimiter} " in lines[index]
                yield CsvLayout(delimiter, row, index + line_count, len(title_widths), has_padding)
        follows_blank_line = not any(row)
        if any(row):
            title_widths.append(0 if lines[index].startswith("#") else _count_values(row))


def find_csv_layout(
    text: str, delimiter: str | None, is_tsv: bool, has_header: bool, required_names: Sequence[str]
) -> CsvLayout:
    """The layout under which `text` has the columns `required_names`, or else that of its first line."""
    lines = text.split("\n", _MAX_SAMPLE_LINE_COUNT)[:-1]
    start = 0
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TABLE_ROW_LENGTH))
    if lines and (match := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0], re.IGNORECASE)):
        delimiter = delimiter or match[1]
        start = 1
    delimiters = [delimiter] if delimiter else sorted(DELIMITERS, key=lambda other: is_tsv and other != "\t")
    if not has_header:
        return _find_headerless_layout(lines, delimiters[:1] if is_tsv else delimiters, start)

    def list_candidates(names: Sequence[str], line_count: int) -> list[CsvLayout]:
        indices = range(start, min(start + line_count, len(lines)))
        iterators = (_iter_header_candidates(lines, other, indices, names) for other in delimiters)
        return [layout for iterator in iterators for layout in islice(iterator, 2 if names else 1)]

    def rank_layout(layout: CsvLayout) -> tuple[bool, bool, int, int]:
        is_exact = not layout.title_line_count and all(name in layout.column_names for name in required_names)
        matches_suffix = is_tsv and layout.delimiter == "\t"
        return is_exact, matches_suffix, _count_values(layout.column_names), -layout.first_data_line

    candidates = list_candidates(required_names, 1) if required_names else []
    if required_names and not any(rank_layout(layout)[0] for layout in candidates):
        candidates = list_candidates(required_names, len(lines))
    if not candidates:
        empty_layout = CsvLayout(delimiters[0], [], len(lines))
        return max(list_candidates((), len(lines)), key=rank_layout, default=empty_layout)
    layout = max(candidates, key=rank_layout)
    if len(layout.column_names) == 1 and not delimiter:
        # A single column shows no delimiter, and its writer quoted only its own, so any that occurs is content.
        return CsvLayout(PLACEHOLDER_DELIMITER, layout.column_names, layout.first_data_line, layout.title_line_count)
    return layout
