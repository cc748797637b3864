"""Mean pooling: one vector for each sequence of words."""

import numpy as np

from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import FLOATS_PER_CACHE_LINE, Float32Array, Int32Array, Int64Array
from sparkvec.numerics.simd import prefetch

PREFETCH_DISTANCE = 6  # tokens


@kernel
def compute_sequence_means(
    matrix: Float32Array, extra_rows: Float32Array, rows: Int32Array, offsets: Int64Array
) -> Float32Array:
    """For sequence s, the mean of the vectors at `rows[offsets[s]:offsets[s + 1]]`; zeros if it has none.

    A negative row is skipped. The rows of `extra_rows` are numbered after those of `matrix`.
    """
    row_count, dim = matrix.shape
    means = np.zeros((len(offsets) - 1, dim), np.float32)
    total = np.empty(dim)
    for sequence in range(len(means)):
        total[:] = 0
        vector_count = 0
        for position in range(offsets[sequence], offsets[sequence + 1]):
            prefetch_row = min(max(rows[min(position + PREFETCH_DISTANCE, len(rows) - 1)], 0), row_count - 1)
            for column in range(0, dim, FLOATS_PER_CACHE_LINE):
                prefetch(matrix, np.int64(prefetch_row) * dim, column)
            row = rows[position]
            if row < 0:
                continue
            vector_count += 1
            if row >= row_count:
                for column in range(dim):
                    total[column] += extra_rows[row - row_count, column]
            else:
                vector = matrix[row]
                for column in range(dim):
                    total[column] += vector[column]
        for column in range(dim):
            means[sequence, column] = total[column] / max(vector_count, 1)
    return means
