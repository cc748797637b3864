"""Columns of Parquet, JSON Lines and CSV files, as Arrow batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile

import pyarrow as pa

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, iter_line_chunks, parse_suffixes
lazy from sparkvec.corpus.readers.csv_layout import CsvLayout, find_csv_layout
lazy from sparkvec.corpus.readers.csv_reader import CsvParser
lazy from sparkvec.corpus.readers.json_reader import iter_json_batches, read_json_schema
lazy from sparkvec.corpus.readers.parquet_reader import iter_parquet_batches, open_parquet


@dataclass(frozen=True)
class TableReader:
    format: str
    decoder: TextDecoder
    delimiter: str | None = None
    has_header: bool = True

    def _find_layout(self, split: FileSplit, text: str, names: Sequence[str]) -> CsvLayout:
        return find_csv_layout(text, self.delimiter, parse_suffixes(split.file)[0] == ".tsv", self.has_header, names)

    def read_schema(self, split: FileSplit, required_names: Sequence[str]) -> pa.Schema:
        """The columns of the file that `split` starts. `required_names` identify a CSV file's header."""
        if self.format == "parquet":
            with open_parquet(split.file) as parquet:
                return parquet.schema_arrow
        if self.format == "jsonl":
            return read_json_schema(split, self.decoder, required_names)
        layout = self._find_layout(split, next(iter_line_chunks(split, self.decoder), ""), required_names)
        return pa.schema((name, pa.string()) for name in layout.column_names)

    def iter_batches(self, split: FileSplit, names: Sequence[str], result: ScanResult) -> Iterator[pa.RecordBatch]:
        """The split's rows. Types may differ between batches. `result` receives the rows that are not data."""
        if self.format == "parquet":
            yield from iter_parquet_batches(split, names)
        elif self.format == "jsonl":
            yield from iter_json_batches(split, self.decoder, names)
        else:
            chunks = dropwhile(str.isspace, iter_line_chunks(split, self.decoder))
            if text := next(chunks, ""):
                layout = self._find_layout(split, text, names)
                yield from CsvParser(split.file, layout, names, result).iter_batches(chain([text], chunks))
