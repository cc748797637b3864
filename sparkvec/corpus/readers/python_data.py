"""Python collections, iterables and in-memory tables as Arrow batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.corpus.readers.columns import (
    BATCH_BYTES,
    CONVERSION_ERRORS,
    convert_column,
    convert_records,
    decode_column,
    has_columns,
    match_column,
    split_batch,
)
from sparkvec.corpus.readers.nested_fields import add_nested_columns, get_record, iter_field_names
from sparkvec.errors import SparkvecError

_LOCATION = "The corpus"
_MAX_BATCH_ROW_COUNT = 1 << 16
_TABLE_SLICE_ROW_COUNT = 8192


def _is_pandas(data: Any) -> bool:
    return hasattr(type(data), "iloc")


def _is_table(data: Any) -> bool:
    return _is_pandas(data) or hasattr(type(data), "__arrow_c_stream__")


def _is_required(name: str, required_names: Sequence[str]) -> bool:
    return not required_names or any(match_column(other, [name]) is not None for other in required_names)


def _has_required_field(name: str, required_names: Sequence[str]) -> bool:
    return any(other.casefold().startswith(f"{name.casefold()}.") for other in required_names)


def _get_record(row: Any, is_numbered: bool) -> Mapping[Any, Any] | None:
    """The fields of `row`, or None if it is a sentence or a sequence of tokens."""
    record = get_record(row)
    if record is None and is_numbered and isinstance(row, tuple | list | np.ndarray):
        return dict(enumerate(row, 1))
    return record


def _convert_rows(rows: list[Any], required_names: Sequence[str]) -> pa.RecordBatch:
    is_numbered = bool(required_names) and all(name.isdecimal() or "," in name for name in required_names)
    first_row = next((row for row in rows if row is not None), None)
    if _get_record(first_row, is_numbered) is None:
        return pa.record_batch({"tokens": convert_column("tokens", rows, _LOCATION, is_required=True)})
    records = []
    for row in rows:
        record = {} if row is None else _get_record(row, is_numbered)
        if record is None:
            raise SparkvecError(f"{_LOCATION} mixes records with other rows, such as {row!r:.80}.")
        records.append(record)
    all_keys = dict.fromkeys(chain.from_iterable(records))
    if any("." in name and name not in all_keys for name in required_names):
        all_keys |= dict.fromkeys(chain.from_iterable(map(iter_field_names, records)))
    keys = [key for key in all_keys if _is_required(str(key), required_names)]
    columns = convert_records(records, keys, _LOCATION, is_required=bool(required_names))
    columns |= {str(key): pa.nulls(len(rows)) for key in all_keys if key not in keys}  # Error messages list these.
    return pa.record_batch(columns or {"": pa.nulls(len(rows))})


def iter_row_batches(required_names: Sequence[str], rows: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    """Sentences, token sequences or records, in batches that grow up to about `BATCH_BYTES`."""
    rows = iter(rows)
    row_count = 256
    # A row that is an iterator may be valid only until the next is drawn, as in `itertools.groupby`.
    while values := [list(row) if hasattr(row, "__next__") else row for row in islice(rows, row_count)]:
        batch = _convert_rows(values, required_names)
        row_count = min(_MAX_BATCH_ROW_COUNT, 4 * row_count, 1 + row_count * BATCH_BYTES // max(batch.nbytes, 1))
        yield batch


def _convert_column_slice(name: str, values: Any, required_names: Sequence[str]) -> pa.Array:
    if not _is_required(name, required_names) and not _has_required_field(name, required_names):
        return pa.nulls(len(values))
    with suppress(*CONVERSION_ERRORS, TypeError):
        if not isinstance(values, list | tuple) and str(getattr(values, "dtype", "")) != "object":
            array = pa.array(values, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return convert_column(name, list(values), _LOCATION, is_required=bool(required_names))


def _iter_column_batches(columns: Sequence[tuple[Any, Any]], required_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    names = [str(name) for name, _ in columns]
    lengths = {len(values) for _, values in columns}
    if len(lengths) > 1:
        raise SparkvecError(
            f"{_LOCATION} is a dict whose values have lengths from {min(lengths)} to {max(lengths)}, so they are not "
            "columns. If each value is a sequence of tokens, pass `corpus.values()`."
        )
    start = 0
    row_count = 256
    while start < max(lengths, default=0):
        slices = (getattr(values, "iloc", values)[start : start + row_count] for _, values in columns)
        arrays = [_convert_column_slice(*column, required_names) for column in zip(names, slices, strict=True)]
        batch = pa.RecordBatch.from_arrays(arrays, names)
        yield batch
        start += row_count
        row_count = min(4 * _MAX_BATCH_ROW_COUNT, 4 * row_count, 1 + row_count * BATCH_BYTES // max(batch.nbytes, 1))


def _iter_pandas_batches(data: Any, required_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    if data.ndim == 1:
        if isinstance(next(iter(data), None), Mapping):
            return iter_row_batches(required_names, data)
        data = data.to_frame("tokens" if data.name is None else data.name)
    columns = list(data.items())
    for level, name in enumerate(data.index.names):
        if required_names and name is not None and _is_required(str(name), required_names) and name not in data.columns:
            columns.append((name, data.index.get_level_values(level).to_series()))
    return _iter_column_batches(columns, required_names)


def _iter_arrow_batches(data: Any) -> Iterator[pa.RecordBatch]:
    try:
        if isinstance(data, pa.Array | pa.ChunkedArray) or not (hasattr(data, "columns") or hasattr(data, "schema")):
            chunks = [data] if isinstance(data, pa.Array) else pa.chunked_array(data).chunks
            for chunk in chunks:
                is_struct = pa.types.is_struct(chunk.type)
                yield pa.RecordBatch.from_struct_array(chunk) if is_struct else pa.record_batch({"tokens": chunk})
        else:
            yield from pa.RecordBatchReader.from_stream(data)
    except CONVERSION_ERRORS as error:
        raise SparkvecError(f"Cannot read the corpus, a {type(data).__name__}, as Arrow data: {error}") from None


def iter_python_batches(data: Any, required_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Iterate over `data` once. Types may differ between batches, and columns that are not required may be null."""
    if hasattr(type(data), "collect_schema") and hasattr(type(data), "collect"):  # a Polars LazyFrame
        data = data.collect()
    if hasattr(type(data), "scanner"):  # an Arrow dataset
        data = data.scanner().to_reader()
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if _is_pandas(data):
        yield from _iter_pandas_batches(data, required_names)
    elif _is_table(data) or isinstance(data, pa.Array):
        yield from _iter_arrow_batches(data)
    elif isinstance(data, Mapping):
        if any(isinstance(value, str | Mapping) or not isinstance(value, Iterable) for value in data.values()):
            yield from iter_row_batches(required_names, data.values())  # documents or records, by id
        else:
            sliceable_types = list | tuple | np.ndarray | pa.Array | pa.ChunkedArray
            columns = [(k, v if isinstance(v, sliceable_types) or _is_pandas(v) else list(v)) for k, v in data.items()]
            yield from _iter_column_batches(columns, required_names)
    else:
        yield from _iter_iterable_batches(data, required_names)


