"""The time, memory and storage of Skip-gram and CBOW. docs/cluster.md gives the measurements."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from sparkvec.backends.protocol import Resources
from sparkvec.config import Settings
from sparkvec.errors import SparkvecError
from sparkvec.models.word2vec.schedule import estimate_longest_round
from sparkvec.numerics.layout import TOKENS_PER_BLOCK, get_row_stride
from sparkvec.training.planner import (
    JOB_SECONDS,
    MAX_SCALING_THREAD_COUNT,
    ROW_SECONDS,
    WORKER_BYTES,
    Placement,
    Plan,
    Workload,
    compute_max_round_count,
    count_max_replicas_per_executor,
    partition_model_rows,
)
lazy from sparkvec.models.word2vec.distributed.replica_task import MAX_TRANSFER_THREAD_COUNT

MAX_SOFTMAX_VOCABULARY_SIZE = 20_000
MIN_TOKENS_PER_REPLICA = 2_000_000  # with fewer, merging costs accuracy
MAX_PLANNED_ROUND_COUNT = 200
PAIR_SECONDS = 5.6e-11  # one thread, for each float of each input-output pair of rows
SOFTMAX_SECONDS = 1e-10  # one thread, for each float of each output row, at each position
NGRAMS_PER_WORD_AND_LENGTH = 6  # a word of eight characters has about this many n-grams of each length
DISTINCT_NGRAMS_PER_WORD_AND_LENGTH = 2
DISTINCT_WORDS_PER_POSITION = 0.25  # in one batch
MAX_DISTINCT_NGRAMS_PER_WORD_AND_LENGTH = 4  # among few words, which share fewer n-grams
MAX_ROUND_COUNT = 100_000  # that a memory limit may lead to
MAX_WORKING_SET_FRACTION = 0.8  # above it, working sets save replicas too little to repay their scans
MIN_WORKING_SET_SAVING_BYTES = 96 << 20  # about what compacting and grouping their rows adds to a process
TABLE_BYTES_PER_WORD = 25  # that a replica reads in each round, for every word of the vocabulary
MERGE_SECONDS = 6e-11  # one thread, for each merged row, times dim²
VALIDATION_SECONDS = 0.3  # on the driver, in each round
MERGE_REPEAT_FACTOR = 1.3  # for the merges that are run twice


@dataclass(frozen=True)
class Word2VecCostModel:
    settings: Settings
    workload: Workload

    def __post_init__(self) -> None:
        if self.settings.loss == "softmax" and self.workload.vocabulary_size > MAX_SOFTMAX_VOCABULARY_SIZE:
            raise SparkvecError(
                f"--loss softmax scores every word at every step, so it takes up to {MAX_SOFTMAX_VOCABULARY_SIZE:,} "
                f"words, not {self.workload.vocabulary_size:,}. Use --loss negative or --loss hierarchical, or set "
                "--max-vocab."
            )

    def list_replica_counts(self, resources: Resources) -> Iterable[int]:
        if self.settings.replicas or self.settings.loss == "softmax":
            return [min(self.settings.replicas or 1, self.workload.block_count)]
        executor_count = resources.executor_count
        max_count = self.workload.token_count // MIN_TOKENS_PER_REPLICA
        multiples = range(2, count_max_replicas_per_executor(resources) + 1)
        counts = [*range(1, executor_count + 1), *(executor_count * multiple for multiple in multiples)]
        return [count for count in counts if count <= max(1, max_count)]

    @property
    def _step_count(self) -> int:
        return self.settings.epoch_count * self.workload.block_count

    @property
    def _ngram_length_count(self) -> int:
        return self.settings.max_ngram - self.settings.min_ngram + 1 if self.settings.subwords else 0

    def _estimate_ngram_row_count(self, word_count: float) -> float:
        return min(
            self._ngram_length_count * DISTINCT_NGRAMS_PER_WORD_AND_LENGTH * self.workload.vocabulary_size,
            self._ngram_length_count * MAX_DISTINCT_NGRAMS_PER_WORD_AND_LENGTH * word_count,
            self.settings.buckets,
        )

    def _estimate_row_bytes(self, word_count: float) -> float:
        """The float32 parameters of that many words."""
        return 4 * self.settings.dim * (2 * word_count + self._estimate_ngram_row_count(word_count))

    def _estimate_replica_bytes(self, word_count: float, is_merged: bool) -> int:
        """Beyond WORKER_BYTES. Subwords add the n-gram rows, two more rows for each word, and its list of n-grams."""
        row_bytes = 4 * get_row_stride(self.settings.dim)
        word_bytes = (4 if self.settings.subwords else 2) * row_bytes + 128
        word_bytes += 4 * NGRAMS_PER_WORD_AND_LENGTH * self._ngram_length_count
        replica_bytes = word_count * word_bytes + self._estimate_ngram_row_count(word_count) * (row_bytes + 24)
        if word_count < self.workload.vocabulary_size:  # the usage masks, and the map to the working set's ids
            replica_bytes += 8 * self.workload.vocabulary_size
        if is_merged:  # the base of the deltas
            replica_bytes += self._estimate_row_bytes(word_count) / 2
        return int(replica_bytes)

    def _estimate_single_thread_seconds(self) -> float:
        settings = self.settings
        context_sizes = {"random": settings.window + 1, "fixed": 2 * settings.window, "row": 50}
        context_size = context_sizes.get(settings.window_mode, (settings.window + 1) / 2)
        target_counts = {"negative": settings.negative + 1, "hierarchical": 15}
        target_count = target_counts.get(settings.loss, 0)
        pair_count = target_count * (1 if settings.model == "cbow" else context_size)
        position_count = settings.epoch_count * self.workload.token_count * (1 if settings.sample == 0 else 0.6)
        if settings.loss == "softmax":
            return position_count * get_row_stride(settings.dim) * self.workload.vocabulary_size * SOFTMAX_SECONDS
        if settings.position_weights:
            pair_count += context_size
        # Each distinct word of a batch reads its n-gram rows before the batch, and writes them after it.
        ngram_row_count = 2 * DISTINCT_WORDS_PER_POSITION * NGRAMS_PER_WORD_AND_LENGTH * self._ngram_length_count
        float_seconds = pair_count * PAIR_SECONDS + (target_count + context_size + ngram_row_count) * ROW_SECONDS
        return position_count * get_row_stride(settings.dim) * float_seconds

    def _choose_round_count(self, replica_count: int, checkpoint_count: int) -> int:
        settings = self.settings
        if replica_count > 1 and settings.merge == "mean":
            round_count = settings.epoch_count
        else:
            min_round_count: float = max(min(16, round(5 * math.log2(replica_count))), replica_count // 4)
            min_round_count *= 1.5 if settings.model == "cbow" else 1
            round_count = min(max(int(min_round_count), checkpoint_count), MAX_PLANNED_ROUND_COUNT)
        return max(1, min(settings.rounds or round_count, self._step_count // replica_count))

    def _estimate_word_count(self, block_count: float) -> float:
        return self.workload.histogram.estimate_distinct_words(block_count / self.workload.block_count)

    def _estimate_compute_seconds(self, placement: Placement) -> float:
        speedup = (placement.thread_count + min(placement.thread_count, MAX_SCALING_THREAD_COUNT)) / 2
        return self._estimate_single_thread_seconds() * placement.wave_count / (placement.replica_count * speedup)

    def _estimate_exchange_seconds(self, placement: Placement, word_count: float, used_word_count: float) -> float:
        """For a round in which a replica holds `word_count` words, and all together use `used_word_count`."""
        vocabulary_size = self.workload.vocabulary_size
        bytes_per_second = self.workload.bytes_per_second
        row_bytes = self._estimate_row_bytes(word_count)
        used_bytes = self._estimate_row_bytes(used_word_count)
        table_bytes = TABLE_BYTES_PER_WORD * vocabulary_size
        # The stored rows in use are read and written, and compaction adds up to half as much.
        stored_bytes = (2 if used_word_count > vocabulary_size / 2 else 3) * used_bytes
        stream_count = min(placement.thread_count, MAX_TRANSFER_THREAD_COUNT)
        if placement.replica_count == 1:
            return JOB_SECONDS + (stored_bytes / stream_count + table_bytes) / bytes_per_second
        # A replica's rows and its deltas, in 16 bits each, are as large as its float32 rows. Both sides move them.
        replica_seconds = placement.wave_count * (row_bytes / stream_count + table_bytes) / bytes_per_second
        merge_seconds = (stored_bytes + placement.replica_count * row_bytes) / bytes_per_second
        merge_seconds += MERGE_SECONDS * self.settings.dim * used_bytes / 4
        merge_seconds /= min(placement.slot_count, len(partition_model_rows(vocabulary_size, self.settings.dim)))
        return JOB_SECONDS + replica_seconds + VALIDATION_SECONDS + MERGE_REPEAT_FACTOR * (JOB_SECONDS + merge_seconds)

    def _estimate_rounds(self, placement: Placement, round_count: int, has_working_sets: bool) -> Plan:
        workload = self.workload
        replica_count = placement.replica_count
        max_word_count = word_count = used_word_count = float(workload.vocabulary_size)
        if has_working_sets:
            mean_steps = self._step_count / round_count
            max_steps = estimate_longest_round(
                workload.block_count,
                self.settings.epoch_count,
                round_count,
                is_increasing=replica_count > 1 and self.settings.merge == "adaptive",
                is_epoch_aligned=placement.is_epoch_aligned,
            )
            max_word_count = self._estimate_word_count(math.ceil(max_steps / replica_count))
            word_count = self._estimate_word_count(mean_steps / replica_count)
            used_word_count = self._estimate_word_count(mean_steps)
        model_bytes = self._estimate_row_bytes(workload.vocabulary_size)
        used_fraction = self._estimate_row_bytes(used_word_count) / model_bytes
        # The model's files reach three times its size, unless most of it is rewritten anyway.
        max_generation_count = 1 if used_fraction > 0.5 else 1 + int(2 / used_fraction)
        model_copy_count = 4 if max_generation_count > 1 else 3
        storage_bytes = 8 * TOKENS_PER_BLOCK * workload.block_count + model_copy_count * model_bytes
        if replica_count > 1:
            storage_bytes += 2 * replica_count * self._estimate_row_bytes(max_word_count)
        exchange_seconds = self._estimate_exchange_seconds(placement, word_count, used_word_count)
        return Plan(
            replica_count,
            round_count,
            placement.thread_count,
            memory_bytes=WORKER_BYTES + self._estimate_replica_bytes(max_word_count, replica_count > 1),
            storage_bytes=int(storage_bytes),
            seconds=self._estimate_compute_seconds(placement) + round_count * exchange_seconds,
            exchange_seconds=round_count * exchange_seconds,
            has_working_sets=has_working_sets,
            working_set_fraction=self._estimate_row_bytes(max_word_count) / model_bytes,
            max_generation_count=max_generation_count,
        )

    def estimate_plan(self, placement: Placement) -> Plan:
        settings = self.settings
        vocabulary_size = self.workload.vocabulary_size
        exchange_seconds = self._estimate_exchange_seconds(placement, vocabulary_size, vocabulary_size)
        checkpoint_count = compute_max_round_count(self._estimate_compute_seconds(placement), exchange_seconds)
        round_count = self._choose_round_count(placement.replica_count, checkpoint_count)
        if placement.is_epoch_aligned:
            round_count = max(round_count, settings.epoch_count)

        plan = self._estimate_rounds(placement, round_count, bool(placement.has_working_sets))
        if placement.has_working_sets is not None or settings.loss != "negative":
            return plan
        max_bytes = WORKER_BYTES + placement.max_model_bytes
        word_count = self._estimate_word_count(self._step_count / round_count / placement.replica_count)
        if plan.memory_bytes > max_bytes:
            max_bytes = min(max_bytes, plan.memory_bytes - MIN_WORKING_SET_SAVING_BYTES)
            if max_bytes <= WORKER_BYTES:
                return plan  # which the planner rejects, with the limit that it needs
        elif placement.replica_count == 1 or word_count > MAX_WORKING_SET_FRACTION * vocabulary_size:
            return plan

        def fits_memory(count: int) -> bool:
            return self._estimate_rounds(placement, count, True).memory_bytes <= max_bytes

        max_round_count = min(MAX_ROUND_COUNT, self._step_count // placement.replica_count)
        round_counts = range(round_count, round_count if settings.rounds else max_round_count)
        return self._estimate_rounds(placement, round_count + bisect_left(round_counts, True, key=fits_memory), True)

    def explain_memory(self, plan: Plan) -> str:
        if self.settings.loss != "negative":
            return (
                f"With --loss {self.settings.loss} a replica holds the whole model; with --loss negative it need not."
            )
        if self.settings.rounds:
            return f"A replica holds the rows of one of {plan.round_count} round(s); a new run may have more --rounds."
        return ""
