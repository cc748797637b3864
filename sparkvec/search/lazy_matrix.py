"""Matrices whose rows are read or computed on demand, so that they need not fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, override

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparkvec.numerics.layout import Float32Array

VALUES_PER_CHUNK = 1 << 20  # 4 MB

type RowSelection = slice | NDArray[np.integer]
type RowSource = Float32Array | LazyMatrix


class LazyMatrix(ABC):
    """A float32 matrix that supports `shape`, `len`, `matrix[rows]` and `np.asarray(matrix)`."""

    shape: tuple[int, int]
    dtype = np.dtype(np.float32)

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def __getitem__(self, rows: RowSelection) -> Float32Array:
        """A new array of `rows`: a slice with step 1, or a 1-D array of indices from 0 to `len(self) - 1`."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        matrix = np.empty(self.shape, dtype or np.float32)
        for first_row, chunk in iter_chunks(self):
            matrix[first_row : first_row + len(chunk)] = chunk
        return matrix


class _ComputedMatrix(LazyMatrix):
    def __init__(self, row_count: int, compute_rows: Callable[[RowSelection], Float32Array]) -> None:
        self.shape = (row_count, compute_rows(slice(0, 0)).shape[1])
        self._compute_rows = compute_rows

    @override
    def __getitem__(self, rows: RowSelection) -> Float32Array:
        return self._compute_rows(rows)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The process that unpickles it may have no access to the files of its source.
        return np.asarray(self).__reduce_ex__(protocol)


def derive_matrix(source: RowSource, compute_rows: Callable[[RowSelection], Float32Array]) -> RowSource:
    """The matrix whose `rows` are `compute_rows(rows)`. It has the row count of `source`, and is lazy if that is."""
    return _ComputedMatrix(len(source), compute_rows) if isinstance(source, LazyMatrix) else compute_rows(slice(None))


def select_rows(source: RowSource, row_indices: range | NDArray[np.integer]) -> RowSource:
    """Like `source[row_indices]`, but lazy if `source` is lazy and the result is larger than a chunk."""
    if isinstance(source, LazyMatrix) and len(row_indices) * source.shape[1] > VALUES_PER_CHUNK:
        indices = np.arange(row_indices.start, row_indices.stop) if isinstance(row_indices, range) else row_indices
        return _ComputedMatrix(len(indices), lambda rows: source[indices[rows]])
    return source[slice(row_indices.start, row_indices.stop) if isinstance(row_indices, range) else row_indices]


def partition_rows(matrix: RowSource, value_count: int) -> list[slice]:
    """Partition the rows of `matrix` into slices of about `value_count` values."""
    step = max(1, value_count // max(1, matrix.shape[1]))
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def iter_chunks(matrix: RowSource) -> Iterator[tuple[int, Float32Array]]:
    """Yield the index of each chunk's first row, and the chunk."""
    return ((rows.start, matrix[rows]) for rows in partition_rows(matrix, VALUES_PER_CHUNK))
