"""Vectors as Parquet, with one row for each word: `id`, `word`, `count` and `vector`."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array, Int32Array, Int64Array
from sparkvec.search.lazy_matrix import partition_rows
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.parquet_columns import VALUES_PER_PART, build_key_columns, read_columns, write_columns
from sparkvec.vectors.model import Vectors

_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def write_vectors(
    path: StoragePath, first_id: int, keys: pa.Array | pa.ChunkedArray, counts: Int64Array | None, matrix: Float32Array
) -> None:
    """Write one part of a `vectors/` directory: the rows whose ids start at `first_id`."""
    write_columns(path, build_key_columns(first_id, keys, counts), matrix)


def write_parts(vectors: Vectors, directory: StoragePath) -> list[StoragePath]:
    """Write `vectors` into `directory` as the parts of a `vectors/` directory. Returns the files in row order."""
    files = []
    for rows in partition_rows(vectors.row_source, VALUES_PER_PART):
        files.append(file := directory / str(rows.start))
        counts = None if vectors.counts is None else vectors.counts[rows]
        write_vectors(file, rows.start, vectors.keys[rows], counts, vectors.row_source[rows])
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
    has_counts = all(pa.types.is_integer(chunk.type) and not chunk.null_count for chunk in chunks)
    return (
        np.concatenate([to_numpy(chunk) for chunk in chunks], dtype=np.int64, casting="unsafe") if has_counts else None
    )


def concatenate_buckets(chunks: list[pa.Array], directory: StoragePath, bucket_count: int) -> Int32Array:
    """The column `bucket` of a `subword_vectors/` directory."""
    buckets = np.concatenate([np.empty(0, np.int32), *map(to_numpy, chunks)])
    if len(buckets) and ((np.diff(buckets) <= 0).any() or buckets[0] < 0 or buckets[-1] >= bucket_count):
        raise SparkvecError(f"{directory} is corrupt: 'bucket' must ascend from 0 to {bucket_count - 1}.")
    return buckets


def read_vectors(files: Iterable[StoragePath], top: int | None = None) -> Vectors:
    """Read the first `top` rows of Parquet files that have a `word` and a `vector` column."""
    files = list(files)
    chunks, matrix = read_columns(files, "word", ["count"], top)
    source = files[0] if len(files) == 1 else files[0].parent
    if not len(matrix):
        raise SparkvecError(f"There are no vectors in {source}.")
    return Vectors(concatenate_keys(chunks["word"], source), matrix, concatenate_counts(chunks["count"]))
