"""Event logs: normalizing the events for the backend's sort, then joining each key's items into sequences."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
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
from sparkvec.corpus.events.times import DECIMAL_SECONDS_TYPE, convert_times, convert_to_decimal_seconds
from sparkvec.corpus.readers.columns import CONVERSION_ERRORS, convert_tokens, decode_column
from sparkvec.corpus.sources.tables import spool_batches
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import iter_batches, write_batches

# How databases, R, pandas and spreadsheets write a null. As a key, each would join unrelated events.
_NULL_KEY_MARKERS = ("", "\\N", "NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")


@dataclass(frozen=True)
class EventColumns:
    item: str
    keys: Sequence[str]
    time: str | None  # without it, events keep their input order
    time_format: str | None = None


class EventFormat(NamedTuple):
    schema: pa.Schema  # `item`, `key` and `time`
    ticks_per_second: int


class EventFile(NamedTuple):
    path: StoragePath
    format: EventFormat


def _normalize_text_ids(values: pa.Array, null_markers: Sequence[str] = ("",)) -> pa.Array:
    is_missing = pc.or_(pc.is_in(values, pa.array(null_markers, values.type)), pc.utf8_is_space(values))
    values = pc.if_else(is_missing, None, values) if is_missing.true_count else values
    # pandas writes every integer of a column as 104.0 once the column has a null.
    if not pc.ends_with(values, ".0").false_count and not pc.match_substring_regex(values, r"^-?\d+\.0$").false_count:
        values = pc.utf8_slice_codeunits(values, 0, -2)
    return values.cast(pa.string())


def _normalize_items(values: pa.Array) -> pa.Array:
    values = convert_tokens(values)
    return _normalize_text_ids(values) if is_text(values.type) else values


def _normalize_keys(values: pa.Array) -> pa.Array:
    """Integers as int64 and anything else as bytes, which every backend can sort."""
    values = decode_column(values)
    if "binary" in str(values.type) and not pa.types.is_nested(values.type):
        return values.cast(pa.binary())
    with suppress(*CONVERSION_ERRORS):
        values = convert_tokens(values)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    if values.type == pa.int64():
        return values
    return _normalize_text_ids(values.cast(pa.string()), _NULL_KEY_MARKERS).cast(pa.binary())


def _convert_to_bytes(keys: pa.Array) -> pa.Array:
    return keys.cast(pa.string()).cast(pa.binary()) if keys.type == pa.int64() else keys


def _join_keys(columns: Sequence[pa.Array]) -> pa.Array:
    """One key for each combination of values. The lengths keep (a, bc) and (ab, c) apart, whatever they contain."""
    if len(columns) == 1:
        return columns[0]
    parts = list(map(_convert_to_bytes, columns))
    lengths = [_convert_to_bytes(pc.binary_length(part).cast(pa.int64())) for part in parts[:-1]]
    return pc.binary_join_element_wise(*lengths, *parts, b":")


def _normalize_batch(
    batch: pa.RecordBatch, columns: EventColumns, result: ScanResult
) -> tuple[EventFormat, pa.RecordBatch]:
    location = get_location(batch, "The corpus")
    keys = []
    name = columns.item  # the column that is being converted, for the error message
    expected = "strings or integers"
    try:
        items = _normalize_items(batch[name])
        for name in columns.keys:
            keys.append(_normalize_keys(batch[name]))
        if columns.time:
            name = columns.time
            expected = "numbers or times"
            times, ticks_per_second = convert_times(batch[name], name, columns.time_format)
        else:
            times = pa.array(np.arange(len(batch)) + result.row_count)
            ticks_per_second = 1
    except CONVERSION_ERRORS as error:
        raise SparkvecError(f"{location}: column {name!r} must hold {expected}: {error}.") from None
    except SparkvecError as error:
        raise SparkvecError(f"{location}: {error}") from None
    events = pa.record_batch({"item": items, "key": _join_keys(keys), "time": times})
    result.row_count += len(events)
    for name, reason in (("key", "missing_group"), ("item", "missing_item"), ("time", "missing_time")):
        if null_count := events[name].null_count:
            result.skipped[reason] += null_count
            events = events.filter(events[name].is_valid())
    return EventFormat(events.schema, ticks_per_second), events


def write_events(
    columns: EventColumns, job_directory: StoragePath, batches: Iterator[pa.RecordBatch]
) -> tuple[list[EventFile], ScanResult]:
    """Write the complete events to files of one format and a bounded size, and count the others."""
    result = ScanResult()
    normalized_batches = (_normalize_batch(batch, columns, result) for batch in batches)
    nonempty_batches = ((event_format, events) for event_format, events in normalized_batches if len(events))
    files = []
    for event_format, group in groupby(nonempty_batches, itemgetter(0)):
        paths = spool_batches((events for _, events in group), job_directory)
        files += [EventFile(path, event_format) for path in paths]
    return files, result


def find_common_format(formats: Sequence[EventFormat]) -> EventFormat:
    """Types are inferred from the values, so they can differ between files and within one."""
    general_types = {"item": pa.string(), "key": pa.binary(), "time": DECIMAL_SECONDS_TYPE}
    has_one_unit = len({format.ticks_per_second for format in formats}) == 1
    fields = []
    for name, general_type in general_types.items():
        data_type, *other_types = {format.schema.field(name).type for format in formats}
        is_mixed = other_types or (name == "time" and not has_one_unit)
        fields.append((name, general_type if is_mixed else data_type))
    return EventFormat(pa.schema(fields), formats[0].ticks_per_second if has_one_unit else 1)


def convert_event_file(target_format: EventFormat, file: EventFile, time_offset: int) -> StoragePath:
    """Rewrite `file` in `target_format`, with `time_offset` added to its times."""
    schema = target_format.schema

    def convert_batch(events: pa.RecordBatch) -> pa.RecordBatch:
        items, keys, times = events.columns
        if times.type != schema.field("time").type:
            try:
                times = convert_to_decimal_seconds(times, file.format.ticks_per_second)
            except pa.ArrowInvalid as error:
                raise SparkvecError(f"The --order-by column has a value that is out of range: {error}.") from None
        keys = keys if keys.type == schema.field("key").type else _convert_to_bytes(keys)
        times = pc.add(times, time_offset) if time_offset else times
        return pa.record_batch([items.cast(schema.field("item").type), keys, times], schema=schema)

    if file.format == target_format and not time_offset:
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


def count_sorted_events(
    tokenizer: Tokenizer,
    session_gap: float | None,
    ticks_per_second: int,
    job_directory: StoragePath,
    batches: Iterator[pa.RecordBatch],
) -> list[TokenizedPartition]:
    return write_partitions(_iter_sequence_chunks(batches, session_gap, ticks_per_second), tokenizer, job_directory)
