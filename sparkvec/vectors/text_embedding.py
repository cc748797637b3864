"""One vector for each text, in this process."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkvec.corpus.readers.columns import convert_sequences, decode_column, is_list, require_columns
from sparkvec.corpus.sources.query_data import iter_input_batches, select_sequence_column
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float32Array
from sparkvec.search.arguments import InvalidArgumentError
from sparkvec.vectors.pooling import compute_sequence_means

if TYPE_CHECKING:
    from sparkvec.vectors.model import Vectors

TEXTS_PER_BATCH = 1 << 15


def _convert_texts(texts: pa.Array, column: str) -> pa.Array:
    """`texts` in a type that the tokenizer accepts. Arrow infers the null type where there is no token."""
    texts = decode_column(texts)
    if not (is_text(texts.type) or is_list(texts.type) or texts.null_count == len(texts)):
        raise SparkvecError(f"Its elements have the type {texts.type}.")
    sequences = convert_sequences(texts, column)
    return pa.nulls(len(texts), pa.large_string()) if sequences is None else sequences


def _iter_sequences(texts: Any, column: str | None) -> Iterator[pa.Array]:
    try:
        for batch in iter_input_batches(texts, [column] if column else []):
            column = column or select_sequence_column(batch.schema, "texts")
            [name] = require_columns([column], batch.schema.names, "texts")
            for start in range(0, len(batch), TEXTS_PER_BATCH):
                yield _convert_texts(batch[name][start : start + TEXTS_PER_BATCH], name)
    except SparkvecError as error:
        expected = "a string, or a list, column or table of strings or of token lists"
        raise InvalidArgumentError(f"texts must be {expected}. {error}") from None


def embed_texts(vectors: Vectors, texts: Any, column: str | None) -> Float32Array:
    """The implementation of `Vectors.embed_texts`. Only the vectors of each batch's distinct words are read."""
    tokenizer = Tokenizer.from_settings(vectors.settings, vectors.phrases)
    no_rows = np.empty((0, vectors.dim), np.float32)
    means = [no_rows]
    for batch in _iter_sequences(texts, column):
        words, word_ids, offsets = tokenizer(batch)
        matrix, has_vector = vectors.get_vectors(words)
        rows = np.where(has_vector, np.arange(len(words), dtype=np.int32), -1).take(word_ids)
        means.append(compute_sequence_means(matrix, no_rows, rows, offsets))
    return np.concatenate(means)
