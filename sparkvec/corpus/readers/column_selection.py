"""Resolving the settings' column names against a table's schema."""

from itertools import chain, product

import pyarrow as pa

from sparkvec.config import CorpusSettings
from sparkvec.corpus.readers.columns import describe_names, has_columns, is_list, is_sequence_type, match_column
from sparkvec.corpus.readers.nested_fields import add_nested_fields
from sparkvec.corpus.readers.text_reader import TextDecoder
from sparkvec.corpus.sources.files import FileSource
from sparkvec.errors import SparkvecError
lazy from sparkvec.corpus.readers.table_reader import TableReader

COUNT_COLUMNS = ("word", "context", "weight")


def _list_spellings(setting: list[str] | str | None) -> list[list[str]]:
    """The column names in `setting`. There are two lists if it has a comma, which may also be part of a name."""
    names = [setting] if isinstance(setting, str) else setting or []
    split_names = [part.strip() for name in names for part in name.split(",") if part.strip()]
    return [names, split_names] if split_names and split_names != names else [names]


def list_name_candidates(settings: CorpusSettings) -> list[list[str]]:
    """The alternative lists of item, group and time column names, in order of preference."""
    if settings.input_format == "counts":
        return [list(COUNT_COLUMNS) if settings.header else ["1", "2", "3"]]
    spellings = product(_list_spellings(settings.group_by), _list_spellings(settings.order_by))
    return [[name for name in (settings.column, *keys, *times) if name] for keys, times in spellings]


def split_event_names(names: list[str], settings: CorpusSettings) -> tuple[list[str], list[str]]:
    """The `group_by` names and the `order_by` names in the result of `select_columns`."""
    time_names = next(
        spelling for spelling in _list_spellings(settings.order_by) if has_columns(spelling, list(set(names)))
    )
    first_time_index = len(names) - len(time_names)
    return names[1:first_time_index], names[first_time_index:]


def select_columns(schema: pa.Schema, settings: CorpusSettings, location: object = "The table") -> list[str]:
    """The schema's names for the corpus's column, then for any that group and order events."""
    candidates = list_name_candidates(settings)
    column_fields = list(schema)
    schema = add_nested_fields(schema)
    required_names = next((names for names in candidates if has_columns(names, schema.names)), candidates[-1])
    description = describe_names([f.name if pa.types.is_null(f.type) else f"{f.name} ({f.type})" for f in schema])
    if not required_names:
        required_names = [
            f.name for f in column_fields if len(column_fields) == 1 or (f.name and is_sequence_type(f.type))
        ]
        if len(required_names) != 1:
            raise SparkvecError(
                f"Set --column to the column of text or arrays. {location} has: {description}. If every field of a "
                "CSV file is an item, set --no-header, and --separator to its delimiter."
            )
    names = []
    for name in required_names:
        if (match := match_column(name, schema.names)) is None:
            advice = " Without a header, set --no-header." if name.isdecimal() and settings.header else ""
            raise SparkvecError(f"{location} needs exactly one column {name!r}. It has: {description}.{advice}")
        names.append(match)
    if len(names) == 1 and pa.types.is_integer(schema.field(names[0]).type):
        raise SparkvecError(
            f"Column {names[0]!r} must hold text, or arrays of strings or integers. {location} has: {description}. "
            "For one item in each row, set --group-by."
        )
    if len(names) > 1 and is_list(schema.field(names[0]).type):
        raise SparkvecError(f"Column {names[0]!r} must hold strings or integers. {location} has: {description}.")
    return names


def read_table_schema(source: FileSource, settings: CorpusSettings) -> tuple[TableReader, pa.Schema]:
    """The reader for table files, and the schema of the first that is not blank, which has the required columns."""
    decoder = TextDecoder(settings.encoding, settings.encoding_errors)
    is_whole_line = not settings.header and not any(list_name_candidates(settings))
    item_separator = settings.separator if is_whole_line else None
    reader = TableReader(source.format, decoder, settings.delimiter, settings.header, item_separator)
    schema = pa.schema([])
    first_splits = [split for split in chain(*source.split_groups) if split.start == 0]
    for split in first_splits:
        for names in list_name_candidates(settings):
            schema = reader.read_schema(split, names)
            if has_columns(names, add_nested_fields(schema).names):
                break
        if schema.names:
            select_columns(schema, settings, split.file)
            break
    return reader, schema
