"""The matrix of a model, in memory or in a run's files, and the arrays that are derived from it."""

from functools import cached_property

import numpy as np

from sparkvec.numerics.layout import Float32Array
from sparkvec.search.exact import compute_norms, normalize_rows
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource, derive_matrix, iter_chunks


class RowStore:
    """Holds `source`, which is an array, or a `LazyMatrix` until `load_matrix` is called."""

    def __init__(self, source: RowSource) -> None:
        self.source = source

    def load_matrix(self) -> Float32Array:
        """Read all rows into memory, where later queries find them."""
        self.source = np.asarray(self.source)
        return self.source

    @cached_property
    def unit(self) -> Float32Array:
        return normalize_rows(self.load_matrix())

    @property
    def unit_source(self) -> RowSource:
        """The rows at unit length. They are computed on demand if `source` is lazy."""
        if isinstance(source := self.source, LazyMatrix):
            return derive_matrix(source, lambda rows: normalize_rows(source[rows]))
        return self.unit

    @cached_property
    def norms(self) -> Float32Array:
        chunk_norms = [compute_norms(chunk) for _, chunk in iter_chunks(self.source)]
        return np.concatenate([np.empty(0, np.float32), *chunk_norms])

    def clear_caches(self) -> None:
        """Discard `unit` and `norms`, which are stale after the matrix is modified."""
        vars(self).pop("unit", None)
        vars(self).pop("norms", None)
