"""A shuffle through files, which needs nothing of a backend but `map_tasks`.

A map task partitions its rows by a hash of their key, and writes an Arrow IPC file with one batch for each bucket. A
reduce task reads one bucket's batch from every such file.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.numerics.arrow_conversion import get_string_bytes, to_arrow, to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import write_batches

MAP_INPUT_BYTES = 1 << 25
MAX_BUCKET_COUNT = 4096  # which bounds the reads of each map task's file, so that their total grows linearly

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_BATCH_ROW_COUNT = 1 << 14  # so that the temporary arrays stay in the cache


def _mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = (values ^ values >> 32) * _HASH_MULTIPLIER
    return (values ^ values >> 29) * _HASH_MULTIPLIER


def _hash_strings(keys: pa.Array) -> NDArray[np.uint64]:
    """Split each string into 8-byte chunks, and sum a hash of each chunk and its position in the string."""
    offsets, data = get_string_bytes(keys.cast(pa.large_binary()))
    padded_data = data.tobytes() + bytes(8)
    lengths = np.diff(offsets)
    chunk_counts = np.maximum((lengths + 7) >> 3, 1)
    first_chunks = np.cumsum(chunk_counts) - chunk_counts
    rows = np.arange(len(keys)).repeat(chunk_counts)
    positions = 8 * (np.arange(len(rows)) - first_chunks[rows])
    # With a stride of 1, element i of the view is the 8 bytes from offset i.
    chunks = np.ndarray(len(padded_data) - 7, "<u8", padded_data, strides=(1,))[offsets[rows] + positions]
    chunks <<= (8 * np.maximum(positions + 8 - lengths[rows], 0)).view(np.uint64)  # drops the next string's bytes
    return np.add.reduceat(_mix_bits(chunks + positions.view(np.uint64) * _HASH_MULTIPLIER), first_chunks)


def hash_keys(keys: pa.Array) -> NDArray[np.uint32]:
    """A hash of each int64, string or binary value. Arrow exposes no hash function."""
    hashes = np.empty(len(keys), np.uint32)
    for start in range(0, len(keys), _HASH_BATCH_ROW_COUNT):
        batch = keys.slice(start, _HASH_BATCH_ROW_COUNT)
        values = to_numpy(batch).view(np.uint64) if batch.type == pa.int64() else _hash_strings(batch)
        hashes[start : start + len(batch)] = _mix_bits(values) >> 32
    return hashes


def get_file_sizes(files: Sequence[StoragePath]) -> dict[StoragePath, int]:
    """This makes one storage call for each directory."""
    sizes = {path: info.size for parent in {file.parent for file in files} for path, info in parent.list_entries()}
    return {file: sizes[file] for file in files}


def choose_bucket_count(total_size: int, bucket_size: int) -> int:
    return min(total_size // bucket_size + 1, MAX_BUCKET_COUNT)


def batch_by_size[T](items: Iterable[T], get_size: Callable[[T], int], max_size: int) -> Iterator[list[T]]:
    """Runs of consecutive items whose sizes total at most `max_size`. A larger item is alone in its run."""
    batch: list[T] = []
    batch_size = 0
    for item in items:
        size = get_size(item)
        if batch and batch_size + size > max_size:
            yield batch
            batch = []
            batch_size = 0
        batch.append(item)
        batch_size += size
    if batch:
        yield batch


def merge_chunks(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([column.combine_chunks() for column in table.columns], schema=table.schema)


def partition_by_hash(keys: pa.Array, bucket_count: int) -> list[Int64Array]:
    """For each bucket, the ascending indices of its keys."""
    buckets = (hash_keys(keys) % np.uint32(bucket_count)).astype(np.uint16)
    return np.split(np.argsort(buckets, kind="stable"), np.bincount(buckets, minlength=bucket_count).cumsum()[:-1])


def write_buckets(directory: StoragePath, rows: pa.RecordBatch, key_name: str, bucket_count: int) -> StoragePath:
    """Write the file of a map task. Within a bucket, `rows` keep their order."""
    batches = (rows.take(to_arrow(indices)) for indices in partition_by_hash(rows[key_name], bucket_count))
    return write_batches(directory, rows.schema, batches)


def iter_bucket(files: Iterable[StoragePath], bucket: int) -> Iterator[pa.RecordBatch]:
    """The batch with the index `bucket` in each of `files`. It may be empty."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for path in files:
        raise_if_cancelled()
        with path.open_input_file() as file:
            batch = pa.ipc.open_file(file, options=options).get_batch(bucket)
        yield batch
