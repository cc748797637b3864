"""The rank of one known row for each query, which takes far less work than finding the top k.

Rows are scored a chunk at a time, and a query is dropped once k rows beat its target. Most targets are outside the
top k, and the first rows are the most frequent, so few queries reach the later chunks.
"""

import numpy as np

from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.exact import SCORES_PER_CHUNK
from sparkvec.search.row_lists import RowLists

MIN_CHUNK_ROW_COUNT = 256


def rank_targets(
    matrix: Float32Array, queries: Float32Array, target_rows: Int64Array, excluded_rows: RowLists, k: int
) -> Int64Array:
    """Each target's rank by inner product with its query, from 1; 0 if it is above `k`, excluded or −1.

    Args:
        matrix: The rows to rank.
        queries: A row for each target.
        target_rows: Rows of `matrix`. A target ranks below the rows that it ties with.
        excluded_rows: For each query, the rows that are not ranked.
        k: The highest rank to find.
    """
    list_indices = excluded_rows.list_indices
    ranks = np.where(target_rows < 0, k + 1, 1)
    ranks[list_indices[excluded_rows.rows == target_rows[list_indices]]] = k + 1
    target_scores = np.vecdot(queries, matrix[np.maximum(target_rows, 0)])
    skipped_queries = np.append(list_indices, np.arange(len(queries)))
    skipped_rows = np.append(excluded_rows.rows, target_rows)
    start = 0
    while start < len(matrix) and len(active := np.flatnonzero(ranks <= k)):
        stop = start + max(MIN_CHUNK_ROW_COUNT, min(start, SCORES_PER_CHUNK // len(active)))
        is_better = queries[active] @ matrix[start:stop].T >= target_scores[active, None]
        is_skipped = (start <= skipped_rows) & (skipped_rows < stop) & (ranks[skipped_queries] <= k)
        is_better[active.searchsorted(skipped_queries[is_skipped]), skipped_rows[is_skipped] - start] = False
        ranks[active] += np.count_nonzero(is_better, axis=1)
        start = stop
    return np.where(ranks <= k, ranks, 0)
