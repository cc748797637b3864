"""A user's table of (word, context, weight), as tokenized partitions in which each pair is a sequence."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.accounting import ScanResult, TokenizedPartition
from sparkvec.corpus.counting_tasks import PARTITION_BYTES, SequenceChunk, get_location, write_partition
from sparkvec.corpus.readers.columns import CONVERSION_ERRORS, convert_tokens, decode_column
from sparkvec.corpus.tokenizer import Tokenizer, is_text
from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float32Array
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath

_NUMBER_PATTERN = r"^\s*\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def _validate_count_batch(batch: pa.RecordBatch, location: str, row_offset: int) -> tuple[pa.Array, Float32Array]:
    """The batch's pairs as rows of two tokens, and their weights."""
    try:
        keys, values = list(map(convert_tokens, batch.columns[:2])), decode_column(batch.column(2))
        if is_text(values.type):
            values = pc.utf8_trim_whitespace(
                pc.if_else(pc.match_substring_regex(values, _NUMBER_PATTERN), values, None)
            )
        with np.errstate(over="ignore"):
            weights = values.cast(pa.float64(), safe=False).fill_null(0).to_numpy().astype(np.float32)
    except CONVERSION_ERRORS as error:
        raise SparkvecError(
            f"{location}: word and context must hold strings or integers, and weight numbers: {error}."
        ) from None
    key_type = pa.int64() if all(column.type == pa.int64() for column in keys) else pa.large_string()
    keys, is_valid = [column.cast(key_type) for column in keys], np.isfinite(weights) & (weights > 0)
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
    return pa.LargeListArray.from_arrays(np.arange(0, len(tokens) + 1, 2), tokens), weights


def _iter_partitions(
    batches: Iterable[pa.RecordBatch], location: str, job_directory: StoragePath
) -> Iterator[TokenizedPartition]:
    def write_pending_rows() -> TokenizedPartition:
        partition = write_partition([SequenceChunk(pairs) for pairs in pending_pairs], Tokenizer(), job_directory)
        return partition._replace(
            weights_file=write_arrays(job_directory, {"weights": np.concatenate(pending_weights)})
        )

    pending_pairs: list[pa.Array] = []
    pending_weights: list[Float32Array] = []
    row_offset = pending_bytes = 0
    for batch in batches:
        pairs, weights = _validate_count_batch(batch, location, row_offset)
        if pending_bytes > 4 * PARTITION_BYTES or (pending_pairs and pairs.type != pending_pairs[0].type):
            yield write_pending_rows()
            pending_pairs, pending_weights, pending_bytes = [], [], 0
        pending_pairs.append(pairs)
        pending_weights.append(weights)
        row_offset, pending_bytes = row_offset + len(batch), pending_bytes + pairs.nbytes
    if pending_pairs:
        yield write_pending_rows()


def scan_count_table(job_directory: StoragePath, batches: Iterator[pa.RecordBatch]) -> ScanResult:
    """Scan a partition of a table of counts. Row numbers in messages restart with each file."""
    groups = groupby(batches, lambda batch: get_location(batch, "A partition of the counts"))
    partitions = [part for location, group in groups for part in _iter_partitions(group, location, job_directory)]
    return ScanResult(partitions, sum(partition.sequence_count for partition in partitions))
