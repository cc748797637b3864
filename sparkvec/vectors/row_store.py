"""The matrix of a model, in memory or in a run's files, and the arrays that are derived from it."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.exact import compute_norms, normalize_rows
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource, derive_matrix, iter_chunks


def _get_owner(array: NDArray[Any]) -> NDArray[Any]:
    return array.base if isinstance(array.base, np.ndarray) else array


def freeze_array[T: RowSource | Int64Array](array: T) -> T:
    """Make read-only an array that no other code holds, so that `Vectors` uses it without a copy."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
        _get_owner(array).flags.writeable = False
    return array


def to_read_only(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """`values` as a read-only array. Memory that the caller can still write to is copied, and stays writable."""
    is_read_only = isinstance(values, np.ndarray) and not _get_owner(values).flags.writeable
    return freeze_array(np.array(values, dtype, copy=None if is_read_only else True))


class RowStore:
    """Holds `source`, which is a read-only array, or a `LazyMatrix` until `load_matrix` is called."""

    def __init__(self, source: RowSource) -> None:
        self.source = source

    def load_matrix(self) -> Float32Array:
        """Read all rows into memory, where later queries find them."""
        if isinstance(self.source, LazyMatrix):
            self.source = freeze_array(np.asarray(self.source))
        return self.source

    @cached_property
    def unit(self) -> Float32Array:
        return freeze_array(normalize_rows(self.load_matrix()))

    @property
    def unit_source(self) -> RowSource:
        """The rows at unit length. They are computed on demand if `source` is lazy."""
        if isinstance(source := self.source, LazyMatrix):
            return derive_matrix(source, lambda rows: normalize_rows(source[rows]))
        return self.unit

    @cached_property
    def norms(self) -> Float32Array:
        chunk_norms = [compute_norms(chunk) for _, chunk in iter_chunks(self.source)]
        return freeze_array(np.concatenate([np.empty(0, np.float32), *chunk_norms]))
