"""Working sets: finding the rows that a replica's partition of a round uses, and renumbering the tables for them.

Negatives are drawn from the working set alone. A word's weight is q(w) · n(w) / count(w), where q is the usual negative
distribution and n(w) the word's occurrences in the *other* half of the partition. Its expectation is proportional to
q(w), however the occurrences are clustered. Occurrences in the same half would favour words of the context's own topic.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.shard_files import UsageMasks
from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.kernels.losses import RowTables
from sparkvec.models.word2vec.sampling import Sampler, build_alias_table
from sparkvec.models.word2vec.schedule import ShuffleBuffer
from sparkvec.models.word2vec.subwords.composition import NgramTables
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import Int32Array, Int64Array
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath


@kernel
def _mark_tokens(token_ids: Int32Array, bit: np.uint32, masks: UsageMasks) -> None:
    for token_id in token_ids:
        if token_id >= 0:
            masks[np.uint32(token_id)] |= bit


@kernel
def _mark_ngrams(word_masks: UsageMasks, indptr: Int64Array, ngram_rows: Int32Array, masks: UsageMasks) -> None:
    for i in range(len(word_masks)):
        for k in range(indptr[i], indptr[i + 1]):
            masks[ngram_rows[k]] |= word_masks[i]


@kernel
def _renumber_tokens(token_ids: Int32Array, local_ids: Int32Array) -> None:
    for i in range(len(token_ids)):
        if token_ids[i] >= 0:
            token_ids[i] = local_ids[np.uint32(token_ids[i])]


@kernel
def _count_tokens(token_ids: Int32Array, local_ids: Int32Array, counts: Int64Array) -> None:
    for token_id in token_ids:
        if token_id >= 0:
            counts[np.uint32(local_ids[np.uint32(token_id)])] += 1


def scan_usage(
    config: Word2VecTaskConfig, rounds: Sequence[range], job_directory: StoragePath, replica_index: int
) -> StoragePath:
    """Write the replica's usage masks for a window. `rounds` has the steps of each slot."""
    masks = {"word": np.zeros(config.spec.vocabulary_size, np.uint32)}
    for slot, steps in enumerate(rounds):
        for buffer in config.schedule.read_buffers(steps, replica_index):
            raise_if_cancelled()
            _mark_tokens(buffer.blocks.ravel(), np.uint32(1 << slot), masks["word"])
    if config.spec.ngram_row_count is not None:
        masks["ngram"] = np.zeros(config.spec.ngram_row_count, np.uint32)
        with config.open_tables() as reader:
            for rows in config.row_blocks:
                indptr = reader.read_array("ngram_indptr", slice(rows.start, rows.stop + 1))
                ngram_rows = reader.read_array("ngram_rows", slice(indptr[0], indptr[-1]))
                _mark_ngrams(masks["word"][rows], indptr - indptr[0], ngram_rows, masks["ngram"])
    return write_arrays(job_directory, masks)


def select_ngram_tables(
    read_rows: Callable[[str, Int64Array], NDArray[Any]], word_ids: Int64Array
) -> tuple[NgramTables, Int64Array]:
    """The tables of only `word_ids`, renumbered, and the n-gram rows that they use. `read_rows` indexes a table."""
    starts = read_rows("ngram_indptr", word_ids)
    ngram_counts = read_rows("ngram_indptr", word_ids + 1) - starts
    indptr = np.append(0, np.cumsum(ngram_counts))
    entries = read_rows("ngram_rows", np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], ngram_counts))
    is_used = np.bincount(entries) > 0
    rows, local_rows = np.flatnonzero(is_used), np.cumsum(is_used, dtype=np.int32)[entries] - 1
    step_scales = read_rows("word_step_scales", word_ids), read_rows("ngram_step_scales", rows)
    return NgramTables(indptr, local_rows, *step_scales), rows


class ReplicaPartition:
    """A replica's partition of a round, and its tables, under the ids of its working set `word_ids`."""

    def __init__(self, config: Word2VecTaskConfig, steps: range, replica_index: int, word_ids: Int64Array) -> None:
        self._config, self._steps, self._replica_index, self._word_ids = config, steps, replica_index, word_ids
        if config.usage_files:
            self._local_ids = np.empty(config.spec.vocabulary_size, np.int32)
            self._local_ids[word_ids] = np.arange(len(word_ids))

    def read_tables(self) -> tuple[RowTables, NgramTables | None]:
        with self._config.open_tables() as reader:
            if "logit_offsets" in reader.names:
                row_tables = RowTables(*(reader.read_rows(name, self._word_ids) for name in RowTables._fields))
            else:  # format 1 has uniform rates and no offsets
                ones = np.ones(len(self._word_ids), np.float32)
                row_tables = RowTables(reader.read_array("trainable_mask"), ones, ones, np.zeros_like(ones))
            if self._config.spec.ngram_row_count is None:
                return row_tables, None
            if self._config.usage_files:
                return row_tables, select_ngram_tables(reader.read_rows, self._word_ids)[0]
            return row_tables, NgramTables(*map(reader.read_array, NgramTables._fields))

    def _iter_local_buffers(self, half: int) -> Iterator[ShuffleBuffer]:
        for buffer in self._config.schedule.iter_buffers(self._steps, self._replica_index, half):
            _renumber_tokens(buffer.blocks.ravel(), self._local_ids)
            yield buffer

    def _count_words(self, half: int) -> Int64Array:
        counts = np.zeros(len(self._word_ids), np.int64)
        for buffer in self._config.schedule.read_buffers(self._steps, self._replica_index, half):
            raise_if_cancelled()
            _count_tokens(buffer.blocks.ravel(), self._local_ids, counts)
        return counts

    def list_parts(self) -> list[tuple[Sampler, Iterator[ShuffleBuffer]]]:
        """The parts to train on in turn: the whole partition, or with a working set, its halves."""
        config = self._config
        with config.open_tables() as reader:
            create_sampler = partial(config.spec.create_sampler, reader.read_rows("keep_thresholds", self._word_ids))
            if not config.usage_files:
                buffers = config.schedule.iter_buffers(self._steps, self._replica_index)
                return [(create_sampler(reader.read_array("target_table")), buffers)]
            negative_weights = reader.read_rows("negative_weights", self._word_ids).astype(np.float64)
        counts, parts = [self._count_words(half) for half in range(2)], []
        for half in range(2):
            weights = negative_weights * (counts[1 - half] if counts[1 - half].any() else counts[half])
            parts.append((create_sampler(build_alias_table(weights / weights.sum())), self._iter_local_buffers(half)))
        return parts
