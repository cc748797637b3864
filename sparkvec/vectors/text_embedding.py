"""One vector for each text, in this process."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.numerics.layout import Float32Array
from sparkvec.search.arguments import InvalidArgumentError
from sparkvec.vectors.pooling import compute_sequence_means

if TYPE_CHECKING:
    from sparkvec.vectors.model import Vectors

TEXTS_PER_BATCH = 1 << 15

_EXPECTED_TEXTS = "a string, or a list or column of strings or of token lists"


def _iter_batches(texts: Any) -> Iterator[pa.Array]:
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        for chunk in texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]:
            yield from (chunk[start : start + TEXTS_PER_BATCH] for start in range(0, len(chunk), TEXTS_PER_BATCH))
        return
    # A table or a mapping iterates over its column names or keys, which would pass for texts.
    is_table = hasattr(texts, "columns") or isinstance(texts, dict)
    if not isinstance(texts, Iterable) or is_table or getattr(texts, "ndim", 1) == 0:
        raise InvalidArgumentError(f"texts must be {_EXPECTED_TEXTS}, not {type(texts).__name__}.")
    for batch in batched(texts, TEXTS_PER_BATCH, strict=False):
        # Arrow would split a string into characters if the batch also has a list.
        if any(isinstance(text, str) for text in batch) and any(isinstance(text, list | tuple) for text in batch):
            raise InvalidArgumentError("texts must be all strings or all token lists, not a mixture.")
        try:
            array = pa.array(batch, from_pandas=True)  # `from_pandas` converts NaN to null.
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"texts must be {_EXPECTED_TEXTS}: {error}") from None
        yield from _iter_batches(array)


def _convert_sequences(batch: pa.Array) -> pa.Array:
    """`batch` in a type that the tokenizer accepts. Arrow infers the null type where there is no token."""
    if pa.types.is_dictionary(batch.type):
        batch = batch.dictionary_decode()
    if is_text(batch.type) or pa.types.is_null(batch.type):
        return batch.cast(pa.large_string())
    token_type = getattr(batch.type, "value_type", batch.type)
    if token_type == batch.type or not (is_text(token_type) or pa.types.is_integer(token_type) or token_type == "null"):
        raise InvalidArgumentError(f"texts must be {_EXPECTED_TEXTS}; its elements have the type {batch.type}.")
    return batch.cast(pa.large_list(token_type if pa.types.is_integer(token_type) else pa.large_string()))


def embed_texts(vectors: Vectors, texts: Any) -> Float32Array:
    """The implementation of `Vectors.embed_texts`. Only the vectors of each batch's distinct words are read."""
    tokenizer = Tokenizer.from_settings(vectors.settings, vectors.phrases)
    no_rows = np.empty((0, vectors.dim), np.float32)
    means = [no_rows]
    for batch in _iter_batches(texts):
        words, word_ids, offsets = tokenizer(_convert_sequences(batch))
        matrix, has_vector = vectors.get_vectors(words)
        rows = np.where(has_vector, np.arange(len(words), dtype=np.int32), -1).take(word_ids)
        means.append(compute_sequence_means(matrix, no_rows, rows, offsets))
    return np.concatenate(means)
