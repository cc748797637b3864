"""Files of JSON Lines, or of one JSON array of objects, as Arrow batches.

Arrow's parser is fast, but needs one type for each key, and rejects the NaN that Python writes. Python's parser
infers the types, reads nested fields, and handles, or explains, a chunk that Arrow's rejects.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa
from pyarrow import json as arrow_json

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.columns import CONVERSION_ERRORS, convert_records, has_columns, require_columns
from sparkvec.corpus.readers.nested_fields import iter_field_names
from sparkvec.corpus.readers.text_reader import (
    MAX_TABLE_ROW_LENGTH,
    TABLE_CHUNK_LENGTH,
    FileSplit,
    TextDecoder,
    iter_line_chunks,
    open_text,
)
from sparkvec.errors import SparkvecError

_MAX_KEY_SEARCH_ROW_COUNT = 100_000
_SAMPLE_LENGTH = 1 << 16
_ELEMENT_START_PATTERN = re.compile(r"\s*[\[,]\s*(?=\{)")


def _convert_array(text: str, stream: TextIO, split: FileSplit, chunk_length: int) -> Iterator[str]:
    """An array of objects, which starts with `text` and continues in `stream`, as chunks of JSON Lines."""
    json_decoder = json.JSONDecoder(strict=False)
    while True:
        lines = []
        position = 0
        with suppress(ValueError, RecursionError):  # The next chunk may complete the object.
            while match := _ELEMENT_START_PATTERN.match(text, position):
                position = json_decoder.raw_decode(text, match.end())[1]
                lines.append(text[match.end() : position].replace("\n", " ") + "\n")
        if lines:
            yield "".join(lines)
        text = text[position:]
        if len(text) > MAX_TABLE_ROW_LENGTH or not (chunk := stream.read(max(chunk_length, len(text)))):
            break
        text += chunk
    if not re.fullmatch(r"\s*(\[\s*)?\]\s*", text):
        raise SparkvecError(
            f"{split.file} is neither JSON Lines nor one complete array of objects, at {text.strip()!r:.80}. For an "
            "array of sentences or sequences, in Python, pass json.load(open(path))."
        )


def _iter_chunks(split: FileSplit, decoder: TextDecoder, chunk_length: int | None = None) -> Iterator[str]:
    """The split as JSON Lines. The first split of a file that holds an array has all of its objects."""
    with open_text(replace(split, start=0, stop=split.size), decoder, ScanResult()) as stream:
        text = stream.read(_SAMPLE_LENGTH).removeprefix("\ufeff")
        if text.lstrip().startswith("["):
            if split.start == 0:
                yield from _convert_array(text, stream, split, chunk_length or TABLE_CHUNK_LENGTH)
            return
    yield from iter_line_chunks(split, decoder, chunk_length)


def _iter_records(text: str, line_index: int, split: FileSplit, decoder: TextDecoder) -> Iterator[dict[str, Any]]:
    """`text` starts at line `line_index` of the split."""
    for line_number, line in enumerate(io.StringIO(text), line_index + 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line, strict=False)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            if split.start:  # The split's first line is the end of the previous split's last line.
                chunks = iter_line_chunks(replace(split, start=0, stop=split.start), decoder)
                line_number += sum(chunk.count("\n") for chunk in chunks) - 1
            raise SparkvecError(
                f"{split.file}, line {line_number}: not JSON Lines, which has one complete object on each line: "
                f"{line.strip()!r:.80}"
            )
        yield record


def _iter_file_records(split: FileSplit, decoder: TextDecoder) -> Iterator[dict[str, Any]]:
    whole_file = replace(split, start=0, stop=split.size)
    line_index = 0
    for text in _iter_chunks(whole_file, decoder, _SAMPLE_LENGTH):
        yield from _iter_records(text, line_index, whole_file, decoder)
        line_index += text.count("\n")


def _find_keys(split: FileSplit, decoder: TextDecoder, names: Sequence[str]) -> list[str]:
    """The fields of the file's first records, up to the one that completes `names`. Writers may omit a null."""
    keys: dict[str, None] = {}
    for record in islice(_iter_file_records(split, decoder), _MAX_KEY_SEARCH_ROW_COUNT):
        record_keys = dict.fromkeys(iter_field_names(record))
        if not record_keys.keys() <= keys.keys():
            keys |= record_keys
            if has_columns(names, list(keys)):
                break
    return list(keys)


def read_json_schema(split: FileSplit, decoder: TextDecoder, required_names: Sequence[str]) -> pa.Schema:
    """The keys of the first records. Their types are inferred only if a column has to be chosen."""
    if required_names:
        return pa.schema((key, pa.null()) for key in _find_keys(split, decoder, required_names))
    text = next(_iter_chunks(split, decoder), "")
    records = list(islice(_iter_records(text, 0, split, decoder), 8192))
    keys = dict.fromkeys(chain.from_iterable(records))
    return pa.record_batch(convert_records(records, keys, split.file, is_required=False)).schema


def _guess_type(values: Iterable[Any]) -> pa.DataType:
    """A wrong guess only makes Arrow's parser reject the chunk."""
    values = [value for value in values if value is not None]
    if values and isinstance(values[0], list):
        return pa.list_(_guess_type(element for value in values if isinstance(value, list) for element in value))
    types = {str: pa.string(), int: pa.int64(), float: pa.float64()}
    return types.get(type(values[0]), pa.null()) if values else pa.null()


def _parse_with_arrow(data: bytes, schema: pa.Schema) -> list[pa.RecordBatch] | None:
    """None if `data` does not fit `schema`."""
    with suppress(*CONVERSION_ERRORS):
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate()
        return list(table.to_batches())
    return None


def iter_json_batches(split: FileSplit, decoder: TextDecoder, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The columns `names`. Their types may differ between batches."""
    file_keys = _find_keys(split, decoder, names)
    if not file_keys and next(_iter_file_records(split, decoder), None) is None:
        return
    keys = require_columns(names, file_keys, split.file)
    line_index = 0
    schema = None
    has_nested_key = False
    for text in _iter_chunks(split, decoder):
        if schema is None:
            sample_end = text.find("\n", _SAMPLE_LENGTH) + 1 or len(text)
            records = list(islice(_iter_records(text[:sample_end], line_index, split, decoder), 100))
            schema = pa.schema((key, _guess_type(record.get(key) for record in records)) for key in keys)
            has_nested_key = any("." in key and all(key not in record for record in records) for key in keys)
        data = text.encode()
        batches = None if has_nested_key else _parse_with_arrow(data, schema)
        if batches is None:
            records = list(_iter_records(text, line_index, split, decoder))
            batches = [pa.record_batch(convert_records(records, keys, split.file, is_required=True))]
            schema = batches[0].schema
        yield from (batch.select(keys).rename_columns(list(names)) for batch in batches)
        line_index += data.count(b"\n")
