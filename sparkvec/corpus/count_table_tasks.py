"""A user's table of (word, context, weight), as tokenized partitions in which each pair is a sequence."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.counting_tasks import PARTITION_BYTES, SequenceChunk, get_location, write_partitions
from sparkvec.corpus.readers.columns import CONVERSION_ERRORS, convert_tokens, decode_column
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

_MIN_PARTITION_BYTES = 4 * PARTITION_BYTES + 1
_NUMBER_PATTERN = r"^\s*\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def _convert_count_batch(batch: pa.RecordBatch, location: str, row_offset: int) -> SequenceChunk:
    """Validate `batch`, and return its pairs as rows of two tokens, with their weights."""
    try:
        keys = list(map(convert_tokens, batch.columns[:2]))
        values = decode_column(batch.column(2))
        if is_text(values.type):
            is_number = pc.match_substring_regex(values, _NUMBER_PATTERN)
            values = pc.utf8_trim_whitespace(pc.if_else(is_number, values, None))
        with np.errstate(over="ignore"):
            weights = values.cast(pa.float64(), safe=False).fill_null(0).to_numpy().astype(np.float32)
    except CONVERSION_ERRORS as error:
        raise SparkvecError(
            f"{location}: word and context must hold strings or integers, and weight numbers: {error}."
        ) from None
    key_type = pa.int64() if all(column.type == pa.int64() for column in keys) else pa.large_string()
    keys = [column.cast(key_type) for column in keys]
    is_valid = np.isfinite(weights) & (weights > 0)
    for column in keys:
        has_key = column.is_valid() if key_type == pa.int64() else pc.not_equal(column, "").fill_null(False)
        is_valid &= has_key.to_numpy(zero_copy_only=False)
    if not is_valid.all():
        row_index = int(is_valid.argmin())
        raise SparkvecError(
            f"{location}, row {row_offset + row_index + 1}: {batch.slice(row_index, 1).to_pylist()[0]}. Every row "
            "needs a word, a context, and a finite weight above zero. Correct or remove it."
        )
    tokens = pa.concat_arrays(keys).take(np.arange(2 * len(batch)).reshape(2, -1).T.ravel())
    return SequenceChunk(pa.LargeListArray.from_arrays(np.arange(0, len(tokens) + 1, 2), tokens), weights=weights)


def _iter_chunks(batches: Iterable[pa.RecordBatch], location: str) -> Iterator[SequenceChunk]:
    row_offset = 0
    for batch in batches:
        yield _convert_count_batch(batch, location, row_offset)
        row_offset += len(batch)


def scan_count_table(job_directory: StoragePath, batches: Iterator[pa.RecordBatch]) -> ScanResult:
    """Scan a partition of a table of counts. Row numbers in messages restart with each file."""
    partitions = []
    for location, group in groupby(batches, lambda batch: get_location(batch, "A partition of the counts")):
        partitions += write_partitions(_iter_chunks(group, location), Tokenizer(), job_directory, _MIN_PARTITION_BYTES)
    return ScanResult(partitions, sum(partition.sequence_count for partition in partitions))
