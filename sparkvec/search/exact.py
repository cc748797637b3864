"""Exact top-k search, in memory that does not grow with the number of queries or rows.

Rows are scored a chunk at a time, and a chunk is split into tiles of `ROWS_PER_TILE` rows. A scorer returns an upper
bound on each tile's scores for each query. Only tiles whose bound exceeds the query's current k-th best score are
expanded, and they soon become rare. Tile t of a chunk of T tiles holds its rows t, t + T, t + 2T, …, so that the
maximum over a tile is one vector operation across all tiles.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.lazy_matrix import VALUES_PER_CHUNK, LazyMatrix, RowSource
from sparkvec.search.row_lists import RowLists, RowSets

ROWS_PER_TILE = 16
QUERIES_PER_BATCH = 1024
SCORES_PER_CHUNK = 1 << 21

type SearchResult = tuple[Int64Array, Float32Array]  # rows and scores, queries × k, best first; row −1 pads
type TileScorer = Callable[[Int64Array, Int64Array], Float32Array]  # query and tile indices → those tiles' scores
type ChunkScorer = Callable[[Float32Array], tuple[Float32Array, TileScorer]]  # a chunk → bounds, queries × tiles
type Scorer = Callable[[slice], ChunkScorer]  # called once for each batch of queries


def normalize_rows(matrix: Float32Array) -> Float32Array:
    """Scale each row of `matrix` to unit norm. A zero row stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", matrix, matrix, dtype=np.float64))[..., None]
    return np.asarray(matrix / np.where(norms > 0, norms, 1).astype(np.float32))


def compute_norms(matrix: Float32Array) -> Float32Array:
    """The length of each row of `matrix`."""
    with np.errstate(over="ignore", under="ignore"):
        norms: Float32Array = np.sqrt(np.vecdot(matrix, matrix))
    if len(rows := np.flatnonzero((norms < 1e-15) | (norms == np.inf))):  # Their squares need double precision.
        norms[rows] = np.linalg.norm(matrix[rows].astype(np.float64), axis=1)
    return norms


def compute_cosine(first: Float32Array, second: Float32Array) -> float:
    """The cosine of two vectors, or 0 if either is zero."""
    x = first.astype(np.float64)
    y = second.astype(np.float64)
    norm_product = math.sqrt(x.dot(x) * y.dot(y))
    return float(x.dot(y)) / norm_product if norm_product else 0.0


def compute_cosines(queries: Float32Array, matrix: Float32Array, norms: Float32Array) -> Float32Array:
    """The cosines of unit `queries` with the rows of `matrix`, whose lengths are `norms`. A zero row gives 0."""
    # BLAS multiplies by one vector at memory speed, but copies `matrix` first to multiply it by a few.
    products = np.stack([matrix @ query for query in queries])
    return np.asarray(np.divide(products, np.maximum(norms, np.finfo(np.float32).smallest_subnormal), out=products))


def select_top_k(scores: Float32Array, excluded_indices: Int64Array, k: int) -> Int64Array:
    """The indices of the `k` highest `scores`, best first, without `excluded_indices`. Ties go to the lower index."""
    candidate_count = min(k + len(excluded_indices), len(scores))
    if candidate_count < 1 or k < 1:
        return np.empty(0, np.int64)
    indices = np.flatnonzero(scores >= np.partition(scores, -candidate_count)[-candidate_count])
    indices = indices[np.argsort(-scores[indices], kind="stable")[:candidate_count]]
    return np.asarray(indices[(indices[:, None] != excluded_indices).all(axis=1)][:k])


def _flip_negative_bits(bits: Int64Array) -> Int64Array:
    """Map a float's bits to an integer of the same order. The map is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def pack_sort_keys(scores: Float32Array, rows: Int64Array) -> Int64Array:
    """Integers that sort by `scores`. In a tie, the lower of `rows` has the higher key."""
    score_bits = (scores + 0).view(np.int32).astype(np.int64)  # −0 + 0 is 0
    return _flip_negative_bits(score_bits) << 32 | (0xFFFFFFFE - rows)


def unpack_sort_keys(sort_keys: Int64Array) -> SearchResult:
    """The rows and scores from which `pack_sort_keys` built `sort_keys`."""
    return 0xFFFFFFFE - (sort_keys & 0xFFFFFFFF), _flip_negative_bits(sort_keys >> 32).astype(np.int32).view(np.float32)


def _merge_candidates(best_keys: Int64Array, query_indices: Int64Array, candidate_keys: Int64Array) -> None:
    """Merge candidates, sorted by query, into each query's ascending row of `best_keys`."""
    k = best_keys.shape[1]
    updated_queries, starts, counts = np.unique(query_indices, return_index=True, return_counts=True)
    merged_keys = np.full((len(updated_queries), k + counts.max()), np.iinfo(np.int64).min)
    merged_keys[:, :k] = best_keys[updated_queries]
    merged_rows = np.repeat(np.arange(len(updated_queries)), counts)
    merged_keys[merged_rows, k + np.arange(len(query_indices)) - starts[merged_rows]] = candidate_keys
    merged_keys.sort(axis=1)
    best_keys[updated_queries] = merged_keys[:, -k:]


