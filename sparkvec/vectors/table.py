"""The data of a model, in memory or in a run's files, and lookups in it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self
lazy import zlib

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_keys
from sparkvec.numerics.layout import BoolArray, Float32Array, Int64Array
from sparkvec.search.arguments import KEY_TYPES, InvalidArgumentError, list_keys, validate_integer
from sparkvec.search.exact import normalize_rows
from sparkvec.search.lazy_matrix import LazyMatrix, RowSource, derive_matrix, iter_blocks, select_rows
from sparkvec.vectors.key_lookup import Key, KeyLookup
from sparkvec.vectors.subwords import SubwordTable
from sparkvec.vectors.unknown_words import create_unknown_word_error
lazy from sparkvec.corpus.tokenizer import Tokenizer

type Deferred[T] = T | Callable[[], T | None] | None


class VectorTable:
    """The storage of `Vectors`, which documents the arguments.

    With a `LazyMatrix`, `keys` and `counts` may be functions that read them on first use.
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
        try:
            if callable(keys):
                self._read_keys = keys
            else:
                self.keys = keys if isinstance(keys, pa.Array) else to_keys(list(keys))
            if callable(counts):
                self._read_counts = counts
            else:
                self.counts = None if counts is None else np.asarray(counts, np.int64)
            if isinstance(matrix, LazyMatrix):
                self._lazy_matrix = matrix
            else:
                self.matrix = np.asarray(matrix, np.float32)
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise SparkvecError(
                f"keys must be all strings or all 64-bit integers, and matrix and counts numeric arrays: {error}"
            ) from None
        self.settings = dict(settings or {})
        self._subwords, self._output_vectors, self._phrases = subwords, output_vectors, phrases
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
        return None if counts is None else np.asarray(counts, np.int64)

    @cached_property
    def matrix(self) -> Float32Array:
        """All vectors. A large model reads them now, and answers later queries from memory."""
        return np.asarray(self._lazy_matrix)

    @property
    def row_source(self) -> RowSource:
        """`matrix` if it is in memory, else a `LazyMatrix` that reads its rows on demand."""
        return self.matrix if "matrix" in vars(self) else self._lazy_matrix

    @property
    def unit_row_source(self) -> RowSource:
        """Like `row_source`, for `unit`."""
        if "unit" in vars(self) or not isinstance(source := self.row_source, LazyMatrix):
            return self.unit
        return derive_matrix(source, lambda rows: normalize_rows(source[rows]))

    @cached_property
    def words(self) -> list[Any]:
        """The keys as strings, or as ints if they are item ids."""
        return self._key_lookup.words

    @cached_property
    def unit(self) -> Float32Array:
        """The vectors, normalized to unit length."""
        return normalize_rows(self.matrix)

    @property
    def dim(self) -> int:
        """The number of values in each vector."""
        return int(self.row_source.shape[1])

    @property
    def subwords(self) -> SubwordTable | None:
        """The n-gram table of a subword model, else None. A run's table is read on first use."""
        if callable(self._subwords):
            self._subwords = self._subwords()
        return self._subwords

    @property
    def output_vectors(self) -> Self | None:
        """The output vectors of a run that kept them, for the same keys, else None. They are read on first use."""
        if callable(self._output_vectors):
            self._output_vectors = self._output_vectors()
        if self._output_vectors is not None:
            self._output_vectors = self._output_vectors.head(len(self))
        return self._output_vectors

    @property
    def phrases(self) -> pa.Table | None:
        """The word pairs that a run with `phrases` joined, with `pass`, `left`, `right`, `count` and `score`."""
        if callable(self._phrases):
            self._phrases = self._phrases()
        return self._phrases

    @cached_property
    def _key_lookup(self) -> KeyLookup:
        return KeyLookup(self.keys, vars(self).get("words"))

    @cached_property
    def _has_integer_keys(self) -> bool:
        return bool(pa.types.is_integer(self.keys.type))

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """None where tokenizing cannot change a word."""
        changes_words = self.settings.get("lowercase") or self.settings.get("tokenizer", "whitespace") != "whitespace"
        if self._has_integer_keys or not (changes_words or self.phrases):
            return None
        return Tokenizer.from_settings(self.settings, self.phrases)

    def __len__(self) -> int:
        return len(self.row_source)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.words)

    def __contains__(self, word: Key) -> bool:
        """Whether `word` is in the vocabulary. A subword model has vectors for other words too."""
        return self.find(word) is not None

    def __getitem__(self, words: Key | Iterable[Key]) -> Float32Array:
        """The vector of one word, or a matrix with a row for each of several. Raises `KeyError` if one has none."""
        if isinstance(words, str) or not isinstance(words, Iterable):
            row = self.find(words)
            vector: Float32Array = self[[words]][0] if row is None else self.row_source[row : row + 1][0].copy()
            return vector
        return self._look_up_words(list_keys("words", words), allow_unknown=False)[0]

    def __repr__(self) -> str:
        progress = self.settings.get("checkpoint_progress")
        checkpoint = "" if progress is None else f", from a checkpoint at {progress:.0%}"
        return f"<Vectors: {len(self):,} words, dim {self.dim}{checkpoint}>"

    def __getstate__(self) -> dict[str, Any]:
        # A pickle must not depend on the files of a run.
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        state |= {"keys": self.keys, "counts": self.counts, "matrix": np.asarray(self.row_source)}
        return state | {f"_{name}": getattr(self, name) for name in ("subwords", "output_vectors", "phrases")}

    def read_rows(self, row_indices: ArrayLike) -> Float32Array:
        """A new array of the vectors at `row_indices`. A large model reads only those rows.

        Args:
            row_indices: Integers from 0 to `len(self) - 1`, in any order. They may repeat.
        """
        try:
            rows = np.asarray(row_indices)
        except ValueError:  # ragged
            rows = np.empty((0, 0))
        if rows.ndim != 1 or (len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(self))):
            expected = f"a list of integers from 0 to {len(self) - 1:,}"
            raise InvalidArgumentError.from_value("row_indices", expected, row_indices)
        return self.row_source[rows.astype(np.int64, copy=False)]

    def iter_blocks(self) -> Iterator[tuple[int, Float32Array]]:
        """Yield all vectors in order, about 4 MB at a time: the index of a block's first row, and the block."""
        return iter_blocks(self.row_source)

    def checksum(self) -> str:
        """The CRC-32 of `matrix`, as 8 hexadecimal digits."""
        checksum = 0
        for _, block in self.iter_blocks():
            checksum = zlib.crc32(np.ascontiguousarray(block).data, checksum)
        return f"{checksum:08x}"

    def head(self, top: int | None) -> Self:
        """The first words, which in a trained model are the most frequent. The subword table is kept.

        Args:
            top: The number of words to keep, or None for all.
        """
        if top is None or validate_integer("top", top, 0) >= len(self):
            return self
        parts = (self.settings, self._subwords, self._output_vectors, self._phrases)

        def get_counts() -> Int64Array | None:
            return None if self.counts is None else self.counts[:top]

        if isinstance(source := self.row_source, LazyMatrix):
            return type(self)(lambda: self.keys[:top], select_rows(source, range(top)), get_counts, *parts)
        return type(self)(self.keys[:top], source[:top], get_counts(), *parts)

    def find(self, word: Key) -> int | None:
        """The row of a word, or None if it is not in the vocabulary.

        Args:
            word: A word or item id. Without an exact match, it is normalized as by the model's tokenizer.
        """
        row = self._key_lookup.find_row(word)
        if row is None and isinstance(word, str) and self._tokenizer:
            return self._key_lookup.find_row(self._normalize_words([word])[0])
        return row

    def find_rows(self, words: Iterable[Key]) -> Int64Array:
        """Like `find`, for many words at once. The row of a word outside the vocabulary is −1.

        Args:
            words: Words or item ids.
        """
        words = list_keys("words", words)
        rows = self._key_lookup.find_rows(words)
        indices = [index for index in (rows < 0).nonzero()[0].tolist() if isinstance(words[index], str)]
        if indices and self._tokenizer:
            normalized_words = self._normalize_words([words[index] for index in indices])
            rows[indices] = self._key_lookup.find_rows(normalized_words)
        return rows

    def index(self, word: Key) -> int:
        """Like `find`, but a word outside the vocabulary raises a `KeyError` that suggests close matches.

        Args:
            word: A word or item id.
        """
        row = self.find(word)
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
        matrix, _, has_vector = self._look_up_words(list_keys("words", words), allow_unknown=True)
        return matrix, has_vector

    def _look_up_words(self, words: list[Any], allow_unknown: bool) -> tuple[Float32Array, Int64Array, BoolArray]:
        """Each word's vector or zeros, its row or −1, and whether it has a vector."""
        rows = self.find_rows(words)
        if (has_vector := rows >= 0).all():
            return self.row_source[rows], rows, has_vector
        matrix = np.zeros((len(words), self.dim), np.float32)
        matrix[has_vector] = self.row_source[rows[has_vector]]
        unseen_indices = [
            index for index in np.flatnonzero(~has_vector).tolist() if isinstance(words[index], KEY_TYPES)
        ]
        if unseen_indices and self.subwords:
            unseen_words = self._normalize_words([words[index] for index in unseen_indices])
            unseen_vectors = self.subwords.compute_vectors(to_keys(unseen_words))
            matrix[unseen_indices], has_vector[unseen_indices] = unseen_vectors, unseen_vectors.any(axis=1)
        if not allow_unknown and not has_vector.all():
            raise create_unknown_word_error(words[has_vector.argmin()], self.keys, self.subwords is not None)
        return matrix, rows, has_vector

    def _pair_keys_with_scores(self, rows: Int64Array, scores: Float32Array) -> list[tuple[Key, float]]:
        """The results of a search. Row −1 is padding, and is left out."""
        is_result = rows >= 0
        return list(zip(self._key_lookup.get_keys(rows[is_result]), scores[is_result].tolist(), strict=True))

    def _normalize_words(self, words: Sequence[Key]) -> list[str]:
        """Each word as the model's tokenizer writes it; unchanged if it does not stay a single token."""
        # Undecodable bytes in a command line arrive as lone surrogates, which have no UTF-8 form.
        strings = [str(word).encode(errors="replace").decode() for word in words]
        if not self._tokenizer:
            return strings
        sequences = pa.LargeListArray.from_arrays(to_arrow(np.arange(len(strings) + 1)), to_keys(strings))
        # "new york" finds the phrase new_york.
        dictionary, ids, offsets = self._tokenizer(to_keys(strings) if self.phrases else sequences)
        tokens, indices = dictionary.to_pylist(), np.flatnonzero(np.diff(offsets) == 1)
        for index, token_id in zip(indices.tolist(), ids[offsets[indices]].tolist(), strict=True):
            strings[index] = tokens[token_id]
        return strings
