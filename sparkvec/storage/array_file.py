"""A file of named NumPy arrays, any row range of which can be read alone. Tasks exchange all numeric data in these.

The arrays are concatenated. A JSON footer follows, then its length in 8 bytes. The footer maps each name to the
array's dtype, shape and offset.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sparkvec.errors import SparkvecError
from sparkvec.storage.migration import name_format_1_arrays
from sparkvec.storage.paths import StoragePath, generate_unique_path

type NamedArrays = Mapping[str, NDArray[Any]] | Iterable[tuple[str, NDArray[Any]]]

_READ_CHUNK_BYTES = 16 << 20
_MAX_WRITE_BYTES = 64 << 20  # a remote client copies each buffer that it is given


def _iter_row_chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Slices of about `_MAX_WRITE_BYTES`, so that an array that reads its rows on demand is never held whole."""
    if array.nbytes <= _MAX_WRITE_BYTES:
        return iter([array])
    step = max(1, _MAX_WRITE_BYTES * len(array) // array.nbytes)
    return (array[start : start + step] for start in range(0, len(array), step))


def write_arrays(directory: StoragePath, arrays: NamedArrays) -> StoragePath:
    """Write `arrays` to a new file in `directory`. An iterator of pairs is written as it is produced."""
    path = generate_unique_path(directory)
    index = {}
    offset = 0
    with path.open_output_stream() as file:
        for name, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
            index[name] = (array.dtype.str, array.shape, offset)
            for chunk in _iter_row_chunks(array):
                file.write(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8))
            offset += array.nbytes
        footer = json.dumps(index).encode()
        file.write(footer + len(footer).to_bytes(8, "little"))
    return path


class ArrayFileReader:
    def __init__(self, path: StoragePath) -> None:
        self._path = path
        self._file = path.open_input_file()
        footer_end = self._file.size() - 8
        footer_size = int.from_bytes(self._file.read_at(8, max(footer_end, 0)), "little")
        try:
            if not 0 < footer_size <= footer_end:
                raise ValueError
            index = json.loads(self._file.read_at(footer_size, footer_end - footer_size))
        except ValueError:
            self._file.close()
            raise self._build_corruption_error() from None
        if isinstance(index, list):
            index = name_format_1_arrays(index)
        self._index: dict[str, tuple[str, Sequence[int], int]] = index  # dtype, shape and offset

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def names(self) -> list[str]:
        return list(self._index)

    def _build_corruption_error(self) -> SparkvecError:
        return SparkvecError(f"{self._path} is truncated or corrupt. Restore it, or write the run to another --out.")

    def read_array(self, name: str, rows: slice = slice(None), out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Read `rows` of the array `name`, into the contiguous array `out` or into a new one."""
        dtype, shape, offset = self._index[name]
        start, stop, _ = rows.indices(shape[0])
        array = np.empty((stop - start, *shape[1:]), dtype) if out is None else out
        self._file.seek(offset + start * math.prod(shape[1:]) * array.itemsize)
        if array.size and self._file.readinto(array.reshape(-1, copy=False).view(np.uint8)) != array.nbytes:
            raise self._build_corruption_error()
        return array

    def read_rows(self, name: str, ids: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """Read the rows `ids`, which are strictly ascending, in bounded chunks."""
        dtype, shape, _ = self._index[name]
        if len(ids) == shape[0]:
            return self.read_array(name)
        array = np.empty((len(ids), *shape[1:]), dtype)
        start = 0
        chunk_row_count = max(1, _READ_CHUNK_BYTES // (math.prod(shape[1:]) * array.itemsize))
        while start < len(ids):
            stop = int(ids.searchsorted(int(ids[start]) + chunk_row_count))
            chunk = self.read_array(name, slice(int(ids[start]), int(ids[stop - 1]) + 1))
            array[start:stop] = chunk[ids[start:stop] - ids[start]]
            start = stop
        return array

    def map_array(self, name: str) -> NDArray[Any]:
        """Memory-map the array `name` of a local file, read-only. It stays valid after the reader is closed."""
        dtype, shape, offset = self._index[name]
        return np.asarray(np.memmap(self._path.path, dtype, "r", offset, tuple(shape)))


def read_arrays(path: StoragePath) -> dict[str, NDArray[Any]]:
    with ArrayFileReader(path) as reader:
        return {name: reader.read_array(name) for name in reader.names}
