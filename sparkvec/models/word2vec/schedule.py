"""Which token blocks a replica trains on, when, and at which learning rate.

A step is one token block, counted from the start of the run through all its epochs. Each epoch visits the source's
ranges of consecutive blocks in its own random order. A round is a range of steps. Each replica takes an equal partition
of it, which it loads and shuffles one buffer at a time.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from sparkvec.corpus.block_source import BlockRange, BlockSource
from sparkvec.numerics.layout import Int32Array, Int64Array
lazy from sparkvec.numerics.rng import RngPurpose

BLOCKS_PER_BUFFER = 8192  # 64 MB
MAX_BLOCKS_PER_READ = 256
MIN_READS_PER_REPLICA = 64  # in one epoch, unless the source has too few blocks
MAX_GROWING_ROUND_COUNT = 24  # with working sets, whose size the longest round decides
MIN_LEARNING_RATE_RATIO = 1e-4


def _divide_steps(step_count: int, weights: list[int], min_steps: int) -> list[int]:
    """The end of each round. It gets `min_steps`, and a part of the other steps in proportion to its weight."""
    min_steps = min(min_steps, step_count // len(weights))
    remaining_steps = step_count - min_steps * len(weights)
    weight_sum = sum(weights)
    return [
        min_steps * round_count + remaining_steps * weight // weight_sum
        for round_count, weight in enumerate(accumulate(weights), 1)
    ]


def estimate_longest_round(
    block_count: int, epoch_count: int, round_count: int, *, is_increasing: bool, is_epoch_aligned: bool
) -> float:
    """The steps of the longest round with working sets, in constant time."""
    growing_round_count = min(MAX_GROWING_ROUND_COUNT, round_count - 1) if is_increasing else 0
    max_weight = 2 * growing_round_count + 1
    weight_sum = growing_round_count**2 + (round_count - growing_round_count) * max_weight
    step_count = epoch_count * block_count * max_weight / weight_sum
    return block_count / max(1, block_count // step_count) if is_epoch_aligned else step_count


def _select_partition(steps: range, index: int, partition_count: int) -> range:
    """One of `partition_count` consecutive ranges of `steps`, whose lengths differ by at most 1."""
    return steps[len(steps) * index // partition_count : len(steps) * (index + 1) // partition_count]


@lru_cache(maxsize=4)
def _shuffle_ranges(block_counts: tuple[int, ...], size: int, seed: int, epoch: int) -> tuple[Int64Array, Int64Array]:
    """An epoch's `BlockRange`s of up to `size` blocks, in order, and the step within the epoch at which each ends."""
    ranges = []
    for shard_index, block_count in enumerate(block_counts):
        starts = np.arange(0, block_count, size)
        sizes = np.minimum(size, block_count - starts)
        ranges.append(np.column_stack([np.full_like(starts, shard_index), starts, sizes]))
    shuffled_ranges = np.random.default_rng([seed, epoch]).permutation(np.concatenate(ranges))
    return shuffled_ranges, np.cumsum(shuffled_ranges[:, 2])


class ShuffleBuffer(NamedTuple):
    epoch: int
    blocks: Int32Array
    order: Int64Array
    buffer_id: int  # unique within the run
    steps_per_block: float  # about the replica count, since the replicas advance together
    start_step: float

    def get_global_step(self, index: int) -> float:
        return self.start_step + index * self.steps_per_block


