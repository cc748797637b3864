"""Dictionary encoding. On large arrays a kernel takes a fraction of Arrow's time and memory."""

import pyarrow as pa

from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Int32Array
lazy from sparkvec.numerics.key_index import encode_keys

MIN_KERNEL_INPUT_BYTES = 1 << 22  # below it, importing Numba takes longer than the kernel saves


def is_kernel_input(values: pa.Array) -> bool:
    """Whether `encode_keys` accepts `values`, and is worth loading for them."""
    is_hashable = values.type in (pa.int64(), pa.string(), pa.large_string()) and not values.null_count
    return is_hashable and values.nbytes >= MIN_KERNEL_INPUT_BYTES


def encode_tokens(tokens: pa.Array) -> tuple[pa.Array, Int32Array]:
    """The distinct values in order of first occurrence, null included, and each token's index among them."""
    if is_kernel_input(tokens):
        words, ids, _ = encode_keys(tokens)
        return words.cast(tokens.type), ids
    encoded = tokens.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, to_numpy(encoded.indices)
