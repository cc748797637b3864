"""Collocation detection, with the score of Mikolov and others (2013) as gensim's `Phrases` computes it."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa

from sparkvec.backends.protocol import Backend
from sparkvec.config import CorpusSettings
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.counting_tasks import write_counts
from sparkvec.corpus.phrases.joining import select_pass, write_phrases
from sparkvec.corpus.phrases.tasks import count_ngrams, join_partition_phrases, score_bigrams, sum_ngram_shard
from sparkvec.corpus.vocabulary.building import batch_partitions
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.storage.paths import StoragePath

TOKENS_PER_SHARD = 1 << 22
MAX_SHARD_COUNT = 4096

log = logging.getLogger(__name__)


def _pair_with_continuations(
    partitions: Sequence[TokenizedPartition],
) -> list[tuple[TokenizedPartition, TokenizedPartition | None]]:
    """Each partition that has tokens, with the next one if a sequence spans the two."""
    nonempty_partitions = [partition for partition in partitions if partition.has_ids]
    pairs: list[tuple[TokenizedPartition, TokenizedPartition | None]] = []
    for partition, following in zip_longest(nonempty_partitions, nonempty_partitions[1:]):
        if partition.token_count:
            is_continued = following and partition.ends_with_token and following.starts_with_token
            pairs.append((partition, following if is_continued else None))
    return pairs


def _find_phrases(
    partitions: Sequence[TokenizedPartition],
    pass_number: int,
    settings: CorpusSettings,
    backend: Backend,
    job_directory: StoragePath,
) -> pa.Table:
    totals = Dictionaries([partition.counts_file for partition in partitions], backend).sum_counts(settings.min_count)
    words = totals["word"].combine_chunks()
    words_file = write_counts(job_directory, words, totals["count"].combine_chunks())
    token_count = sum(partition.token_count for partition in partitions)
    shard_count = min(math.ceil(token_count / TOKENS_PER_SHARD), MAX_SHARD_COUNT)

    count_task = partial(count_ngrams, words_file, shard_count, job_directory)
    files = [*chain(*backend.map_tasks(count_task, batch_partitions(_pair_with_continuations(partitions), backend)))]
    sum_task = partial(sum_ngram_shard, files, settings.min_count, job_directory)
    shard_totals = backend.map_tasks(sum_task, [(index,) for index in range(shard_count)])
    bigram_files, ngram_counts = zip(*shard_totals, strict=True)
    score_task = partial(score_bigrams, words_file, settings.min_count, sum(ngram_counts), settings.phrase_threshold)
    shard_results = backend.map_tasks(score_task, [(file,) for file in bigram_files])
    left_ids, right_ids, counts, scores = map(np.concatenate, zip(*shard_results, strict=True))
    columns = {
        "pass": to_arrow(np.full(len(counts), pass_number, np.int32)),
        "left": words.take(to_arrow(left_ids)),
        "right": words.take(to_arrow(right_ids)),
        "count": to_arrow(counts),
        "score": to_arrow(scores),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _add_missing_phrases(phrases: pa.Table, other_phrases: pa.Table) -> pa.Table:
    missing_phrases = other_phrases.join(phrases, ["left", "right"], join_type="left anti")
    return pa.concat_tables([phrases, missing_phrases.select(phrases.column_names)])


def detect_phrases(
    partitions: Sequence[TokenizedPartition],
    settings: CorpusSettings,
    backend: Backend,
    job_directory: StoragePath,
    pretrained_phrases: pa.Table | None,
) -> tuple[list[TokenizedPartition], pa.Table]:
    """The partitions with their phrases joined, and the table of phrases. Those of a warm start stay phrases."""
    if any(partition.has_integer_words for partition in partitions):
        raise SparkvecError(f"--phrases {settings.phrases} joins words, but the corpus's tokens are integer ids.")
    tables = []
    joined_partitions = list(partitions)
    for pass_number in range(1, settings.phrases + 1):
        phrases = _find_phrases(joined_partitions, pass_number, settings, backend, job_directory)
        if pretrained_phrases is not None:
            phrases = _add_missing_phrases(phrases, select_pass(pretrained_phrases, pass_number))
        tables.append(phrases.sort_by([("count", "descending"), ("left", "ascending"), ("right", "ascending")]))
        log.info("Found %s phrases in pass %d", f"{len(phrases):,}", pass_number)
        task = partial(join_partition_phrases, write_phrases(job_directory, phrases), job_directory)
        joined_partitions = [*chain(*backend.map_tasks(task, batch_partitions(joined_partitions, backend)))]
    return joined_partitions, pa.concat_tables(tables)
