"""Streams of text from byte ranges of files."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO

import pyarrow as pa

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.decompression import DECOMPRESSION_ERRORS, DECOMPRESSORS, is_storage_failure
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

CHUNK_LENGTH = 1 << 15  # characters; Python widens a whole string for one wide character, and copies it several times
TABLE_CHUNK_LENGTH = 1 << 21
MAX_TOKEN_LENGTH = 1 << 22
MAX_TABLE_ROW_LENGTH = 1 << 27
WHITESPACE_PATTERN, NEWLINE_PATTERN = re.compile(rb"[ \t\r\n]"), re.compile(rb"\n")

_MAX_MARKUP_LENGTH = 4096
_MARKUP_PATTERN = re.compile(r"^(?:<doc \w+=.*|</doc)>[ \t]*$", re.MULTILINE)  # WikiExtractor's document tags
_MARKUP_START_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?<doc \w+=[^\r\n]*>[ \t]*(?![^\r\n])")


def parse_suffixes(file: StoragePath) -> tuple[str, str]:
    """The lower-case suffixes that give a file's format and its compression. Either may be empty."""
    match = re.search(r"(\.[^.]*?)??(\.(?:gz|bz2|xz|zst))?$", file.name.lower())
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


def _build_token_length_error(file: StoragePath) -> SparkvecError:
    return SparkvecError(
        f"{file} has over {MAX_TOKEN_LENGTH:,} consecutive characters with no space or newline. "
        "Separate its tokens with whitespace."
    )


def _advance_past_markup(file: pa.NativeFile, split: FileSplit, offset: int) -> int:
    """A markup line contains spaces, but is recognized only if one task reads all of it."""
    window_start = max(0, offset - _MAX_MARKUP_LENGTH)
    window = file.read_at(min(split.size, offset + _MAX_MARKUP_LENGTH) - window_start, window_start)
    line_start = 1 + max(window.rfind(newline, 0, offset - window_start) for newline in (b"\n", b"\r"))
    match = _MARKUP_START_PATTERN.match(window, line_start)
    return window_start + match.end() if match else offset


def _find_boundary(file: pa.NativeFile, split: FileSplit, offset: int, separator: re.Pattern[bytes]) -> int:
    position = offset
    while 0 < position < split.size:
        data = file.read_at(min(1 << 16, split.size - position), position)
        if not data:
            raise SparkvecError(f"{split.file} was truncated while it was being read.")
        if match := separator.search(data):
            position += match.start()
            return _advance_past_markup(file, split, position) if separator is WHITESPACE_PATTERN else position
        position += len(data)
        if separator is WHITESPACE_PATTERN and position - offset > 4 * MAX_TOKEN_LENGTH:
            raise _build_token_length_error(split.file)
    return position


@contextmanager
def _decode_range(file: pa.NativeFile, path: StoragePath, offsets: range, decoder: TextDecoder) -> Iterator[TextIO]:
    compression = parse_suffixes(path)[1]
    stream = io.BufferedReader(file.get_stream(offsets.start, len(offsets)), 1 << 20)
    try:
        binary_stream = DECOMPRESSORS[compression](stream) if compression else stream
        yield io.TextIOWrapper(binary_stream, decoder.encoding, decoder.errors)
    except UnicodeError as error:
        raise SparkvecError(
            f"{path} is not valid {decoder.encoding} ({getattr(error, 'reason', error)}). Set --encoding to its "
            "encoding, such as windows-1250 or utf-16, or replace invalid bytes with --encoding-errors replace."
        ) from None
    except DECOMPRESSION_ERRORS as error:
        if not compression or is_storage_failure(error):
            raise
        raise SparkvecError(f"{path} is corrupt, or not a {compression} file: {error}.") from None


@contextmanager
def open_text(
    split: FileSplit, decoder: TextDecoder, separator: re.Pattern[bytes] = WHITESPACE_PATTERN
) -> Iterator[TextIO]:
    """Decompress and decode a split. Every kind of line ending is read as a newline."""
    with split.file.open_input_file() as file:
        offsets = range(*(_find_boundary(file, split, offset, separator) for offset in (split.start, split.stop)))
        with _decode_range(file, split.file, offsets, decoder) as stream:
            yield stream


def sanitize_text(text: str, file: StoragePath, decoder: TextDecoder, is_file_start: bool) -> str:
    """Drop byte-order marks, which concatenated files contain anywhere, and reject binary data."""
    if "\0" in text and (decoder.errors == "strict" or (is_file_start and "\0" in text[:512])):
        raise SparkvecError(
            f"{file} contains NUL bytes, so it is not {decoder.encoding} text. Extract it if it is an archive, "
            "set --encoding utf-16-le if it is UTF-16, or replace invalid bytes with --encoding-errors replace."
        )
    return text.replace("\0", " ").replace("\ufeff", "")


def iter_line_chunks(split: FileSplit, decoder: TextDecoder, chunk_length: int | None = None) -> Iterator[str]:
    """A split of a table file, in chunks of complete lines."""
    with open_text(split, decoder, NEWLINE_PATTERN) as stream:
        while chunk := stream.read(chunk_length or TABLE_CHUNK_LENGTH):
            if not chunk.endswith("\n"):
                line_end = stream.readline(MAX_TABLE_ROW_LENGTH)
                if len(line_end) == MAX_TABLE_ROW_LENGTH:
                    raise SparkvecError(f"{split.file} has a line of over {MAX_TABLE_ROW_LENGTH:,} characters.")
                chunk += line_end if line_end.endswith("\n") else line_end + "\n"
            yield sanitize_text(chunk, split.file, decoder, False)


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


def read_text(split: FileSplit, decoder: TextDecoder, result: ScanResult) -> Iterator[str]:
    """A split in chunks that cut no token, however long its lines. A file's last chunk ends with a newline.

    Markup lines are emptied. `result` receives their count, and a correction to the count of yielded newlines, so
    that adding the two gives the number of lines.
    """
    remainder, is_file_start, is_line_start = "", split.start == 0, True
    with split.file.open_input_file() as file:
        start, stop = (_find_boundary(file, split, offset, WHITESPACE_PATTERN) for offset in (split.start, split.stop))
        if 0 < start < stop and file.read_at(2, start - 1) == b"\r\n":
            result.row_count -= 1  # both splits read a part of this line ending
        last_character = ""
        with _decode_range(file, split.file, range(start, stop), decoder) as stream:
            while chunk := stream.read(CHUNK_LENGTH):
                text = remainder + sanitize_text(chunk, split.file, decoder, is_file_start)
                chunk_end, is_file_start = _find_chunk_end(text), False
                remainder, last_character = text[chunk_end:], text[-1:] or last_character
                if len(remainder) > MAX_TOKEN_LENGTH:
                    raise _build_token_length_error(split.file)
                yield _remove_markup(text[:chunk_end], is_line_start, result)
                is_line_start = text[chunk_end - 1] == "\n" if chunk_end else is_line_start
    is_last_split = split.stop == split.size
    if is_last_split and (last_character == "\n" or (not last_character and split.start == 0)):
        result.row_count -= 1  # the newline below ends no line
    yield _remove_markup(remainder, is_line_start, result) + "\n" * is_last_split