def search_top_k(
    matrix: RowSource,
    scorer: Scorer,
    excluded_rows: Int64Array | RowLists,
    k: int,
    group_ids: Int64Array | None = None,
    score_thresholds: Float32Array | None = None,
) -> SearchResult:
    """Find each query's `k` highest-scoring rows. Ties go to the lower row.

    Args:
        matrix: The vectors to search.
        scorer: Scores them for each query.
        excluded_rows: For each query, the rows that it may not return, as lists or as a 2-D array.
        k: The number of results for each query. Row −1 pads them where fewer qualify.
        group_ids: A group for each row of `matrix`. If given, `excluded_rows` lists groups.
        score_thresholds: For each query, a score that its results must exceed. A tight one saves most of the work.
    """
    excluded_lists = excluded_rows if isinstance(excluded_rows, RowLists) else RowLists.from_matrix(excluded_rows)
    query_count = len(excluded_lists)
    if score_thresholds is None:
        score_thresholds = np.full(query_count, -np.inf, np.float32)
    best_keys = pack_sort_keys(np.repeat(score_thresholds[:, None], k, axis=1), np.full((query_count, k), -1))
    for batch_start in range(0, query_count, QUERIES_PER_BATCH):
        batch = slice(batch_start, batch_start + QUERIES_PER_BATCH)
        score_chunk = scorer(batch)
        batch_keys = best_keys[batch]
        excluded_sets = RowSets(excluded_lists[batch])
        max_row_count = SCORES_PER_CHUNK // len(batch_keys)
        if isinstance(matrix, LazyMatrix):  # Its chunks are copies, so their size is bounded too.
            max_row_count = min(max_row_count, max(1, VALUES_PER_CHUNK // matrix.shape[1]))
        chunk_start = 0
        while chunk_start < len(matrix):
            raise_if_cancelled()
            # Chunks double in size, so that each yields only about k candidates.
            row_count = min(max(chunk_start, 4 * k), max_row_count, len(matrix) - chunk_start)
            tile_count = max(1, row_count // ROWS_PER_TILE)  # Rounding down pads only the last partial tile.
            chunk = matrix[chunk_start : chunk_start + tile_count * ROWS_PER_TILE]
            if len(chunk) % ROWS_PER_TILE:
                chunk = np.pad(chunk, ((0, -len(chunk) % ROWS_PER_TILE), (0, 0)))
            upper_bounds, score_tiles = score_chunk(chunk)
            thresholds = unpack_sort_keys(batch_keys[:, 0])[1][:, None]
            query_indices, tile_indices = np.divmod(np.flatnonzero(upper_bounds > thresholds), tile_count)
            scores = score_tiles(query_indices, tile_indices)
            score_indices = np.flatnonzero(scores > thresholds[query_indices])
            expanded_indices, lanes = np.divmod(score_indices, ROWS_PER_TILE)
            query_indices = query_indices[expanded_indices]
            rows = chunk_start + lanes * tile_count + tile_indices[expanded_indices]
            groups = rows if group_ids is None else group_ids.take(rows, mode="clip")
            is_allowed = (rows < len(matrix)) & ~excluded_sets.contains(query_indices, groups)
            if is_allowed.any():
                candidate_keys = pack_sort_keys(scores.take(score_indices[is_allowed]), rows[is_allowed])
                _merge_candidates(batch_keys, query_indices[is_allowed], candidate_keys)
            chunk_start += len(chunk)
    return unpack_sort_keys(best_keys[:, ::-1])


def search_inner_products(
    matrix: RowSource, queries: Float32Array, excluded_rows: Int64Array | RowLists, k: int
) -> SearchResult:
    """`search_top_k` by the inner product with each row of `queries`, which is the cosine for unit vectors."""

    def score_chunk(batch: slice, chunk: Float32Array) -> tuple[Float32Array, TileScorer]:
        scores = (chunk @ queries[batch].T).reshape(ROWS_PER_TILE, len(chunk) // ROWS_PER_TILE, -1)
        return scores.max(axis=0).T, lambda query_indices, tile_indices: scores[:, tile_indices, query_indices].T

    return search_top_k(matrix, lambda batch: partial(score_chunk, batch), excluded_rows, k)
