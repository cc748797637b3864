"""Finding a table's columns by name, and converting their values to the types that the tokenizer takes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.readers.nested_fields import get_field, iter_nested_columns
from sparkvec.corpus.tokenizer import compute_offsets, is_text
from sparkvec.corpus.tokenizer import is_list as is_list
from sparkvec.errors import SparkvecError

BATCH_BYTES = 1 << 22
CONVERSION_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError)

_TYPE_SUFFIX_PATTERN = re.compile(r":(token|float)(_seq)?$")  # in RecBole's headers


def match_column(name: str, names: Sequence[str]) -> str | None:
    """The only column called `name`, or else the only one that differs in case, whitespace or a type suffix."""
    matches = [other for other in names if other == name]
    matches = matches or [other for other in names if other.strip().casefold() == name.strip().casefold()]
    matches = matches or [other for other in names if _TYPE_SUFFIX_PATTERN.sub("", other) == name]
    return matches[0] if len(matches) == 1 else None


def has_columns(required_names: Iterable[str], names: Sequence[str]) -> bool:
    return all(match_column(name, names) is not None for name in required_names)


def require_columns(required_names: Iterable[str], names: Sequence[str], location: object) -> list[str]:
    """The spelling in `names` of each of `required_names`."""
    matches = []
    for name in required_names:
        if (match := match_column(name, names)) is None:
            raise SparkvecError(f"{location} needs exactly one column {name!r}. It has: {describe_names(names)}.")
        matches.append(match)
    return matches


def describe_names(names: Sequence[str]) -> str:
    description = ", ".join(name[:80] for name in names[:40]) or "no columns"
    return f"{description}, …" if len(names) > 40 else description


def is_sequence_type(data_type: pa.DataType) -> bool:
    """Whether a column of this type holds text, or arrays of strings or integers."""
    if pa.types.is_dictionary(data_type):
        return is_sequence_type(data_type.value_type)
    if not is_list(data_type):
        return is_text(data_type)
    return is_text(data_type.value_type) or pa.types.is_integer(data_type.value_type)


def split_batch(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Slices of about `BATCH_BYTES` at most, or of a single row."""
    if batch.num_rows > 1 and batch.nbytes > BATCH_BYTES:
        yield from split_batch(batch.slice(0, batch.num_rows // 2))
        yield from split_batch(batch.slice(batch.num_rows // 2))
    elif batch.num_rows:
        yield batch


def decode_column(values: pa.Array) -> pa.Array:
    """Remove the encodings whose slices share buffers, so that `nbytes` is the size of the values."""
    if values.type == pa.uuid():
        return pa.array(map(_format_value, values.to_pylist()), pa.string())
    if isinstance(values, pa.ExtensionArray):
        return values.storage
    if pa.types.is_run_end_encoded(values.type):
        values = pc.run_end_decode(values)
    if pa.types.is_dictionary(values.type):
        return decode_column(values.dictionary).take(values.indices)
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _check_float_id(value: float, float_type: type[Any]) -> None:
    """From 2^p, where p is the precision of `float_type`, several integers round to one value."""
    info = np.finfo(float_type)
    if abs(float(value)) >= 2 ** (info.nmant + 1):
        raise SparkvecError(
            f"The id {float(value):.0f} is a {info.dtype}, which loses digits from 2^{info.nmant + 1}, so distinct ids "
            "may have merged. Load the ids as integers or strings, as with pandas.read_csv(path, dtype=str)."
        )


def _format_value(value: Any) -> str | None:
    is_float = isinstance(value, float | np.floating)
    if value is None or (is_float and np.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping) or _is_collection(value):
        raise ValueError(f"{value!r:.80} is nested")
    if is_float and value.is_integer():
        _check_float_id(value, type(value))
        return str(int(value))
    return str(value).encode(errors="surrogatepass").decode(errors="replace")


def _convert_values(values: Sequence[Any]) -> pa.Array:
    """Python values as a column. Values of mixed types become text, and text among arrays is split at whitespace.

    Raises `ValueError` for values that are neither text, numbers nor flat collections of these.
    """
    with suppress(*CONVERSION_ERRORS, TypeError):
        array = pa.array(values, from_pandas=True)
        if not pa.types.is_date(array.type):  # Arrow would truncate any datetime among the dates
            return array
    if not any(map(_is_collection, values)):
        return pa.array(map(_format_value, values), pa.large_string())
    rows = [list(value) if _is_collection(value) else (_format_value(value) or "").split() for value in values]
    with suppress(*CONVERSION_ERRORS, TypeError):
        return pa.array(rows, from_pandas=True)
    return pa.array([list(map(_format_value, row)) for row in rows], pa.list_(pa.large_string()))


def convert_column(name: str, values: Sequence[Any], location: object, is_required: bool) -> pa.Array:
    """Python values as a column. If they cannot be converted, that is an error if `is_required`, else all are null."""
    try:
        return _convert_values(values)
    except ValueError as error:
        if not is_required:
            return pa.nulls(len(values))
        problem = f"column {name!r} must hold text, numbers or flat arrays, but {error}"
        raise SparkvecError(f"{location}: {problem}.") from None


def convert_records(
    records: Sequence[Mapping[Any, Any]], keys: Iterable[Any], location: object, is_required: bool
) -> dict[str, pa.Array]:
    """A column for each of `keys`, as in `convert_column`. A key that a record lacks is null."""
    columns = {}
    for key in keys:
        may_be_nested = isinstance(key, str) and "." in key
        columns[str(key)] = [get_field(record, key) if may_be_nested else record.get(key) for record in records]
    return {name: convert_column(name, values, location, is_required) for name, values in columns.items()}


def convert_tokens(values: pa.Array) -> pa.Array:
    """Tokens as text or int64. Floats are accepted if integral: pandas stores integers with nulls that way.

    Raises one of `CONVERSION_ERRORS` for any other type, and `SparkvecError` for a float that may have been rounded.
    """
    values = decode_column(values)
    data_type = values.type
    if is_text(data_type) or pa.types.is_null(data_type):
        return values
    if pa.types.is_floating(data_type):
        values = values.cast(pa.float64())
        values = pc.if_else(pc.is_nan(values), None, values)
        _check_float_id(pc.max(pc.abs(values)).as_py() or 0, data_type.to_pandas_dtype())
        return values.cast(pa.int64())
    if pa.types.is_integer(data_type) or (pa.types.is_decimal(data_type) and data_type.scale == 0):
        with suppress(pa.ArrowInvalid):  # An id beyond int64 becomes text.
            return values.cast(pa.int64())
    elif "binary" not in str(data_type) or pa.types.is_nested(data_type):
        raise pa.ArrowTypeError(f"it holds {data_type}")
    return values.cast(pa.large_string())


def convert_sequences(column: pa.Array, name: str) -> pa.Array | None:
    """A column as text, or as arrays of text or integers. None if its type shows that it holds no token."""
    column = decode_column(column)
    try:
        if not is_list(column.type):
            column = convert_tokens(column)  # In a column of mixed types, a batch may hold only numbers.
            return column if is_text(column.type) else column.cast(pa.string())
        value_type = column.type.value_type
        if pa.types.is_list(column.type) and (pa.types.is_string(value_type) or pa.types.is_signed_integer(value_type)):
            return column
        tokens = convert_tokens(column.flatten())
        offsets = compute_offsets(column)
        return None if pa.types.is_null(tokens.type) else pa.LargeListArray.from_arrays(offsets, tokens)
    except CONVERSION_ERRORS as error:
        advice = "For one item in each row, set --group-by."
        if field_names := [field_name for field_name, _ in iter_nested_columns(name, column)]:
            advice = f"Set --column to one of its fields: {describe_names(field_names)}."
        problem = f"Column {name!r} must hold text, or arrays of strings or integers"
        raise SparkvecError(f"{problem}: {error}. {advice}") from None
