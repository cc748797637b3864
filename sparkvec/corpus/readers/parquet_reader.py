"""Parquet files as Arrow batches that are bounded in bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.corpus.readers.columns import BATCH_BYTES, require_columns
from sparkvec.corpus.readers.decompression import is_storage_failure
from sparkvec.corpus.readers.nested_fields import add_nested_columns, add_nested_fields
from sparkvec.corpus.readers.text_reader import FileSplit
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

_MAX_BATCH_ROW_COUNT = 8192


@contextmanager
def open_parquet(path: StoragePath) -> Iterator[pq.ParquetFile]:
    """Corrupt data, here or in the `with` block, raises a `SparkvecError` that names the file."""
    with path.open_input_file() as file:
        try:
            yield pq.ParquetFile(file, buffer_size=1 << 22, pre_buffer=False, page_checksum_verification=True)
        except (OSError, pa.ArrowException, UnicodeError) as error:
            if is_storage_failure(error) or isinstance(error, MemoryError):
                raise
            raise SparkvecError(f"{path} is corrupt, or not a Parquet file: {' '.join(str(error).split())}") from None


def _choose_batch_size(parquet: pq.ParquetFile, group_indices: Sequence[int], names: Sequence[str]) -> int:
    """The footer gives sizes after dictionary encoding, so the first rows are measured as well."""
    first_batch = next(parquet.iter_batches(16, group_indices, names, use_threads=False), None)
    row_bytes = first_batch.nbytes // first_batch.num_rows if first_batch else 0
    for group in map(parquet.metadata.row_group, group_indices):
        chunks = map(group.column, range(group.num_columns))
        size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema.startswith(tuple(names)))
        row_bytes = max(row_bytes, size // max(group.num_rows, 1))
    return min(_MAX_BATCH_ROW_COUNT, 1 + BATCH_BYTES // max(row_bytes, 1))


def iter_parquet_batches(split: FileSplit, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Row groups are assumed to be evenly spaced in the file, and belong to the split in which they start."""
    with open_parquet(split.file) as parquet:
        schema = parquet.schema_arrow
        file_names = require_columns(names, add_nested_fields(schema).names, split.file)
        stored_names = [
            name for name in schema.names if any(f"{other}.".startswith(f"{name}.") for other in file_names)
        ]
        group_starts = [index * split.size // parquet.num_row_groups for index in range(parquet.num_row_groups)]
        indices = [index for index, start in enumerate(group_starts) if split.start <= start < split.stop]
        if not indices:
            return
        missing_row_count = sum(parquet.metadata.row_group(index).num_rows for index in indices)
        batch_size = _choose_batch_size(parquet, indices, stored_names)
        for batch in parquet.iter_batches(batch_size, indices, stored_names, use_threads=False):
            batch.validate(full=True)
            missing_row_count -= batch.num_rows
            yield add_nested_columns(batch).select(file_names).rename_columns(list(names))
        if missing_row_count:
            raise pa.ArrowInvalid(f"its pages hold {missing_row_count:,} rows fewer than its footer states")
