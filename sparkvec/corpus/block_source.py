"""Sources of token blocks: the data that word2vec trains on."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from sparkvec.numerics.layout import TOKENS_PER_BLOCK, Int32Array
from sparkvec.storage.array_file import ArrayFileReader
from sparkvec.storage.paths import StoragePath

REMOTE_READ_THREAD_COUNT = 16


class BlockRange(NamedTuple):
    """Consecutive token blocks of one shard."""

    shard_index: int
    start: int
    block_count: int


class BlockSource(Protocol):
    """Token blocks, grouped into shards. Tasks receive the source, so it must be picklable.

    A block is a pure function of the source, the epoch and the block's index. A task may read it several times, and a
    retry or a resumed run reads it again. A source that generates its blocks therefore holds its own seed.
    """

    @property
    def block_counts(self) -> Sequence[int]:
        """The number of blocks in each shard, which is the same in every epoch."""

    def read_blocks(self, epoch: int, ranges: Sequence[BlockRange]) -> Int32Array:
        """A new array with a row of TOKENS_PER_BLOCK ids for each block of `ranges`, in order."""


@dataclass(frozen=True)
class EncodedCorpus:
    """The `BlockSource` of the stage `corpus`. Every epoch has the same blocks."""

    files: Sequence[StoragePath]
    block_counts: Sequence[int]

    def read_blocks(self, epoch: int, ranges: Sequence[BlockRange]) -> Int32Array:
        blocks = np.empty((sum(block_range.block_count for block_range in ranges), TOKENS_PER_BLOCK), np.int32)
        reads_by_shard = defaultdict(list)
        offset = 0
        for shard_index, start, block_count in ranges:
            destination = blocks[offset : offset + block_count]
            reads_by_shard[shard_index].append((slice(start, start + block_count), destination))
            offset += block_count

        def read_shard(shard_index: int) -> None:
            with ArrayFileReader(self.files[shard_index]) as reader:
                for rows, destination in reads_by_shard[shard_index]:
                    reader.read_array("blocks", rows, destination)

        with ThreadPoolExecutor(1 if self.files[0].is_local else REMOTE_READ_THREAD_COUNT) as pool:
            list(pool.map(read_shard, reads_by_shard))
        return blocks
