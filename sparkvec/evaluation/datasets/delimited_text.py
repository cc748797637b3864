"""The lines and fields of a small delimited text file."""

import csv
import re
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.vectors.io.formats.streams import open_decompressed_stream

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
MAX_PREAMBLE_LINES = 10  # a header is searched for in this many lines

_FIELD_PATTERN = re.compile(r"[^ \t]+")  # other white space, such as U+00A0, may be part of a word
_IGNORED_LINE_PATTERN = re.compile(r'[\s,;|"]*$|"?sep=.?"?$|[ \t"]*#+( |$)')
_HASH_PATTERN = re.compile(r'[ \t"]*#(?!N/A|[A-Z/0]+[!?])')  # a spreadsheet's `#REF!` is never a comment


class Line(NamedTuple):
    path: StoragePath
    number: int
    text: str

    @property
    def may_be_comment(self) -> bool:
        """Whether the line starts with `#`, as both a comment and a hashtag do."""
        return bool(_HASH_PATTERN.match(self.text))

    def create_error(self, message: str) -> SparkvecError:
        return SparkvecError(f"{self.path}, line {self.number}: {message}: {self.text[:80]!r}.")

    def split_fields(self, delimiter: str, keep_trailing: bool = False) -> list[str]:
        """The fields, without surrounding spaces. Empty ones at the end of the line need `keep_trailing`."""
        if delimiter == WHITESPACE:
            fields = _FIELD_PATTERN.findall(self.text)
            return [field[1:-1] if len(field) > 2 and field[0] == field[-1] == '"' else field for field in fields]
        try:
            reader = csv.reader([self.text.strip(" ")], delimiter=delimiter, skipinitialspace=True)
            fields = [field.strip() for field in next(reader)]
        except csv.Error as error:
            raise self.create_error(str(error)) from None
        while len(fields) > 1 and not fields[-1] and not keep_trailing:
            fields.pop()
        return fields


def read_lines(path: StoragePath) -> list[Line]:
    """The lines of `path` that are not blank, a comment that starts with `# `, or a spreadsheet's `sep=` directive."""
    try:
        if not path.get_info().is_file:
            raise SparkvecError(f"{path} is a directory, not a file." if path.exists() else f"There is no file {path}.")
        with open_decompressed_stream(path) as stream:
            text = stream.read().decode()
    except OSError as error:
        raise SparkvecError(f"Cannot read {path}: {error}.") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SparkvecError(
            f"{path}, line {line_number}, is not UTF-8 text. Save the file as UTF-8, or unpack it if it is an archive."
        ) from None
    if "\0" in text:
        raise SparkvecError(f"{path} has NUL bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    # Concatenated files have byte-order marks anywhere.
    lines = enumerate(re.split(r"\r\n?|\n", text.replace("\ufeff", "").removesuffix("\x1a")), 1)
    return [Line(path, number, line) for number, line in lines if not _IGNORED_LINE_PATTERN.match(line)]


def compute_median_field_count(lines: Sequence[Line], delimiter: str) -> int:
    """The median number of fields in the last 200 `lines`, which a title or header cannot change."""
    return median_high(len(line.split_fields(delimiter)) for line in lines[-200:])


def detect_delimiter(lines: Sequence[Line], min_field_count: int) -> str:
    """The first of tab, semicolon, comma and bar that gives `lines` `min_field_count` fields; else `WHITESPACE`."""
    for delimiter in "\t;,|":
        if compute_median_field_count(lines, delimiter) >= min_field_count:
            return delimiter
    return WHITESPACE


def drop_comments(lines: Sequence[Line], min_field_count: int) -> list[Line]:
    """Drop each line that starts with `#`, unless it has the fields of a record, whose first word is then a hashtag."""

    def has_enough_fields(line: Line) -> bool:
        return len(line.split_fields(detect_delimiter([line], min_field_count))) >= min_field_count

    lines = [line for line in lines if not line.may_be_comment or has_enough_fields(line)]
    if not any(line.may_be_comment for line in lines):
        return lines
    delimiter = detect_delimiter(lines, min_field_count)
    median_count = compute_median_field_count(lines, delimiter)

    def is_record(line: Line) -> bool:
        field_count = len(line.split_fields(delimiter))
        return field_count == median_count or (delimiter != WHITESPACE and field_count > 2)  # as with more raters

    return [line for line in lines if not line.may_be_comment or is_record(line)]


def find_column(header: Sequence[str], *name_patterns: str) -> int | None:
    """The first column of `header` that matches the earliest of `name_patterns`, ignoring case and punctuation."""
    names = [re.sub(r"[\W_]", "", name.lower()) for name in header]
    matches = (index for pattern in name_patterns for index, name in enumerate(names) if re.fullmatch(pattern, name))
    return next(matches, None)


def find_columns(header: Sequence[str], name_patterns: Sequence[str]) -> list[int]:
    """The column of `header` for each of `name_patterns`, or an empty list unless all of them match."""
    indices = [index for pattern in name_patterns if (index := find_column(header, pattern)) is not None]
    return indices if len(indices) == len(name_patterns) else []


def is_row_number_column(values: Sequence[str]) -> bool:
    """Whether `values` are increasing integers, as in an index that pandas or a spreadsheet saved."""
    if not all(value.isdecimal() and len(value) < 10 for value in values):
        return False
    numbers = [*map(int, values)]
    return numbers == sorted(set(numbers))
