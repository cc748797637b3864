"""Reading rated word pairs: WordSim-353, SimLex-999, SimVerb-3500, MEN, RW and tables like them."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from sparkvec.errors import SparkvecError
from sparkvec.evaluation.datasets.delimited_text import (
    MAX_PREAMBLE_LINES,
    WHITESPACE,
    Line,
    detect_delimiter,
    drop_comments,
    find_column,
    find_columns,
    is_row_number_column,
    read_lines,
)
from sparkvec.evaluation.datasets.types import Pairs, encode_rows
from sparkvec.storage.paths import PathLike, StoragePath

_WORD_NAME = "(word|w|term|concept|item|verb|lemma|token)"
_WORD_NAME_PATTERNS = (f"{_WORD_NAME}[1a]|first(word)?", f"{_WORD_NAME}[2b]|second(word)?")
_RATING_NAME_PATTERNS = (
    r"sim|(mean|avg|average)?(similarity|relatedness|simlex|simverb|score|rating).*|human.*|gold.*",
    r"mean|avg|average|label|value|.*(score|rating)",
)
_HASHTAG_PAIR_PATTERN = re.compile(r'[\s,;|"](#\w|[-+−.]*\d)')  # a second hashtag, or a rating
_HEADER_ADVICE = "Add a header line with a name for every column, among them word1, word2 and score."
_DATA_FIELD_PATTERN = re.compile(r"\b\d+[.,]\d|^(\W*\d.*|#.*|\W*|n/?a|nan|-?inf(inity)?|null|none)$", re.IGNORECASE)


def _parse_rating(field: str) -> float | None:
    number = field.replace(",", ".").replace("−", "-")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", number):
        return None
    return rating if math.isfinite(rating := float(number)) else None


def _is_numeric_column(values: Sequence[str]) -> bool:
    """Whether at least half of the values that are not empty are numbers."""
    number_count = sum(_parse_rating(value) is not None for value in values)
    return number_count > 0 and 2 * number_count >= sum(map(bool, values))


def _count_preamble_lines(rows: Sequence[list[str]]) -> int:
    """The number of leading rows that are titles or the header, which is the last of them."""
    for index, fields in enumerate(rows[:MAX_PREAMBLE_LINES]):
        has_rating_name = find_column(fields, *_RATING_NAME_PATTERNS) is not None
        has_number = any(_parse_rating(field) is not None for field in fields)
        if find_columns(fields, _WORD_NAME_PATTERNS) and (has_rating_name or not has_number):
            return index + 1
    title_count = next((index for index, fields in enumerate(rows[:MAX_PREAMBLE_LINES]) if len(fields) > 1), 0)
    fields = rows[title_count]
    if len(fields) < 3:
        return title_count
    if not fields[0] or (fields[1:4:2] == ["1", "2"] and fields[0] == fields[2]):  # pandas' index, or `Word 1 Word 2`
        return title_count + 1
    # Under other names, a header differs from a row with an invalid rating by having nothing that looks like data.
    is_data = any(_DATA_FIELD_PATTERN.search(field) for field in fields[2:]) or _parse_rating(fields[0]) is not None
    later_rows = [row for row in rows[title_count + 1 :] if row != fields]
    repeats_value = any(name == value for row in later_rows for name, value in zip(fields, row, strict=False))
    return title_count if is_data or repeats_value else title_count + 1


def _infer_word_columns(path: StoragePath, columns: dict[int, Sequence[str]], numeric_columns: list[int]) -> list[int]:
    """The two text columns before the rating. Others hold tags, which are single letters or have few values."""
    text_columns = [index for index in columns if index not in numeric_columns]
    rating_column = next((index for index in numeric_columns if index > text_columns[1]), math.inf)
    candidates = [index for index in text_columns if index < rating_column]
    if len(untagged := [index for index in candidates if max(map(len, columns[index])) > 1]) >= 2:
        candidates = untagged
    distinct_counts = {index: len(set(columns[index])) for index in candidates}
    candidates.sort(key=lambda index: -distinct_counts[index])
    if len(candidates) > 2 and 2 * distinct_counts[candidates[2]] > distinct_counts[candidates[1]]:
        raise SparkvecError(f"{path} has {len(candidates)} columns that could hold the words. {_HEADER_ADVICE}")
    return sorted(candidates[:2])


def _has_rater_columns(rows: Sequence[list[str]], numeric_columns: list[int]) -> bool:
    """Whether the first of `numeric_columns` summarizes the others, as in RW: it nearly always lies in their range."""
    summary_count = 0
    for fields in rows:
        numbers = [_parse_rating(fields[index]) for index in numeric_columns if index < len(fields)]
        ratings = [number for number in numbers if number is not None]
        if len(ratings) > 2 and min(ratings[1:]) <= ratings[0] <= max(ratings[1:]):
            summary_count += 1
    return summary_count >= 0.95 * len(rows)


def _select_columns(path: StoragePath, header: list[str], rows: Sequence[list[str]]) -> list[int]:
    """The columns of the two words and the rating: by name in `header`, else by their content."""
    columns: dict[int, Sequence[str]] = dict(enumerate(zip_longest(*rows, fillvalue="")))
    word_columns = find_columns(header, _WORD_NAME_PATTERNS)
    rating_column = find_column(header, *_RATING_NAME_PATTERNS)
    if not word_columns and find_column(header, "word[12]") is not None:
        raise SparkvecError(f"{path} needs the columns word1 and word2, but its header is {header}.")
    if len(columns) > 3 and 0 not in (*word_columns, rating_column) and is_row_number_column(columns[0]):
        del columns[0]
    numeric_columns = [index for index, values in columns.items() if _is_numeric_column(values)]
    has_names = any(name and not name.isdecimal() for name in header)  # pandas numbers columns that have no name
    if not word_columns and len(columns) - len(numeric_columns) < 2:  # numeric item ids
        if len(columns) > 2 and not (has_names and len([*filter(None, header)]) == len(columns) == 3):
            raise SparkvecError(
                f"{path} has rows such as {rows[0]}, in which ids cannot be told from the rating. {_HEADER_ADVICE}"
            )
        word_columns = [index for index in columns if index != rating_column][:2]
    word_columns = word_columns or _infer_word_columns(path, columns, numeric_columns)
    if rating_column is None or rating_column in word_columns:
        candidates = [index for index in numeric_columns if index not in word_columns]
        if header and len(candidates) > 1 and candidates[0] != word_columns[-1] + 1:
            raise SparkvecError(f"{path} has several numeric columns among {header}. Name the rating's column score.")
        filled_columns = [index for index in candidates if 2 * sum(map(bool, columns[index])) > len(rows)]
        if not has_names and len(filled_columns) > 1 and not _has_rater_columns(rows, candidates):
            raise SparkvecError(
                f"{path} has {len(candidates)} numeric columns that could hold the rating, as in {rows[0]}. "
                + _HEADER_ADVICE
            )
        later_candidates = [index for index in candidates if index > word_columns[-1]]
        rating_column = min(later_candidates or candidates, default=2)
    return [*word_columns, rating_column]


def _parse_pair(line: Line, fields: list[str], columns: list[int], max_field_count: float) -> tuple[list[str], float]:
    *words, rating_field = (fields[index] if index < len(fields) else "" for index in columns)
    rating = _parse_rating(rating_field)
    if len(fields) > max_field_count:
        raise line.create_error(f"expected at most {max_field_count} fields; quote a rating that has a decimal comma")
    if rating is None or len(words) < 2 or not all(words):
        raise line.create_error(
            f"expected two words, and a numeric rating in column {columns[-1] + 1}, "
            "separated by tabs, commas, semicolons or spaces"
        )
    return words, rating


def read_pairs(file: PathLike) -> Pairs:
    """Read two words and a rating from each line. Columns are found by header name, else by their content.

    Args:
        file: A UTF-8 text file, delimited by tabs, commas, semicolons or spaces.
    """
    path = StoragePath.from_uri(file)
    lines = [line for line in read_lines(path) if not line.may_be_comment or _HASHTAG_PAIR_PATTERN.search(line.text)]
    lines = drop_comments(lines, 3)
    delimiter = detect_delimiter(lines, 3) if lines else WHITESPACE
    rows = [line.split_fields(delimiter) for line in lines]
    preamble_length = _count_preamble_lines(rows) if rows else 0
    if preamble_length == len(rows):
        raise SparkvecError(f"{path} holds no word pairs: expected two words and a rating on each line.")
    header = rows[preamble_length - 1] if preamble_length else []
    records = list(zip(lines, rows, strict=True))[preamble_length:]
    records = [(line, fields) for line, fields in records if fields != header]  # Concatenated files repeat the header.
    if not records:
        raise SparkvecError(f"{path} holds no word pairs, only the header {header}.")
    first_width = len(records[0][1])
    if len(header) < 3 or (delimiter == WHITESPACE and len(header) != first_width):  # its names contain spaces
        header = []
    columns = _select_columns(path, header, [fields for _, fields in records])
    # Rows may have different numbers of raters, but an extra comma may be a decimal one.
    max_field_count = math.inf
    if delimiter == "," and (header or first_width == columns[-1] + 1):
        max_field_count = len(lines[preamble_length - 1].split_fields(delimiter, True)) if header else first_width
    if 0 not in columns:  # pandas saves a blank row as its index alone.
        nonblank_records = [(line, fields) for line, fields in records if len(fields) > 1 or not fields[0].isdecimal()]
        records = nonblank_records or records
    pairs, ratings = zip(*(_parse_pair(*record, columns, max_field_count) for record in records), strict=True)
    return Pairs(path.name, *encode_rows(pairs), np.array(ratings))
