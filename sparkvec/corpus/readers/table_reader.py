"""Columns of Parquet, JSON Lines and CSV files, as Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile
lazy from urllib.parse import unquote

import pyarrow as pa

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.columns import match_column
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, iter_line_chunks, parse_suffixes
from sparkvec.numerics.arrow_conversion import to_scalar
lazy from sparkvec.corpus.readers.csv_layout import CsvLayout, find_csv_layout, has_several_fields
lazy from sparkvec.corpus.readers.csv_reader import ITEM_LIST_TYPE, CsvParser, iter_item_batches
lazy from sparkvec.corpus.readers.json_reader import iter_json_batches, read_json_schema
lazy from sparkvec.corpus.readers.parquet_reader import iter_parquet_batches, open_parquet


def _get_default_values(split: FileSplit) -> Mapping[str, pa.Scalar]:
    """The values of columns that the file may lack. Those of Hive's `name=value` directories are text, as in CSV."""
    if split.default_values is not None:
        return split.default_values
    values = {}
    for directory_name in split.file.parent.path.split("/"):
        name, equals_sign, value = directory_name.partition("=")
        if name and equals_sign:
            is_null = value == "__HIVE_DEFAULT_PARTITION__"
            values[unquote(name)] = pa.scalar(None, pa.string()) if is_null else to_scalar(unquote(value))
    return values


@dataclass(frozen=True)
class TableReader:
    format: str
    decoder: TextDecoder
    delimiter: str | None = None
    has_header: bool = True
    item_separator: str | None = None  # A CSV file with this delimiter is one column, with an item in each field.

    def _find_layout(self, split: FileSplit, text: str, names: Sequence[str]) -> CsvLayout:
        return find_csv_layout(text, self.delimiter, parse_suffixes(split.file)[0] == ".tsv", self.has_header, names)

    def _find_item_separator(self, text: str, layout: CsvLayout) -> str | None:
        """`item_separator` if it separates the fields of `text`, and not the items inside a field."""
        separator = self.item_separator
        has_other_delimiter = layout.delimiter != separator and len(layout.column_names) > 1
        return separator if separator and not has_other_delimiter and has_several_fields(text, separator) else None

    def _read_stored_schema(self, split: FileSplit, required_names: Sequence[str]) -> pa.Schema:
        if self.format == "parquet":
            with open_parquet(split.file) as parquet:
                return parquet.schema_arrow
        if self.format == "jsonl":
            return read_json_schema(split, self.decoder, required_names)
        text = next(iter_line_chunks(split, self.decoder), "")
        layout = self._find_layout(split, text, required_names)
        if self._find_item_separator(text, layout):
            return pa.schema([("1", ITEM_LIST_TYPE)])
        return pa.schema((name, pa.string()) for name in layout.column_names)

    def read_schema(self, split: FileSplit, required_names: Sequence[str]) -> pa.Schema:
        """The columns of the file that `split` starts. `required_names` identify a CSV file's header.

        Partition columns are included only with `required_names`, so that they are never selected by default.
        """
        default_values = _get_default_values(split) if required_names else {}
        stored_names = [name for name in required_names if match_column(name, list(default_values)) is None]
        schema = self._read_stored_schema(split, stored_names)
        for name, value in default_values.items():
            if schema.names and match_column(name, schema.names) is None:
                schema = schema.append(pa.field(name, value.type))
        return schema

    def _iter_stored_batches(
        self, split: FileSplit, names: Sequence[str], result: ScanResult
    ) -> Iterator[pa.RecordBatch]:
        if self.format == "parquet":
            yield from iter_parquet_batches(split, names)
        elif self.format == "jsonl":
            yield from iter_json_batches(split, self.decoder, names)
        else:
            chunks: Iterator[str] = dropwhile(str.isspace, iter_line_chunks(split, self.decoder))
            if text := next(chunks, ""):
                layout = self._find_layout(split, text, names)
                chunks = chain([text], chunks)
                if separator := self._find_item_separator(text, layout):
                    result.skip_rows("title", layout.title_line_count)
                    yield from iter_item_batches(split.file, chunks, separator, layout.first_data_line)
                else:
                    yield from CsvParser(split.file, layout, names, result).iter_batches(chunks)

    def iter_batches(self, split: FileSplit, names: Sequence[str], result: ScanResult) -> Iterator[pa.RecordBatch]:
        """The split's rows. Types may differ between batches. `result` receives the rows that are not data."""
        default_values = _get_default_values(split)
        constants = {name: default_values[key] for name in names if (key := match_column(name, list(default_values)))}
        if not constants:
            yield from self._iter_stored_batches(split, names, result)
            return
        file_names = self._read_stored_schema(split, [name for name in names if name not in constants]).names
        constants = {name: value for name, value in constants.items() if match_column(name, file_names) is None}
        # Even if every column is constant, one is read for the row count.
        stored_names = [name for name in dict.fromkeys(names) if name not in constants] or file_names[:1]
        for batch in self._iter_stored_batches(split, stored_names, result):
            columns = [pa.repeat(constants[name], len(batch)) if name in constants else batch[name] for name in names]
            yield pa.RecordBatch.from_arrays(columns, list(names))
