"""A hash table of byte strings in three flat arrays. Unlike a dict, it can be memory-mapped and shared by processes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkvec.numerics.arrow_conversion import get_string_bytes, to_numpy
from sparkvec.numerics.jit import inline, int64, kernel
from sparkvec.numerics.layout import ByteArray, Int32Array, Int64Array
from sparkvec.numerics.simd import BYTES_PER_STEP, find_byte, load_uint64

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INITIAL_SLOT_COUNT = 1 << 18
_SPACE = ord(" ")


class KeyIndex(NamedTuple):
    """Key i is `key_bytes[key_offsets[i]:key_offsets[i + 1]]`."""

    slots: Int32Array  # each holds a row, or −1; their number is a power of two, and at least half are empty
    key_offsets: Int64Array
    key_bytes: ByteArray

    @classmethod
    def from_keys(cls, keys: pa.Array) -> KeyIndex:
        index = cls(np.full(2 << len(keys).bit_length(), -1, np.int32), *_get_key_bytes(keys))
        _insert_keys(index, len(keys))
        return index

    def find_rows(self, keys: pa.Array) -> Int32Array:
        """The row of each of `keys`, or −1."""
        rows = np.empty(len(keys), np.int32)
        _look_up_keys(self, *_get_key_bytes(keys), rows)
        return rows


def _get_key_bytes(keys: pa.Array) -> tuple[Int64Array, ByteArray]:
    """Like `get_string_bytes`, with padding for a last step. An integer is its eight bytes."""
    if pa.types.is_integer(keys.type):
        offsets, data = np.arange(0, 8 * len(keys) + 1, 8), to_numpy(keys.cast(pa.int64())).view(np.uint8)
    else:
        offsets, data = get_string_bytes(keys)
    offsets.flags.writeable = False  # as most are; Numba would compile each kernel for both types
    return offsets, np.append(data, np.zeros(BYTES_PER_STEP, np.uint8))


@inline
def _read_uint64(data: ByteArray, start: int, stop: int) -> np.uint64:
    """Up to the first 8 bytes of `data[start:stop]`, as a little-endian integer."""
    half_shift = np.uint64(4 * min(max(stop - start, 0), 8))  # a single shift by 64 is undefined
    return np.uint64(load_uint64(data, start)) & ~(~np.uint64(0) << half_shift << half_shift)


@inline
def _is_key_equal(index: KeyIndex, row: int, data: ByteArray, start: int, stop: int) -> bool:
    position, key_stop = index.key_offsets[np.uint64(row)], index.key_offsets[np.uint64(row + 1)]
    difference = np.uint64((key_stop - position) ^ (stop - start))
    while not difference and start < stop:
        for shift in (0, 8):
            key_part = _read_uint64(index.key_bytes, position + shift, position + stop - start)
            difference |= key_part ^ _read_uint64(data, start + shift, stop)
        start, position = start + BYTES_PER_STEP, position + BYTES_PER_STEP
    return not difference


@inline
def _find_slot(index: KeyIndex, data: ByteArray, start: int, stop: int) -> int:
    """The slot that holds the key `data[start:stop]`, or else the empty one for it, by linear probing."""
    state, position, slot_mask = np.uint64(0), start, len(index.slots) - 1
    while position < stop:
        for shift in (0, 8):
            state = (state ^ state >> np.uint64(32) ^ _read_uint64(data, position + shift, stop)) * _HASH_MULTIPLIER
        position += BYTES_PER_STEP
    slot = int64((state ^ state >> np.uint64(32)) * _HASH_MULTIPLIER >> np.uint64(32)) & slot_mask
    while True:
        row = index.slots[np.uint64(slot)]
        if row < 0 or _is_key_equal(index, row, data, start, stop):
            return slot
        slot = (slot + 1) & slot_mask


@kernel
def _insert_keys(index: KeyIndex, key_count: int) -> None:
    for row in range(key_count - 1, -1, -1):  # so that the first of equal keys stays
        index.slots[_find_slot(index, index.key_bytes, index.key_offsets[row], index.key_offsets[row + 1])] = row


@kernel
def _look_up_keys(index: KeyIndex, offsets: Int64Array, data: ByteArray, rows: Int32Array) -> None:
    for i in range(len(rows)):
        rows[i] = index.slots[_find_slot(index, data, offsets[i], offsets[i + 1])]


@inline
def _find_space(data: ByteArray, start: int, stop: int) -> int:
    """The position of the first space in `data[start:stop]`, or `stop`."""
    while start < stop:
        distance = find_byte(data, start, _SPACE)
        start += distance
        if distance < BYTES_PER_STEP:
            break
    return min(start, stop)


@kernel
def _encode_tokens(
    index: KeyIndex,
    offsets: Int64Array,
    data: ByteArray,
    splits_at_spaces: bool,
    ids: Int32Array,
    id_offsets: Int64Array,
    progress: tuple[int, int, int, int],
) -> tuple[int, int, int, int]:
    """Continue from `progress`, adding keys to `index` until it is half full. Returns the progress at that point."""
    (row, start, id_count, key_count), (slots, key_offsets, key_bytes) = progress, index
    while row < len(offsets) - 1 and 2 * key_count < len(slots):
        row_stop = offsets[np.uint64(row + 1)]
        stop = _find_space(data, start, row_stop) if splits_at_spaces else row_stop
        if stop > start or not splits_at_spaces:
            slot = np.uint64(_find_slot(index, data, start, stop))
            if slots[slot] < 0:
                for position in range(start, stop):
                    key_bytes[np.uint64(key_offsets[key_count] + position - start)] = data[np.uint64(position)]
                slots[slot], key_offsets[key_count + 1] = key_count, key_offsets[key_count] + stop - start
                key_count += 1
            ids[np.uint64(id_count)] = slots[slot]
            id_count += 1
        start = min(stop + 1, row_stop)
        if stop == row_stop:
            row += 1
            if splits_at_spaces:
                id_offsets[np.uint64(row)] = id_count
    return row, start, id_count, key_count


def encode_keys(values: pa.Array, splits_at_spaces: bool = False) -> tuple[pa.Array, Int32Array, Int64Array]:
    """Dictionary-encode strings or int64 `values`, which have no null, or the tokens between their spaces.

    Returns:
        The distinct tokens in order of first occurrence, as large strings or int64; each token's index among them;
        and with `splits_at_spaces`, the offset in those indices of each value's first token, then their total.
    """
    offsets, data = _get_key_bytes(values)
    # These are upper bounds. Pages that are never written take no memory.
    max_token_count = (int(offsets[-1]) + len(values)) // 2 if splits_at_spaces else len(values)
    ids, id_offsets = np.empty(max_token_count, np.int32), np.zeros(len(values) * splits_at_spaces + 1, np.int64)
    key_offsets, key_bytes = np.zeros(max_token_count + 1, np.int64), np.empty_like(data)
    row = start = id_count = key_count = 0
    while row < len(values):
        index = KeyIndex(np.full(max(4 * key_count, _INITIAL_SLOT_COUNT), -1, np.int32), key_offsets, key_bytes)
        _insert_keys(index, key_count)
        row, start, id_count, key_count = _encode_tokens(
            index, offsets, data, splits_at_spaces, ids, id_offsets, (row, start, id_count, key_count)
        )
    buffers = [pa.py_buffer(key_offsets[: key_count + 1]), pa.py_buffer(key_bytes[: key_offsets[key_count]])]
    if values.type == pa.int64():
        return pa.Array.from_buffers(pa.int64(), key_count, [None, buffers[1]]), ids[:id_count], id_offsets
    return pa.Array.from_buffers(pa.large_string(), key_count, [None, *buffers]), ids[:id_count], id_offsets
