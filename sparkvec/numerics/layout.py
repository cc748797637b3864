"""The memory layouts of parameter matrices and of the encoded corpus."""

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type BoolArray = NDArray[np.bool]
type ByteArray = NDArray[np.uint8]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]

FLOATS_PER_CACHE_LINE = 16

# A corpus is a stream of word ids and two markers, split into token blocks of equal size.
TOKENS_PER_BLOCK = 2048
END_OF_SEQUENCE_ID = -1
PADDING_ID = -2  # fills at least the last element of a block; the sequence may continue in the next block


def get_row_stride(dim: int) -> int:
    """Floats from one row to the next: the dimension, rounded up to whole cache lines."""
    return -(-dim // FLOATS_PER_CACHE_LINE) * FLOATS_PER_CACHE_LINE


def allocate_aligned_matrix(row_count: int, dim: int) -> Float32Array:
    """Zeros, each row padded and starting on a cache line. NumPy requests huge pages for large ones."""
    size = row_count * get_row_stride(dim)
    buffer = np.zeros(size + FLOATS_PER_CACHE_LINE, np.float32)
    offset = (-buffer.ctypes.data % 64) // 4
    return buffer[offset : offset + size].reshape(row_count, get_row_stride(dim))
