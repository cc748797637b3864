"""The rows of word2vec's binary format: a key, a space, `dim` little-endian float32 values, and perhaps a newline.

Nothing marks the end of a key that contains spaces, and a vector may contain the byte of a space. Where the first
space is followed by more text and another space, the split is chosen by its result: a vector that is read at the
wrong offset has arbitrary exponents, and is not followed by a newline or a key.
"""

import io
import re

import numpy as np
import pyarrow as pa

from sparkvec.numerics.arrow_conversion import get_string_bytes
from sparkvec.numerics.layout import Float32Array
from sparkvec.vectors.io.formats.keys import KeyDecoder, format_bytes
from sparkvec.vectors.io.formats.streams import BYTES_PER_READ, MAX_KEY_SIZE

_KEY_TEXT_PATTERN = re.compile(rb"[^\x00-\x1f]{0,1024} ")
_NEXT_KEY_PATTERN = re.compile(rb"\n*([^\x00-\x20]{0,%d}+) " % MAX_KEY_SIZE)
# The sign and the upper 7 exponent bits of the magnitudes from 2^−41 to 2^21.
_TYPICAL_HIGH_BYTES = bytes([*range(0x2B, 0x4A), *range(0xAB, 0xCA)])


def _has_typical_values(vector: bytes) -> bool:
    atypical_count = len(vector[3::4].translate(None, _TYPICAL_HIGH_BYTES))
    return not atypical_count or atypical_count == np.count_nonzero(np.frombuffer(vector, "<f4") == 0)


class BinaryRowParser:
    """Accumulates rows. The values go into one buffer that grows in place and becomes the matrix."""

    def __init__(self, keys: KeyDecoder, dim: int) -> None:
        self.keys = keys
        self.vector_size = 4 * dim
        self.values = bytearray()
        self._has_newlines: bool | None = None

    def parse_rows(self, stream: io.BufferedReader, row_count: int) -> bytes:
        """Parse up to `row_count` rows. Returns the bytes that were read beyond them."""
        # Group 2 matches, without advancing, if the key could continue to a later space.
        match_row = re.compile(
            rb"\n*+([^ ]{0,%d}+) (?=([^\x00-\x20]{0,1024}+ )?)(.{%d})" % (MAX_KEY_SIZE, self.vector_size), re.DOTALL
        ).match
        lookahead_size = 2 * (self.vector_size + MAX_KEY_SIZE + 1024)
        read_size = max(BYTES_PER_READ, 2 * lookahead_size)
        data = b""
        is_exhausted = False
        while (remaining_count := row_count - len(self.keys.words)) and not is_exhausted:
            chunk = stream.read(read_size)
            is_exhausted = len(chunk) < read_size
            data += chunk
            offset = 0
            if self._has_newlines is None:
                pattern = rb"(?:[^ ]*+ .{%d}\n(?:\Z|(?=[^ ]*+ .{%d}\n)))" % (self.vector_size, self.vector_size)
                self._has_newlines = bool(re.match(pattern, data, re.DOTALL))
            keys: list[bytes] = []
            vectors = []
            limit = len(data) if is_exhausted else len(data) - lookahead_size
            for index in range(remaining_count):
                if offset > limit or not (match := match_row(data, offset)):
                    break
                key, continuation, vector = match.groups()
                offset = match.end()
                if continuation:
                    offset = self._select_row_end(data, match.start(1), offset, index)
                    vector_start = offset - self.vector_size
                    key = data[match.start(1) : vector_start - 1]
                    vector = data[vector_start:offset]
                keys.append(key)
                vectors.append(vector)
            self.keys.extend(keys)
            self.values += b"".join(vectors)
            if len(keys) < remaining_count and offset <= limit and not is_exhausted:
                problem = f"no key ends within {MAX_KEY_SIZE >> 10} KB, so the file or its header is corrupt."
                raise self.keys.create_error(0, problem)
            data = data[offset:]
        return data

    def _select_row_end(self, data: bytes, key_start: int, first_end: int, index: int) -> int:
        """The end of the row at `key_start`, whose key may extend beyond the space that gives `first_end`."""
        if all(self._score_row_end(data, first_end)):
            return first_end
        text = _KEY_TEXT_PATTERN.match(data, first_end - self.vector_size)
        assert text
        ends = [first_end, *(first_end + space.end() for space in re.finditer(b" ", text[0]))]
        scores = {end: self._score_row_end(data, end) for end in ends if end <= len(data)}
        best_end = max(scores, key=scores.__getitem__)  # A tie goes to the shortest key.
        if not any(scores[best_end]):
            key = format_bytes(data[key_start : text.end() - 1])
            problem = f"cannot tell where the key {key} ends. It contains spaces, or the file is corrupt."
            raise self.keys.create_error(index, problem)
        return best_end

    def _score_row_end(self, data: bytes, end: int) -> tuple[bool, bool]:
        """The evidence that a row ends at `end`, strongest first."""
        is_typical = _has_typical_values(data[end - self.vector_size : end])
        if self._has_newlines:
            return data[end : end + 1] in (b"\n", b""), is_typical
        if len(data) - end <= 2 and not data[end:].strip():
            return is_typical, True
        next_key = _NEXT_KEY_PATTERN.match(data, end)
        return is_typical, next_key is not None and self.keys.is_decodable(next_key[1])


def encode_binary_rows(keys: pa.Array, matrix: Float32Array) -> bytes:
    offsets, key_bytes = get_string_bytes(keys)
    vector_size = 4 * matrix.shape[1]
    shifts = np.arange(len(keys)) * (vector_size + 2)  # the bytes before each row that are not keys
    vector_starts = offsets[1:] + shifts + 1
    data = np.empty(len(key_bytes) + len(keys) * (vector_size + 2), np.uint8)
    data[np.arange(len(key_bytes)) + shifts.repeat(np.diff(offsets))] = key_bytes
    data[vector_starts - 1] = ord(" ")
    data[vector_starts + vector_size] = ord("\n")
    vectors_by_offset = np.lib.stride_tricks.sliding_window_view(data, vector_size, writeable=True)
    vectors_by_offset[vector_starts] = np.ascontiguousarray(matrix, "<f4").view(np.uint8)
    return data.tobytes()
