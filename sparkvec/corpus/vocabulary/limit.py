"""The largest vocabulary that the driver can hold. benchmarks/vocabulary_memory.py measures the constants."""

from sparkvec.backends.machine import get_memory_bytes
from sparkvec.backends.worker_memory import format_byte_size
from sparkvec.errors import SparkvecError

MAX_VOCABULARY_SIZE = 2**31 - 1  # ids are int32
DRIVER_BYTES_PER_WORD = 100  # its count and its entries in the tables for training, with a margin
WORD_COPY_COUNT = 2  # of the word itself, while the vocabulary is sorted


def check_vocabulary_size(word_count: int, bytes_per_word: float) -> None:
    """Raise `SparkvecError` unless the driver can hold `word_count` words that take `bytes_per_word` in Arrow."""
    memory_bytes = get_memory_bytes()
    driver_bytes_per_word = DRIVER_BYTES_PER_WORD + WORD_COPY_COUNT * bytes_per_word
    max_size = min(int(memory_bytes / driver_bytes_per_word), MAX_VOCABULARY_SIZE)
    if word_count <= max_size:
        return
    message = f"The vocabulary has {word_count:,} words, and the limit is {max_size:,}"
    if max_size == MAX_VOCABULARY_SIZE:
        raise SparkvecError(f"{message}, since ids are 32-bit integers. Raise --min-count, or set --max-vocab.")
    raise SparkvecError(
        f"{message}: the driver has {format_byte_size(memory_bytes)} of memory, and each word takes "
        f"{driver_bytes_per_word:.0f} bytes. Raise --min-count, set --max-vocab, or give the driver "
        f"{format_byte_size(word_count * driver_bytes_per_word)}."
    )
