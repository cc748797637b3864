"""The files that hold one row block of the model between rounds.

A *dense* file has every row of the block, for each matrix. With working sets, a round appends a *routed* file instead,
of only the rows that it used. They are grouped by the *slot* in which they are next used, so a later round reads
exactly its rows, with one contiguous read from each file. A slot is a round's index within its window of SLOT_COUNT
rounds. The slot SLOT_COUNT holds the rows that the rest of the window does not use. Each row is thus current in one
group only, among the slots that have not begun. Compaction rewrites those groups as a single file.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.storage.array_file import ArrayFileReader
from sparkvec.storage.paths import StoragePath

SLOT_COUNT = 32
MAX_TRANSFER_THREAD_COUNT = 4  # of a replica; each holds a few copies of a block
FORMAT_1_MATRIX_NAMES = ("input", "output")

type UsageMasks = NDArray[np.uint32]  # for each row, a bit for each slot that uses it


def select_used_rows(masks: UsageMasks, slot: int) -> Int64Array:
    return np.flatnonzero(masks & np.uint32(1 << slot) != 0)  # several times faster on booleans


def find_next_slots(masks: UsageMasks, first_slot: int) -> NDArray[np.uint8]:
    """For each row, the first slot from `first_slot` that uses it, or SLOT_COUNT."""
    bits = (masks.astype(np.uint64) | np.uint64(1 << SLOT_COUNT)) >> first_slot << first_slot
    return np.asarray(np.bitwise_count(~bits & (bits - 1)))  # the trailing zeros


def route_rows(
    matrix_name: str, ids: Int64Array, rows: Float32Array, masks: UsageMasks, first_slot: int
) -> dict[str, NDArray[Any]]:
    """One matrix's arrays in a routed file. `rows` are those of `ids`, and `masks` cover the whole block."""
    next_slots = find_next_slots(masks[ids], first_slot)
    order = np.argsort(next_slots, kind="stable")
    return {
        f"{matrix_name}_slot_indptr": np.append(0, np.bincount(next_slots, minlength=SLOT_COUNT + 1).cumsum()),
        f"{matrix_name}_ids": ids[order].astype(np.int32),
        matrix_name: rows[order],
    }


def iter_stored_rows(
    files: Sequence[StoragePath], matrix_names: Sequence[str], slots: range
) -> Iterator[tuple[str, Int64Array | slice, Float32Array]]:
    """The matrix name, the ids and the values of the rows in `slots`; from a dense file, of all rows."""
    for file in files:
        with ArrayFileReader(file, FORMAT_1_MATRIX_NAMES) as reader:
            for name in matrix_names:
                if f"{name}_ids" not in reader.names:
                    yield name, slice(None), reader.read_array(name)
                    continue
                indptr = reader.read_array(f"{name}_slot_indptr")
                group = slice(indptr[slots.start], indptr[slots.stop])
                yield name, reader.read_array(f"{name}_ids", group), reader.read_array(name, group)
