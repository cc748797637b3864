"""The co-occurrence stage: partial counts from partitions of the corpus, summed by shard."""

import logging
from functools import partial
from itertools import pairwise

from sparkvec.corpus.corpus import Corpus, DerivedStage, StageResult
from sparkvec.corpus.vocabulary.building import batch_partitions
from sparkvec.numerics.layout import TOKENS_PER_BLOCK
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.models.glove.cooccurrence_tasks import (
    RowSharding,
    count_partition_cooccurrences,
    import_partial_counts,
    sum_shard_counts,
)

TOKENS_PER_TASK = 1 << 24
NONZEROS_PER_SHARD = 1 << 22

log = logging.getLogger(__name__)


def estimate_nonzero_count(vocabulary_size: int, token_count: int, window: int) -> int:
    """Distinct pairs in text grow as about the 0.8th power of all pairs."""
    pair_count = 2 * window * token_count
    return int(min(vocabulary_size**2, pair_count, 7 * pair_count**0.8))


def _choose_sharding(nonzero_count: int, vocabulary_size: int) -> RowSharding:
    shard_count = -(-nonzero_count // NONZEROS_PER_SHARD)
    return RowSharding(vocabulary_size, min(shard_count + shard_count % 2, vocabulary_size, 4096))


def _count_partial_matrices(corpus: Corpus) -> tuple[list[StoragePath], RowSharding]:
    """The files of partial counts, and their sharding. Neither depends on the backend."""
    shards = corpus.get_trainable_shards()
    window = corpus.settings.window
    vocabulary_size = len(corpus.read_vocabulary())
    token_count = TOKENS_PER_BLOCK * sum(shard.block_count for shard in shards)
    sharding = _choose_sharding(estimate_nonzero_count(vocabulary_size, token_count, window), vocabulary_size)
    task_count = min(len(shards), -(-token_count // (4 * TOKENS_PER_TASK)) * 4)
    starts = [len(shards) * index // task_count for index in range(task_count + 1)]
    task = partial(count_partition_cooccurrences, shards, window, sharding, corpus.writer.allocate_job_directory())
    return corpus.backend.map_tasks(task, [(slice(start, stop),) for start, stop in pairwise(starts)]), sharding


def _import_partial_matrices(corpus: Corpus) -> tuple[list[StoragePath], RowSharding]:
    """The files of partial counts and their sharding, from a user's table of counts."""
    partitions = corpus.scan_input()
    pair_count = sum(partition.token_count for partition in partitions) // 2
    sharding = _choose_sharding(pair_count, len(corpus.read_vocabulary()))
    job_directory = corpus.writer.allocate_job_directory()
    task = partial(import_partial_counts, corpus.writer.list_files("vocab"), sharding, job_directory)
    file_lists = corpus.backend.map_tasks(task, batch_partitions(partitions, corpus.backend))
    return [file for files in file_lists for file in files], sharding


def _build_cooccurrence(corpus: Corpus) -> StageResult:
    write_matrices = _import_partial_matrices if corpus.settings.input_format == "counts" else _count_partial_matrices
    partial_files, sharding = write_matrices(corpus)
    task = partial(sum_shard_counts, partial_files, sharding, corpus.writer.allocate_job_directory())
    results = corpus.backend.map_tasks(task, [(index,) for index in range(sharding.shard_count)])
    nonzero_count = sum(count for _, count in results)
    log.info("Counted %s nonzero co-occurrences", f"{nonzero_count:,}")
    return StageResult([file for file, _ in results], {"nonzero_count": nonzero_count})


COOCCURRENCE_STAGE = DerivedStage("cooccurrence", ("window",), _build_cooccurrence)
