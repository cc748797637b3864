"""The fields of records and of arrays of records, as columns with names such as `events.aid`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.corpus.tokenizer import compute_offsets, is_list
from sparkvec.numerics.arrow_conversion import to_arrow

_SAMPLE_ELEMENT_COUNT = 4  # of each array, in which field names are searched


def get_record(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, a named tuple, Spark's Row or a dataclass; None for any other value."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and (fields := getattr(value, "_fields", None) or getattr(value, "__fields__", None)):
        return dict(zip(fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def iter_field_names(value: Any, prefix: str = "") -> Iterator[str]:
    """The names that `get_field` finds in a Python value."""
    if (record := get_record(value)) is not None:
        for key, field in record.items():
            yield f"{prefix}{key}"
            if not prefix or "." not in str(key):
                yield from iter_field_names(field, f"{prefix}{key}.")
    elif isinstance(value, list | tuple | np.ndarray):
        for element in value[:_SAMPLE_ELEMENT_COUNT]:
            yield from iter_field_names(element, prefix)


def get_field(value: Any, name: str) -> Any:
    """The field `name` of a Python record, or a list of that field of each record in an array. None if absent."""
    if (record := get_record(value)) is None:
        is_array = isinstance(value, list | tuple | np.ndarray)
        return [get_field(element, name) for element in value] if is_array else None
    if name in record or "." not in name:
        return record.get(name)
    parent_name, _, field_name = name.rpartition(".")
    return get_field(get_field(record, parent_name), field_name)


def iter_nested_columns(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """The name and values of each field inside the Arrow column `name`, at any depth."""
    if pa.types.is_struct(column.type):
        for field, values in zip(column.type, column.flatten(), strict=True):
            if "." not in field.name:
                yield f"{name}.{field.name}", values
                yield from iter_nested_columns(f"{name}.{field.name}", values)
    elif is_list(column.type) and pa.types.is_struct(column.type.value_type):
        offsets = to_arrow(compute_offsets(column))
        for field_name, values in iter_nested_columns(name, column.flatten()):
            yield field_name, pa.LargeListArray.from_arrays(offsets, values)


def add_nested_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Append a column for each nested field, unless one has its name."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        for field_name, values in iter_nested_columns(name, column):
            if field_name not in batch.schema.names:
                batch = batch.append_column(field_name, values)
    return batch


def add_nested_fields(schema: pa.Schema) -> pa.Schema:
    """The schema that `add_nested_columns` gives."""
    columns = [pa.nulls(0, field.type) for field in schema]
    return add_nested_columns(pa.RecordBatch.from_arrays(columns, schema.names)).schema
