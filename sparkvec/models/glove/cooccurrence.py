"""The co-occurrence stage: partial counts from partitions of the corpus, summed by shard."""

import logging
from functools import partial

from sparkvec.corpus.corpus import Corpus, DerivedStage, StageResult
from sparkvec.corpus.vocabulary.building import batch_partitions
from sparkvec.numerics.layout import TOKENS_PER_BLOCK
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.models.glove.cooccurrence_import import import_partial_counts
lazy from sparkvec.models.glove.cooccurrence_tasks import count_partition_cooccurrences, sum_shard_counts

TOKENS_PER_TASK = 1 << 24
NONZEROS_PER_SHARD = 1 << 22

log = logging.getLogger(__name__)


def estimate_nonzero_count(vocabulary_size: int, token_count: int, window: int) -> int:
    """Distinct pairs in text grow as about the 0.8th power of all pairs."""
    pair_count = 2 * window * token_count
    return int(min(vocabulary_size**2, pair_count, 7 * pair_count**0.8))


def _choose_shard_count(nonzero_count: int, vocabulary_size: int) -> int:
    shard_count = -(-nonzero_count // NONZEROS_PER_SHARD)
    return min(shard_count + shard_count % 2, vocabulary_size, 4096)


def _count_partial_matrices(corpus: Corpus) -> tuple[list[StoragePath], int]:
    """The files of partial counts, and their shard count. Neither depends on the backend."""
    shards, window = corpus.get_trainable_shards(), corpus.settings.window
    vocabulary_size = len(corpus.read_vocabulary())
    token_count = TOKENS_PER_BLOCK * sum(shard.block_count for shard in shards)
    shard_count = _choose_shard_count(estimate_nonzero_count(vocabulary_size, token_count, window), vocabulary_size)
    task_count = min(len(shards), -(-token_count // (4 * TOKENS_PER_TASK)) * 4)
    starts = [len(shards) * index // task_count for index in range(task_count + 1)]
    shard_ranges = [(shard_range,) for shard_range in map(slice, starts, starts[1:], strict=False)]
    job_directory = corpus.writer.allocate_job_directory()
    task = partial(count_partition_cooccurrences, shards, vocabulary_size, window, shard_count, job_directory)
    return corpus.backend.map_tasks(task, shard_ranges), shard_count


def _import_partial_matrices(corpus: Corpus) -> tuple[list[StoragePath], int]:
    """The same, from a user's table of counts."""
    partitions, writer = corpus.scan_input(), corpus.writer
    vocabulary_size = len(corpus.read_vocabulary())
    shard_count = _choose_shard_count(sum(partition.token_count for partition in partitions) // 2, vocabulary_size)
    job_directory = writer.allocate_job_directory()
    task = partial(import_partial_counts, writer.list_files("vocab"), vocabulary_size, shard_count, job_directory)
    file_lists = corpus.backend.map_tasks(task, batch_partitions(partitions, corpus.backend))
    return [file for files in file_lists for file in files], shard_count


def _build_cooccurrence(corpus: Corpus) -> StageResult:
    is_imported = corpus.settings.input_format == "counts"
    partial_files, shard_count = (_import_partial_matrices if is_imported else _count_partial_matrices)(corpus)
    vocabulary_size, job_directory = len(corpus.read_vocabulary()), corpus.writer.allocate_job_directory()
    task = partial(sum_shard_counts, partial_files, vocabulary_size, shard_count, job_directory)
    files, nonzero_counts = zip(
        *corpus.backend.map_tasks(task, [(index,) for index in range(shard_count)]), strict=True
    )
    log.info("Counted %s nonzero co-occurrences", f"{sum(nonzero_counts):,}")
    return StageResult(list(files), {"nonzero_count": sum(nonzero_counts)})


COOCCURRENCE_STAGE = DerivedStage("cooccurrence", ("window",), _build_cooccurrence)
