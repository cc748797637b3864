"""Reading analogy questions in the layouts of the Google, MSR and BATS sets."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from sparkvec.errors import SparkvecError
from sparkvec.evaluation.datasets.delimited_text import (
    MAX_PREAMBLE_LINES,
    WHITESPACE,
    Line,
    compute_median_field_count,
    detect_delimiter,
    drop_comments,
    find_column,
    find_columns,
    is_row_number_column,
    read_lines,
)
from sparkvec.evaluation.datasets.types import Questions, encode_rows
from sparkvec.storage.paths import PathLike, StoragePath

DEFAULT_SECTION = "questions"
MAX_RELATION_PAIRS = 1000  # n pairs give n × (n − 1) questions

_WORD_NAME_PATTERNS = (
    "(word|w|term)(1|a)|a",
    "(word|w|term)(2|b)|b",
    "(word|w|term)(3|c)|c",
    "(word|w|term)(4|d)|d|target|answer|expected",
)
_SECTION_NAME_PATTERN = "type|category|section|relation"
_MSR_TAG_PATTERN = re.compile(r"[A-Z]+_[A-Z]+")
_HIDDEN_PATH_PATTERN = re.compile(r"(^|/)(\.|__MACOSX)")
_DATA_FILE_PATTERN = re.compile(r"(?!readme|licen[cs]e).*\.(txt|csv|tsv)(\.gz)?", re.IGNORECASE)


class _Question(NamedTuple):
    section: str
    words: Sequence[str]
    has_alternatives: bool = False  # whether a slash in b or d separates correct answers


def _read_msr_files(path: StoragePath) -> Iterator[_Question]:
    """NAME.questions has a, b and c on each line. The same line of NAME.answers has the section and d."""
    stem = path.name.rpartition(".")[0]
    question_lines = drop_comments(read_lines(path.parent / f"{stem}.questions"), 3)
    answer_lines = drop_comments(read_lines(path.parent / f"{stem}.answers"), 2)
    if len(question_lines) != len(answer_lines):
        raise SparkvecError(
            f"{path.parent / stem}.questions has {len(question_lines):,} lines, "
            f"but {stem}.answers has {len(answer_lines):,}."
        )
    for question_line, answer_line in zip(question_lines, answer_lines, strict=True):
        prompt = question_line.split_fields(WHITESPACE)
        answer = answer_line.split_fields(WHITESPACE)
        if len(prompt) != 3:
            raise question_line.create_error(f"expected three words, but the line has {len(prompt)}")
        if len(answer) != 2:
            raise answer_line.create_error("expected a category and a word")
        yield _Question(answer[0], [*prompt, answer[1]])


def _parse_section_name(line: Line) -> str | None:
    fields = line.split_fields(WHITESPACE)
    if not fields[0].lstrip('"').startswith(":") or (len(fields) == 4 and fields[0].lstrip('"') != ":"):
        return None
    return " ".join(fields).strip(' ,;|"').removeprefix(":").strip(' ,;|"') or DEFAULT_SECTION


def _split_line(line: Line, delimiter: str, field_count: int) -> list[str]:
    """Split at `delimiter`. A tab-delimited file may have lines that were typed with spaces."""
    fields = line.split_fields(delimiter)
    if delimiter == "\t" and len(fields) != field_count:
        return line.split_fields(WHITESPACE)
    return fields


def _is_header(line: Line, delimiter: str) -> bool:
    fields = line.split_fields(delimiter)
    word_columns = find_columns(fields, _WORD_NAME_PATTERNS)
    if delimiter.isspace() and find_column(fields, _SECTION_NAME_PATTERN) is None:
        # Between spaces or tabs, the letters a, b, c and d alone are a question.
        return any(len(fields[index]) > 1 for index in word_columns)
    return bool(word_columns)


def _assign_sections(lines: Sequence[Line], section: str) -> Iterator[tuple[Line, str]]:
    """The lines that do not start a section, each with its section. `section` applies before the first that does."""
    for line in lines:
        if section_name := _parse_section_name(line):
            section = section_name
        else:
            yield line, section


def _parse_table(records: Sequence[tuple[Line, str]], delimiter: str, header: Line) -> Iterator[_Question]:
    """The rows below `header`, except for its repetitions. `records` holds each line with its default section."""
    names = header.split_fields(delimiter, keep_trailing=True)
    word_columns = find_columns(names, _WORD_NAME_PATTERNS)
    section_column = find_column(names, _SECTION_NAME_PATTERN)
    for line, section in records:
        if line.number < header.number or line.text == header.text:
            continue
        fields = line.split_fields(delimiter)
        fields += [""] * (len(names) - len(fields))
        words = [fields[index] for index in word_columns]
        if len(fields) > len(names) or not all(words):
            raise line.create_error(f"expected four words, in the {len(names)} columns of the header")
        row_section = "" if section_column is None else fields[section_column]
        yield _Question(row_section or section, words, has_alternatives=True)


def _parse_question(line: Line, words: list[str], section: str) -> _Question:
    if len(words) == 5 and len(tags := [word for word in words if _MSR_TAG_PATTERN.fullmatch(word)]) == 1:
        section = tags[0]
        words = [word for word in words if word != section]
    if len(words) != 4 or not all(words):
        raise line.create_error(
            "expected four words, or a header that names the columns word1, word2, word3 and target, "
            f"but the line has {sum(map(bool, words))}"
        )
    return _Question(section, words)


def _parse_relation(lines: Sequence[Line], delimiter: str, section: str) -> Iterator[_Question]:
    """Every ordered combination of two of a relation's word pairs is a question."""
    if len(lines) > MAX_RELATION_PAIRS:
        raise SparkvecError(
            f"{lines[0].path} has {len(lines):,} word pairs, and a relation may have at most {MAX_RELATION_PAIRS:,}, "
            "since every two pairs form a question."
        )
    # A first line without the delimiter may be a title of two words.
    pairs = [lines[0].split_fields(delimiter), *(_split_line(line, delimiter, 2) for line in lines[1:])]
    for line, pair in zip(lines, pairs, strict=True):
        if len(pair) != 2 or not all(pair):
            raise line.create_error(
                f"expected a pair of words as on the other lines, but the line has {sum(map(bool, pair))}"
            )
    if find_column(pairs[0], "word1") == 0:
        del pairs[0]
    return (_Question(section, [*first, *second], has_alternatives=True) for first, second in permutations(pairs, 2))


