"""Table files and spooled Python data as a `DistributedTable`, on any backend."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import pyarrow as pa

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.backends.protocol import Backend, PartitionFunction
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.counting_tasks import PARTITION_BYTES
from sparkvec.corpus.readers.table_reader import TableReader
from sparkvec.corpus.readers.text_reader import FileSplit
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import iter_batches, write_batches


def _process_splits[R](
    function: PartitionFunction[R], reader: TableReader, names: Sequence[str], splits: Sequence[FileSplit]
) -> tuple[R, ScanResult]:
    non_data_rows = ScanResult()

    def iter_split_batches() -> Iterator[pa.RecordBatch]:
        for split in splits:
            location = str(split.file) + (f" from about byte {split.start}" if split.start else "")
            for batch in reader.iter_batches(split, names, non_data_rows):
                raise_if_cancelled()
                if batch.num_rows:
                    yield batch.replace_schema_metadata({"location": location})

    return function(iter_split_batches()), non_data_rows


@dataclass
class FileTable:
    """Its batches have the schema metadata `location`, for error messages."""

    reader: TableReader
    schema: pa.Schema
    split_groups: Sequence[Sequence[FileSplit]]
    backend: Backend
    non_data_rows: ScanResult = field(default_factory=ScanResult)  # that `map_partitions` skipped

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        task = partial(_process_splits, function, self.reader, column_names)
        results = self.backend.map_tasks(task, [(splits,) for splits in self.split_groups])
        self.non_data_rows = ScanResult.concatenate(rows for _, rows in results)
        return [result for result, _ in results]


def spool_batches(batches: Iterable[pa.RecordBatch], directory: StoragePath) -> list[StoragePath]:
    """Write `batches` to files of about `PARTITION_BYTES` and one schema each."""
    total_bytes = 0

    def get_file_key(batch: pa.RecordBatch) -> tuple[pa.Schema, int]:
        nonlocal total_bytes
        total_bytes += batch.nbytes
        return batch.schema, (total_bytes - batch.nbytes) // PARTITION_BYTES

    return [write_batches(directory, schema, group) for (schema, _), group in groupby(batches, get_file_key)]


def _process_file[R](function: PartitionFunction[R], file: StoragePath) -> R:
    return function(iter_batches(file))


@dataclass(frozen=True)
class SpooledTable:
    """Files from `spool_batches`, which hold only the selected columns."""

    schema: pa.Schema
    files: Sequence[StoragePath]
    backend: Backend

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        return self.backend.map_tasks(partial(_process_file, function), [(file,) for file in self.files])
