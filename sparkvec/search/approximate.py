"""Approximate top-k search by inner product, on faiss.

The index is an inverted file of 4-bit product-quantized residuals. It proposes a shortlist from the probed lists, and
the shortlist is reranked with the original vectors, so every returned score is exact. A graph index would answer
one query sooner, but takes longer to build than this one takes to answer a query for every row.
"""

import importlib.util
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import faiss

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.exact import SearchResult, pack_sort_keys, search_inner_products, unpack_sort_keys
from sparkvec.search.lazy_matrix import RowSource
from sparkvec.search.row_lists import RowLists, RowSets

TARGET_RECALL = 0.95
RECALL_SAMPLE_SIZE = 1000  # queries for tuning, and as many others for measuring
MIN_INDEXED_ROWS = 2000  # A smaller matrix is searched exactly, which is faster and needs no clustering.
TRAINING_ROWS_PER_LIST = 48
ROWS_PER_INSERTION = 1 << 17
SHORTLIST_ENTRIES_PER_BATCH = 1 << 19


def require_faiss() -> None:
    """Raise `SparkvecError` unless faiss is installed."""
    if importlib.util.find_spec("faiss") is None:
        raise SparkvecError(
            "Approximate search needs faiss, on the driver and on every executor. "
            "Install it with: pip install faiss-cpu"
        )