def _read_file(path: StoragePath, default_section: str) -> Iterator[_Question]:
    section_by_line = dict(_assign_sections(read_lines(path), default_section))
    if not (lines := drop_comments(list(section_by_line), 2)):
        return
    records = [(line, section_by_line[line]) for line in lines]
    delimiter = detect_delimiter(lines, 4)
    field_count = compute_median_field_count(lines, delimiter)
    has_sections = records[-1][1] != default_section
    if header := next((line for line in lines[:MAX_PREAMBLE_LINES] if _is_header(line, delimiter)), None):
        yield from _parse_table(records, delimiter, header)
    elif field_count < 4 and not has_sections and compute_median_field_count(lines, detect_delimiter(lines, 2)) == 2:
        yield from _parse_relation(lines, detect_delimiter(lines, 2), default_section)
    else:
        rows = [_split_line(line, delimiter, field_count) for line in lines]
        if field_count > 4 and is_row_number_column(["".join(fields[:1]) for fields in rows]):
            rows = [fields[1:] for fields in rows]
        for (line, section), fields in zip(records, rows, strict=True):
            yield _parse_question(line, fields, section)


def _read_directory(directory: StoragePath) -> Iterator[_Question]:
    """Each text file below `directory` is a section."""
    files = [file for file in directory.list_files() if not _HIDDEN_PATH_PATTERN.search(file.relative_to(directory))]
    if msr_files := [file for file in files if file.name.endswith(".questions")]:
        for file in msr_files:
            yield from _read_msr_files(file)
        return
    files = [file for file in files if _DATA_FILE_PATTERN.fullmatch(file.name)]
    has_unique_names = len({file.name for file in files}) == len(files)
    for file in files:
        name = file.name if has_unique_names else file.relative_to(directory)
        yield from _read_file(file, name.removesuffix(".gz").rpartition(".")[0])


def read_questions(file: PathLike) -> Questions:
    """Read analogy questions.

    Args:
        file: A file of four words a line, in which `: name` starts a section; a table with named columns; either of
            MSR's `.questions` and `.answers` files; a BATS file of word pairs; or a directory of such files.
    """
    path = StoragePath.from_uri(file)
    if path.is_directory():
        questions = list(_read_directory(path))
    elif path.name.endswith((".questions", ".answers")):
        questions = list(_read_msr_files(path))
    else:
        questions = list(_read_file(path, DEFAULT_SECTION))
    if not questions:
        raise SparkvecError(f"{path} holds no questions: expected four words a line, or at least two word pairs.")
    sections, section_indices = encode_rows([[question.section] for question in questions])
    answers = {word for question in questions if question.has_alternatives for word in question.words[1::2]}
    alternatives = {word: [word, *filter(None, map(str.strip, word.split("/")))] for word in answers if "/" in word}
    words, items = encode_rows([question.words for question in questions])
    return Questions(path.name, words, items, sections, section_indices[:, 0], alternatives=alternatives)
