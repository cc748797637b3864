"""Files with one row for each key: word2vec's text and binary formats, fastText's .vec, and GloVe's .txt.

All but GloVe's start with a header line that gives the row count and the dimension.
"""

import codecs
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.formats import text
from sparkvec.vectors.io.formats.binary import BinaryRowParser
from sparkvec.vectors.io.formats.delimited import TableLayout
from sparkvec.vectors.io.formats.keys import KeyDecoder, KeyEncoding, format_bytes
from sparkvec.vectors.io.formats.streams import BYTES_PER_READ, MAX_DIM, PEEK_SIZE
from sparkvec.vectors.model import Vectors
from sparkvec.vectors.row_store import freeze_array

HEADER_PATTERN = re.compile(rb"\s*+(\d{1,30})[ \t]++(\d{1,30})[ \t]*+(?:\r*+\n|\r|\Z)")

_CONTROL_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_GLOVE_UNKNOWN_KEY = "<unk>"  # Stanford's GloVe appends this row, and does not count it in its header


def _is_binary(sample: bytes, dim: int) -> bool:
    """Whether the bytes after a header are binary rows. A text row ends in decimals, or at least holds only text."""
    line, newline, _ = sample.lstrip(b"\r\n").partition(b"\n")
    if not newline and len(sample) > PEEK_SIZE // 2:
        line = line.rpartition(b" ")[0]  # The sample may end inside a value.
    number_count = text.count_trailing_numbers(line, min(dim, 8))
    if number_count == min(dim, 8):
        return False
    after_key = sample.lstrip().partition(b" ")[2]
    is_ascii = after_key[: 4 * dim].isascii() and line.partition(b" ")[2].isascii()
    return bool(_CONTROL_PATTERN.search(after_key)) or (number_count < 2 and not is_ascii)


def _iter_chunks(stream: io.BufferedReader) -> Iterator[bytes]:
    chunk_size = min(PEEK_SIZE * 4, text.BYTES_PER_CHUNK)  # A small first chunk keeps a small `top` fast.
    while chunk := stream.read(chunk_size):
        yield chunk
        chunk_size = min(2 * chunk_size, text.BYTES_PER_CHUNK)


def _transcode_chunks(chunks: Iterator[bytes], path: StoragePath, encoding: KeyEncoding) -> Iterator[bytes]:
    try:
        for index, decoded_text in enumerate(codecs.iterdecode(chunks, encoding.name, encoding.errors)):
            yield (decoded_text if index else decoded_text.removeprefix("\ufeff")).encode()
    except UnicodeError as error:
        raise SparkvecError(f"{path} is not valid {encoding.name}: {error}. Check --encoding.") from None


def _parse_header(path: StoragePath, header: re.Match[bytes]) -> tuple[int, int]:
    row_count, dim = map(int, header.groups())
    if not 0 < dim <= MAX_DIM or row_count >= 2**40:
        raise SparkvecError(
            f"{path} has an impossible header: {row_count:,} rows of dimension {dim:,}. "
            f"The dimension must be between 1 and {MAX_DIM:,}."
        )
    return row_count, dim


def _create_surplus_error(path: StoragePath, row_count: int) -> SparkvecError:
    return SparkvecError(f"{path} continues after row {row_count:,}, the last one by its header. Correct the header.")


def _build_vectors(keys: KeyDecoder, values: bytearray, dim: int, row_count: int | None, top: int | None) -> Vectors:
    actual_count = len(keys.words)
    if row_count is not None and actual_count < min(row_count, top or row_count):
        problem = f"the file is truncated; its header gives {row_count:,} rows of dimension {dim:,}."
        raise keys.create_error(0, problem)
    if not actual_count:
        raise SparkvecError(f"There are no vectors in {keys.path}.")
    vectors = Vectors(keys.words, freeze_array(np.frombuffer(values, "<f4").reshape(actual_count, dim)))
    vectors.words = keys.words
    return vectors


def _read_binary(stream: io.BufferedReader, keys: KeyDecoder, row_count: int, dim: int, top: int | None) -> Vectors:
    parser = BinaryRowParser(keys, dim)
    remainder = parser.parse_rows(stream, min(row_count, top or row_count))
    if len(keys.words) == row_count and top != row_count:
        remaining_chunks = chain([remainder], iter(lambda: stream.read(BYTES_PER_READ), b""))
        if any(map(bytes.strip, remaining_chunks)):
            raise _create_surplus_error(keys.path, row_count)
    return _build_vectors(keys, parser.values, dim, row_count, top)


def _read_text(chunks: Iterator[bytes], keys: KeyDecoder, top: int | None) -> Vectors:
    batches = text.iter_line_batches(chunks, keys)
    if not (first_lines := next(batches, [])):
        raise SparkvecError(f"There are no vectors in {keys.path}: it is empty.")
    row_count = None
    if header := HEADER_PATTERN.fullmatch(first_lines[0]):
        row_count, dim = _parse_header(keys.path, header)
        del first_lines[0]
    elif layout := TableLayout.try_detect(first_lines, keys):
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            parser = text.TextRowParser(keys, len(layout.value_columns), pool)
            layout.parse_lines(chain(first_lines, chain.from_iterable(batches)), parser, top)
        return _build_vectors(keys, parser.values, parser.dim, None, top)
    elif not (dim := text.infer_dim(first_lines, MAX_DIM)):
        raise SparkvecError(
            f"{keys.path} is not a vector file: its first line is {format_bytes(first_lines[0])}, and ends with "
            f"{format_bytes(first_lines[0].rsplit(None, 1)[-1])}. Expected a key and then unquoted values like -0.25, "
            "separated by spaces, tabs or commas; or word2vec's or fastText's .bin; or Parquet."
        )
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parser = text.TextRowParser(keys, dim, pool)
        for lines in filter(None, chain([first_lines], batches)):
            parser.parse_lines(lines[: top - len(keys.words)] if top else lines)
            if row_count is not None and keys.words[row_count:] not in ([], [_GLOVE_UNKNOWN_KEY]):
                raise _create_surplus_error(keys.path, row_count)
            if len(keys.words) == top:
                break
    return _build_vectors(keys, parser.values, dim, row_count, top)


def read_word2vec(path: StoragePath, stream: io.BufferedReader, top: int | None, encoding: KeyEncoding) -> Vectors:
    """Read the first `top` rows, and little more of `stream` than they need."""
    if not encoding.is_ascii_compatible:
        chunks = _transcode_chunks(_iter_chunks(stream), path, encoding)
        return _read_text(chunks, KeyDecoder(path, replace(encoding, name="utf-8")), top)
    if stream.peek().startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    keys = KeyDecoder(path, encoding)
    sample = stream.peek()
    if header := HEADER_PATTERN.match(sample):
        row_count, dim = _parse_header(path, header)
        if header[0].endswith(b"\n") and _is_binary(sample[header.end() :], dim):
            stream.read(header.end())
            return _read_binary(stream, keys, row_count, dim, top)
    return _read_text(_iter_chunks(stream), keys, top)