def _iter_iterable_batches(data: Any, required_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    try:
        if isinstance(data, bytes | bytearray):
            raise TypeError
        rows = iter(data)
    except TypeError:
        raise SparkvecError(
            f"The corpus is {data!r:.80}, of type {type(data).__name__}. Pass paths, a table, or an iterable of "
            "sentences, token sequences or records."
        ) from None
    first_rows = list(islice(rows, 1))
    if first_rows and hasattr(first_rows[0], "__next__"):
        first_rows = [list(first_rows[0])]
    if first_rows and _is_table(first_rows[0]) and hasattr(first_rows[0], "columns"):  # chunks of a table
        for table in chain(first_rows, rows):
            yield from iter_python_batches(table, required_names)
    else:
        yield from iter_row_batches(required_names, chain(first_rows, rows))


def iter_selected_batches(batches: Iterable[pa.RecordBatch], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The columns `names`, decoded, in batches that are bounded in bytes. A column that a batch lacks is null."""
    for batch in batches:
        if not has_columns(names, batch.schema.names):
            batch = add_nested_columns(batch)
        matches = [match_column(name, batch.schema.names) for name in names]
        columns = [pa.nulls(len(batch)) if match is None else batch[match] for match in matches]
        is_encoded = any(pa.types.is_dictionary(column.type) for column in columns)
        row_count = _TABLE_SLICE_ROW_COUNT if is_encoded else max(len(batch), 1)
        for start in range(0, len(batch), row_count):
            decoded_columns = [decode_column(column.slice(start, row_count)) for column in columns]
            yield from split_batch(pa.RecordBatch.from_arrays(decoded_columns, list(names)))


def convert_partition(
    required_names: Sequence[str], rows: Iterable[Any], names: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    """An RDD's partition, as the columns `names` or as all of its columns."""
    batches = iter_row_batches(required_names, rows)
    return batches if names is None else iter_selected_batches(batches, names)
