"""Inferring from a small sample whether a corpus's tokens are item ids."""

import re
from contextlib import suppress

import pyarrow as pa

from sparkvec.config import CorpusSettings
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers.column_selection import read_table_schema, select_columns
from sparkvec.corpus.readers.columns import CONVERSION_ERRORS, decode_column, is_list
from sparkvec.corpus.readers.text_reader import TextDecoder, open_text
from sparkvec.corpus.sources.arguments import CorpusSource, ScannedSource
from sparkvec.corpus.sources.files import FileSource
from sparkvec.corpus.tokenizer import is_text
from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.errors import SparkvecError
from sparkvec.storage.table_file import read_table
lazy from sparkvec.corpus.readers.list_literals import parse_list_literals

_SAMPLE_LENGTH = 1 << 16
_SAMPLE_ROW_COUNT = 256
_INTEGERS_PATTERN = re.compile(r"\s*+(?:-?[0-9]++(?:\s++|\Z))++")


def _has_integer_values(column: pa.Array) -> bool:
    """Whether the first rows hold integers, as numbers or as text."""
    column = decode_column(column[:_SAMPLE_ROW_COUNT])
    if is_text(column.type):
        column = parse_list_literals(column, "")
    values = decode_column(column.flatten()) if is_list(column.type) else column
    if not is_text(values.type):
        return bool(pa.types.is_integer(values.type))
    return bool(_INTEGERS_PATTERN.fullmatch(" ".join(values.drop_null().to_pylist())))


def _has_integer_files(source: FileSource, settings: CorpusSettings) -> bool:
    split = source.split_groups[0][0]
    if source.format == "text":
        with open_text(split, TextDecoder(settings.encoding, settings.encoding_errors), ScanResult()) as stream:
            return bool(_INTEGERS_PATTERN.fullmatch(stream.read(_SAMPLE_LENGTH).replace("\ufeff", "").rstrip("-")))
    reader, schema = read_table_schema(source, settings)
    names = list(dict.fromkeys(select_columns(schema, settings)))
    batch = next(reader.iter_batches(split, names, ScanResult()), None)
    return batch is not None and _has_integer_values(batch.column(0))


def has_integer_tokens(source: CorpusSource, settings: CorpusSettings) -> bool:
    """Whether the first tokens of `source` are all integers, as numbers or as text."""
    with suppress(SparkvecError, *CONVERSION_ERRORS):  # The scan of the corpus reports these errors.
        if isinstance(source, FileSource):
            return _has_integer_files(source, settings)
        if not isinstance(source, ScannedSource):
            vocabulary = read_vocabulary(source.list_files("vocab"), slice(_SAMPLE_ROW_COUNT))
            return _has_integer_values(vocabulary["word"].combine_chunks())
        if partition := next((partition for partition in source.partitions if partition.token_count), None):
            return _has_integer_values(read_table(partition.counts_file)["word"].combine_chunks())
    return False
