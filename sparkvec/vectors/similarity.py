"""Searches for the words that are nearest by cosine."""

from itertools import pairwise

import numpy as np

from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.arguments import InvalidArgumentError, list_keys, validate_integer
from sparkvec.search.exact import compute_cosines, compute_norms, normalize_rows, search_inner_products, select_top_k
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource, derive_matrix, iter_chunks, select_rows
from sparkvec.vectors.key_lookup import Keys, Neighbors
from sparkvec.vectors.word_lookup import WordLookup


def _validate_bound(name: str, bound: int | None) -> int | None:
    """As in gensim, a bound of 0 is no bound."""
    if bound is None:
        return None
    return validate_integer(name, bound, 0) or None


class SimilaritySearch:
    """One search in the rows that its arguments select. `Vectors.most_similar` documents them."""

    def __init__(
        self,
        lookup: WordLookup,
        restrict_vocab: int | None,
        candidates: Keys | None,
        clip_start: int = 0,
        clip_end: int | None = None,
    ) -> None:
        self._key_lookup = lookup.key_lookup
        self._store = lookup.row_store
        bounds = slice(_validate_bound("clip_start", clip_start), _validate_bound("clip_end", clip_end))
        if restricted_stop := _validate_bound("restrict_vocab", restrict_vocab):
            bounds = slice(restricted_stop)
        self._rows: range | Int64Array = range(len(self._store.source))[bounds]  # ascending
        if candidates is not None:
            candidate_rows = np.unique(lookup.find_rows(list_keys("candidates", candidates)))
            self._rows = candidate_rows[self._to_indices(candidate_rows) >= 0]

    def _to_indices(self, rows: Int64Array) -> Int64Array:
        """The index of each of `rows` among the searched rows, or −1."""
        if isinstance(self._rows, range):
            return np.where((rows >= self._rows.start) & (rows < self._rows.stop), rows - self._rows.start, -1)
        return np.where(np.isin(rows, self._rows), self._rows.searchsorted(rows), -1)

    def _list_neighbors(self, indices: Int64Array, scores: Float32Array) -> Neighbors:
        """Pair the key at each of `indices` into the searched rows with its score."""
        rows = indices + self._rows.start if isinstance(self._rows, range) else self._rows[indices]
        return self._key_lookup.pair_keys(rows, scores)

    def _select_source(self) -> RowSource:
        source = self._store.source
        return select_rows(source, self._rows) if len(self._rows) < len(source) else source

    def compute_cosines(self, queries: Float32Array) -> Float32Array:
        """The inner product of each of `queries` with each searched row at unit length, as queries × rows."""
        source = self._select_source()
        if isinstance(source, LazyMatrix):
            chunks = iter_chunks(source)
            return np.hstack([compute_cosines(queries, chunk, compute_norms(chunk)) for _, chunk in chunks])
        if isinstance(self._rows, range) and not isinstance(self._store.source, LazyMatrix):
            return compute_cosines(queries, source, self._store.norms[self._rows.start : self._rows.stop])
        return compute_cosines(queries, source, compute_norms(source))

    def rank_rows(self, scores: Float32Array, query_rows: Int64Array, topn: int | None) -> Neighbors | Float32Array:
        """The best `topn` searched rows by their `scores`, without `query_rows`; or `scores` if `topn` is None."""
        if topn is None:
            if not isinstance(self._rows, range):
                raise InvalidArgumentError("topn=None cannot be combined with candidates. Use distances(word, words).")
            return scores
        indices = select_top_k(scores, self._to_indices(query_rows), validate_integer("topn", topn))
        return self._list_neighbors(indices, scores[indices])

    def search_batch(self, queries: Float32Array, query_rows: Int64Array, topn: int) -> list[Neighbors]:
        """The `topn` searched rows that are nearest to each of `queries`, without its element of `query_rows`."""
        k = min(validate_integer("topn", topn), len(self._rows))
        if k < 1:
            return [[] for _ in queries]
        source = self._select_source()
        if source is self._store.source:  # The store caches the unit vectors of the whole model.
            unit = self._store.unit_source
        else:
            unit = derive_matrix(source, lambda rows: normalize_rows(source[rows]))
        indices, scores = search_inner_products(unit, normalize_rows(queries), self._to_indices(query_rows)[:, None], k)
        is_result = indices >= 0
        neighbors = self._list_neighbors(indices[is_result], scores[is_result])
        offsets = np.cumulative_sum(is_result.sum(axis=1), include_initial=True)
        return [neighbors[start:stop] for start, stop in pairwise(offsets.tolist())]
