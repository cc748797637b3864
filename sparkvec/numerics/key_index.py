"""A hash table of byte strings in three flat arrays. Unlike a dict, it can be memory-mapped and shared by processes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkvec.numerics.arrow_conversion import get_string_bytes, to_numpy
from sparkvec.numerics.byte_operations import BYTES_PER_STEP, find_byte, load_uint64_pair
from sparkvec.numerics.jit import inline, int64, kernel
from sparkvec.numerics.layout import ByteArray, Int32Array, Int64Array

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INITIAL_BUCKET_COUNT = 1 << 18
_SPACE = ord(" ")
# Row n has the two integers whose first n bytes are 0xFF.
_STEP_MASKS = (np.tri(BYTES_PER_STEP + 1, BYTES_PER_STEP, -1, np.uint8) * 0xFF).view(np.uint64)


class KeyIndex(NamedTuple):
    """Key i is `key_bytes[key_offsets[i]:key_offsets[i + 1]]`."""

    bucket_rows: Int32Array  # −1 for an empty bucket; the length is a power of two, and at least half are empty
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
    """Like `get_string_bytes`, except that an integer is its eight bytes, and that the bytes fill at least one step."""
    if pa.types.is_integer(keys.type):
        offsets = np.arange(0, 8 * len(keys) + 1, 8)
        data = to_numpy(keys.cast(pa.int64())).view(np.uint8)
    else:
        offsets, data = get_string_bytes(keys)
    if len(data) < BYTES_PER_STEP:
        data = np.append(data, np.zeros(BYTES_PER_STEP, np.uint8))
    # Numba would compile each kernel again for writable arrays.
    offsets.flags.writeable = data.flags.writeable = False
    return offsets, data


@inline
def _read_step(data: ByteArray, start: int, byte_count: int) -> tuple[np.uint64, np.uint64]:
    """The step at `start` as two integers, in which the bytes after the first `byte_count` are 0."""
    low, high = load_uint64_pair(data, start, len(data))
    mask_row = np.uint64(min(byte_count, BYTES_PER_STEP))
    return low & _STEP_MASKS[mask_row, 0], high & _STEP_MASKS[mask_row, 1]


@inline
def _is_key_equal(index: KeyIndex, row: int, data: ByteArray, start: int, stop: int) -> bool:
    position = index.key_offsets[np.uint64(row)]
    difference = np.uint64((index.key_offsets[np.uint64(row + 1)] - position) ^ (stop - start))
    while not difference and start < stop:
        key_low, key_high = _read_step(index.key_bytes, position, stop - start)
        low, high = _read_step(data, start, stop - start)
        difference = (key_low ^ low) | (key_high ^ high)
        start += BYTES_PER_STEP
        position += BYTES_PER_STEP
    return not difference


@inline
def _update_hash(state: np.uint64, value: np.uint64) -> np.uint64:
    return (state ^ state >> np.uint64(32) ^ value) * _HASH_MULTIPLIER


@inline
def _find_bucket(index: KeyIndex, data: ByteArray, start: int, stop: int) -> int:
    """The bucket that holds the key `data[start:stop]`, or else the empty one for it, by linear probing."""
    state = np.uint64(0)
    position = start
    while position < stop:
        low, high = _read_step(data, position, stop - position)
        state = _update_hash(_update_hash(state, low), high)
        position += BYTES_PER_STEP
    bucket_mask = len(index.bucket_rows) - 1
    bucket = int64(_update_hash(state, np.uint64(0)) >> np.uint64(32)) & bucket_mask
    while True:
        row = index.bucket_rows[np.uint64(bucket)]
        if row < 0 or _is_key_equal(index, row, data, start, stop):
            return bucket
        bucket = (bucket + 1) & bucket_mask


@kernel
def _insert_keys(index: KeyIndex, key_count: int) -> None:
    for row in range(key_count - 1, -1, -1):  # descending, so that the first of equal keys takes precedence
        bucket = _find_bucket(index, index.key_bytes, index.key_offsets[row], index.key_offsets[row + 1])
        index.bucket_rows[bucket] = row


@kernel
def _look_up_keys(index: KeyIndex, offsets: Int64Array, data: ByteArray, rows: Int32Array) -> None:
    for i in range(len(rows)):
        rows[i] = index.bucket_rows[_find_bucket(index, data, offsets[i], offsets[i + 1])]


@inline
def _find_space(data: ByteArray, start: int, stop: int) -> int:
    """The position of the first space in `data[start:stop]`, or `stop`."""
    while start < stop:
        distance = find_byte(data, start, len(data), _SPACE)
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
    row, start, id_count, key_count = progress
    bucket_rows, key_offsets, key_bytes = index
    while row < len(offsets) - 1 and 2 * key_count < len(bucket_rows):
        row_stop = offsets[np.uint64(row + 1)]
        stop = _find_space(data, start, row_stop) if splits_at_spaces else row_stop
        if stop > start or not splits_at_spaces:
            bucket = np.uint64(_find_bucket(index, data, start, stop))
            if bucket_rows[bucket] < 0:
                for position in range(start, stop):
                    key_bytes[np.uint64(key_offsets[key_count] + position - start)] = data[np.uint64(position)]
                bucket_rows[bucket] = key_count
                key_offsets[key_count + 1] = key_offsets[key_count] + stop - start
                key_count += 1
            ids[np.uint64(id_count)] = bucket_rows[bucket]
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
    ids = np.empty(max_token_count, np.int32)
    id_offsets = np.zeros(len(values) + 1 if splits_at_spaces else 1, np.int64)
    key_offsets = np.zeros(max_token_count + 1, np.int64)
    key_bytes = np.empty_like(data)
    row = start = id_count = key_count = 0
    while row < len(values):
        index = KeyIndex(np.full(max(4 * key_count, _INITIAL_BUCKET_COUNT), -1, np.int32), key_offsets, key_bytes)
        _insert_keys(index, key_count)
        row, start, id_count, key_count = _encode_tokens(
            index, offsets, data, splits_at_spaces, ids, id_offsets, (row, start, id_count, key_count)
        )
    buffers = [pa.py_buffer(key_offsets[: key_count + 1]), pa.py_buffer(key_bytes[: key_offsets[key_count]])]
    if values.type == pa.int64():
        return pa.Array.from_buffers(pa.int64(), key_count, [None, buffers[1]]), ids[:id_count], id_offsets
    return pa.Array.from_buffers(pa.large_string(), key_count, [None, *buffers]), ids[:id_count], id_offsets
