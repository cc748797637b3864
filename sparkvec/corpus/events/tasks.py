"""Event logs: normalizing the events for the backend's sort, then joining each key's items into sequences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.corpus.accounting import ScanResult, TokenizedPartition
from sparkvec.corpus.counting_tasks import PARTITION_BYTES, SequenceChunk, get_location, write_partitions
from sparkvec.corpus.events.ids import convert_to_bytes, join_keys, normalize_items, normalize_keys
from sparkvec.corpus.events.ties import write_ties
from sparkvec.corpus.events.times import (
    DECIMAL_SECONDS_TYPE,
    convert_times,
    convert_to_decimal_seconds,
    find_number_range,
)
from sparkvec.corpus.readers.columns import CONVERSION_ERRORS
from sparkvec.corpus.sources.tables import spool_batches
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import iter_batches, write_batches

_SKIP_REASONS = frozendict(key="missing_group", item="missing_item")


@dataclass(frozen=True)
class EventColumns:
    item: str
    keys: Sequence[str]
    times: Sequence[str]  # without any, all events are tied
    time_format: str | None = None  # of the first of `times`


class EventFormat(NamedTuple):
    schema: pa.Schema  # `item`, `key`, `time`, and a column for each further `order_by` name
    ticks_per_second: dict[str, int]  # of `time` and each column after it


class EventFile(NamedTuple):
    path: StoragePath
    format: EventFormat


def _normalize_batch(batch: pa.RecordBatch, columns: EventColumns) -> tuple[EventFormat, pa.RecordBatch]:
    location = get_location(batch, "The corpus")
    keys = []
    times = {"time": pa.repeat(0, len(batch))}
    ticks_per_second = {"time": 1}
    name = columns.item  # the column that is being converted, for the error message
    expected = "strings or integers"
    try:
        items = normalize_items(batch[name])
        for name in columns.keys:
            keys.append(normalize_keys(batch[name]))
        expected = "numbers or times"
        for index, name in enumerate(columns.times):
            event_name = f"time_{index}" if index else "time"
            time_format = None if index else columns.time_format
            times[event_name], ticks_per_second[event_name] = convert_times(batch[name], name, time_format)
    except CONVERSION_ERRORS as error:
        raise SparkvecError(f"{location}: column {name!r} must hold {expected}: {error}.") from None
    except SparkvecError as error:
        raise SparkvecError(f"{location}: {error}") from None
    events = pa.record_batch({"item": items, "key": join_keys(keys), **times})
    return EventFormat(events.schema, ticks_per_second), events


def write_events(
    columns: EventColumns, job_directory: StoragePath, batches: Iterator[pa.RecordBatch]
) -> tuple[list[EventFile], ScanResult, list[float]]:
    """Write the complete events to files of one format and a bounded size, and count the others.

    Also returns the result of `find_number_range` for each batch's first time column, concatenated.
    """
    result = ScanResult()
    extreme_numbers: list[float] = []

    def iter_complete_events() -> Iterator[tuple[EventFormat, pa.RecordBatch]]:
        for batch in batches:
            event_format, events = _normalize_batch(batch, columns)
            if columns.times:
                extreme_numbers.extend(find_number_range(batch[columns.times[0]], events["time"]))
            result.row_count += len(events)
            for name in ("key", "item", *event_format.ticks_per_second):
                if null_count := events[name].null_count:
                    result.skipped[_SKIP_REASONS.get(name, "missing_time")] += null_count
                    events = events.filter(events[name].is_valid())
            if len(events):
                yield event_format, events

    files = []
    for event_format, group in groupby(iter_complete_events(), itemgetter(0)):
        paths = spool_batches((events for _, events in group), job_directory)
        files += [EventFile(path, event_format) for path in paths]
    return files, result, extreme_numbers


def find_common_format(formats: Sequence[EventFormat]) -> EventFormat:
    """Types are inferred from the values, so they can differ between files and within one."""
    general_types = {"item": pa.string(), "key": pa.binary()}
    ticks_per_second = dict(formats[0].ticks_per_second)
    fields = []
    for name in formats[0].schema.names:
        types_and_units = {(format.schema.field(name).type, format.ticks_per_second.get(name)) for format in formats}
        if len(types_and_units) == 1:
            fields.append(formats[0].schema.field(name))
        elif name in general_types:
            fields.append((name, general_types[name]))
        else:
            fields.append((name, DECIMAL_SECONDS_TYPE))
            ticks_per_second[name] = 1
    return EventFormat(pa.schema(fields), ticks_per_second)


def convert_event_file(target_format: EventFormat, file: EventFile) -> StoragePath:
    """Rewrite `file` in `target_format`."""
    schema = target_format.schema

    def convert_column(name: str, values: pa.Array) -> pa.Array:
        data_type = schema.field(name).type
        unit = file.format.ticks_per_second.get(name)
        if unit is None:
            return convert_to_bytes(values) if data_type == pa.binary() else values.cast(data_type)
        if (values.type, unit) == (data_type, target_format.ticks_per_second[name]):
            return values
        try:
            return convert_to_decimal_seconds(values, unit)
        except pa.ArrowInvalid as error:
            raise SparkvecError(f"An --order-by column has a value that is out of range: {error}.") from None

    def convert_batch(events: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([convert_column(name, events[name]) for name in schema.names], schema=schema)

    if file.format == target_format:
        return file.path
    return write_batches(file.path.parent, schema, map(convert_batch, iter_batches(file.path)))


def _find_sequence_starts(events: pa.RecordBatch, session_gap: float | None, ticks_per_second: int) -> NDArray[np.intp]:
    """The indices of the events, other than the first, that start a sequence."""
    keys = events["key"]
    times = events["time"]
    is_start = pc.not_equal(keys[1:], keys[:-1])
    if session_gap is not None:
        times = times.cast(pa.decimal256(39, 9)) if pa.types.is_decimal(times.type) else times
        gaps = pc.subtract(times[1:], times[:-1]).cast(pa.float64(), safe=False)
        is_start = pc.or_(is_start, pc.greater(pc.divide(gaps, float(ticks_per_second)), session_gap))
    return np.flatnonzero(is_start.to_numpy(zero_copy_only=False)) + 1


def _build_single_row(parts: Sequence[pa.Array]) -> pa.Array:
    return pa.LargeListArray.from_arrays([0, sum(map(len, parts))], pa.concat_arrays(parts))


def _iter_sequence_chunks(
    batches: Iterable[pa.RecordBatch], session_gap: float | None, ticks_per_second: int
) -> Iterator[SequenceChunk]:
    """Chunks of complete sequences, so that only one that is longer than a partition spans two."""
    pending_items: list[pa.Array] = []  # of the sequence that the next batch may continue
    last_event = None
    for batch in batches:
        raise_if_cancelled()
        events = batch.select(["key", "time"])
        events = pa.concat_batches([events[:1] if last_event is None else last_event, events])
        starts = _find_sequence_starts(events, session_gap, ticks_per_second) - 1
        last_event = events[-1:]
        items = batch["item"].cast(pa.large_string()) if is_text(batch["item"].type) else batch["item"]
        if len(starts):
            offsets = np.concatenate([[0], starts + sum(map(len, pending_items))])
            complete_items = pa.concat_arrays([*pending_items, items[: starts[-1]]])
            yield SequenceChunk(pa.LargeListArray.from_arrays(offsets, complete_items))
            pending_items = []
            items = items[starts[-1] :]
        pending_items.append(items)
        if sum(part.nbytes for part in pending_items) > PARTITION_BYTES:
            yield SequenceChunk(_build_single_row(pending_items), is_row_continued=True)
            pending_items = [items[:0]]
    if pending_items:
        yield SequenceChunk(_build_single_row(pending_items))


def _find_ties(
    events: pa.RecordBatch, previous_event: pa.RecordBatch | None, tokenizer: Tokenizer
) -> NDArray[np.bool_]:
    """For each token of `events`, whether its event has the key and the times of the previous token's event."""
    rows = pa.concat_batches([previous_event or events[:1], events]).drop_columns("item")
    is_tied = np.ones(len(events), bool)
    for column in rows.columns:
        is_tied &= pc.equal(column[1:], column[:-1]).to_numpy(zero_copy_only=False)
    is_tied[0] &= previous_event is not None
    if tokenizer.tokenizer == "whitespace":
        return is_tied
    # This tokenizer converts an item to any number of tokens.
    offsets = tokenizer(pa.LargeListArray.from_arrays(np.arange(len(events) + 1), events["item"])).offsets
    return np.asarray(np.diff(np.cumsum(~is_tied).repeat(np.diff(offsets)), prepend=0) == 0)


def count_sorted_events(
    tokenizer: Tokenizer,
    has_times: bool,
    session_gap: float | None,
    ticks_per_second: int,
    job_directory: StoragePath,
    batches: Iterator[pa.RecordBatch],
) -> list[TokenizedPartition]:
    tie_arrays = []

    def iter_batches_recording_ties() -> Iterator[pa.RecordBatch]:
        previous_event = None
        for batch in batches:
            tie_arrays.append(_find_ties(batch, previous_event, tokenizer))
            previous_event = batch[-1:]
            yield batch

    events = iter_batches_recording_ties() if has_times else batches
    partitions = write_partitions(
        _iter_sequence_chunks(events, session_gap, ticks_per_second), tokenizer, job_directory
    )
    if has_times:
        return write_ties(partitions, np.concatenate(tie_arrays))
    return [partition._replace(is_unordered=True) for partition in partitions]
