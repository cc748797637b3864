"""Cosines, and searches for the nearest words."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.layout import BoolArray, Float32Array, Int64Array
from sparkvec.search.analogy_search import COSMUL_EPSILON
from sparkvec.search.arguments import KEY_TYPES, InvalidArgumentError, list_keys, list_terms, validate_integer
from sparkvec.search.exact import (
    build_inner_product_scorer,
    compute_cosine,
    compute_cosines,
    compute_norms,
    normalize_rows,
    search_top_k,
    select_top_k,
)
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource, derive_matrix, iter_blocks, select_rows
from sparkvec.vectors.key_lookup import Key
from sparkvec.vectors.table import VectorTable

type Term = Key | NDArray[Any]
type Terms = Term | Iterable[Term | tuple[Term, float]] | None
type Neighbors = list[tuple[Key, float]]
type Keys = Key | Iterable[Key]


def _list_weighted_terms(name: str, terms: Terms, default_weight: float) -> list[tuple[Any, float]]:
    pairs = [term if isinstance(term, tuple | list) else (term, default_weight) for term in list_terms(name, terms)]
    for pair in pairs:
        if (
            len(pair) != 2
            or not isinstance(pair[1], int | float | np.integer | np.floating)
            or not np.isfinite(pair[1])
        ):
            raise InvalidArgumentError.from_value(f"Each pair in {name}", "a term and a finite weight", pair)
    return [(term, weight) for term, weight in pairs]


def _locate_rows(searched_rows: range | Int64Array, rows: Int64Array) -> Int64Array:
    """The index of each of `rows` in the ascending `searched_rows`, or −1."""
    if isinstance(searched_rows, range):
        return np.where((rows >= searched_rows.start) & (rows < searched_rows.stop), rows - searched_rows.start, -1)
    return np.where(np.isin(rows, searched_rows), searched_rows.searchsorted(rows), -1)


def _restore_rows(searched_rows: range | Int64Array, indices: Int64Array) -> Int64Array:
    """The inverse of `_locate_rows`."""
    rows = indices + searched_rows.start if isinstance(searched_rows, range) else searched_rows[indices]
    return np.where(indices < 0, -1, rows)


def _take_rows(source: RowSource, rows: range | Int64Array) -> RowSource:
    return select_rows(source, rows) if len(rows) < len(source) else source


class SimilarityQueries(VectorTable):
    """The methods of `Vectors` that compare vectors by their cosine."""

    @cached_property
    def norms(self) -> Float32Array:
        """The length of each vector."""
        return np.concatenate([np.empty(0, np.float32), *(compute_norms(block) for _, block in self.iter_blocks())])

    def _resolve_terms(
        self, terms: Sequence[Any], normalize: bool = True, allow_unknown: bool = False
    ) -> tuple[Float32Array, Int64Array, BoolArray]:
        """Each term's vector, its row or −1, and whether it has a vector. `normalize` does not affect raw vectors."""
        is_all_words = set(map(type, terms)) <= {str, int}
        key_indices = [] if is_all_words else [index for index, term in enumerate(terms) if isinstance(term, KEY_TYPES)]
        words = list(terms) if is_all_words else [terms[index] for index in key_indices]
        word_vectors, word_rows, has_word_vector = self._look_up_words(words, allow_unknown)
        if normalize:
            word_vectors = normalize_rows(word_vectors)
        if len(words) == len(terms):
            return word_vectors, word_rows, has_word_vector
        matrix = np.empty((len(terms), self.dim), np.float32)
        rows, has_vector = np.full(len(terms), -1), np.ones(len(terms), bool)
        matrix[key_indices], rows[key_indices], has_vector[key_indices] = word_vectors, word_rows, has_word_vector
        for index in sorted(set(range(len(terms))).difference(key_indices)):
            if not isinstance(term := terms[index], np.ndarray) or term.dtype.kind not in "fiu":
                expected = "a word, an item id or a numeric NumPy vector"
                raise InvalidArgumentError.from_value("A query term", expected, term)
            if term.shape != (self.dim,) or not np.isfinite(term).all():
                raise InvalidArgumentError(
                    f"A query vector must have {self.dim} finite values; its shape is {term.shape}."
                )
            matrix[index] = term
        return matrix, rows, has_vector

    def _select_searched_rows(
        self, restrict_vocab: int | None, candidates: Keys | None, clip_start: int = 0, clip_end: int | None = None
    ) -> range | Int64Array:
        """The rows to search, ascending. As in gensim, a bound of 0 is no bound, and `restrict_vocab` overrides."""
        start, stop, restricted_stop = (
            0 if value is None else validate_integer(name, value, 0)
            for name, value in {
                "clip_start": clip_start,
                "clip_end": clip_end,
                "restrict_vocab": restrict_vocab,
            }.items()
        )
        rows = range(len(self))[slice(restricted_stop) if restricted_stop else slice(start, stop or None)]
        if candidates is None:
            return rows
        candidate_rows = np.unique(self.find_rows(list_keys("candidates", candidates)))
        return candidate_rows[_locate_rows(rows, candidate_rows) >= 0]

    def _compute_cosines(self, queries: Float32Array, rows: range | Int64Array) -> Float32Array:
        """The inner product of each of `queries` with the unit vector of each of `rows`, as queries × rows."""
        source = _take_rows(self.row_source, rows)
        if isinstance(source, LazyMatrix):
            return np.hstack(
                [compute_cosines(queries, block, compute_norms(block)) for _, block in iter_blocks(source)]
            )
        if isinstance(rows, range) and not isinstance(self.row_source, LazyMatrix):
            return compute_cosines(queries, source, self.norms[rows.start : rows.stop])
        return compute_cosines(queries, source, compute_norms(source))

    def _rank_rows(
        self, scores: Float32Array, rows: range | Int64Array, query_rows: Int64Array, topn: int | None
    ) -> Neighbors | Float32Array:
        """The best `topn` of `rows` by their `scores`, without `query_rows`; or `scores` if `topn` is None."""
        if topn is None:
            if not isinstance(rows, range):
                raise InvalidArgumentError("topn=None cannot be combined with candidates. Use distances(word, words).")
            return scores
        indices = select_top_k(scores, _locate_rows(rows, query_rows), validate_integer("topn", topn))
        return self._pair_keys_with_scores(_restore_rows(rows, indices), scores[indices])

    def similarity(self, first: Term, second: Term) -> float:
        """The cosine of two terms; 0 if either is a zero vector.

        Args:
            first: A word, item id or vector.
            second: A word, item id or vector.
        """
        if isinstance(first, KEY_TYPES) and isinstance(second, KEY_TYPES):
            return compute_cosine(self[first], self[second])
        return compute_cosine(*self._resolve_terms([first, second], normalize=False)[0])

    @overload
    def most_similar(
        self, positive: Terms = ..., negative: Terms = ..., topn: int = ..., *bounds: int | None, **options: Any
    ) -> Neighbors: ...
    @overload
    def most_similar(
        self, positive: Terms = ..., negative: Terms = ..., *, topn: None, **options: Any
    ) -> Float32Array: ...
    def most_similar(  # type: ignore[misc]
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        indexer: None = None,
        *,
        candidates: Keys | None = None,
    ) -> Neighbors | Float32Array:
        """The words nearest to the sum of `positive` minus the sum of `negative`, with their cosines.

        Query words are normalized to unit length, and are excluded from the result.

        Args:
            positive: A word, a vector, or a list of these or of (term, weight) pairs.
            negative: The terms to subtract, in the same forms. An explicit weight is used as it is.
            topn: The number of results. With None, the result is an array of the cosines of all searched rows.
            clip_start: The first row to search.
            clip_end: The row after the last one to search.
            restrict_vocab: Search only this many first rows. It overrides `clip_start` and `clip_end`.
            indexer: gensim's approximate index, which is not supported.
            candidates: The only words to return; by default all. Unknown ones are skipped.
        """
        if indexer is not None:
            raise InvalidArgumentError("indexer is not supported. Use sparkvec.neighbors(model, approximate=True).")
        pairs = [*_list_weighted_terms("positive", positive, 1), *_list_weighted_terms("negative", negative, -1)]
        if not pairs:
            raise InvalidArgumentError("Pass at least one word or vector as positive or negative.")
        terms, weights = zip(*pairs, strict=True)
        vectors, query_rows, _ = self._resolve_terms(terms)
        rows = self._select_searched_rows(restrict_vocab, candidates, clip_start, clip_end)
        [cosines] = self._compute_cosines(normalize_rows(np.array([weights], np.float32) @ vectors), rows)
        return self._rank_rows(cosines, rows, query_rows, topn)

    def most_similar_cosmul(
        self,
        positive: Term | Iterable[Term] | None = None,
        negative: Term | Iterable[Term] | None = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
        *,
        candidates: Keys | None = None,
    ) -> Neighbors | Float32Array:
        """Like `most_similar`, by 3CosMul: the product of (1 + cosine) / 2 over `positive`, over that of `negative`.

        Args:
            positive: A word or a vector, or a list of at least one.
            negative: The terms of the denominator, in the same forms.
            topn: The number of results. With None, the result is an array of the scores of all searched rows.
            restrict_vocab: Search only this many first rows.
            candidates: The only words to return; by default all. Unknown ones are skipped.
        """
        if not (positive_terms := list_terms("positive", positive)):
            raise InvalidArgumentError.from_value("positive", "at least one word or vector", positive)
        vectors, query_rows, _ = self._resolve_terms([*positive_terms, *list_terms("negative", negative)])
        rows = self._select_searched_rows(restrict_vocab, candidates)
        numerators, denominators = np.split((1 + self._compute_cosines(vectors, rows)) / 2, [len(positive_terms)])
        scores = np.asarray(numerators.prod(axis=0) / (denominators.prod(axis=0) + COSMUL_EPSILON), np.float32)
        return self._rank_rows(scores, rows, query_rows, topn)

    def most_similar_batch(
        self,
        queries: Iterable[Term],
        topn: int = 10,
        *,
        restrict_vocab: int | None = None,
        candidates: Keys | None = None,
    ) -> list[Neighbors]:
        """The result of `most_similar` for each of `queries`, from matrix products.

        Args:
            queries: Words, item ids or vectors, or a matrix with a row for each query.
            topn: The number of results for each query.
            restrict_vocab: Search only this many first rows.
            candidates: The only words to return; by default all. Unknown ones are skipped.
        """
        is_id_array = isinstance(queries, np.ndarray) and queries.dtype.kind in "iu"
        vectors, query_rows, _ = self._resolve_terms((list_keys if is_id_array else list_terms)("queries", queries))
        rows = self._select_searched_rows(restrict_vocab, candidates)
        if (k := min(validate_integer("topn", topn), len(rows))) < 1:
            return [[] for _ in vectors]
        source, scorer = _take_rows(self.row_source, rows), build_inner_product_scorer(normalize_rows(vectors))
        is_whole_model = len(rows) == len(self)  # whose unit vectors are cached
        unit = (
            self.unit_row_source
            if is_whole_model
            else derive_matrix(source, lambda block: normalize_rows(source[block]))
        )
        indices, scores = search_top_k(unit, scorer, _locate_rows(rows, query_rows)[:, None], k)
        results = self._pair_keys_with_scores(_restore_rows(rows, indices), scores)
        stops = np.cumsum((indices >= 0).sum(axis=1)).tolist()
        return [results[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def analogy(self, a: Term, b: Term, c: Term, topn: int = 10) -> Neighbors:
        """Solve "a is to b as c is to ?": the words nearest to b − a + c, with their cosines.

        Args:
            a: The first term of the known pair.
            b: The second term of the known pair.
            c: The first term of the pair to complete.
            topn: The number of results.
        """
        return self.most_similar([b, c], [a], topn)
