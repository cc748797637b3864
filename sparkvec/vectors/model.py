"""`Vectors`: a vocabulary with a vector for each word.

This module is the public surface. The work is done by parts, none of which uses the private state of `Vectors`:

- `RowStore` holds the matrix, in memory or in a run's files.
- `KeyLookup` finds keys by exact match, and `WordLookup` adds the model's tokenizer and subwords.
- `SimilaritySearch` ranks rows by cosine.
- `text_embedding` tokenizes and pools texts.
- `sparkvec.recommendation` ranks items for a history.

No part keeps a reference to its `Vectors`, since a reference cycle would delay freeing the matrix.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self, overload
lazy import zlib

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_keys, to_lists
from sparkvec.numerics.layout import BoolArray, Float32Array, Int64Array
from sparkvec.run_directory.training_corpus import TrainingCorpus
from sparkvec.search import arguments
from sparkvec.search.analogy_search import COSMUL_EPSILON
from sparkvec.search.arguments import KEY_TYPES, InvalidArgumentError, list_keys, list_terms, validate_integer
from sparkvec.search.exact import compute_cosine, compute_cosines, compute_norms, normalize_rows
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource, iter_chunks, select_rows
from sparkvec.vectors.gensim_advice import ADVICE_BY_GENSIM_NAMES
from sparkvec.vectors.io.parquet_columns import build_key_columns
from sparkvec.vectors.key_lookup import Key, KeyLookup, Keys, Neighbors
from sparkvec.vectors.row_store import RowStore, freeze_array, to_read_only
from sparkvec.vectors.similarity import SimilaritySearch
from sparkvec.vectors.subwords import SubwordTable
from sparkvec.vectors.unknown_words import create_unknown_word_error
from sparkvec.vectors.word_lookup import WordLookup
lazy from sparkvec.recommendation import recommender
lazy from sparkvec.vectors import text_embedding

type Deferred[T] = T | Callable[[], T | None] | None
type Term = Key | NDArray[Any]
type Terms = Term | Iterable[Term | tuple[Term, float]] | None

TOKENIZER_SETTINGS = ("tokenizer", "lowercase", "language")

# The names of the constructor's arguments in a pickle, in order.
_PICKLED_ARGUMENTS = ("keys", "matrix", "counts", "settings", "_subwords", "_output_vectors", "_phrases")

log = logging.getLogger(__name__)


def _to_reader[T](value: Deferred[T]) -> Callable[[], T | None]:
    """A function that returns `value`. If `value` is a function, it is called on first use only."""
    return cache(value) if callable(value) else lambda: value


class Vectors:
    """Word or item vectors. Row i of `matrix` is the vector of `keys[i]`.

    Args:
        keys: The words, or integer item ids.
        matrix: One row for each key. It is stored as read-only float32, in a copy if the array is writable.
        counts: Each key's count in the corpus, if known.
        settings: The training settings. Those of the tokenizer are applied to query words.
        subwords: The n-gram table for words outside the vocabulary, or a function that reads it on first use.
        output_vectors: The model's output vectors, or a function that reads them on first use.
        phrases: The table of word pairs that were joined in training, or a function that reads it on first use.
    """

    def __init__(
        self,
        keys: pa.Array | Sequence[Key] | Callable[[], pa.Array],
        matrix: ArrayLike | LazyMatrix,
        counts: Deferred[ArrayLike] = None,
        settings: Mapping[str, Any] | None = None,
        subwords: Deferred[SubwordTable] = None,
        output_vectors: Deferred[Self] = None,
        phrases: Deferred[pa.Table] = None,
    ) -> None:
        # With a `LazyMatrix`, `keys` and `counts` may be functions that read them on first use.
        try:
            if callable(keys):
                self._read_keys = keys
            else:
                self.keys = keys if isinstance(keys, pa.Array) else to_keys(list(keys))
            if callable(counts):
                self._read_counts = counts
            else:
                self.counts = None if counts is None else to_read_only(counts, np.int64)
            self._row_store = RowStore(matrix if isinstance(matrix, LazyMatrix) else to_read_only(matrix, np.float32))
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise SparkvecError(
                f"keys must be all strings or all 64-bit integers, and matrix and counts numeric arrays: {error}"
            ) from None
        self.settings = dict(settings or {})
        self.training_corpora: list[TrainingCorpus] = []  # `evaluate` rejects a holdout whose targets they include
        self._read_subwords = _to_reader(subwords)
        self._read_output_vectors = _to_reader(output_vectors)
        self._read_phrases = _to_reader(phrases)
        if not callable(keys) and (len(shape := self.row_source.shape) != 2 or shape[0] != len(self.keys)):
            raise SparkvecError(
                f"matrix must have one row for each of the {len(self.keys):,} keys; its shape is {shape}."
            )

    @cached_property
    def keys(self) -> pa.Array:
        """The words or item ids, as an Arrow array."""
        return self._read_keys()

    @cached_property
    def counts(self) -> Int64Array | None:
        """Each key's count in the corpus, or None if the source has no counts."""
        counts = self._read_counts()
        return None if counts is None else to_read_only(counts, np.int64)

    @property
    def matrix(self) -> Float32Array:
        """All vectors, read-only. A large model reads them now, and answers later queries from memory."""
        return self._row_store.load_matrix()

    @matrix.setter
    def matrix(self, matrix: Float32Array) -> None:
        self._row_store = RowStore(Vectors(self.keys, matrix).matrix)
        vars(self).pop("_word_lookup", None)

    @property
    def row_source(self) -> RowSource:
        """`matrix` if it is in memory, else a `LazyMatrix` that reads its rows on demand."""
        return self._row_store.source

    @property
    def unit_row_source(self) -> RowSource:
        """Like `row_source`, for `unit`."""
        return self._row_store.unit_source

    @cached_property
    def words(self) -> list[Any]:
        """The keys as strings, or as ints if they are item ids."""
        return self._key_lookup.words

    @property
    def unit(self) -> Float32Array:
        """The vectors, normalized to unit length."""
        return self._row_store.unit

    @property
    def norms(self) -> Float32Array:
        """The length of each vector."""
        return self._row_store.norms

    @property
    def dim(self) -> int:
        """The number of values in each vector."""
        return int(self.row_source.shape[1])

    @property
    def subwords(self) -> SubwordTable | None:
        """The n-gram table of a subword model, else None. A run's table is read on first use."""
        return self._read_subwords()

    @cached_property
    def output_vectors(self) -> Self | None:
        """The output vectors of a run that kept them, for the same keys, else None. They are read on first use."""
        output_vectors = self._read_output_vectors()
        return None if output_vectors is None else output_vectors.head(len(self))

    @property
    def phrases(self) -> pa.Table | None:
        """The word pairs that a run with `phrases` joined, with `pass`, `left`, `right`, `count` and `score`."""
        return self._read_phrases()

    @cached_property
    def _key_lookup(self) -> KeyLookup:
        return KeyLookup(self.keys, vars(self).get("words"))

    @cached_property
    def _word_lookup(self) -> WordLookup:
        return WordLookup(self._key_lookup, self._row_store, self.settings, self._read_subwords, self._read_phrases)

    def __len__(self) -> int:
        return len(self.row_source)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.words)

    def __contains__(self, word: Key) -> bool:
        """Whether `word` is in the vocabulary. A subword model has vectors for other words too."""
        return self._word_lookup.find_row(word) is not None

    def __getitem__(self, words: Key | Iterable[Key]) -> Float32Array:
        """The vector of one word, or a matrix with a row for each of several. Raises `KeyError` if one has none."""
        if not isinstance(words, str) and isinstance(words, Iterable):
            return self._word_lookup.resolve_words(list_keys("words", words)).matrix
        row = self._word_lookup.find_row(words)
        vector: Float32Array = self[[words]][0] if row is None else self._row_store.source[row : row + 1][0].copy()
        return vector

    def __repr__(self) -> str:
        progress = self.settings.get("checkpoint_progress")
        checkpoint = "" if progress is None else f", from a checkpoint at {progress:.0%}"
        return f"<Vectors: {len(self):,} words, dim {self.dim}{checkpoint}>"

    def __getstate__(self) -> dict[str, Any]:
        # A pickle must not depend on the files of a run, so it holds the values that they would supply.
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        state |= {"keys": self.keys, "matrix": np.asarray(self.row_source), "counts": self.counts}
        return state | {"_subwords": self.subwords, "_output_vectors": self.output_vectors, "_phrases": self.phrases}

    def __setstate__(self, state: dict[str, Any]) -> None:
        freeze_array(state["matrix"])
        Vectors.__init__(self, *map(state.pop, _PICKLED_ARGUMENTS))
        vars(self).update(state)

    # Rows and lookups

    def read_rows(self, row_indices: ArrayLike) -> Float32Array:
        """A new array of the vectors at `row_indices`. A large model reads only those rows.

        Args:
            row_indices: Integers from 0 to `len(self) - 1`, in any order. They may repeat.
        """
        try:
            rows = np.asarray(row_indices)
        except ValueError:  # `row_indices` is a ragged list.
            rows = np.empty((0, 0))
        if rows.ndim != 1 or (len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(self))):
            expected = f"a list of integers from 0 to {len(self) - 1:,}"
            raise InvalidArgumentError.from_value("row_indices", expected, row_indices)
        return self.row_source[rows.astype(np.int64, copy=False)]

    def iter_blocks(self) -> Iterator[tuple[int, Float32Array]]:
        """Yield all vectors in order, about 4 MB at a time: the index of a block's first row, and the block."""
        return iter_chunks(self.row_source)

    def checksum(self) -> str:
        """The CRC-32 of `matrix`, as 8 hexadecimal digits."""
        checksum = 0
        for _, chunk in self.iter_blocks():
            checksum = zlib.crc32(np.ascontiguousarray(chunk).data, checksum)
        return f"{checksum:08x}"

    def head(self, top: int | None) -> Self:
        """The first words, which in a trained model are the most frequent. The subword table is kept.

        Args:
            top: The number of words to keep, or None for all.
        """
        if top is None or validate_integer("top", top, 0) >= len(self):
            return self
        parts = (self.settings, self._read_subwords, self._read_output_vectors, self._read_phrases)

        def get_counts() -> Int64Array | None:
            return None if self.counts is None else self.counts[:top]

        if isinstance(source := self.row_source, LazyMatrix):
            head = type(self)(
                lambda: self.keys[:top], freeze_array(select_rows(source, range(top))), get_counts, *parts
            )
        else:
            head = type(self)(self.keys[:top], source[:top], get_counts(), *parts)
        head.training_corpora = self.training_corpora
        return head

    def find(self, word: Key) -> int | None:
        """The row of a word, or None if it is not in the vocabulary.

        Args:
            word: A word or item id. Without an exact match, it is normalized as by the model's tokenizer.
        """
        return self._word_lookup.find_row(word)

    def find_rows(self, words: Iterable[Key]) -> Int64Array:
        """Like `find`, for many words at once. The row of a word outside the vocabulary is −1.

        Args:
            words: Words or item ids.
        """
        return self._word_lookup.find_rows(list_keys("words", words))

    def index(self, word: Key) -> int:
        """Like `find`, but a word outside the vocabulary raises a `KeyError` that suggests close matches.

        Args:
            word: A word or item id.
        """
        row = self._word_lookup.find_row(word)
        if row is None:
            raise create_unknown_word_error(word, self.keys)
        return row

    def get_vectors(self, words: Iterable[Key]) -> tuple[Float32Array, BoolArray]:
        """Look up many words at once. A subword model computes the vectors of those outside its vocabulary.

        Args:
            words: Words or item ids.

        Returns:
            A matrix with a row for each word, and a mask of the words that have a vector. Other rows are zeros.
        """
        matrix, _, has_vector = self._word_lookup.resolve_words(list_keys("words", words), allow_unknown=True)
        return matrix, has_vector

    # Similarity

    def similarity(
        self, w1: Term | None = None, w2: Term | None = None, *, first: Term | None = None, second: Term | None = None
    ) -> float:
        """The cosine of two terms; 0 if either is a zero vector.

        Args:
            w1: A word, item id or vector.
            w2: A word, item id or vector.
            first: An alias of `w1`.
            second: An alias of `w2`.
        """
        if isinstance(w1, KEY_TYPES) and isinstance(w2, KEY_TYPES):
            return compute_cosine(self[w1], self[w2])
        terms = [first if w1 is None else w1, second if w2 is None else w2]
        return compute_cosine(*self._word_lookup.resolve_terms(terms, normalize=False).matrix)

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
        pairs = arguments.list_weighted_terms("positive", positive, 1)
        pairs += arguments.list_weighted_terms("negative", negative, -1)
        if not pairs:
            raise InvalidArgumentError("Pass at least one word or vector as positive or negative.")
        terms, weights = zip(*pairs, strict=True)
        vectors, query_rows, _ = self._word_lookup.resolve_terms(terms)
        search = SimilaritySearch(self._word_lookup, restrict_vocab, candidates, clip_start, clip_end)
        [cosines] = search.compute_cosines(normalize_rows(np.array([weights], np.float32) @ vectors))
        return search.rank_rows(cosines, query_rows, topn)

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
        vectors, query_rows, _ = self._word_lookup.resolve_terms([*positive_terms, *list_terms("negative", negative)])
        search = SimilaritySearch(self._word_lookup, restrict_vocab, candidates)
        numerators, denominators = np.split((1 + search.compute_cosines(vectors)) / 2, [len(positive_terms)])
        scores = np.asarray(numerators.prod(axis=0) / (denominators.prod(axis=0) + COSMUL_EPSILON), np.float32)
        return search.rank_rows(scores, query_rows, topn)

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
        vectors, query_rows, _ = self._word_lookup.resolve_terms(arguments.list_ids_or_terms("queries", queries))
        return SimilaritySearch(self._word_lookup, restrict_vocab, candidates).search_batch(vectors, query_rows, topn)

    def analogy(self, a: Term, b: Term, c: Term, topn: int = 10) -> Neighbors:
        """Solve "a is to b as c is to ?": the words nearest to b − a + c, with their cosines.

        Args:
            a: The first term of the known pair.
            b: The second term of the known pair.
            c: The first term of the pair to complete.
            topn: The number of results.
        """
        return self.most_similar([b, c], [a], topn)

    # Recommendations, texts and tables

    def recommend(
        self,
        history: Key | Iterable[Key],
        topn: int = 10,
        exclude: Key | Iterable[Key] | None = None,
        candidates: Iterable[Key] | None = None,
        exclude_seen: bool = True,
    ) -> list[tuple[Key, float]]:
        """The items most likely to follow `history`, with their scores, best first.

        Args:
            history: Items, oldest first. Unknown items are skipped; if none is known, the result is the most popular.
            topn: The maximum number of results.
            exclude: Further items not to recommend.
            candidates: The only items to recommend; by default all.
            exclude_seen: Exclude the items of `history` from the result.
        """
        topn = validate_integer("topn", topn)
        rows, scores = recommender.recommend(self, history, topn, exclude, candidates, exclude_seen)
        return self._key_lookup.pair_keys(rows, scores)

    def embed_texts(self, texts: Any, normalize: bool = False, *, column: str | None = None) -> Float32Array:
        """The mean of the word vectors of each text, as `sparkvec.ml`'s `transform` computes it.

        Texts pass through the model's tokenizer and phrases. A word outside the vocabulary gets its vector from the
        subwords, or is skipped. A text that is null or has no word with a vector gives zeros.

        Args:
            texts: Strings, or lists of tokens or item ids: any iterable, or a pandas, Polars, Arrow or Spark column
                or table. A single string gives one vector instead of a matrix.
            normalize: Normalize each result to unit length.
            column: A table's column of texts. By default its only column of arrays, else of text.
        """
        if isinstance(texts, str):
            return np.asarray(self.embed_texts([texts], normalize)[0])
        means = text_embedding.embed_texts(self, texts, column)
        return normalize_rows(means) if normalize else means

    def to_arrow(self) -> pa.Table:
        """A table with the columns of a run's `vectors/` directory: `id`, `word`, `count` and `vector`."""
        chunks = [to_lists(chunk) for _, chunk in self.iter_blocks()]
        columns = build_key_columns(0, self.keys, self.counts)
        return pa.table(columns | {"vector": pa.chunked_array(chunks, pa.list_(pa.float32()))})

    def to_pandas(self) -> Any:
        """`to_arrow` as a pandas DataFrame. Each `vector` is a NumPy array."""
        return self.to_arrow().to_pandas()

    def to_spark(self, spark: Any) -> Any:
        """`to_arrow` as a Spark DataFrame. It passes through the driver, so read a large run's `vectors/` instead.

        Args:
            spark: A `SparkSession`.
        """
        if not hasattr(spark, "createDataFrame"):
            raise InvalidArgumentError.from_value("spark", "a SparkSession", spark)
        return spark.createDataFrame(self.to_arrow())

    # The members of gensim's `KeyedVectors`, with its names and results, so that its scripts run unchanged

    if not TYPE_CHECKING:  # A type checker would accept every attribute.

        def __getattr__(self, name: str) -> Any:
            for names, advice in ADVICE_BY_GENSIM_NAMES.items():
                if name in names:
                    raise AttributeError(f"sparkvec.Vectors has no {name}: {advice}.")
            return object.__getattribute__(self, name)

    @property
    def wv(self) -> Self:
        """This object, since `sparkvec.train` returns the vectors themselves."""
        return self

    @property
    def vector_size(self) -> int:
        """The same as `dim`."""
        return self.dim

    @property
    def vectors(self) -> Float32Array:
        """The same as `matrix`."""
        return self.matrix

    @property
    def index_to_key(self) -> list[Any]:
        """The same as `words`."""
        return self.words

    @property
    def key_to_index(self) -> dict[Key, int]:
        """The row of each key. Unlike `index`, it does not normalize words. Do not modify it."""
        return self._key_lookup.get_dictionary()

    def get_normed_vectors(self) -> Float32Array:
        """The same as `unit`."""
        return self.unit

    def fill_norms(self, force: bool = False) -> None:
        """Compute `norms` now. `force` has no effect, since `matrix` is read-only and `norms` cannot be stale."""
        _ = self.norms

    def has_index_for(self, key: Key) -> bool:
        """The same as `key in vectors`."""
        return key in self

    def get_index(self, key: Key, default: int | None = None) -> int:
        """The row of `key`. Outside the vocabulary, the result is `default` if it is given, else a `KeyError`."""
        return self.index(key) if default is None or key in self else default

    def get_vector(self, key: Key, norm: bool = False) -> Float32Array:
        """The vector of `key`; with `norm`, at unit length."""
        return normalize_rows(self[key]) if norm else self[key]

    def get_vecattr(self, key: Key, attr: str) -> int:
        """The corpus count of `key`. `attr` must be "count", which is the only attribute that is stored."""
        if attr != "count":
            raise InvalidArgumentError.from_value("attr", "'count'", attr)
        if self.counts is None:
            raise InvalidArgumentError("attr is 'count', but the source of this model stores no counts.")
        return int(self.counts[self.index(key)])

    def get_mean_vector(
        self,
        keys: Term | Iterable[Term],
        weights: ArrayLike | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Float32Array:
        """The weighted mean of the vectors of `keys`; zeros if none has one. For many texts, use `embed_texts`.

        Args:
            keys: Words, item ids or vectors.
            weights: One for each key; by default all 1. The sum is divided by the sum of their absolute values.
            pre_normalize: Normalize each word's vector to unit length first. Raw vectors are used as they are.
            post_normalize: Normalize the result to unit length.
            ignore_missing: Skip a word that has no vector, instead of raising a `KeyError`.
        """
        terms = arguments.require_terms("keys", arguments.list_ids_or_terms("keys", keys))
        matrix, _, has_vector = self._word_lookup.resolve_terms(terms, pre_normalize, ignore_missing)
        used_weights = np.where(has_vector, arguments.convert_weights(weights, len(terms)), 0)
        mean: Float32Array = used_weights @ matrix / (np.abs(used_weights).sum() or np.float32(1))
        return normalize_rows(mean) if post_normalize else mean

    def n_similarity(self, ws1: Keys, ws2: Keys) -> float:
        """The cosine of the mean vectors of the lists of words `ws1` and `ws2`. Unknown words are skipped."""
        first = arguments.require_terms("ws1", list_keys("ws1", ws1))
        second = arguments.require_terms("ws2", list_keys("ws2", ws2))
        matrix = self._word_lookup.resolve_terms(first + second, normalize=False, allow_unknown=True).matrix
        return compute_cosine(matrix[: len(first)].sum(axis=0), matrix[len(first) :].sum(axis=0))

    def rank_by_centrality(self, words: Keys, use_norm: bool = True) -> list[tuple[float, Key]]:
        """Pairs of a score and a word, from the word nearest to the mean of `words` to the farthest.

        Args:
            words: Words or item ids. Those without a vector are skipped, with a warning.
            use_norm: Normalize the vectors to unit length, so that the scores are cosines.
        """
        terms = list_keys("words", words)
        matrix, _, has_vector = self._word_lookup.resolve_terms(terms, use_norm, allow_unknown=True)
        if not has_vector.any():
            raise InvalidArgumentError.from_value("words", "a list with at least one word that has a vector", terms)
        if not has_vector.all():
            log.warning("Skipped words that have no vector: %s", [terms[i] for i in np.flatnonzero(~has_vector)])
        scores = (matrix @ normalize_rows(matrix.sum(axis=0))).tolist()
        pairs = [(scores[index], terms[index]) for index in np.flatnonzero(has_vector).tolist()]
        return sorted(pairs, key=lambda pair: (pair[0], str(pair[1])), reverse=True)

    def doesnt_match(self, words: Keys) -> Key:
        """The one of `words` that is farthest from their mean. Those without a vector are skipped, with a warning."""
        return self.rank_by_centrality(words)[-1][1]

    def similar_by_key(self, key: Term, topn: int = 10, restrict_vocab: int | None = None) -> Neighbors:
        """The same as `most_similar([key], topn=topn, restrict_vocab=restrict_vocab)`."""
        return self.most_similar([key], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_word(self, word: Key, topn: int = 10, restrict_vocab: int | None = None) -> Neighbors:
        """`similar_by_key` of `word`."""
        return self.similar_by_key(word, topn, restrict_vocab)

    def similar_by_vector(self, vector: Float32Array, topn: int = 10, restrict_vocab: int | None = None) -> Neighbors:
        """`similar_by_key` of `vector`."""
        return self.similar_by_key(vector, topn, restrict_vocab)

    def distance(self, w1: Term, w2: Term) -> float:
        """1 minus the cosine of `w1` and `w2`."""
        return 1 - self.similarity(w1, w2)

    def distances(self, word_or_vector: Term, other_words: Keys = ()) -> Float32Array:
        """1 minus the cosine of `word_or_vector` with each of `other_words`, or with every row if there are none."""
        if other_words is None or not (terms := list_keys("other_words", other_words)):
            return 1 - self.most_similar([word_or_vector], topn=None)
        query = self._word_lookup.resolve_terms([word_or_vector], normalize=False).matrix
        matrix = self._word_lookup.resolve_terms(terms, normalize=False).matrix
        return np.asarray(1 - compute_cosines(normalize_rows(query), matrix, compute_norms(matrix))[0])

    def most_similar_to_given(self, key1: Term, keys_list: Keys) -> Key:
        """The one of `keys_list` that is nearest to `key1`."""
        keys: list[Key] = arguments.require_terms("keys_list", list_keys("keys_list", keys_list))
        return keys[self.distances(key1, keys).argmin()]

    def _find_closer_rows(self, key1: Key, key2: Key) -> Int64Array:
        distances = self.distances(key1)
        rows = np.flatnonzero(distances < distances[self.index(key2)])
        return np.asarray(rows[rows != self.index(key1)])

    def closer_than(self, key1: Key, key2: Key) -> list[Key]:
        """The words that are nearer to `key1` than `key2` is, in row order."""
        return self._key_lookup.get_keys(self._find_closer_rows(key1, key2))

    def rank(self, key1: Key, key2: Key) -> int:
        """The rank of `key2` among the neighbours of `key1`, from 1."""
        return len(self._find_closer_rows(key1, key2)) + 1

    def relative_cosine_similarity(self, wa: Key, wb: Key, topn: int = 10) -> float:
        """The cosine of `wa` and `wb`, over the sum of the cosines of the `topn` nearest neighbours of `wa`."""
        total = sum(cosine for _, cosine in self.similar_by_key(wa, validate_integer("topn", topn, 1)))
        if not total:
            raise InvalidArgumentError(f"The cosines of the topn={topn} neighbours of {wa!r} sum to 0.")
        return self.similarity(wa, wb) / total

    @staticmethod
    def cosine_similarities(vector_1: ArrayLike, vectors_all: ArrayLike) -> Float32Array:
        """The cosine of `vector_1` with each row of `vectors_all`."""
        try:
            vector = normalize_rows(np.asarray(vector_1, np.float32))
            return np.asarray(normalize_rows(np.asarray(vectors_all, np.float32)) @ vector)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"vectors_all must have rows of the size of vector_1: {error}") from None
