"""The vocabulary's Parquet file: `id`, `word` and `count`, in id order."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.corpus.readers.parquet_reader import open_parquet
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.storage.paths import StoragePath, generate_unique_path

ROW_GROUP_SIZE = 1 << 16


def write_vocabulary(directory: StoragePath, counts: pa.Table) -> StoragePath:
    """Row groups are converted one at a time, since one array of 32-bit offsets holds at most 2 GiB of text."""
    word_type = pa.int64() if counts["word"].type == pa.int64() else pa.string()
    schema = pa.schema({"id": pa.int32(), "word": word_type, "count": pa.int64()})
    path = generate_unique_path(directory)
    with (
        path.open_output_stream() as file,
        pq.ParquetWriter(file, schema, use_dictionary=False, write_page_checksum=True) as writer,
    ):
        for start in range(0, len(counts), ROW_GROUP_SIZE):
            rows = counts.slice(start, ROW_GROUP_SIZE)
            words = pa.concat_arrays(rows["word"].chunks).cast(word_type)  # the copy's offsets start at 0
            ids = to_arrow(np.arange(start, start + len(rows), dtype=np.int32))
            writer.write_table(pa.Table.from_arrays([ids, words, rows["count"]], schema=schema))
    return path


def read_vocabulary_size(files: Sequence[StoragePath]) -> int:
    [path] = files
    with open_parquet(path) as parquet:
        return int(parquet.metadata.num_rows)


def read_vocabulary(
    files: Sequence[StoragePath], rows: slice = slice(None), column_names: Sequence[str] | None = None
) -> pa.Table:
    """Cast text to `large_string` before combining its chunks, which may exceed 2 GiB in all."""
    [path] = files
    with open_parquet(path) as parquet:
        start, stop, _ = rows.indices(parquet.metadata.num_rows)
        row_groups = range(start // ROW_GROUP_SIZE, math.ceil(stop / ROW_GROUP_SIZE))
        table = parquet.read_row_groups(row_groups, column_names, use_threads=False)
    return table.slice(start % ROW_GROUP_SIZE, stop - start)
