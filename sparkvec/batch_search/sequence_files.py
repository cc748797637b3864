"""Reading item sequences from files, Python data or an event log, a batch at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.columns import (
    CONVERSION_ERRORS,
    convert_sequences,
    decode_column,
    has_columns,
    require_columns,
)
from sparkvec.corpus.readers.list_literals import parse_list_literals
from sparkvec.corpus.readers.nested_fields import add_nested_fields
from sparkvec.corpus.readers.python_data import iter_selected_batches
from sparkvec.corpus.readers.table_reader import TableReader
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, iter_line_chunks
from sparkvec.corpus.sources.files import infer_format, open_files
from sparkvec.corpus.sources.listing import list_input_files
from sparkvec.corpus.sources.query_data import iter_input_batches, select_sequence_column
from sparkvec.corpus.tokenizer import Tokenizer, is_list, is_text
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_keys
from sparkvec.storage.paths import PathLike, StoragePath
lazy from sparkvec.batch_search.event_histories import group_event_rows
lazy from sparkvec.config import parse_settings
lazy from sparkvec.corpus.events.ids import normalize_items
lazy from sparkvec.corpus.readers.column_selection import list_name_candidates, select_columns, split_event_names
lazy from sparkvec.corpus.sources.arguments import get_corpus_paths

type ColumnNames = str | Sequence[str] | None


@dataclass(frozen=True)
class SequenceLayout:
    """Where the input has its sequences. `sparkvec.recommend` documents the fields."""

    column: str | None = None
    id_column: str | None = None
    group_by: ColumnNames = None
    order_by: ColumnNames = None
    time_format: str | None = None
    separator: str | None = None
    has_csv_items: bool = False  # whether a CSV file may have no header, and an item in each field

    @classmethod
    def from_models(cls, all_settings: Iterable[Mapping[str, Any]], **options: Any) -> Self:
        """The layout of `options`. Text is split as in training, if the models' settings have only one separator."""
        all_settings = [settings for settings in all_settings if settings.get("separator")]
        if len({settings["separator"] for settings in all_settings}) != 1:
            return cls(**options)
        has_csv_items = not all_settings[0].get("header", True) and not all_settings[0].get("column")
        return cls(**options, separator=all_settings[0]["separator"], has_csv_items=has_csv_items)


class SequenceBatch(NamedTuple):
    sequences: pa.Array  # a large list of large strings or of int64 for each row, with no null
    ids: dict[str, pa.Array]  # by column name: `id_column`, or else those of `group_by`
    scalar_column: str | None = None  # the table's column, unless it holds arrays


class SequenceSource(NamedTuple):
    """Files, or else `data`."""

    name: str
    location: str  # for error messages
    paths: list[StoragePath]
    splits: list[FileSplit]
    file_format: str = ""
    data: Any = None


class _Table(NamedTuple):
    schema: pa.Schema
    iter_batches: Callable[[Sequence[str]], Iterable[pa.RecordBatch]]  # of the named columns; it is called once

    def require_columns(self, names: Iterable[str], location: str) -> list[str]:
        """The table's spelling of each of `names`, which may be nested fields."""
        return require_columns(names, add_nested_fields(self.schema).names, location)


def resolve_paths(source: Any) -> tuple[list[PathLike], Any]:
    """The paths in `source`, which are none if it is data; and `source`, or an iterator that replaces it."""
    if isinstance(source, str | os.PathLike | StoragePath):
        return [source], source
    if isinstance(source, Iterator) and not hasattr(source, "schema"):
        first_rows = list(islice(source, 1))
        source = chain(first_rows, source)
        if first_rows and isinstance(first_rows[0], str | os.PathLike | StoragePath):
            source = list(source)
    if isinstance(source, list | tuple | set) and not source:
        return [], source
    return get_corpus_paths(source) or [], source


def open_sequence_source(source: Any, input_format: str = "auto") -> SequenceSource:
    """List the files of `source` if it is one path or several. Anything else is data, as for `train`."""
    path_arguments, data = resolve_paths(source)
    if not (paths := list(map(StoragePath.from_uri, path_arguments))):
        return SequenceSource("sequences", f"the {type(source).__name__}", [], [], data=data)
    files = list_input_files(paths)
    splits = [FileSplit(file, 0, info.size, info.size) for file, info in files if info.size]
    if not splits:
        raise SparkvecError(f"{paths[0]} is empty: its {len(files)} file(s) have 0 bytes.")
    return SequenceSource(paths[0].name, str(paths[0]), paths, splits, infer_format(files, input_format))


def concatenate_columns(arrays: Sequence[pa.Array]) -> pa.Array:
    """Types are inferred for each batch. If they differ, the values become text."""
    types = {array.type for array in arrays} - {pa.null()}
    data_type = types.pop() if len(types) == 1 else pa.large_string()
    return pa.concat_arrays([array.cast(data_type) for array in arrays])


def _tokenize_sequences(column: pa.Array, separator: str | None) -> pa.Array:
    items, item_indices, offsets = Tokenizer(separator=separator)(column)
    return pa.LargeListArray.from_arrays(to_arrow(offsets), items.take(to_arrow(item_indices)))


