"""Tokenizing and counting, in the single pass that reads the input.

Each partition of the corpus is saved as ids into its own dictionary, with that dictionary and its counts.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.backends.machine import release_memory
from sparkvec.backends.shuffle import batch_by_size
from sparkvec.corpus.accounting import ScanResult, TokenizedPartition
from sparkvec.corpus.readers.columns import convert_sequences, split_batch
from sparkvec.corpus.readers.structured_text import reject_item_lists, reject_structured_text
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, read_text
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_strings
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Float32Array, Int32Array
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import read_table, write_batches
lazy from sparkvec.corpus.readers.list_literals import parse_list_literals

PARTITION_BYTES = 1 << 24  # of input
TEXT_BATCH_BYTES = 1 << 22
_SAMPLE_ROW_COUNT = 1000
_SAMPLE_CELL_LENGTH = 500


class SequenceChunk(NamedTuple):
    rows: pa.Array
    is_row_continued: bool = False  # whether the next chunk's first row continues the last of `rows`
    weights: Float32Array | None = None  # of the rows, in a table of counts


def compute_partition_checksum(partition: TokenizedPartition) -> str:
    files = (partition.token_ids_file, partition.counts_file, partition.weights_file, partition.ties_file)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file)).hexdigest()


def write_counts(directory: StoragePath, words: pa.Array, counts: pa.Array) -> StoragePath:
    """Write a file that `Dictionaries` can read."""
    table = pa.Table.from_arrays([words, counts], ["word", "count"])
    return write_batches(directory, table.schema, table.to_batches())


def convert_words_to_text(partition: TokenizedPartition) -> TokenizedPartition:
    if not partition.has_integer_words:
        return partition
    table = read_table(partition.counts_file)
    file = write_counts(partition.counts_file.parent, table["word"].cast(pa.large_string()), table["count"])
    return partition._replace(counts_file=file, has_integer_words=False)


def write_token_ids(words: pa.Array, token_ids: Int32Array, directory: StoragePath) -> TokenizedPartition:
    """Write a partition whose `token_ids` index `words`, with `END_OF_SEQUENCE_ID` after each sequence."""
    end_positions = np.flatnonzero(token_ids == END_OF_SEQUENCE_ID)
    counts = np.zeros(len(words) + 1, np.int64)
    np.add.at(counts, token_ids, 1)  # END_OF_SEQUENCE_ID is −1; `bincount` would copy the ids to int64
    return TokenizedPartition(
        write_arrays(directory, {"token_ids": token_ids}),
        write_counts(directory, words, to_arrow(counts[:-1])),
        len(token_ids) - len(end_positions),
        len(words),
        has_integer_words=not is_text(words.type),
        sequence_count=int(np.count_nonzero(np.diff(end_positions, prepend=-1) > 1)),
        has_ids=len(token_ids) > 0,
        starts_with_token=bool(np.any(token_ids[:1] != END_OF_SEQUENCE_ID)),
        ends_with_token=bool(np.any(token_ids[-1:] != END_OF_SEQUENCE_ID)),
    )


def read_token_ids(partition: TokenizedPartition, positions: slice = slice(None)) -> tuple[pa.Array, Int32Array]:
    """The inverse of `write_token_ids`."""
    with ArrayFileReader(partition.token_ids_file) as reader:
        return read_table(partition.counts_file)["word"].combine_chunks(), reader.read_array("token_ids", positions)


def _take_rows(chunks: list[SequenceChunk]) -> pa.Array:
    """Concatenate the rows of `chunks`, and empty that list so that their memory is freed."""
    rows = pa.concat_arrays([chunk.rows for chunk in chunks])
    chunks.clear()
    release_memory()  # Arrow's allocator would keep it from NumPy's arrays
    return rows


def _write_partition(chunks: list[SequenceChunk], tokenizer: Tokenizer, directory: StoragePath) -> TokenizedPartition:
    """Tokenize `chunks` as one partition, and empty that list."""
    last_row_indices = np.cumsum([len(chunk.rows) for chunk in chunks]) - 1
    continued_row_indices = last_row_indices[[chunk.is_row_continued for chunk in chunks]]
    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    weights_file = write_arrays(directory, {"weights": np.concatenate(weights)}) if weights else None
    words, ids, offsets = tokenizer(_take_rows(chunks))
    ids = np.insert(ids, np.delete(offsets[1:], continued_row_indices), END_OF_SEQUENCE_ID)
    return write_token_ids(words, ids, directory)._replace(weights_file=weights_file)


def write_partitions(
    chunks: Iterable[SequenceChunk], tokenizer: Tokenizer, directory: StoragePath, min_bytes: int | None = None
) -> list[TokenizedPartition]:
    """A partition ends once it has `min_bytes` of rows (default: `PARTITION_BYTES`), or where their type changes."""
    min_bytes = min_bytes or PARTITION_BYTES
    partitions: list[TokenizedPartition] = []
    pending_chunks: list[SequenceChunk] = []
    pending_bytes = 0
    for chunk in chunks:
        raise_if_cancelled()
        if pending_bytes >= min_bytes or (pending_chunks and chunk.rows.type != pending_chunks[0].rows.type):
            partitions.append(_write_partition(pending_chunks, tokenizer, directory))
            pending_bytes = 0
        pending_chunks.append(chunk)
        pending_bytes += chunk.rows.nbytes
    if pending_chunks:
        partitions.append(_write_partition(pending_chunks, tokenizer, directory))
    return partitions


def run_scan_task[A, R](job_directory: StoragePath, task: Callable[[A], R], argument: A) -> R:
    """Once any task has rejected the input, the later ones, and any retry, raise its error without reading."""
    error_file = job_directory / "input_error.txt"
    with suppress(OSError):
        raise SparkvecError(error_file.read_bytes().decode())
    try:
        return task(argument)
    except SparkvecError as error:
        with suppress(SparkvecError, OSError), error_file.open_atomic_output_stream() as file:
            file.write(str(error).encode(errors="replace"))
        raise


def _align_to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in chunks that cut no line."""
    remainder = b""
    for chunk in chunks:
        lines, newline, remainder = (remainder + chunk).rpartition(b"\n")
        if newline:
            yield lines + newline
    yield remainder


