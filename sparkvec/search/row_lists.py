"""A variable-length list of matrix rows for each query."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkvec.numerics.layout import BoolArray, Int64Array


@dataclass(frozen=True)
class RowLists:
    """List i is `rows[offsets[i]:offsets[i + 1]]`, and `offsets[0]` is 0. The row −1 stands for an unknown key."""

    offsets: Int64Array
    rows: Int64Array

    @classmethod
    def from_lengths(cls, lengths: Int64Array, rows: Int64Array) -> Self:
        return cls(np.cumulative_sum(lengths, dtype=np.int64, include_initial=True), rows.astype(np.int64, copy=False))

    @classmethod
    def from_matrix(cls, rows: Int64Array) -> Self:
        """One list for each row of the 2-D array `rows`."""
        return cls.from_lengths(np.full(len(rows), rows.shape[1]), rows.ravel())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, selection: slice | Int64Array) -> RowLists:
        starts = self.offsets[:-1][selection]
        lengths = self.offsets[1:][selection] - starts
        shifts = starts - np.cumsum(lengths) + lengths
        return RowLists.from_lengths(lengths, self.rows[shifts.repeat(lengths) + np.arange(lengths.sum())])

    @property
    def lengths(self) -> Int64Array:
        return np.diff(self.offsets)

    @property
    def list_indices(self) -> Int64Array:
        """The list of each element of `rows`."""
        return np.arange(len(self)).repeat(self.lengths)

    def filter_rows(self, mask: BoolArray) -> RowLists:
        """Keep the elements of `rows` where `mask` is true."""
        return RowLists(np.cumulative_sum(mask, dtype=np.int64, include_initial=True)[self.offsets], self.rows[mask])


class RowSets:
    """Membership tests on `RowLists`, in logarithmic time however long the lists are."""

    def __init__(self, lists: RowLists) -> None:
        sentinel = np.iinfo(np.int64).max
        self._codes = np.append(np.sort((lists.list_indices << 32) + lists.rows), sentinel)

    def contains(self, list_indices: Int64Array, rows: Int64Array) -> BoolArray:
        """Whether each of `rows` is in the list at the matching element of `list_indices`. They broadcast."""
        codes = (list_indices << 32) + rows
        return np.asarray(self._codes[np.searchsorted(self._codes, codes)] == codes)
