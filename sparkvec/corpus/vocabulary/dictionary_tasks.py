"""Summing the partitions' dictionaries, and joining them with the vocabulary, one hash bucket of words at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.backends.shuffle import batch_by_size, iter_bucket, merge_chunks, write_buckets
from sparkvec.corpus.dictionary_encoding import encode_tokens
from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy, to_scalar
from sparkvec.numerics.layout import PADDING_ID
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import read_table, write_batches

BUFFER_ROW_COUNT = 1_000_000  # the fewest rows that are summed or looked up at once
SORT_ORDER = [("count", "descending"), ("word", "ascending")]

_ID_SCHEMA = pa.schema({"row": pa.int32(), "id": pa.int32()})


class BucketTotals(NamedTuple):
    file: StoragePath
    word_count: int
    word_bytes: int


def _sum_tables(tables: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    words, ids = encode_tokens(table["word"].combine_chunks())
    totals = np.zeros(len(words), np.int64)
    np.add.at(totals, ids, to_numpy(table["count"]))
    return pa.Table.from_arrays([words, to_arrow(totals)], ["word", "count"])


def sum_counts(tables: Iterable[pa.Table], min_count: int) -> pa.Table:
    """The words whose total reaches `min_count`. Memory follows the number of distinct words."""
    pending_tables: list[pa.Table] = []
    pending_row_count = 0
    for table in tables:
        raise_if_cancelled()
        if pending_row_count > BUFFER_ROW_COUNT and pending_row_count > 2 * len(pending_tables[0]):
            pending_tables = [_sum_tables(pending_tables)]
            pending_row_count = 0
        pending_tables.append(table)
        pending_row_count += len(table)
    totals = _sum_tables(pending_tables)
    return totals.take(to_arrow(np.flatnonzero(to_numpy(totals["count"]) >= min_count)))


def select_top_words(totals: pa.Table, max_size: int | None) -> pa.Table:
    """The first `max_size` words by descending count, with ties by word."""
    if max_size and max_size < len(totals):
        counts = to_numpy(totals["count"])
        totals = totals.take(to_arrow(np.flatnonzero(counts >= np.partition(counts, -max_size)[-max_size])))
    if max_size and max_size < len(totals) // 8:  # many words are tied
        totals = totals.take(pc.select_k_unstable(totals, max_size, SORT_ORDER))
    return totals.take(pc.sort_indices(totals, SORT_ORDER)[:max_size])


def shuffle_dictionaries(directory: StoragePath, bucket_count: int, files: Sequence[StoragePath]) -> StoragePath:
    """Each word keeps its `row` in the concatenation of `files`."""
    words = merge_chunks(pa.concat_tables(map(read_table, files)))
    words = words.append_column("row", to_arrow(np.arange(len(words), dtype=np.int32)))
    return write_buckets(directory, words, "word", bucket_count)


def sum_bucket(files: Sequence[StoragePath], min_count: int, max_size: int | None, bucket: int) -> BucketTotals:
    tables = (pa.Table.from_batches([batch.drop_columns("row")]) for batch in iter_bucket(files, bucket))
    totals = select_top_words(sum_counts(tables, min_count), max_size)
    file = write_batches(files[0].parent, totals.schema, totals.to_batches())
    return BucketTotals(file, len(totals), totals["word"].nbytes)


def shuffle_vocabulary(
    vocabulary_files: Sequence[StoragePath],
    word_type: pa.DataType,
    directory: StoragePath,
    bucket_count: int,
    rows: slice,
) -> StoragePath:
    words = read_vocabulary(vocabulary_files, rows, ["id", "word"])
    words = words.cast(pa.schema({"id": pa.int32(), "word": word_type}))
    return write_buckets(directory, merge_chunks(words), "word", bucket_count)


def join_bucket(
    dictionary_files: Sequence[StoragePath], vocabulary_files: Sequence[StoragePath], bucket: int
) -> StoragePath:
    """Write one batch for each of the shuffled `dictionary_files`: each word's `row`, and its `id` or `PADDING_ID`."""
    vocabulary = pa.concat_batches(list(iter_bucket(vocabulary_files, bucket)))

    def iter_id_batches() -> Iterator[pa.RecordBatch]:
        # Each lookup hashes the bucket's vocabulary again.
        max_row_count = max(BUFFER_ROW_COUNT, 4 * len(vocabulary))
        for batches in batch_by_size(iter_bucket(dictionary_files, bucket), len, max_row_count):
            indices = pc.index_in(pa.concat_arrays([batch["word"] for batch in batches]), vocabulary["word"])
            ids = vocabulary["id"].take(indices).fill_null(to_scalar(np.int32(PADDING_ID)))
            for batch in batches:
                yield pa.record_batch([batch["row"], ids[: len(batch)]], _ID_SCHEMA)
                ids = ids[len(batch) :]

    return write_batches(dictionary_files[0].parent, _ID_SCHEMA, iter_id_batches())