@dataclass(frozen=True)
class Schedule:
    source: BlockSource
    epoch_count: int
    replica_count: int
    seed: int
    rate: float  # the setting
    replica_rate_scale: float = 1.0  # by which replicas multiply `rate`
    weight_decay: float = 0.0
    max_blocks_per_read: int = MAX_BLOCKS_PER_READ

    @cached_property
    def block_count(self) -> int:
        return sum(self.source.block_counts)

    @property
    def total_steps(self) -> int:
        return self.epoch_count * self.block_count

    def get_learning_rate(self, step: float) -> float:
        return self.rate * self.replica_rate_scale * max(1 - step / self.total_steps, MIN_LEARNING_RATE_RATIO)

    def get_weight_scale(self, step: float) -> float:
        """The factor α by which weight decay has shrunk the model. Its logarithm falls with the learning rate.

        The model is α times the stored rows. So scores are multiplied by α², the stored rows take the usual updates,
        and decay costs no memory traffic, on any number of replicas.
        """
        return math.exp(-self.weight_decay * (1 - (1 - step / self.total_steps) ** 2))

    def compute_round_starts(self, round_count: int, growing_round_count: int, is_epoch_aligned: bool) -> list[int]:
        """The first step of each round, then the run's step count.

        Args:
            round_count: The number of rounds.
            growing_round_count: Round lengths grow linearly for this many rounds, since replicas diverge fastest at
                the start, when the rate is high.
            is_epoch_aligned: End a round with every epoch. This needs `round_count` ≥ `epoch_count`.
        """
        weights = [2 * min(index, growing_round_count) + 1 for index in range(round_count)]
        starts = [0, *_divide_steps(self.total_steps, weights, self.replica_count)]
        if not is_epoch_aligned:
            return starts
        epochs = np.arange(self.epoch_count + 1)
        nearest_rounds = np.rint(np.interp(epochs * self.block_count, starts, np.arange(round_count + 1))).astype(int)
        nearest_rounds[[0, -1]] = 0, round_count  # `starts` repeats a step where a round is empty
        extra_round_counts = np.maximum.accumulate(np.clip(nearest_rounds - epochs, 0, round_count - self.epoch_count))
        return [0] + [
            epoch * self.block_count + end
            for epoch, (first_round, end_round) in enumerate(pairwise(extra_round_counts + epochs))
            for end in _divide_steps(self.block_count, weights[first_round:end_round], self.replica_count)
        ]

    def _read_blocks(self, epoch: int, steps: range) -> Int32Array:
        """The blocks of `steps`, which count from the start of `epoch`."""
        size = min(max(self.block_count // (MIN_READS_PER_REPLICA * self.replica_count), 1), self.max_blocks_per_read)
        ranges, ends = _shuffle_ranges(tuple(self.source.block_counts), size, self.seed, epoch)
        selected_ranges = []
        for index in range(int(ends.searchsorted(steps.start, "right")), int(ends.searchsorted(steps.stop)) + 1):
            shard_index, first_block, block_count = ranges[index].tolist()
            first_step = int(ends[index]) - block_count
            overlap = range(max(steps.start, first_step), min(steps.stop, first_step + block_count))
            selected_ranges.append(BlockRange(shard_index, first_block + overlap.start - first_step, len(overlap)))
        return self.source.read_blocks(epoch, selected_ranges)

    def read_buffers(self, steps: range, replica_index: int, half: int | None = None) -> Iterator[ShuffleBuffer]:
        """A replica's partition of `steps`, or its first or second `half`."""
        for epoch in range(steps.start // self.block_count, -(-steps.stop // self.block_count)):
            offset = epoch * self.block_count
            epoch_steps = range(max(steps.start - offset, 0), min(steps.stop - offset, self.block_count))
            # The partitions rotate among the replicas, since their sizes differ by a block.
            partition = _select_partition(epoch_steps, (replica_index + epoch) % self.replica_count, self.replica_count)
            selected_steps = partition if half is None else _select_partition(partition, half, 2)
            buffer_count = -(-len(selected_steps) // BLOCKS_PER_BUFFER)
            for index in range(buffer_count):  # of equal size, so that each lasts until the next is read
                buffer_steps = _select_partition(selected_steps, index, buffer_count)
                blocks = self._read_blocks(epoch, buffer_steps)
                rng = np.random.default_rng([self.seed, epoch, buffer_steps.start, RngPurpose.WORD2VEC_BATCH])
                steps_per_block = len(epoch_steps) / len(partition)
                start_step = offset + epoch_steps.start + (buffer_steps.start - partition.start) * steps_per_block
                order = rng.permutation(len(blocks))
                yield ShuffleBuffer(epoch, blocks, order, offset + buffer_steps.start, steps_per_block, start_step)


def prefetch_buffers(buffers: Iterator[ShuffleBuffer]) -> Iterator[ShuffleBuffer]:
    """Yield `buffers`, reading the next while one is in use."""
    with ThreadPoolExecutor(1) as pool:
        next_buffer = pool.submit(next, buffers, None)
        while (buffer := next_buffer.result()) is not None:
            next_buffer = pool.submit(next, buffers, None)
            yield buffer