@dataclass(frozen=True)
class SearchIndex:
    """A matrix to search by inner product. The search is exact if `inverted_file` is None."""

    matrix: RowSource  # in memory, if there is an `inverted_file`
    inverted_file: Any = None
    query_transform: Any = None  # the matrix that maps a query into the space of `inverted_file`
    probe_count: int = 1  # lists scanned for each query
    shortlist_factor: int = 4  # rows reranked for each result
    recall: float = 1.0  # measured by `build_approximate_index`
    recall_query_count: int = 0

    def __getstate__(self) -> dict[str, Any]:
        # As an array, which pickle protocol 5 can send out of band; faiss itself would pickle it as bytes.
        return vars(self) | {"inverted_file": self.inverted_file and faiss.serialize_index(self.inverted_file)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["inverted_file"] is not None:
            require_faiss()
            state["inverted_file"] = faiss.deserialize_index(state["inverted_file"])
        vars(self).update(state)

    def search_top_k(self, queries: Float32Array, excluded_rows: RowLists, k: int) -> SearchResult:
        """Find the `k` best rows for each of `queries`, outside its list in `excluded_rows`."""
        if self.inverted_file is None or not len(queries):
            return search_inner_products(self.matrix, queries, excluded_rows, k)
        # Excluded rows tend to score high, so the shortlist has room for as many as most queries have.
        excluded_count = min(int(np.quantile(excluded_rows.lengths, 0.9)), 200)
        shortlist_size = min(k * self.shortlist_factor + excluded_count, max(k, len(self.matrix)))
        batch_size = max(1, SHORTLIST_ENTRIES_PER_BATCH // shortlist_size)
        batches = (slice(start, start + batch_size) for start in range(0, len(queries), batch_size))
        sort_keys = [self._search_batch(queries[batch], excluded_rows[batch], k, shortlist_size) for batch in batches]
        rows, scores = unpack_sort_keys(np.concatenate(sort_keys))
        incomplete = np.flatnonzero(rows[:, -1] < 0)
        exact_result = search_inner_products(self.matrix, queries[incomplete], excluded_rows[incomplete], k)
        rows[incomplete], scores[incomplete] = exact_result
        return rows, scores

    def _search_batch(self, queries: Float32Array, excluded_rows: RowLists, k: int, shortlist_size: int) -> Int64Array:
        raise_if_cancelled()
        queries = np.ascontiguousarray(queries, np.float32)
        matrix = np.asarray(self.matrix)
        parameters = faiss.SearchParametersIVF(nprobe=self.probe_count)  # type: ignore[call-arg]
        scores, rows = self.inverted_file.search(queries @ self.query_transform, shortlist_size, params=parameters)
        pointers = map(faiss.swig_ptr, (scores, queries, matrix, rows))
        rescore_rows = faiss.fvec_inner_products_by_idx  # type: ignore[attr-defined]
        rescore_rows(*pointers, matrix.shape[1], len(queries), shortlist_size)
        is_invalid = (rows < 0) | RowSets(excluded_rows).contains(np.arange(len(queries))[:, None], rows)
        scores[is_invalid] = -np.inf
        rows[is_invalid] = -1
        return np.sort(pack_sort_keys(scores, rows), axis=1)[:, : -k - 1 : -1].copy()


def _compute_transforms(queries: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Linear maps of the rows and of the queries that preserve their inner products, and whiten the queries.

    The distance between two mapped rows is then the typical difference of their scores, which is what clustering and
    quantization should minimize. The mapped dimension is even, since each subquantizer encodes two.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(queries.T.astype(np.float64) @ queries / len(queries))
    scales = np.sqrt(eigenvalues / (eigenvalues.mean() or 1) + 0.01)  # A small sample spans only some directions.
    # The symmetric square root spreads the variance evenly over the subquantizers; the eigenbasis would not.
    padding = ((0, 0), (0, len(scales) % 2))
    row_transform = np.pad((eigenvectors * scales) @ eigenvectors.T, padding)
    query_transform = np.pad((eigenvectors * (1 / scales)) @ eigenvectors.T, padding)
    return row_transform.astype(np.float32), query_transform.astype(np.float32)


def _build_inverted_file(matrix: Float32Array, row_transform: Float32Array) -> Any:
    """Rows are assigned to the nearest centroid, and queries probe the centroids of the highest inner product."""
    row_count = len(matrix)
    dim = row_transform.shape[1]
    list_count = min(round(math.sqrt(row_count)), row_count // TRAINING_ROWS_PER_LIST)
    centroids = faiss.IndexFlatL2(dim)
    inverted_file: Any = faiss.IndexIVFPQFastScan(centroids, dim, list_count, dim // 2, 4, faiss.METRIC_INNER_PRODUCT)
    inverted_file.by_residual = True
    inverted_file.cp.spherical = False
    inverted_file.cp.niter = inverted_file.pq.cp.niter = 10
    sample_rows = np.random.default_rng(0).choice(row_count, list_count * TRAINING_ROWS_PER_LIST, replace=False)
    inverted_file.train(matrix[sample_rows] @ row_transform)
    for start in range(0, row_count, ROWS_PER_INSERTION):
        raise_if_cancelled()
        inverted_file.add(matrix[start : start + ROWS_PER_INSERTION] @ row_transform)
    inverted_file.quantizer = probed_centroids = faiss.IndexFlatIP(dim)
    probed_centroids.add(centroids.reconstruct_n(0, list_count))
    inverted_file.referenced_objects.append(probed_centroids)  # The C++ index holds only a pointer.
    return inverted_file


def compute_recalls(actual: SearchResult, expected: SearchResult) -> Float32Array:
    """For each query, the fraction of the `expected` exact results that `actual` matches. A tie is a match."""
    actual_rows, actual_scores = actual
    expected_rows, expected_scores = expected
    thresholds = expected_scores[:, -1:] - 1e-6 * (1 + np.abs(expected_scores[:, -1:]))  # The margin is for rounding.
    is_match = (actual_rows >= 0) & (actual_scores >= thresholds)
    return np.asarray((is_match | (expected_rows < 0)).mean(axis=1))


def _tune_search_effort(index: SearchIndex, queries: Float32Array, excluded_rows: RowLists, k: int) -> SearchIndex:
    """Increase the probes or the shortlist, whichever gains more, until recall is two standard errors above target."""
    list_count: int = index.inverted_file.nlist
    expected = search_inner_products(index.matrix, queries, excluded_rows, k)

    def estimate_recall(candidate: SearchIndex) -> tuple[float, SearchIndex]:
        recalls = compute_recalls(candidate.search_top_k(queries, excluded_rows, k), expected)
        return float(recalls.mean() - 2 * recalls.std() / math.sqrt(len(recalls))), candidate

    def is_faster_than_exact(candidate: SearchIndex) -> bool:
        # Beyond half the lists, or a shortlist of 2% of the rows, exact search is faster.
        return candidate.probe_count <= list_count / 2 and k * candidate.shortlist_factor <= len(index.matrix) / 50

    recall, index = estimate_recall(replace(index, probe_count=max(1, list_count // 256)))
    while recall < TARGET_RECALL + 0.005:
        more_probes = replace(index, probe_count=math.ceil(1.5 * index.probe_count))
        longer_shortlist = replace(index, shortlist_factor=math.ceil(1.5 * index.shortlist_factor))
        candidates = list(filter(is_faster_than_exact, [more_probes, longer_shortlist]))
        if not candidates:
            return SearchIndex(index.matrix)
        recall, index = max(map(estimate_recall, candidates), key=lambda result: result[0])
    return index


def select_recall_sample(query_count: int) -> Int64Array:
    """Choose, out of `query_count` queries, the indices of those to pass to `build_approximate_index`."""
    return np.random.default_rng(0).choice(query_count, min(query_count, 2 * RECALL_SAMPLE_SIZE), replace=False)


def build_approximate_index(
    matrix: Float32Array, queries: Float32Array, excluded_rows: RowLists, k: int, whiten: bool = False
) -> SearchIndex:
    """Index `matrix`, tune the search to reach `TARGET_RECALL`, and measure its recall against exact search.

    The result searches exactly if the matrix is small, or if no approximate search that is faster reaches the target.

    Args:
        matrix: The vectors to search.
        queries: A random sample of the queries. Half tune the search, and the other half measure it.
        excluded_rows: The rows that each of them may not return.
        k: The number of results for each query.
        whiten: Adapt the index to the queries' distribution. It halves the probes where that differs from the rows'.
    """
    require_faiss()
    if len(matrix) < MIN_INDEXED_ROWS or len(queries) < 2:
        return SearchIndex(matrix)
    matrix = np.ascontiguousarray(matrix, np.float32)
    # The even queries tune the search, and the odd ones measure its recall.
    query_sample = queries[::2] if whiten else np.eye(matrix.shape[1], dtype=np.float32)
    row_transform, query_transform = _compute_transforms(query_sample)
    index = SearchIndex(matrix, _build_inverted_file(matrix, row_transform), query_transform)
    index = _tune_search_effort(index, queries[::2], excluded_rows[::2], k)
    if index.inverted_file is None:
        return index
    expected = search_inner_products(matrix, queries[1::2], excluded_rows[1::2], k)
    recalls = compute_recalls(index.search_top_k(queries[1::2], excluded_rows[1::2], k), expected)
    return replace(index, recall=float(recalls.mean()), recall_query_count=len(recalls))
