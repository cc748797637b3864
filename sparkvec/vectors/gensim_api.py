"""The members of gensim's `KeyedVectors` that are built on lookups and searches, with its names and results."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.arguments import InvalidArgumentError, list_keys, list_terms, validate_integer
from sparkvec.search.exact import compute_cosine, compute_cosines, compute_norms, normalize_rows
from sparkvec.vectors.key_lookup import Key
from sparkvec.vectors.similarity import Keys, Neighbors, SimilarityQueries, Term

_NEW_MODEL = "Vectors are read-only; build others with sparkvec.Vectors(keys, matrix)"
_ADVICE_BY_GENSIM_NAMES = frozendict(
    {
        (
            "save",
            "save_model",
            "save_word2vec_format",
        ): 'use sparkvec.export(vectors, out, "word2vec-text"), or another format',
        ("load", "load_word2vec_format"): "use sparkvec.load(path)",
        ("evaluate_word_analogies", "accuracy"): "use sparkvec.evaluate(vectors, analogies=path)",
        ("evaluate_word_pairs",): "use sparkvec.evaluate(vectors, pairs=path)",
        ("train", "build_vocab", "intersect_word2vec_format"): "use sparkvec.train(corpus, init=path)",
        ("vocab",): "use key_to_index and counts",
        ("index2word", "index2entity"): "use index_to_key",
        ("word_vec",): "use get_vector",
        ("get_dimension",): "use dim",
        ("get_word_vector",): "use vectors[word]",
        ("words_closer_than",): "use closer_than",
        ("syn0",): "use matrix",
        ("syn0norm", "vectors_norm", "init_sims", "unit_normalize_all"): "use unit, the vectors at unit length",
        ("syn1neg",): "use output_vectors, of a run trained with keep_output=True",
        ("vectors_ngrams", "vectors_vocab"): "use subwords, the n-gram table",
        ("predict_output_word",): "use recommend(history)",
        ("get_sentence_vector", "infer_vector"): "use embed_texts(texts), the mean of each text's word vectors",
        ("get_nearest_neighbors", "get_analogies"): "use most_similar",
        ("get_latest_training_loss",): "the run's metrics.json has the loss of each epoch",
        ("vectors_for_all",): "use sparkvec.Vectors(keys, vectors[keys])",
        ("add_vector", "add_vectors", "resize_vectors", "set_vecattr", "sort_by_descending_frequency"): _NEW_MODEL,
        ("wmdistance",): "sparkvec has no Word Mover's Distance; n_similarity compares two lists of words",
    }
)

log = logging.getLogger(__name__)


def _convert_weights(weights: ArrayLike | None, key_count: int) -> Float32Array:
    try:
        array = np.ones(key_count, np.float32) if weights is None else np.asarray(weights, np.float32)
        if array.shape == (key_count,) and np.isfinite(array).all():
            return array
    except TypeError, ValueError:
        pass
    raise InvalidArgumentError.from_value("weights", f"{key_count} finite numbers, one for each key", weights)


def _require_terms(name: str, terms: list[Any]) -> list[Any]:
    if not terms:
        raise InvalidArgumentError(f"{name} is empty. Pass at least one word.")
    return terms


class GensimMembers(SimilarityQueries):
    """The part of `Vectors` that lets a script for gensim's `KeyedVectors` run unchanged."""

    if not TYPE_CHECKING:  # a type checker would accept every attribute

        def __getattr__(self, name: str) -> Any:
            for names, advice in _ADVICE_BY_GENSIM_NAMES.items():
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
        """Compute `norms` now. With `force`, recompute them and `unit`, as is needed after `matrix` is modified."""
        for name in ("norms", "unit") if force else ():
            vars(self).pop(name, None)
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
        is_id_array = isinstance(keys, np.ndarray) and keys.dtype.kind in "iu"
        terms = _require_terms("keys", (list_keys if is_id_array else list_terms)("keys", keys))
        matrix, _, has_vector = self._resolve_terms(terms, pre_normalize, ignore_missing)
        used_weights = _convert_weights(weights, len(terms)) * has_vector
        mean: Float32Array = used_weights @ matrix / (np.abs(used_weights).sum() or np.float32(1))
        return normalize_rows(mean) if post_normalize else mean

    def n_similarity(self, ws1: Keys, ws2: Keys) -> float:
        """The cosine of the mean vectors of the lists of words `ws1` and `ws2`. Unknown words are skipped."""
        first, second = _require_terms("ws1", list_keys("ws1", ws1)), _require_terms("ws2", list_keys("ws2", ws2))
        matrix = self._resolve_terms(first + second, normalize=False, allow_unknown=True)[0]
        return compute_cosine(matrix[: len(first)].sum(axis=0), matrix[len(first) :].sum(axis=0))

    def rank_by_centrality(self, words: Keys, use_norm: bool = True) -> list[tuple[float, Key]]:
        """Pairs of a score and a word, from the word nearest to the mean of `words` to the farthest.

        Args:
            words: Words or item ids. Those without a vector are skipped, with a warning.
            use_norm: Normalize the vectors to unit length, so that the scores are cosines.
        """
        terms = list_keys("words", words)
        matrix, _, has_vector = self._resolve_terms(terms, use_norm, allow_unknown=True)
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
        query, matrix = (self._resolve_terms(part, normalize=False)[0] for part in ([word_or_vector], terms))
        return np.asarray(1 - compute_cosines(normalize_rows(query), matrix, compute_norms(matrix))[0])

    def most_similar_to_given(self, key1: Term, keys_list: Keys) -> Key:
        """The one of `keys_list` that is nearest to `key1`."""
        keys: list[Key] = _require_terms("keys_list", list_keys("keys_list", keys_list))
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
        if not (total := sum(cosine for _, cosine in self.similar_by_key(wa, validate_integer("topn", topn, 1)))):
            raise InvalidArgumentError(f"The cosines of the topn={topn} neighbours of {wa!r} sum to 0.")
        return self.similarity(wa, wb) / total

    @staticmethod
    def cosine_similarities(vector_1: ArrayLike, vectors_all: ArrayLike) -> Float32Array:
        """The cosine of `vector_1` with each row of `vectors_all`."""
        try:
            vector, matrix = (normalize_rows(np.asarray(array, np.float32)) for array in (vector_1, vectors_all))
            return np.asarray(matrix @ vector)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"vectors_all must have rows of the size of vector_1: {error}") from None
