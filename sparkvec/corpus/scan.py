"""The single pass over the input, which turns files or a table into tokenized partitions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from sparkvec.backends.protocol import Backend, DistributedTable
from sparkvec.backends.shuffle import batch_by_size
from sparkvec.config import CorpusSettings
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.counting_tasks import convert_words_to_text, count_sequences, count_text, run_scan_task
from sparkvec.corpus.readers.column_selection import read_table_schema, select_columns
from sparkvec.corpus.readers.structured_text import SAMPLE_LENGTH, reject_item_lists, reject_structured_text
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, read_text
from sparkvec.corpus.sources.files import FileSource
from sparkvec.corpus.tokenizer import Tokenizer
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.corpus.count_table_tasks import scan_count_table
lazy from sparkvec.corpus.events.scan import scan_events
lazy from sparkvec.corpus.sources.tables import FileTable

_SAMPLE_FILE_COUNT = 8


def unify_word_types(result: ScanResult, backend: Backend, requires_text: bool = False) -> ScanResult:
    """If any partition's words are text, or `requires_text`, convert the integers of the others to text."""
    integer_count = sum(partition.has_integer_words for partition in result.partitions)
    if not integer_count or (integer_count == len(result.partitions) and not requires_text):
        return result
    task_arguments = [(partition,) for partition in result.partitions]
    return replace(result, partitions=backend.map_tasks(convert_words_to_text, task_arguments))


def scan_table(
    table: DistributedTable, settings: CorpusSettings, backend: Backend, job_directory: StoragePath
) -> ScanResult:
    names = select_columns(table.schema, settings)
    if settings.separator and len(names) > 1:
        raise SparkvecError(
            f"separator={settings.separator!r} splits a row into a sequence, but events and counts have one item in "
            "each cell. Omit --separator, or omit --group-by to read each cell as a sequence."
        )
    if settings.group_by and settings.input_format != "counts":
        return scan_events(table, names, settings, backend, job_directory)
    if settings.input_format == "counts":
        task = partial(scan_count_table, job_directory)
    else:
        task = partial(count_sequences, Tokenizer.from_settings(settings.model_dump()), job_directory)
    result = ScanResult.concatenate(table.map_partitions(partial(run_scan_task, job_directory, task), names))
    result.count_empty_rows()
    # A partition without tokens has an arbitrary word type, which must not decide that of the corpus.
    result.partitions = [partition for partition in result.partitions if partition.token_count]
    return unify_word_types(result, backend)


def _check_text_sample(splits: Sequence[FileSplit], decoder: TextDecoder) -> None:
    """Reject a corpus that starts with lists of items. A list further on may be part of a document."""
    texts = chain.from_iterable(read_text(split, decoder, ScanResult()) for split in splits[:_SAMPLE_FILE_COUNT])
    sample = "".join(next(batch_by_size(texts, len, SAMPLE_LENGTH), []))
    reject_structured_text(sample, splits[0].file, separator=None)  # JSON and printed lists have commas too.
    reject_item_lists(sample.split("\n"), splits[0].file)


def scan_files(
    source: FileSource, settings: CorpusSettings, backend: Backend, job_directory: StoragePath
) -> ScanResult:
    if source.format != "text":
        reader, schema = read_table_schema(source, settings)
        if schema == pa.schema([]):
            return ScanResult()
        table = FileTable(reader, schema, source.split_groups, backend)
        return ScanResult.concatenate([scan_table(table, settings, backend, job_directory), table.non_data_rows])
    if settings.column or settings.input_format == "counts":
        raise SparkvecError(
            f"{source.split_groups[0][0].file} is read as plain text, which has no columns. Set --input-format, or "
            "use the suffix .parquet, .jsonl or .csv."
        )
    decoder = TextDecoder(settings.encoding, settings.encoding_errors)
    tokenizer = Tokenizer.from_settings(settings.model_dump())
    if settings.input_format == "auto" and tokenizer.has_default_splitting:
        _check_text_sample(source.split_groups[0], decoder)
    count_task = partial(count_text, decoder, settings.input_format == "auto", tokenizer, job_directory)
    task = partial(run_scan_task, job_directory, count_task)
    results = backend.map_tasks(task, [(splits,) for splits in source.split_groups])
    return ScanResult.concatenate(results).count_empty_rows()
