"""Streams of text from byte ranges of files."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TextIO

import pyarrow as pa

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.decompression import DECOMPRESSORS, decompress_stream
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

# Text chunks are short, since one wide character makes Python widen the whole string, which is copied several times.
CHUNK_LENGTH = 1 << 15  # characters
TABLE_CHUNK_LENGTH = 1 << 21
MAX_TOKEN_LENGTH = 1 << 22
MAX_TABLE_ROW_LENGTH = 1 << 27

_SUFFIXES_PATTERN = re.compile(rf"(\.[^.]*?)??({'|'.join(map(re.escape, DECOMPRESSORS))})?$")
_WHITESPACE_PATTERN = re.compile(rb"[ \t\r\n]")
_NEWLINE_PATTERN = re.compile(rb"\n")
_MAX_MARKUP_LENGTH = 4096
_MARKUP_PATTERN = re.compile(r"^(?:<doc \w+=.*|</doc)>[ \t]*$", re.MULTILINE)  # WikiExtractor's document tags
_MARKUP_START_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?<doc \w+=[^\r\n]*>[ \t]*(?![^\r\n])")


def parse_suffixes(file: StoragePath) -> tuple[str, str]:
    """The lower-case suffixes that give a file's format and its compression. Either may be empty."""
    match = _SUFFIXES_PATTERN.search(file.name.lower())
    assert match
    return match[1] or "", match[2] or ""


@dataclass(frozen=True)
class TextDecoder:
    encoding: str = "utf-8"
    errors: str = "strict"

    def can_split(self, file: StoragePath) -> bool:
        """Whether reading can start at any whitespace byte of the file."""
        return not parse_suffixes(file)[1] and codecs.lookup(self.encoding).name == "utf-8"


@dataclass(frozen=True)
class FileSplit:
    """The bytes start..stop of a file of `size` bytes. Both ends advance to the next separator."""

    file: StoragePath
    start: int
    stop: int
    size: int
    # A table's values for the columns that the file lacks. By default they come from Hive's directory names.
    default_values: Mapping[str, pa.Scalar] | None = field(default=None, compare=False)


def _build_token_length_error(file: StoragePath) -> SparkvecError:
    return SparkvecError(
        f"{file} has over {MAX_TOKEN_LENGTH:,} consecutive characters with no space or newline. "
        "Separate its tokens with whitespace."
    )


def _advance_past_markup(file: pa.NativeFile, split: FileSplit, offset: int) -> int:
    """A markup line contains spaces, but is recognized only if one task reads all of it."""
    start = max(0, offset - _MAX_MARKUP_LENGTH)
    data = file.read_at(min(split.size, offset + _MAX_MARKUP_LENGTH) - start, start)
    line_start = 1 + max(data.rfind(newline, 0, offset - start) for newline in (b"\n", b"\r"))
    match = _MARKUP_START_PATTERN.match(data, line_start)
    return start + match.end() if match else offset


def _find_boundary(file: pa.NativeFile, split: FileSplit, offset: int, separator: re.Pattern[bytes]) -> int:
    """The position of the first `separator` from `offset`. The file's start and end are boundaries too."""
    position = offset
    while 0 < position < split.size:
        data = file.read_at(min(1 << 16, split.size - position), position)
        if not data:
            raise SparkvecError(f"{split.file} was truncated while it was being read.")
        if match := separator.search(data):
            position += match.start()
            return _advance_past_markup(file, split, position) if separator is _WHITESPACE_PATTERN else position
        position += len(data)
        if separator is _WHITESPACE_PATTERN and position - offset > 4 * MAX_TOKEN_LENGTH:
            raise _build_token_length_error(split.file)
    return position


@contextmanager
def open_text(
    split: FileSplit, decoder: TextDecoder, result: ScanResult, separator: re.Pattern[bytes] = _WHITESPACE_PATTERN
) -> Iterator[TextIO]:
    """Decompress and decode a split. Every kind of line ending is read as a newline.

    A CRLF that spans two splits is a newline in both, so the later split subtracts one from `result.row_count`.
    """
    with split.file.open_input_file() as file:
        start = _find_boundary(file, split, split.start, separator)
        stop = _find_boundary(file, split, split.stop, separator)
        if 0 < start < stop and file.read_at(2, start - 1) == b"\r\n":
            result.row_count -= 1
        byte_range = io.BufferedReader(file.get_stream(start, max(stop - start, 0)), 1 << 20)
        suffix = parse_suffixes(split.file)[1]
        try:
            with decompress_stream(file if suffix == ".zip" else byte_range, split.file, suffix) as stream:
                yield io.TextIOWrapper(stream, decoder.encoding, decoder.errors)
        except UnicodeError as error:
            raise SparkvecError(
                f"{split.file} is not valid {decoder.encoding} ({getattr(error, 'reason', error)}). Set --encoding to "
                "its encoding, such as windows-1250 or utf-16, or replace invalid bytes with --encoding-errors replace."
            ) from None