def count_text(
    decoder: TextDecoder,
    is_format_inferred: bool,
    tokenizer: Tokenizer,
    job_directory: StoragePath,
    splits: Sequence[FileSplit],
) -> ScanResult:
    result = ScanResult()

    def iter_chunks() -> Iterator[SequenceChunk]:
        for split in splits:
            texts = map(str.encode, read_text(split, decoder, result, splits_lines=tokenizer.splits_at_whitespace))
            chunks = map(b"".join, batch_by_size(texts, len, TEXT_BATCH_BYTES))
            for index, data in enumerate(chunks if tokenizer.splits_at_whitespace else _align_to_lines(chunks)):
                if is_format_inferred and index == 0 and split.start == 0:
                    reject_structured_text(data.decode(), split.file, tokenizer.separator)
                lines = pc.split_pattern(to_strings([data]), "\n").flatten()
                result.row_count += len(lines) - 1
                yield SequenceChunk(lines, is_row_continued=True)

    result.partitions = write_partitions(iter_chunks(), tokenizer, job_directory)
    return result


def get_location(batch: pa.RecordBatch, default: str) -> str:
    """The file that a batch came from, for error messages."""
    return str((batch.schema.metadata or {}).get(b"location", b"").decode() or default)


def _sample_cells(column: pa.Array) -> list[str]:
    cells = column[:_SAMPLE_ROW_COUNT].drop_null()
    return list(pc.utf8_slice_codeunits(cells, 0, _SAMPLE_CELL_LENGTH).to_pylist())


def count_sequences(tokenizer: Tokenizer, job_directory: StoragePath, batches: Iterator[pa.RecordBatch]) -> ScanResult:
    """Count a table's partition, whose only column holds one sequence in each row."""
    result = ScanResult()

    def iter_chunks() -> Iterator[SequenceChunk]:
        for batch in batches:
            is_first_batch = result.row_count == 0
            result.row_count += batch.num_rows
            [name] = batch.schema.names
            try:
                rows = convert_sequences(batch.column(0), name)
                if rows is not None and is_text(rows.type):
                    rows = parse_list_literals(rows, name)
                    if is_first_batch and is_text(rows.type) and tokenizer.has_default_splitting:
                        reject_item_lists(_sample_cells(rows), f"Column {name!r}")
            except SparkvecError as error:
                raise SparkvecError(f"{get_location(batch, 'The corpus')}: {error}") from None
            if rows is not None:
                yield from (SequenceChunk(part[0]) for part in split_batch(pa.RecordBatch.from_arrays([rows], [name])))

    result.partitions = write_partitions(iter_chunks(), tokenizer, job_directory)
    return result