def _open_table(source: SequenceSource, layout: SequenceLayout, name_candidates: Sequence[list[str]]) -> _Table:
    """`name_candidates` are alternative lists of the columns that are known to be required."""
    if source.splits:
        reader = TableReader(source.file_format, TextDecoder())
        if layout.has_csv_items and source.file_format == "csv" and not (layout.column or layout.id_column):
            item_reader = replace(reader, has_header=False, item_separator=layout.separator)
            if is_list(item_reader.read_schema(source.splits[0], []).field(0).type):
                reader = item_reader

        def iter_file_batches(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
            return chain.from_iterable(reader.iter_batches(split, names, ScanResult()) for split in source.splits)

        for names in name_candidates:
            schema = reader.read_schema(source.splits[0], names)
            if has_columns(names, add_nested_fields(schema).names):
                break
        return _Table(schema, iter_file_batches)
    batches = iter_input_batches(source.data, [*chain(*name_candidates)])
    if (first_batch := next(batches, None)) is None:
        raise SparkvecError(f"There are no sequences: {source.location} has 0 rows.")
    return _Table(first_batch.schema, lambda names: iter_selected_batches(chain([first_batch], batches), names))


def _iter_table_batches(source: SequenceSource, layout: SequenceLayout) -> Iterator[SequenceBatch]:
    id_names = [layout.id_column] if layout.id_column else []
    table = _open_table(source, layout, [[layout.column, *id_names] if layout.column else []])
    id_names = table.require_columns(id_names, source.location)
    column = layout.column or select_sequence_column(table.schema, source.location, id_names)
    [column] = table.require_columns([column], source.location)
    for batch in table.iter_batches(list(dict.fromkeys([column, *id_names]))):
        values = convert_sequences(batch.column(0), column)
        if values is None:
            values = pa.nulls(len(batch), pa.large_string())
        elif is_text(values.type):
            values = parse_list_literals(values, column)
        ids = {layout.id_column: decode_column(batch.columns[-1])} if layout.id_column else {}
        yield SequenceBatch(
            _tokenize_sequences(values, layout.separator), ids, column if is_text(values.type) else None
        )


def _read_event_log(source: SequenceSource, layout: SequenceLayout) -> SequenceBatch:
    options = {name: getattr(layout, name) for name in ("column", "group_by", "order_by", "time_format")}
    settings = parse_settings(options)
    id_names = [layout.id_column] if layout.id_column else []
    if source.paths:  # The corpus's own listing has a Delta log's partition values, and the order of partitions.
        split_groups = open_files(source.paths, settings, source.paths[0]).split_groups
        source = source._replace(splits=[*chain(*split_groups)])
    table = _open_table(source, layout, [names + id_names for names in list_name_candidates(settings)])
    names = select_columns(table.schema, settings, source.location)
    id_names = table.require_columns(id_names, source.location) or split_event_names(names, settings)[0]
    item_arrays = []
    id_arrays: dict[str, list[pa.Array]] = {name: [] for name in id_names}

    def iter_events() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, table.iter_batches(list(dict.fromkeys(names + id_names)))):
            try:
                item_arrays.append(normalize_items(batch[names[0]]))
            except CONVERSION_ERRORS as error:
                problem = f"column {names[0]!r} must hold strings or integers: {error}"
                raise SparkvecError(f"In {source.location}, {problem}.") from None
            for name, arrays in id_arrays.items():
                arrays.append(decode_column(batch[name]))
            yield batch.replace_schema_metadata({"location": source.location})
        if not item_arrays:
            raise SparkvecError(f"There are no sequences: {source.location} has 0 rows.")

    row_lists = group_event_rows(iter_events(), settings)
    items = concatenate_columns(item_arrays).take(row_lists.values)
    first_rows = row_lists.values.take(row_lists.offsets[:-1])
    ids = {name: concatenate_columns(arrays).take(first_rows) for name, arrays in id_arrays.items()}
    return SequenceBatch(_tokenize_sequences(pa.LargeListArray.from_arrays(row_lists.offsets, items), None), ids)


def iter_sequence_batches(source: SequenceSource, layout: SequenceLayout) -> Iterator[SequenceBatch]:
    """Read every row of `source`, in order; or with `layout.group_by`, every group of its rows."""
    is_event_log = layout.group_by or layout.order_by or layout.time_format
    if source.file_format != "text":
        yield from [_read_event_log(source, layout)] if is_event_log else _iter_table_batches(source, layout)
        return
    if layout.id_column or is_event_log:
        option = f"--id-column {layout.id_column}" if layout.id_column else "--group-by"
        raise SparkvecError(f"{option} needs a table, but {source.splits[0].file} is plain text.")
    for chunk in (chunk for split in source.splits for chunk in iter_line_chunks(split, TextDecoder())):
        lines = pc.split_pattern(to_keys([chunk.removesuffix("\n")]), "\n").flatten()
        yield SequenceBatch(_tokenize_sequences(lines, layout.separator), {})
