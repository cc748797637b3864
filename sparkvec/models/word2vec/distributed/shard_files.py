"""The files that hold one parameter shard between rounds.

A *dense* file has every row of the shard, for each matrix. With working sets, a round appends a *grouped* file instead,
of only the rows that it used. They are grouped by the round that next uses them, so a later round reads exactly its
rows, with one contiguous read from each file.

Usage is known for a *lookahead* of ROUNDS_PER_LOOKAHEAD rounds, and a round's index within it is its *round offset*.
The group ROUNDS_PER_LOOKAHEAD holds the rows that the rest of the lookahead does not use. Each row is thus current in
one group only, among those whose rounds have not begun. Compaction rewrites those groups as a single file.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkvec.models.word2vec.spec import Matrix
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.storage.array_file import ArrayFileReader
from sparkvec.storage.paths import StoragePath

ROUNDS_PER_LOOKAHEAD = 32
ALWAYS_USED_MASK = ~np.uint32(0)

type UsageMasks = NDArray[np.uint32]  # for each row, a bit for each round offset that uses it


def select_used_rows(masks: UsageMasks, round_offset: int) -> Int64Array:
    return np.flatnonzero(masks & np.uint32(1 << round_offset) != 0)  # several times faster on booleans


def _find_next_uses(masks: UsageMasks, first_offset: int) -> NDArray[np.uint8]:
    """For each row, the first round offset from `first_offset` that uses it, or ROUNDS_PER_LOOKAHEAD."""
    bits = (masks.astype(np.uint64) | np.uint64(1 << ROUNDS_PER_LOOKAHEAD)) >> first_offset << first_offset
    return np.asarray(np.bitwise_count(~bits & (bits - 1)))  # the trailing zeros


def group_rows_by_next_use(
    matrix: Matrix, ids: Int64Array, rows: Float32Array, masks: UsageMasks, first_offset: int
) -> dict[str, NDArray[Any]]:
    """One matrix's arrays in a grouped file. `rows` are those of `ids`, and `masks` cover the whole shard."""
    next_uses = _find_next_uses(masks[ids], first_offset)
    order = np.argsort(next_uses, kind="stable")
    return {
        f"{matrix}_slot_indptr": np.append(0, np.bincount(next_uses, minlength=ROUNDS_PER_LOOKAHEAD + 1).cumsum()),
        f"{matrix}_ids": ids[order].astype(np.int32),
        matrix: rows[order],
    }


def iter_stored_rows(
    files: Sequence[StoragePath], matrices: Collection[Matrix], round_offsets: range
) -> Iterator[tuple[Matrix, Int64Array | None, Float32Array]]:
    """The matrix, the ids and the values of the groups `round_offsets`. A dense file gives all rows, without ids."""
    for file in files:
        with ArrayFileReader(file) as reader:
            for matrix in matrices:
                if f"{matrix}_ids" in reader.names:
                    indptr = reader.read_array(f"{matrix}_slot_indptr")
                    rows = slice(indptr[round_offsets.start], indptr[round_offsets.stop])
                    yield matrix, reader.read_array(f"{matrix}_ids", rows), reader.read_array(matrix, rows)
                else:
                    yield matrix, None, reader.read_array(matrix)
