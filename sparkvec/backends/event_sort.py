"""Sorting events with Arrow and NumPy: a small log in memory, and a large one a hash bucket at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends import shuffle
from sparkvec.backends.protocol import Backend, PartitionFunction
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import iter_batches, write_batches

MAX_IN_MEMORY_BYTES = 1 << 27
EVENTS_PER_PARTITION = 1 << 20  # of a log that is sorted in memory
BUCKET_BYTES = 40 << 20

_SAMPLE_STEP = 256


def _get_sort_order(events: pa.RecordBatch) -> list[tuple[str, str]]:
    return [(name, "ascending") for name in events.schema.names if name != "item"]


def _number_keys(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Replace each key by an integer, in order of first occurrence. Keys need only be grouped, not ordered."""
    events = pa.Table.from_batches(batches)
    key_ids = pa.concat_arrays([chunk.indices for chunk in events["key"].dictionary_encode().chunks])
    events = events.set_column(events.column_names.index("key"), "key", key_ids)
    if events["item"].type == pa.string():  # one array of them may exceed 2 GiB
        events = events.set_column(events.column_names.index("item"), "item", events["item"].cast(pa.large_string()))
    return shuffle.merge_chunks(events)


def _build_sort_keys(events: pa.RecordBatch) -> Int64Array:
    """One integer for each event's key id and time. NumPy sorts those several times faster than Arrow sorts two."""
    key_ids = to_numpy(events["key"]).astype(np.int64)
    times = events["time"]
    max_span = 2**63 // (int(key_ids.max()) + 2)
    if times.type != pa.int64() or pc.max(times).as_py() - pc.min(times).as_py() >= max_span:
        times = pc.rank(times, tiebreaker="dense").view(pa.int64())
    offsets = to_numpy(times) - to_numpy(times).min()
    return np.asarray(key_ids * (offsets.max() + 1) + offsets)


def _sort_events(events: pa.RecordBatch) -> pa.RecordBatch:
    """A stable sort."""
    if events.schema.names[-1] != "time":
        return events.sort_by(_get_sort_order(events))
    sort_keys = _build_sort_keys(events)
    order = np.argsort(sort_keys)
    sort_keys = sort_keys[order]
    if not (differs_from_previous := sort_keys[1:] != sort_keys[:-1]).all():
        # A second sort, by rank and then row index, is faster than one stable sort in NumPy.
        ranks = np.cumulative_sum(differs_from_previous, include_initial=True)
        order = np.sort(ranks * len(order) + order) % len(order)
    return events.take(to_arrow(order))


def _read_batches(files: Sequence[StoragePath]) -> list[pa.RecordBatch]:
    return [batch for file in files for batch in iter_batches(file)]


def sort_in_memory[R](backend: Backend, files: Sequence[StoragePath], function: PartitionFunction[R]) -> list[R]:
    """See `Backend.sort_events`. The tasks of `backend` must run in this process."""
    events = _number_keys(_read_batches(files))
    key_ids = to_numpy(events["key"])
    partition_ids = (np.cumsum(np.bincount(key_ids)) // EVENTS_PER_PARTITION).astype(np.uint16)[key_ids]
    order = np.argsort(partition_ids, kind="stable")
    boundaries = np.unique(np.cumsum([0, *np.bincount(partition_ids)])).tolist()
    return backend.map_tasks(
        lambda start, stop: function(iter([_sort_events(events.take(to_arrow(order[start:stop])))])),
        list(pairwise(boundaries)),
    )


def _shuffle_events(bucket_count: int, files: Sequence[StoragePath]) -> StoragePath:
    return shuffle.write_buckets(files[0].parent, pa.concat_batches(_read_batches(files)), "key", bucket_count)


def _batch_by_bytes(batches: Iterable[pa.RecordBatch], max_bytes: int) -> Iterator[list[pa.RecordBatch]]:
    return shuffle.batch_by_size(filter(len, batches), attrgetter("nbytes"), max_bytes)


def _append_positions(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Add the row number as the last sort column, so that a run of tied events can be divided between ranges."""
    start = 0
    for batch in batches:
        yield batch.append_column("position", to_arrow(np.arange(start, start + len(batch))))
        start += len(batch)


def _choose_splitters(files: Sequence[StoragePath], bucket: int) -> pa.RecordBatch:
    """Ascending events that divide the bucket into ranges of about `BUCKET_BYTES`."""
    samples = []
    total_bytes = 0
    for batch in _append_positions(shuffle.iter_bucket(files, bucket)):
        samples.append(batch.take(to_arrow(np.arange(0, len(batch), _SAMPLE_STEP))))
        total_bytes += batch.drop_columns("position").nbytes
    sample = pa.concat_batches(samples).sort_by(_get_sort_order(samples[0]))
    range_count = total_bytes // BUCKET_BYTES + 1
    return sample.take(to_arrow(np.arange(1, range_count) * len(sample) // range_count))


def _write_ranges(directory: StoragePath, splitters: pa.RecordBatch, batches: list[pa.RecordBatch]) -> StoragePath:
    """Write one batch for each range. The sort is stable, so an event that equals a splitter always follows it."""
    events = pa.concat_batches([splitters, *batches])
    order = to_numpy(pc.sort_indices(events, _get_sort_order(events)))
    ranges = np.split(order, np.flatnonzero(order < len(splitters)))
    range_batches = (events.take(to_arrow(rows[rows >= len(splitters)])) for rows in ranges)
    return write_batches(directory, events.schema, range_batches)


def _iter_sorted_ranges(files: Sequence[StoragePath], bucket: int) -> Iterator[pa.RecordBatch]:
    """An external sample sort, for a bucket in which some key has too many events to sort at once."""
    splitters = _choose_splitters(files, bucket)
    parts = _batch_by_bytes(_append_positions(shuffle.iter_bucket(files, bucket)), BUCKET_BYTES)
    range_files = [_write_ranges(files[0].parent, splitters, batches) for batches in parts]
    for index in range(len(splitters) + 1):
        if events := pa.concat_batches(list(shuffle.iter_bucket(range_files, index))):
            yield events.sort_by(_get_sort_order(events)).drop_columns("position")


def _sort_bucket[R](function: PartitionFunction[R], files: Sequence[StoragePath], bucket: int) -> list[R]:
    parts = list(islice(_batch_by_bytes(shuffle.iter_bucket(files, bucket), BUCKET_BYTES * 5 // 4), 2))
    if not parts:
        return []
    if len(parts) > 1:
        parts.clear()
        return [function(_iter_sorted_ranges(files, bucket))]
    events = _sort_events(_number_keys(parts.pop()))  # `pop` frees the batches once they are merged
    return [function(iter([events]))]


def sort_by_bucket[R](backend: Backend, file_sizes: dict[StoragePath, int], function: PartitionFunction[R]) -> list[R]:
    """See `Backend.sort_events`. The shuffle's files are written beside those of `file_sizes`."""
    bucket_count = shuffle.choose_bucket_count(sum(file_sizes.values()), BUCKET_BYTES)
    groups = shuffle.batch_by_size(file_sizes, file_sizes.__getitem__, shuffle.MAP_INPUT_BYTES)
    files = backend.map_tasks(partial(_shuffle_events, bucket_count), [(group,) for group in groups])
    results = backend.map_tasks(partial(_sort_bucket, function, files), [(index,) for index in range(bucket_count)])
    return [*chain(*results)]
