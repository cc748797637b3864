"""Which blocks of the corpus a replica trains on, and when.

A step is one block, counted from the start of the run through all its epochs. Each epoch visits the corpus's read
ranges, runs of consecutive blocks, in its own random order. A round is a range of steps. Each replica takes an equal
partition of it, which it loads and shuffles one buffer at a time.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sparkvec.corpus.encoding import SHARD_ARRAY_NAMES, Shard
from sparkvec.numerics.layout import TOKENS_PER_BLOCK, Int32Array, Int64Array
from sparkvec.numerics.rng import RngPurpose
from sparkvec.storage.array_file import ArrayFileReader

BLOCKS_PER_BUFFER = 8192  # 64 MB
MAX_BLOCKS_PER_READ = 256

type ReadRange = tuple[int, int, int]  # a shard's index, the first block, and the block count


class ShuffleBuffer(NamedTuple):
    epoch: int
    blocks: Int32Array
    order: Int64Array
    buffer_id: int  # unique within the run
    steps_per_block: float  # about the replica count, since the replicas advance together
    start_step: float

    def get_global_step(self, index: int) -> float:
        return self.start_step + index * self.steps_per_block


def read_blocks(shards: Sequence[Shard], read_ranges: Sequence[ReadRange]) -> Int32Array:
    blocks = np.empty((sum(block_count for _, _, block_count in read_ranges), TOKENS_PER_BLOCK), np.int32)
    reads_by_shard: dict[int, list[tuple[slice, Int32Array]]] = {}
    offset = 0
    for shard_index, start, block_count in read_ranges:
        destination = blocks[offset : offset + block_count]
        reads_by_shard.setdefault(shard_index, []).append((slice(start, start + block_count), destination))
        offset += block_count

    def read_shard(shard_index: int) -> None:
        with ArrayFileReader(shards[shard_index].file, SHARD_ARRAY_NAMES) as reader:
            for rows, destination in reads_by_shard[shard_index]:
                reader.read_array("blocks", rows, destination)

    if shards[0].file.is_local:
        for shard_index in reads_by_shard:
            read_shard(shard_index)
    else:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(read_shard, reads_by_shard))
    return blocks


@lru_cache(maxsize=4)
def _shuffle_read_ranges(
    shard_sizes: tuple[int, ...], size: int, seed: int, epoch: int
) -> tuple[Int64Array, Int64Array]:
    """An epoch's read ranges of up to `size` blocks, in order, and the step within the epoch at which each ends."""
    read_ranges = []
    for shard_index, shard_size in enumerate(shard_sizes):
        starts = np.arange(0, shard_size, size)
        block_counts = np.minimum(size, shard_size - starts)
        read_ranges.append(np.column_stack([np.full_like(starts, shard_index), starts, block_counts]))
    shuffled_ranges = np.random.default_rng([seed, epoch]).permutation(np.concatenate(read_ranges))
    return shuffled_ranges, np.cumsum(shuffled_ranges[:, 2])


@dataclass(frozen=True)
class Schedule:
    shards: Sequence[Shard]
    epoch_count: int
    replica_count: int
    seed: int
    max_blocks_per_read: int = MAX_BLOCKS_PER_READ

    @cached_property
    def block_count(self) -> int:
        return sum(shard.block_count for shard in self.shards)

    @property
    def total_steps(self) -> int:
        return self.epoch_count * self.block_count

    def _select_read_ranges(self, epoch: int, start: int, stop: int) -> list[ReadRange]:
        """The read ranges that cover blocks [start, stop) of an epoch's order."""
        size = min(max(self.block_count // (64 * self.replica_count), 1), self.max_blocks_per_read)  # many a replica
        shard_sizes = tuple(shard.block_count for shard in self.shards)
        read_ranges, ends = _shuffle_read_ranges(shard_sizes, size, self.seed, epoch)
        selected_ranges = []
        for index in range(int(ends.searchsorted(start, "right")), int(ends.searchsorted(stop)) + 1):
            shard_index, first_block, block_count = read_ranges[index].tolist()
            range_start = int(ends[index]) - block_count
            low, high = max(start, range_start), min(stop, range_start + block_count)
            selected_ranges.append((shard_index, first_block + low - range_start, high - low))
        return selected_ranges

    def read_buffers(self, steps: range, replica_index: int, half: int | None = None) -> Iterator[ShuffleBuffer]:
        """A replica's partition of `steps`, or its first or second `half`."""
        for epoch in range(steps.start // self.block_count, -(-steps.stop // self.block_count)):
            offset = epoch * self.block_count
            low, high = max(steps.start - offset, 0), min(steps.stop - offset, self.block_count)
            partition = (replica_index + epoch) % self.replica_count  # rotated, since sizes differ by a block
            start, stop = (low + (high - low) * k // self.replica_count for k in (partition, partition + 1))
            first, last = (start, stop) if half is None else (start + (stop - start) * k // 2 for k in (half, half + 1))
            buffer_count = -(-(last - first) // BLOCKS_PER_BUFFER)
            for index in range(buffer_count):  # of equal size, so that each lasts until the next is read
                buffer_start, buffer_stop = (first + (last - first) * k // buffer_count for k in (index, index + 1))
                blocks = read_blocks(self.shards, self._select_read_ranges(epoch, buffer_start, buffer_stop))
                rng = np.random.default_rng([self.seed, epoch, buffer_start, RngPurpose.WORD2VEC_BATCH])
                steps_per_block = (high - low) / (stop - start)
                start_step = offset + low + (buffer_start - start) * steps_per_block
                order = rng.permutation(len(blocks))
                yield ShuffleBuffer(epoch, blocks, order, offset + buffer_start, steps_per_block, start_step)

    def iter_buffers(self, steps: range, replica_index: int, half: int | None = None) -> Iterator[ShuffleBuffer]:
        """Like `read_buffers`, but the next buffer is read while one is in use."""
        buffers = self.read_buffers(steps, replica_index, half)
        with ThreadPoolExecutor(1) as pool:
            next_buffer = pool.submit(next, buffers, None)
            while (buffer := next_buffer.result()) is not None:
                next_buffer = pool.submit(next, buffers, None)
                yield buffer
