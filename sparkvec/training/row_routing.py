"""Moving the rows of a matrix into the shards of another order, in one pass over it.

Each task sorts a chunk of the matrix by destination, into one file. A shard then reads a range of each file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.lazy_matrix import RowSource
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath


class SortedChunk(NamedTuple):
    file: StoragePath  # `rows`, and their ascending `destinations`
    shard_offsets: Int64Array  # the file's first row for each shard, then its row count


def sort_chunk(
    matrix: RowSource,
    source_batches: Sequence[slice],
    destination_file: StoragePath,
    shard_starts: Int64Array,
    job_directory: StoragePath,
    source_indices: range,
) -> list[SortedChunk]:
    """Sort the rows of some `source_batches`. `destination_file` has each row's destination, or −1 to drop it."""
    chunk = slice(source_batches[source_indices[0]].start, source_batches[source_indices[-1]].stop)
    with ArrayFileReader(destination_file) as reader:
        destinations = reader.read_array("destinations", chunk)
    sorted_destinations = np.sort(destinations[destinations >= 0])
    sorted_rows = np.empty((len(sorted_destinations), matrix.shape[1]), np.float32)
    for rows in (source_batches[index] for index in source_indices):
        raise_if_cancelled()
        batch_destinations = destinations[rows.start - chunk.start : rows.stop - chunk.start]
        if (is_kept := batch_destinations >= 0).any():
            sorted_rows[sorted_destinations.searchsorted(batch_destinations[is_kept])] = matrix[rows][is_kept]
    file = write_arrays(job_directory, {"destinations": sorted_destinations, "rows": sorted_rows})
    return [SortedChunk(file, sorted_destinations.searchsorted(shard_starts))]


@dataclass(frozen=True)
class RoutedRows:
    chunks: Sequence[SortedChunk]
    shard_starts: Int64Array

    def copy_shard(self, shard_index: int, target: Float32Array) -> Int64Array:
        """Overwrite those rows of the shard `target` that have a source row, and return their indices in it."""
        copied_indices = [np.empty(0, np.int64)]
        for file, offsets in self.chunks:
            rows = slice(int(offsets[shard_index]), int(offsets[shard_index + 1]))
            if rows.stop > rows.start:
                with ArrayFileReader(file) as reader:
                    copied_indices.append(reader.read_array("destinations", rows) - self.shard_starts[shard_index])
                    target[copied_indices[-1]] = reader.read_array("rows", rows)
        return np.concatenate(copied_indices)
