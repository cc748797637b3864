import ctypes
import mmap
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sparkvec.numerics import key_index
from sparkvec.numerics.byte_operations import BYTES_PER_STEP
from sparkvec.numerics.key_index import KeyIndex, encode_keys

# These differ only in their last bytes, on either side of the 8 and the 16 that are compared at once.
WORDS = st.builds(str.__add__, st.sampled_from(["", "abcdef", "abcdefghijklmn"]), st.text("a\0č", max_size=3))


@given(st.one_of(*(st.tuples(st.lists(keys), st.lists(keys)) for keys in (WORDS, st.integers(-9, 9)))))
def test_key_index_matches_list_index(keys_and_queries):
    keys, queries = keys_and_queries
    key_type = pa.int32() if any(isinstance(key, int) for key in keys + queries) else pa.string()
    rows = KeyIndex.from_keys(pa.array(keys, key_type)).find_rows(pa.array([None, *queries], key_type)[1:])
    assert rows.tolist() == [keys.index(query) if query in keys else -1 for query in queries]


@given(st.lists(WORDS, max_size=60) | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_encode_keys_matches_arrow(monkeypatch, values):
    monkeypatch.setattr(key_index, "_INITIAL_BUCKET_COUNT", 2)
    values = pa.array(values * 2, pa.int64() if values and isinstance(values[0], int) else pa.large_string())
    words, ids, _ = encode_keys(values)
    expected = values.dictionary_encode()
    assert (words, ids.tolist()) == (expected.dictionary, expected.indices.to_pylist())


@given(st.lists(st.lists(WORDS, max_size=9).map(" ".join), max_size=9))
@example(["a b", "c", "d e f"])  # the most tokens that a length allows
def test_encode_keys_splits_at_spaces_within_rows(monkeypatch, rows):
    monkeypatch.setattr(key_index, "_INITIAL_BUCKET_COUNT", 2)
    words, ids, offsets = encode_keys(pa.array(["x", *rows, "y"])[1:-1], splits_at_spaces=True)
    expected = [list(filter(None, row.split(" "))) for row in rows]
    assert [words.take(ids[start:stop]).to_pylist() for start, stop in pairwise(offsets)] == expected
    assert words.to_pylist() == list(dict.fromkeys(word for row in expected for word in row))


@pytest.fixture
def guarded_page():
    """A writable page, followed by one on which any access is a segmentation fault."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard_address = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard_address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[: mmap.PAGESIZE]


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 15, 16, 17, 33])
def test_kernels_neither_copy_nor_read_past_key_bytes(guarded_page, length):
    word = "a" * length
    data = guarded_page[mmap.PAGESIZE - 2 * length :]
    data[:] = ord("a")
    offsets = np.array([0, length, 2 * length], np.int64)
    keys = pa.Array.from_buffers(pa.large_string(), 2, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    index = KeyIndex.from_keys(keys)
    assert len(data) < BYTES_PER_STEP or np.shares_memory(index.key_bytes, data)
    assert index.find_rows(keys).tolist() == [0, 0]
    assert index.find_rows(pa.array([word, word + "a"])).tolist() == [0, -1]
    assert encode_keys(keys)[0].to_pylist() == [word]
    assert encode_keys(keys, splits_at_spaces=True)[0].to_pylist() == word.split()
