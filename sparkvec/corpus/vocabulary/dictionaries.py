"""The partitions' dictionaries as one distributed table. No task holds more than a hash bucket of its words."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from sparkvec.backends import shuffle
from sparkvec.backends.machine import get_memory_bytes
from sparkvec.backends.protocol import Backend
from sparkvec.backends.worker_memory import format_byte_size
from sparkvec.corpus.vocabulary import dictionary_tasks
from sparkvec.corpus.vocabulary.dictionary_tasks import select_top_words
from sparkvec.corpus.vocabulary.file import ROW_GROUP_SIZE
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import read_schema, read_table

MAX_DRIVER_AGGREGATION_BYTES = 48 << 20  # of local files; below it, a shuffle costs more than it saves
BUCKET_BYTES = 1 << 24
VOCABULARY_ROWS_PER_TASK = 16 * ROW_GROUP_SIZE
_MAX_GROUP_FILE_COUNT = 64  # so that many small dictionaries are still read by several tasks
MAX_VOCABULARY_SIZE = 2**31 - 1  # ids are int32
# benchmarks/vocabulary_memory.py measures these.
DRIVER_BYTES_PER_WORD = 100  # its count and its entries in the tables for training, with a margin
WORD_COPY_COUNT = 2  # of the word itself, while the vocabulary is sorted


class Dictionaries:
    """Files from `write_counts`. They are shuffled on first use, and the sum and the join share that shuffle."""

    def __init__(self, files: Sequence[StoragePath], backend: Backend) -> None:
        self.backend = backend
        self._files = files
        self._directory = files[0].parent
        self._shuffled_files: dict[int, list[StoragePath]] = {}  # by bucket count
        file_sizes = shuffle.get_file_sizes(files)
        self._total_bytes = sum(file_sizes.values())
        self._bucket_count = shuffle.choose_bucket_count(self._total_bytes, BUCKET_BYTES)
        padded_sizes = [max(file_sizes[file], shuffle.MAP_INPUT_BYTES // _MAX_GROUP_FILE_COUNT) for file in files]
        # Each group has the indices of the files that one map task reads.
        self.groups = list(shuffle.batch_by_size(range(len(files)), padded_sizes.__getitem__, shuffle.MAP_INPUT_BYTES))

    def _shuffle_files(self, bucket_count: int) -> list[StoragePath]:
        if bucket_count not in self._shuffled_files:
            self._shuffled_files[bucket_count] = self.backend.map_tasks(
                partial(dictionary_tasks.shuffle_dictionaries, self._directory, bucket_count),
                [([self._files[index] for index in group],) for group in self.groups],
            )
        return self._shuffled_files[bucket_count]

    def _iter_totals(self, min_count: int, max_size: int | None) -> Iterator[pa.Table]:
        """Tables of disjoint words that include the most frequent `max_size`."""
        if self._directory.is_local and self._total_bytes <= MAX_DRIVER_AGGREGATION_BYTES:
            yield dictionary_tasks.sum_counts(map(read_table, self._files), min_count)
            return
        task = partial(dictionary_tasks.sum_bucket, self._shuffle_files(self._bucket_count), min_count, max_size)
        buckets = self.backend.map_tasks(task, [(index,) for index in range(self._bucket_count)])
        if word_count := sum(bucket.word_count for bucket in buckets):
            bytes_per_word = sum(bucket.word_bytes for bucket in buckets) / word_count
            check_vocabulary_size(min(word_count, max_size or word_count), bytes_per_word)
        yield from (read_table(bucket.file) for bucket in buckets)

    def sum_counts(self, min_count: int, max_size: int | None = None) -> pa.Table:
        """`word` and total `count` of the first `max_size` words that reach `min_count`, in the vocabulary's order.

        Raises `SparkvecError`, before it collects them, if they are too many for this process.
        """
        tables: list[pa.Table] = []
        row_count = 0
        for table in self._iter_totals(min_count, max_size):
            if max_size and row_count > max_size * 3 // 2 + dictionary_tasks.BUFFER_ROW_COUNT:
                tables = [select_top_words(pa.concat_tables(tables), max_size)]
                row_count = max_size
            tables.append(table)
            row_count += len(table)
        # Passing the only reference lets `select_top_words` free each intermediate table.
        tables = [pa.concat_tables(tables).combine_chunks()]
        return select_top_words(tables.pop(), max_size)

    def join_vocabulary(self, vocabulary_files: Sequence[StoragePath], vocabulary_size: int) -> list[StoragePath]:
        """Files whose batch g holds the vocabulary's `id` for some of the `row`s of the dictionaries `groups[g]`."""
        # After a warm start, the vocabulary can be much larger than the dictionaries.
        bucket_count = max(self._bucket_count, shuffle.choose_bucket_count(vocabulary_size, VOCABULARY_ROWS_PER_TASK))
        word_type = read_schema(self._files[0]).field("word").type
        starts = range(0, vocabulary_size, VOCABULARY_ROWS_PER_TASK)
        shuffled_vocabulary = self.backend.map_tasks(
            partial(dictionary_tasks.shuffle_vocabulary, vocabulary_files, word_type, self._directory, bucket_count),
            [(slice(start, start + VOCABULARY_ROWS_PER_TASK),) for start in starts],
        )
        task = partial(dictionary_tasks.join_bucket, self._shuffle_files(bucket_count), shuffled_vocabulary)
        return self.backend.map_tasks(task, [(index,) for index in range(bucket_count)])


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
