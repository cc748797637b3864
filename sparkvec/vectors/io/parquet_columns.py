"""Parquet files that hold a matrix as a `vector` column, beside other columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pyarrow.compute as pc

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_lists, to_numpy
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.lazy_matrix import partition_rows
from sparkvec.storage.paths import StoragePath

VALUES_PER_ROW_GROUP = 1 << 22  # 16 MB
VALUES_PER_PART = 1 << 25  # 128 MB

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def build_key_columns(first_id: int, keys: pa.Array, counts: Int64Array | None) -> dict[str, pa.Array]:
    """The columns `id`, `word` and `count` of the rows whose ids start at `first_id`."""
    return {
        "id": to_arrow(np.arange(first_id, first_id + len(keys), dtype=np.int32)),
        "word": keys,
        "count": pa.nulls(len(keys), pa.int64()) if counts is None else to_arrow(np.asarray(counts, np.int64)),
    }


def write_columns(path: StoragePath, columns: dict[str, pa.Array], matrix: Float32Array) -> None:
    """Write `columns`, then `matrix` as `vector`. Floats do not compress, so that column is not compressed."""
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    schema = table.schema.append(pa.field("vector", pa.list_(pa.float32())))
    options: dict[str, Any] = {"compression": dict.fromkeys(columns, "snappy"), "write_statistics": list(columns)}
    # One page for each row group, which `ParquetMatrix` then reads without decoding.
    options |= {"data_page_size": 1 << 30, "max_rows_per_page": VALUES_PER_ROW_GROUP}
    with path.open_output_stream() as file, pq.ParquetWriter(file, schema, use_dictionary=False, **options) as writer:
        for rows in partition_rows(matrix, VALUES_PER_ROW_GROUP):
            vectors = to_lists(matrix[rows].astype(np.float32, copy=False))
            writer.write_table(pa.Table.from_arrays([*table[rows].columns, vectors], schema=schema))


@contextmanager
def translate_parquet_errors(path: StoragePath) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise SparkvecError(f"Cannot read vectors from {path}: {str(error).strip()}") from None


def _is_spark_vector(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.StructType) and [field.name for field in data_type] == _SPARK_VECTOR_FIELDS


def validate_schema(path: StoragePath, schema: pa.Schema, key_column: str) -> None:
    if schema.names.count(key_column) != 1 or schema.names.count("vector") != 1:
        raise SparkvecError(
            f"{path} holds no vectors: expected the columns {key_column!r} and 'vector', found {schema.names[:20]}."
        )
    column_type = schema.field("vector").type
    data_type = getattr(column_type, "storage_type", column_type)
    data_type = data_type["values"].type if _is_spark_vector(data_type) else data_type
    number_checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
    if not isinstance(data_type, _LIST_TYPES) or not any(check(data_type.value_type) for check in number_checks):
        raise SparkvecError(f"{path} holds no vectors: the column 'vector' is {column_type}, not a list of numbers.")


def convert_vectors(path: StoragePath, keys: pa.Array, vectors: pa.Array, dim: int | None) -> Float32Array:
    """One batch of the `vector` column as a matrix. `dim` is None for the first batch."""
    if isinstance(vectors, pa.ExtensionArray):
        vectors = vectors.storage
    if _is_spark_vector(vectors.type):
        _, _, indices, vectors = vectors.flatten()
        if indices.null_count < len(indices):
            raise SparkvecError(f"{path} holds sparse Spark vectors. Convert them with vector_to_array.")
    if vectors.null_count:
        raise SparkvecError(f"{path}: the vector of {keys.filter(vectors.is_null())[0].as_py()!r} is null.")
    if isinstance(vectors, pa.ListArray | pa.LargeListArray):  # This branch avoids the import of pyarrow.compute.
        offsets = to_numpy(vectors.offsets)
        lengths = np.diff(offsets)
        values = vectors.values[offsets[0] : offsets[-1]]
    else:
        lengths = to_numpy(pc.list_value_length(vectors))
        values = vectors.flatten()
    dim = dim or int(lengths[0])
    if (is_invalid := (lengths != dim) | (lengths == 0)).any():
        row = int(is_invalid.argmax())
        raise SparkvecError(
            f"{path}: the vector of {keys[row].as_py()!r} has {lengths[row]} values; expected {dim or 'at least 1'}."
        )
    if values.null_count:
        row = int(to_numpy(pc.indices_nonzero(values.is_null()))[0]) // dim
        raise SparkvecError(f"{path}: the vector of {keys[row].as_py()!r} contains a null.")
    if values.type != pa.float32():
        values = values.cast(pa.float32(), safe=False)
    return to_numpy(values).reshape(len(vectors), dim)
