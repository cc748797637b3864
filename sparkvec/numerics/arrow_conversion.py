"""Conversion between NumPy and Arrow through buffers. Arrow's own converters import pandas, which takes
longer than a whole query."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.numerics.layout import ByteArray, Int64Array


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """The values of a numeric array, in row-major order."""
    buffer = pa.py_buffer(np.ascontiguousarray(values).reshape(-1))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, buffer])


def to_numpy(values: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """A read-only array of numeric values that have no null."""
    return np.from_dlpack(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values)


def to_lists(matrix: NDArray[Any]) -> pa.Array:
    """A list for each row."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(matrix))


def to_keys(words: Sequence[Any]) -> pa.Array:
    """Words as large strings, or item ids as int64."""
    if len(words) and not isinstance(words[0], str):
        return to_arrow(np.array(words, np.int64))
    return to_strings([word.encode() for word in words])


def to_strings(values: Sequence[bytes]) -> pa.Array:
    """Large strings from `values`, which must be valid UTF-8."""
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def to_scalar(value: str | np.generic) -> pa.Scalar:
    """An argument for Arrow's compute functions, which would otherwise convert it themselves."""
    array = to_keys([value]) if isinstance(value, str) else to_arrow(np.array([value]))
    return array[0]


def to_large_strings(keys: pa.Array) -> pa.Array:
    """`keys` with 64-bit offsets; an integer as its decimal digits."""
    if keys.type in (pa.large_string(), pa.large_binary()):
        return keys
    if keys.type != pa.string():
        return keys.cast(pa.large_string())
    validity, offset_buffer, data = keys.buffers()  # a cast would import pyarrow.compute
    offsets = pa.py_buffer(np.frombuffer(offset_buffer, np.int32, keys.offset + len(keys) + 1).astype(np.int64))
    return pa.Array.from_buffers(pa.large_string(), len(keys), [validity, offsets, data], offset=keys.offset)


def get_string_bytes(keys: pa.Array) -> tuple[Int64Array, ByteArray]:
    """Key i is `data[offsets[i]:offsets[i + 1]]` in UTF-8, and `data` holds nothing else."""
    keys = to_large_strings(keys)
    _, offset_buffer, data = keys.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(keys) + 1, 8 * keys.offset)
    string_bytes = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, string_bytes
