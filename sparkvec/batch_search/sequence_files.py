"""Reading item sequences from text or table files, a batch at a time."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.columns import (
    convert_sequences,
    decode_column,
    describe_names,
    is_list,
    is_sequence_type,
    require_columns,
)
from sparkvec.corpus.readers.list_literals import parse_list_literals
from sparkvec.corpus.readers.table_reader import TableReader
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, iter_line_chunks
from sparkvec.corpus.sources.files import infer_format
from sparkvec.corpus.sources.listing import list_input_files
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_keys
from sparkvec.storage.paths import PathLike, StoragePath


class SequenceBatch(NamedTuple):
    sequences: pa.Array  # a large list of large strings or of int64 for each row, with no null
    ids: pa.Array | None = None


def list_paths(paths: PathLike | Iterable[PathLike]) -> list[StoragePath]:
    """Resolve one path or several."""
    if isinstance(paths, str | os.PathLike | StoragePath):
        paths = [paths]
    return list(map(StoragePath.from_uri, paths))


def _tokenize_sequences(column: pa.Array) -> pa.Array:
    items, item_indices, offsets = Tokenizer()(column)
    return pa.LargeListArray.from_arrays(to_arrow(offsets), items.take(to_arrow(item_indices)))


def _select_column(split: FileSplit, schema: pa.Schema, id_column: str | None) -> str:
    fields = [field for field in schema if is_sequence_type(field.type) and field.name != id_column]
    fields = [field for field in fields if is_list(field.type)] or fields
    if len(fields) != 1:
        raise SparkvecError(
            f"Set --column to the column of {split.file} that has a whole sequence in each row, as an array or as "
            f"items separated by spaces. Its columns are: {describe_names(schema.names)}."
        )
    return str(fields[0].name)


def _iter_table_batches(
    splits: list[FileSplit], reader: TableReader, column: str | None, id_column: str | None
) -> Iterator[SequenceBatch]:
    schema = reader.read_schema(splits[0], [name for name in (column, id_column) if name])
    id_names = require_columns([id_column] if id_column else [], schema.names, splits[0].file)
    column = column or _select_column(splits[0], schema, id_names[0] if id_names else None)
    names = [*require_columns([column], schema.names, splits[0].file), *id_names]
    for batch in (batch for split in splits for batch in reader.iter_batches(split, names, ScanResult())):
        values = convert_sequences(batch.column(0), column)
        if values is None:
            values = pa.nulls(len(batch), pa.large_string())
        elif is_text(values.type):
            values = parse_list_literals(values, column)
        yield SequenceBatch(_tokenize_sequences(values), decode_column(batch.column(1)) if id_column else None)


def iter_sequence_batches(
    paths: list[StoragePath], column: str | None = None, id_column: str | None = None, input_format: str = "auto"
) -> Iterator[SequenceBatch]:
    """Read every row of `paths`, in order.

    Args:
        paths: Files, directories or globs, of text with items separated by whitespace, Parquet, JSON Lines or CSV.
        column: A table's column of sequences. By default its only column of arrays, else of text.
        id_column: A table's column to return as `ids`.
        input_format: text, parquet, jsonl or csv; auto infers it from the file names.
    """
    files = list_input_files(paths)
    splits = [FileSplit(file, 0, info.size, info.size) for file, info in files if info.size]
    if not splits:
        raise SparkvecError(f"{paths[0]} is empty: its {len(files)} file(s) have 0 bytes.")
    if (file_format := infer_format(files, input_format)) != "text":
        yield from _iter_table_batches(splits, TableReader(file_format, TextDecoder()), column, id_column)
        return
    if id_column:
        raise SparkvecError(f"--id-column {id_column} needs a table, but {splits[0].file} is plain text.")
    for chunk in (chunk for split in splits for chunk in iter_line_chunks(split, TextDecoder())):
        lines = pc.split_pattern(to_keys([chunk.removesuffix("\n")]), "\n").flatten()
        yield SequenceBatch(_tokenize_sequences(lines))
