"""From the partitions' counts to one vocabulary, and to the corpus encoded with it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends.protocol import Backend
from sparkvec.backends.shuffle import choose_bucket_count, partition_by_hash
from sparkvec.config import CorpusSettings
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import write_counts
from sparkvec.corpus.encoding import Shard, encode_joined_partitions, encode_partitions
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.corpus.vocabulary.dictionary_tasks import SORT_ORDER
from sparkvec.corpus.vocabulary.file import read_vocabulary_size
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.corpus.phrases.joining import find_indices

MAX_BROADCAST_WORD_COUNT = 500_000  # each encoding task reads a vocabulary up to this size; a larger one is joined
_MAX_DESCRIBED_WORD_COUNT = 1_000_000


def look_up_counts(table: pa.Table, words: pa.ChunkedArray) -> Int64Array:
    """The `count` in `table` of each of `words`, or 0. Only a bucket of `table` is in a hash table at a time."""
    word_type = pa.int64() if table["word"].type == words.type == pa.int64() else pa.large_string()
    table_words = table["word"].cast(word_type).combine_chunks()
    words = words.cast(word_type).combine_chunks()
    table_counts = to_numpy(table["count"].cast(pa.int64()))
    counts = np.zeros(len(words), np.int64)
    bucket_count = choose_bucket_count(len(table), MAX_BROADCAST_WORD_COUNT)
    buckets = zip(partition_by_hash(table_words, bucket_count), partition_by_hash(words, bucket_count), strict=True)
    for table_rows, rows in buckets:
        indices = find_indices(words.take(to_arrow(rows)), table_words.take(to_arrow(table_rows)))
        counts[rows] = np.append(table_counts[table_rows], 0)[indices]
    return counts


def _build_warm_start_vocabulary(
    partitions: Sequence[TokenizedPartition],
    min_count: int,
    max_size: int | None,
    backend: Backend,
    pretrained_counts: pa.Table,
) -> pa.Table:
    word_type = pa.int64() if partitions[0].has_integer_words else pa.large_string()
    # An offset above every count marks the pretrained words, and brings their totals to the driver however rare.
    offset = sum(partition.token_count for partition in partitions) + 1
    files = [partition.counts_file for partition in partitions]
    for batch in pretrained_counts.to_batches(MAX_BROADCAST_WORD_COUNT):
        offsets = to_arrow(np.full(len(batch), offset))
        files.append(write_counts(files[0].parent, batch["word"].cast(word_type), offsets))
    totals = Dictionaries(files, backend).sum_counts(min_count, max_size and max_size + len(pretrained_counts))
    is_kept = to_numpy(totals["count"]) >= offset
    totals = totals.set_column(1, "count", to_arrow(to_numpy(totals["count"]) % offset))
    if max_size:
        is_kept[to_numpy(pc.sort_indices(totals, SORT_ORDER)[:max_size])] = True
        totals = totals.take(to_arrow(np.flatnonzero(is_kept)))
    words = totals["word"]
    counts = to_numpy(totals["count"]) + look_up_counts(pretrained_counts, words)
    if pretrained_counts["word"].type == pa.int64() and word_type != pa.int64():
        with suppress(pa.ArrowInvalid):  # CSV and text hold ids as text, but the model's stay integers if they can
            if words.cast(pa.int64()).cast(word_type).equals(words):
                words = words.cast(pa.int64())
    return pa.table({"word": words, "count": counts}).sort_by(SORT_ORDER)


def build_vocabulary(
    partitions: Sequence[TokenizedPartition],
    dictionaries: Dictionaries,
    settings: CorpusSettings,
    pretrained_counts: pa.Table | None,
) -> pa.Table:
    """Words by descending count, ties by word. A warm start keeps all its words, and adds their counts."""
    token_count = sum(partition.token_count for partition in partitions)
    min_count = 1 if settings.input_format == "counts" else settings.min_count
    threshold = min(min_count, token_count + 1)
    if pretrained_counts is None:
        vocabulary = dictionaries.sum_counts(threshold, settings.max_vocab)
    else:
        vocabulary = _build_warm_start_vocabulary(
            partitions, threshold, settings.max_vocab, dictionaries.backend, pretrained_counts
        )
    if not len(vocabulary):
        details = ""
        if sum(partition.unique_word_count for partition in partitions) <= _MAX_DESCRIBED_WORD_COUNT:
            counts = dictionaries.sum_counts(1)["count"]
            details = f": {len(counts):,} distinct, the most frequent {pc.max(counts)} times"
        raise SparkvecError(
            f"No word occurs {min_count} times among the corpus's {token_count:,} tokens{details}. Lower --min-count."
        )
    return vocabulary


def check_id_spellings(words: pa.ChunkedArray, pretrained_words: pa.ChunkedArray) -> None:
    """Reject new `words` that are pretrained ids with other leading zeros or a `.0`, as parsing numbers makes them."""
    if words.type == pa.int64():
        return
    pretrained_words = pretrained_words.cast(words.type)
    new_words = words.filter(pc.invert(pc.is_in(words, pretrained_words)))
    new_ids, pretrained_ids = (
        pc.replace_substring_regex(values, r"^0*(\d+)(\.0)?$", r"\1") for values in (new_words, pretrained_words)
    )
    indices = pc.index_in(new_ids, pretrained_ids)
    if match_count := len(indices) - indices.null_count:
        index = pc.index(indices.is_valid(), True).as_py()
        raise SparkvecError(
            f"{match_count:,} new id(s) differ from those of --init only in their format, such as "
            f"{new_words[index].as_py()!r} and {pretrained_words[indices[index].as_py()].as_py()!r}, so each item "
            "would get two vectors. Read the ids as in the first run, for example with dtype=str in pandas."
        )


def batch_partitions[P](partitions: Sequence[P], backend: Backend) -> list[tuple[Sequence[P]]]:
    """Task arguments with several partitions for each call, since each call hashes the whole vocabulary."""
    batch_size = min(max(math.ceil(len(partitions) / backend.resources.slot_count), 1), 16)
    return [(batch,) for batch in batched(partitions, batch_size, strict=False)]


def encode_corpus(
    partitions: Sequence[TokenizedPartition],
    dictionaries: Dictionaries,
    vocabulary_files: Sequence[StoragePath],
    job_directory: StoragePath,
) -> tuple[list[Shard], int]:
    """The shards, in corpus order, and the number of adjacent pairs of vocabulary words."""
    backend = dictionaries.backend
    vocabulary_size = read_vocabulary_size(vocabulary_files)
    if vocabulary_size <= MAX_BROADCAST_WORD_COUNT:
        task = partial(encode_partitions, vocabulary_files, job_directory)
        batches = backend.map_tasks(task, batch_partitions(partitions, backend))
    else:
        id_files = dictionaries.join_vocabulary(vocabulary_files, vocabulary_size)
        groups = [[partitions[index] for index in group] for group in dictionaries.groups]
        batches = backend.map_tasks(partial(encode_joined_partitions, id_files, job_directory), list(enumerate(groups)))
    results = [result for batch in batches for result in batch]
    return [shard for shard, _ in results if shard.block_count], sum(pair_count for _, pair_count in results)
