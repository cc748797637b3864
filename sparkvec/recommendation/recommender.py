"""Next-item recommendations for histories of items."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_keys, to_numpy, to_scalar
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.recommendation.scoring import ScoringMatrices, build_scoring_matrices
from sparkvec.search.approximate import SearchIndex, build_approximate_index, select_recall_sample
from sparkvec.search.arguments import list_keys
from sparkvec.search.exact import SearchResult
from sparkvec.search.key_variants import KeyVariants, parse_id
from sparkvec.search.lazy_matrix import RowSource, select_rows
from sparkvec.search.row_lists import RowLists
lazy from sparkvec.corpus.tokenizer import Tokenizer

if TYPE_CHECKING:
    from sparkvec.vectors.key_lookup import Keys
    from sparkvec.vectors.model import Vectors

MAX_HISTORY_LENGTH = 50  # Older items are still excluded from the results, but do not affect the scores.
RECENCY_EXPONENT = 1.25  # The n-th most recent item has the weight n ** −RECENCY_EXPONENT.

# Each entry also holds the matrix and the counts that it was computed from, since either can be assigned.
_matrices_by_model: WeakKeyDictionary[Vectors, tuple[RowSource, Int64Array | None, ScoringMatrices]] = (
    WeakKeyDictionary()
)


def _find_exact_rows(keys: pa.Array, items: pa.Array) -> Int64Array:
    """The index in `keys` of each of `items`, or −1. An integer matches its decimal string."""
    if pa.types.is_integer(keys.type) and pa.types.is_signed_integer(items.type):
        items = items.cast(pa.int64())
    else:
        keys = keys.cast(pa.large_string())
        items = items.cast(pa.large_string())
    return to_numpy(pc.index_in(items, value_set=keys).fill_null(to_scalar(np.int32(-1)))).astype(np.int64)


def _find_rows(keys: pa.Array, items: pa.Array) -> Int64Array:
    """The index in `keys` of each of `items` by exact match, else by another spelling, else −1."""
    rows = _find_exact_rows(keys, items)
    if len(unknown_indices := np.flatnonzero(rows < 0)):
        unknown_items = items.take(to_arrow(unknown_indices)).dictionary_encode(null_encoding="encode")
        variant_rows = KeyVariants(keys, parses_text_ids=True).find_rows(
            unknown_items.dictionary.to_pylist(), lambda spellings: _find_exact_rows(keys, to_keys(spellings))
        )
        rows[unknown_indices] = variant_rows[to_numpy(unknown_items.indices)]
    return rows


def find_item_rows(vectors: Vectors, items: list[Any]) -> Int64Array:
    """Like `vectors.find_rows`, but text such as "007" is an id in a model of words too."""
    rows = vectors.find_rows(items)
    unknown_indices = (rows < 0).nonzero()[0].tolist()
    if id_by_index := {index: item_id for index in unknown_indices if (item_id := parse_id(items[index])) is not None}:
        rows[list(id_by_index)] = vectors.find_rows(list(id_by_index.values()))
    return rows


def _find_known_rows(vectors: Vectors, name: str, items: Keys) -> Int64Array:
    rows = find_item_rows(vectors, list_keys(name, items))
    return rows[rows >= 0]


def _get_scoring_matrices(vectors: Vectors) -> ScoringMatrices:
    source, counts, matrices = _matrices_by_model.get(vectors, (None, None, None))
    if matrices is None or source is not vectors.row_source or counts is not vectors.counts:
        matrices = build_scoring_matrices(vectors)
        _matrices_by_model[vectors] = (vectors.row_source, vectors.counts, matrices)
    return matrices


@dataclass(frozen=True)
class Recommender:
    """Scores many histories at once. It is picklable, and needs only NumPy and Arrow unless it is approximate."""

    keys: pa.Array
    tokenizer_settings: dict[str, Any]
    history_matrix: RowSource
    candidate_rows: Int64Array  # ascending; row i of `index.matrix` belongs to `keys[candidate_rows[i]]`
    index: SearchIndex

    @classmethod
    def from_vectors(cls, vectors: Vectors, candidates: Keys | None = None) -> Self:
        """Build a recommender that searches exactly.

        Args:
            vectors: The model.
            candidates: The only items to recommend; by default all. Unknown ones are skipped.
        """
        history_matrix, item_matrix = _get_scoring_matrices(vectors)
        candidate_rows = np.arange(len(vectors))
        if candidates is not None:
            candidate_rows = np.unique(_find_known_rows(vectors, "candidates", candidates))
            item_matrix = select_rows(item_matrix, candidate_rows)
        settings = vectors.settings
        is_normalized = settings.get("lowercase") or settings.get("tokenizer", "whitespace") != "whitespace"
        tokenizer_settings = settings if is_normalized else {}
        return cls(vectors.keys, tokenizer_settings, history_matrix, candidate_rows, SearchIndex(item_matrix))

    def with_approximate_index(
        self, history_rows: RowLists | None = None, topn: int = 10, exclude_seen: bool = True
    ) -> Self:
        """Return a copy that searches a faiss index. Its `index.recall` is the measured recall.

        Args:
            history_rows: Typical histories, from `encode_histories`, to tune and measure on. By default, single items.
            topn: The number of results to tune for.
            exclude_seen: As it will be passed to `recommend_batch`.
        """
        if history_rows is None:
            history_rows = RowLists.from_matrix(select_recall_sample(len(self.keys))[:, None])
        else:
            history_rows = history_rows[select_recall_sample(len(history_rows))]
        queries, excluded_indices = self._build_search_inputs(history_rows, history_rows if exclude_seen else None)
        k = max(1, min(topn, len(self.candidate_rows)))
        index = build_approximate_index(np.asarray(self.index.matrix), queries, excluded_indices, k, whiten=True)
        return replace(self, index=index)

    def find_rows(self, items: pa.Array) -> Int64Array:
        """The row of each of `items` in some spelling, else as the model's tokenizer normalizes it, else −1."""
        rows = _find_rows(self.keys, items)
        if self.tokenizer_settings and len(unknown := np.flatnonzero(rows < 0)):
            unknown_items = items.take(to_arrow(unknown)).cast(pa.large_string())
            single_item_lists = pa.LargeListArray.from_arrays(to_arrow(np.arange(len(unknown) + 1)), unknown_items)
            words, word_indices, offsets = Tokenizer.from_settings(self.tokenizer_settings)(single_item_lists)
            is_one_word = np.diff(offsets) == 1
            rows[unknown[is_one_word]] = _find_rows(self.keys, words)[word_indices[offsets[:-1][is_one_word]]]
        return rows

    def encode_histories(self, histories: pa.Array | pa.ChunkedArray) -> RowLists:
        """The rows of the known items of each list in `histories`. A null list is empty."""
        if isinstance(histories, pa.ChunkedArray):
            histories = histories.combine_chunks()
        item_type: Any = getattr(histories.type, "value_type", None)
        is_list = item_type is not None and not pa.types.is_dictionary(histories.type)
        if not is_list or pa.types.is_floating(item_type) or item_type.num_fields:
            raise SparkvecError(f"histories must be lists of strings or integers, not {histories.type}.")
        lengths = to_numpy(pc.list_value_length(histories).cast(pa.int64()).fill_null(to_scalar(np.int64(0))))
        history_rows = RowLists.from_lengths(lengths, self.find_rows(histories.flatten()))
        return history_rows.filter_rows(history_rows.rows >= 0)

    def build_queries(self, history_rows: RowLists) -> Float32Array:
        """The recency-weighted mean of each history, then a 1 for the bias. An empty one ranks by the bias alone."""
        lengths = np.minimum(history_rows.lengths, MAX_HISTORY_LENGTH)
        weights = np.arange(1, MAX_HISTORY_LENGTH + 1, dtype=np.float32) ** -RECENCY_EXPONENT
        queries = np.zeros((len(lengths), self.history_matrix.shape[1] + 1), np.float32)
        for age in range(lengths.max(initial=0)):
            selected = np.flatnonzero(lengths > age)
            rows = history_rows.rows[history_rows.offsets[selected + 1] - 1 - age]
            queries[selected, :-1] += weights[age] * self.history_matrix[rows]
        queries /= np.cumsum(weights)[np.maximum(lengths - 1, 0), None]
        queries[:, -1] = 1
        return queries

    def _build_search_inputs(
        self, history_rows: RowLists, excluded_rows: RowLists | None
    ) -> tuple[Float32Array, RowLists]:
        """The queries, and `excluded_rows` as indices into `candidate_rows`."""
        if excluded_rows is None:
            excluded_rows = RowLists.from_matrix(np.empty((len(history_rows), 0), np.int64))
        indices = np.searchsorted(self.candidate_rows, excluded_rows.rows)
        is_candidate = np.searchsorted(self.candidate_rows, excluded_rows.rows, "right") > indices
        return self.build_queries(history_rows), RowLists(excluded_rows.offsets, indices).filter_rows(is_candidate)

    def recommend_rows(self, history_rows: RowLists, topn: int, excluded_rows: RowLists | None) -> SearchResult:
        """The best `topn` rows, or as many as there are candidates, for each history. Row −1 pads them.

        Args:
            history_rows: The rows of each history, oldest first.
            topn: The number of results.
            excluded_rows: For each history, the rows not to recommend.
        """
        k = min(topn, len(self.candidate_rows))
        if k < 1:
            return np.empty((len(history_rows), 0), np.int64), np.empty((len(history_rows), 0), np.float32)
        indices, scores = self.index.search_top_k(*self._build_search_inputs(history_rows, excluded_rows), k)
        return np.where(indices < 0, -1, self.candidate_rows[indices]), scores

    def recommend_batch(
        self, histories: pa.Array | pa.ChunkedArray, topn: int = 10, exclude_seen: bool = True
    ) -> pa.Array:
        """Recommend items for each history. Returns a list of structs `item`, `score` for each, best first.

        Args:
            histories: Arrow lists of strings or integers, oldest item first. Unknown items are skipped.
            topn: The maximum number of results for each history.
            exclude_seen: Leave each history's own items out of its results.
        """
        history_rows = self.encode_histories(histories)
        rows, scores = self.recommend_rows(history_rows, topn, history_rows if exclude_seen else None)
        is_result = rows >= 0
        items = self.keys.take(to_arrow(rows[is_result]))
        results = pa.StructArray.from_arrays([items, to_arrow(scores[is_result])], ["item", "score"])
        offsets = np.cumulative_sum(is_result.sum(axis=1), dtype=np.int32, include_initial=True)
        return pa.ListArray.from_arrays(to_arrow(offsets), results)


def recommend(
    vectors: Vectors, history: Keys, topn: int, exclude: Keys | None, candidates: Keys | None, exclude_seen: bool
) -> SearchResult:
    """The rows and scores for `Vectors.recommend`, which documents the arguments."""
    history_rows = _find_known_rows(vectors, "history", history)
    excluded_rows = _find_known_rows(vectors, "exclude", () if exclude is None else exclude)
    if exclude_seen:
        excluded_rows = np.append(excluded_rows, history_rows)
    rows, scores = Recommender.from_vectors(vectors, candidates).recommend_rows(
        RowLists.from_matrix(history_rows[None]), topn, RowLists.from_matrix(excluded_rows[None])
    )
    return rows[rows >= 0], scores[rows >= 0]
