"""Vectors as Parquet, with one row for each word: `id`, `word`, `count` and `vector`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.lazy_matrix import partition_rows
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io import parquet_columns
from sparkvec.vectors.model import Vectors
from sparkvec.vectors.row_store import freeze_array

ROWS_PER_BATCH = 8192

_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def write_vectors(
    path: StoragePath, first_id: int, keys: pa.Array | pa.ChunkedArray, counts: Int64Array | None, matrix: Float32Array
) -> None:
    """Write one part of a `vectors/` directory: the rows whose ids start at `first_id`."""
    parquet_columns.write_columns(path, parquet_columns.build_key_columns(first_id, keys, counts), matrix)


def write_parts(vectors: Vectors, directory: StoragePath) -> list[StoragePath]:
    """Write `vectors` into `directory` as the parts of a `vectors/` directory. Returns the files in row order."""
    files = []
    for rows in partition_rows(vectors.row_source, parquet_columns.VALUES_PER_PART):
        files.append(directory / str(rows.start))
        counts = None if vectors.counts is None else vectors.counts[rows]
        write_vectors(files[-1], rows.start, vectors.keys[rows], counts, vectors.row_source[rows])
    return files


def concatenate_keys(chunks: list[pa.Array], path: StoragePath) -> pa.Array:
    """The column `word` of the files at `path`, as strings or as integers."""
    chunks = [chunk.dictionary_decode() if isinstance(chunk, pa.DictionaryArray) else chunk for chunk in chunks]
    key_types = {chunk.type for chunk in chunks}
    if all(map(pa.types.is_integer, key_types)):
        key_type = pa.int64()
    elif key_types.issubset(_STRING_TYPES):
        key_type = pa.large_string()
    else:
        type_names = " and ".join(sorted(map(str, key_types)))
        raise SparkvecError(f"{path}: the column 'word' is {type_names}; expected either strings or integers.")
    if len(key_types) == 1 and key_types <= {pa.string(), pa.large_string(), pa.int32(), pa.int64()}:
        return pa.concat_arrays(chunks)
    try:
        return pa.concat_arrays([chunk.cast(key_type) for chunk in chunks])
    except pa.ArrowInvalid as error:
        raise SparkvecError(f"{path}: cannot convert the column 'word' to {key_type}: {error}") from None


def concatenate_counts(chunks: list[pa.Array]) -> Int64Array | None:
    """The column `count`, or None unless every row has an integer."""
    if any(chunk.null_count or not pa.types.is_integer(chunk.type) for chunk in chunks):
        return None
    return np.concatenate([to_numpy(chunk) for chunk in chunks], dtype=np.int64, casting="unsafe")


def read_vectors(files: list[StoragePath], top: int | None) -> Vectors:
    """Read the first `top` rows of Parquet files that have a `word` and a `vector` column.

    The matrix grows in place as rows are decoded, so a corrupt row count in a footer allocates nothing.
    """
    key_chunks = []
    count_chunks = []
    values = bytearray()
    row_count = 0
    dim = None
    for path in files:
        if row_count == top:
            break
        with parquet_columns.translate_parquet_errors(path), path.open_input_file() as file:
            reader = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            parquet_columns.validate_schema(path, reader.schema_arrow, "word")
            names = [name for name in ("word", "count", "vector") if reader.schema_arrow.names.count(name) == 1]
            expected_row_count = row_count + reader.metadata.num_rows
            for batch in reader.iter_batches(ROWS_PER_BATCH, columns=names):
                batch.validate(full=True)
                if top is not None:
                    batch = batch[: top - row_count]
                if not len(batch):
                    continue
                if batch["word"].null_count:
                    raise SparkvecError(f"{path} has a row whose 'word' is null. Remove that row.")
                matrix = parquet_columns.convert_vectors(path, batch["word"], batch["vector"], dim)
                values += matrix.data
                key_chunks.append(batch["word"])
                count_chunks.append(batch["count"] if "count" in names else pa.nulls(len(batch)))
                dim = matrix.shape[1]
                row_count += len(batch)
                if row_count == top:
                    break
            if row_count not in (top, expected_row_count):
                raise SparkvecError(f"{path} is corrupt: its pages do not hold the row count that its footer gives.")
    source = files[0] if len(files) == 1 else files[0].parent
    if not row_count:
        raise SparkvecError(f"There are no vectors in {source}.")
    matrix = np.frombuffer(values, np.float32).reshape(row_count, -1)
    return Vectors(concatenate_keys(key_chunks, source), freeze_array(matrix), concatenate_counts(count_chunks))