def _sanitize_text(text: str, file: StoragePath, decoder: TextDecoder, is_file_start: bool) -> str:
    """Drop byte-order marks, which concatenated files contain anywhere, and reject binary data."""
    if "\0" in text and (decoder.errors == "strict" or (is_file_start and "\0" in text[:512])):
        raise SparkvecError(
            f"{file} contains NUL bytes, so it is not {decoder.encoding} text. Extract it if it is an archive, "
            "set --encoding utf-16-le if it is UTF-16, or replace invalid bytes with --encoding-errors replace."
        )
    return text.replace("\0", " ").replace("\ufeff", "")


def iter_line_chunks(split: FileSplit, decoder: TextDecoder, chunk_length: int | None = None) -> Iterator[str]:
    """A split of a table file, in chunks of complete lines."""
    with open_text(split, decoder, ScanResult(), _NEWLINE_PATTERN) as stream:
        while chunk := stream.read(chunk_length or TABLE_CHUNK_LENGTH):
            if not chunk.endswith("\n"):
                line_end = stream.readline(MAX_TABLE_ROW_LENGTH)
                if len(line_end) == MAX_TABLE_ROW_LENGTH:
                    raise SparkvecError(f"{split.file} has a line of over {MAX_TABLE_ROW_LENGTH:,} characters.")
                chunk += line_end if line_end.endswith("\n") else line_end + "\n"
            yield _sanitize_text(chunk, split.file, decoder, is_file_start=False)


def _remove_markup(text: str, is_line_start: bool, result: ScanResult) -> str:
    if "<" in text and ("<doc " in text or "</doc>" in text):
        prefix = "" if is_line_start else " "
        text, line_count = _MARKUP_PATTERN.subn("", prefix + text)
        text = text.removeprefix(prefix)
        result.skipped["markup"] += line_count
    return text


def _find_chunk_end(text: str) -> int:
    """The end of the last complete token, or the start of a line that may be markup."""
    line_start = text.rfind("\n") + 1
    if len(text) - line_start < _MAX_MARKUP_LENGTH and text.startswith("<doc ", line_start):
        return line_start
    return max(line_start, 1 + text.rfind(" ", line_start), 1 + text.rfind("\t", line_start))


def read_text(split: FileSplit, decoder: TextDecoder, result: ScanResult, splits_lines: bool = True) -> Iterator[str]:
    """A split in chunks that cut no token, however long its lines. A file's last chunk ends with a newline.

    Markup lines are emptied. `result` receives their count, and a correction to the count of yielded newlines, so
    that adding the two gives the number of lines. Unless `splits_lines`, no line spans two splits.
    """
    remainder = last_character = ""
    is_file_start = split.start == 0
    is_line_start = True
    with open_text(split, decoder, result, _WHITESPACE_PATTERN if splits_lines else _NEWLINE_PATTERN) as stream:
        while chunk := stream.read(CHUNK_LENGTH):
            text = remainder + _sanitize_text(chunk, split.file, decoder, is_file_start)
            is_file_start = False
            last_character = text[-1:] or last_character
            chunk_end = _find_chunk_end(text)
            remainder = text[chunk_end:]
            if len(remainder) > MAX_TOKEN_LENGTH:
                raise _build_token_length_error(split.file)
            yield _remove_markup(text[:chunk_end], is_line_start, result)
            if chunk_end:
                is_line_start = text[chunk_end - 1] == "\n"
    remainder = _remove_markup(remainder, is_line_start, result)
    if split.stop == split.size:
        remainder += "\n"
        if last_character == "\n" or (not last_character and split.start == 0):
            result.row_count -= 1  # The appended newline terminates no line.
    yield remainder
