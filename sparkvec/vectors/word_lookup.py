"""The rows and vectors of query words: by exact match, another spelling or the model's tokenizer, else from n-grams."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkvec.numerics.arrow_conversion import to_arrow, to_keys
from sparkvec.numerics.layout import BoolArray, Float32Array, Int64Array
from sparkvec.search.arguments import KEY_TYPES, InvalidArgumentError
from sparkvec.search.exact import normalize_rows
from sparkvec.search.key_variants import KeyVariants, has_item_keys
from sparkvec.vectors.key_lookup import Key, KeyLookup
from sparkvec.vectors.row_store import RowStore
from sparkvec.vectors.subwords import SubwordTable
from sparkvec.vectors.unknown_words import create_unknown_word_error
lazy from sparkvec.corpus.tokenizer import Tokenizer


class ResolvedTerms(NamedTuple):
    """Each array has one element or row for each term of a query."""

    matrix: Float32Array  # zeros for a term without a vector
    rows: Int64Array  # −1 for a term outside the vocabulary
    has_vector: BoolArray


@dataclass(eq=False)
class WordLookup:
    """Resolves query terms. It reads the subwords and the phrases only for a word that has no exact match."""

    key_lookup: KeyLookup
    row_store: RowStore
    settings: Mapping[str, Any]
    read_subwords: Callable[[], SubwordTable | None]
    read_phrases: Callable[[], pa.Table | None]

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """The model's tokenizer, or None if it cannot change a word."""
        changes_words = self.settings.get("lowercase") or self.settings.get("tokenizer", "whitespace") != "whitespace"
        if self.key_lookup.has_integer_keys or not (changes_words or self.read_phrases()):
            return None
        return Tokenizer.from_settings(self.settings, self.read_phrases())

    def _normalize_words(self, words: Sequence[Key]) -> list[str]:
        """Each word as the model's tokenizer writes it; unchanged if it does not stay a single token."""
        # Undecodable bytes in a command line arrive as lone surrogates, which have no UTF-8 form.
        strings = [str(word).encode(errors="replace").decode() for word in words]
        if not self._tokenizer:
            return strings
        sequences = to_keys(strings)
        # A model with phrases splits a query at spaces, so that "new york" finds the phrase new_york.
        if not self.read_phrases():
            sequences = pa.LargeListArray.from_arrays(to_arrow(np.arange(len(strings) + 1)), sequences)
        dictionary, token_ids, offsets = self._tokenizer(sequences)
        tokens = dictionary.to_pylist()
        indices = np.flatnonzero(np.diff(offsets) == 1)
        for index, token_id in zip(indices.tolist(), token_ids[offsets[indices]].tolist(), strict=True):
            strings[index] = tokens[token_id]
        return strings

    @cached_property
    def _variants(self) -> KeyVariants:
        return KeyVariants(self.key_lookup.keys, has_item_keys(self.key_lookup.keys, self.settings))

    def _find_spelled_rows(self, words: Sequence[Any]) -> Int64Array:
        """The row of each of `words` by exact match, else by another spelling, else −1."""
        rows = self.key_lookup.find_rows(words)
        if indices := (rows < 0).nonzero()[0].tolist():
            rows[indices] = self._variants.find_rows([words[index] for index in indices], self.key_lookup.find_rows)
        return rows

    def find_row(self, word: Key) -> int | None:
        """The row of `word`, or None."""
        row = self.key_lookup.find_row(word)
        if row is not None or (type(word) is int and self.key_lookup.has_integer_keys):
            return row
        spellings = self._variants.list_spellings(word)
        if isinstance(word, str) and self._tokenizer:
            normalized_word = self._normalize_words([word])[0]
            spellings += [normalized_word, *self._variants.list_spellings(normalized_word)]
        for spelling in spellings:
            if (row := self.key_lookup.find_row(spelling)) is not None:
                # Only `find_rows` detects an id that matches several keys.
                return row if len(spellings) == 1 else int(self.find_rows([word])[0])
        return None

    def find_rows(self, words: Sequence[Any]) -> Int64Array:
        """The row of each of `words`, or −1."""
        rows = self._find_spelled_rows(words)
        indices = [index for index in (rows < 0).nonzero()[0].tolist() if isinstance(words[index], str)]
        if indices and self._tokenizer:
            rows[indices] = self._find_spelled_rows(self._normalize_words([words[index] for index in indices]))
        return rows

    def resolve_words(self, words: Sequence[Any], allow_unknown: bool = False) -> ResolvedTerms:
        """Look up `words`. Without `allow_unknown`, a word that has no vector raises `UnknownWordError`."""
        source = self.row_store.source
        rows = self.find_rows(words)
        has_vector = rows >= 0
        if has_vector.all():
            return ResolvedTerms(source[rows], rows, has_vector)
        matrix = np.zeros((len(words), source.shape[1]), np.float32)
        matrix[has_vector] = source[rows[has_vector]]
        indices = [index for index in np.flatnonzero(~has_vector).tolist() if isinstance(words[index], KEY_TYPES)]
        if indices and (subwords := self.read_subwords()):
            unseen_words = self._normalize_words([words[index] for index in indices])
            matrix[indices] = unseen_vectors = subwords.compute_vectors(to_keys(unseen_words))
            has_vector[indices] = unseen_vectors.any(axis=1)
        if not allow_unknown and not has_vector.all():
            has_subwords = self.read_subwords() is not None
            raise create_unknown_word_error(words[int(has_vector.argmin())], self.key_lookup.keys, has_subwords)
        return ResolvedTerms(matrix, rows, has_vector)

    def resolve_terms(self, terms: Sequence[Any], normalize: bool = True, allow_unknown: bool = False) -> ResolvedTerms:
        """Like `resolve_words`, but a term may be a raw vector. `normalize` scales the others to unit length."""
        if set(map(type, terms)) <= {str, int}:
            matrix, rows, has_vector = self.resolve_words(terms, allow_unknown)
            return ResolvedTerms(normalize_rows(matrix) if normalize else matrix, rows, has_vector)
        is_key = np.array([isinstance(term, KEY_TYPES) for term in terms])
        words = self.resolve_words([term for term in terms if isinstance(term, KEY_TYPES)], allow_unknown)
        dim = words.matrix.shape[1]
        matrix = np.empty((len(terms), dim), np.float32)
        matrix[is_key] = normalize_rows(words.matrix) if normalize else words.matrix
        rows = np.full(len(terms), -1)
        rows[is_key] = words.rows
        has_vector = ~is_key
        has_vector[is_key] = words.has_vector
        for index in (~is_key).nonzero()[0].tolist():
            if not isinstance(term := terms[index], np.ndarray) or term.dtype.kind not in "fiu":
                expected = "a word, an item id or a numeric NumPy vector"
                raise InvalidArgumentError.from_value("A query term", expected, term)
            if term.shape != (dim,) or not np.isfinite(term).all():
                raise InvalidArgumentError(f"A query vector must have {dim} finite values; its shape is {term.shape}.")
            matrix[index] = term
        return ResolvedTerms(matrix, rows, has_vector)
