"""The data that `train` takes, as Arrow batches in this process, for queries on its texts or histories."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from sparkvec.corpus.readers.columns import describe_names, has_columns, is_list, is_sequence_type, match_column
from sparkvec.corpus.readers.python_data import iter_python_batches
from sparkvec.errors import SparkvecError


def _collect_spark_data(data: Any, required_names: Sequence[str]) -> Any:
    """Spark data as local data, in its order. Other data is unchanged. This does not import PySpark."""
    if type(data).__module__.startswith("pyspark.pandas"):
        return data.to_pandas()
    if hasattr(type(data), "mapPartitionsWithIndex"):  # an RDD
        return data.toLocalIterator()
    if not hasattr(type(data), "mapInArrow"):
        return data
    if required_names and has_columns(required_names, data.columns):
        matches = {match_column(name, data.columns) for name in required_names}
        data = data.drop(*(name for name in data.columns if name not in matches))
    return data.toArrow()


def iter_input_batches(data: Any, required_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Like `iter_python_batches`, for Spark data too, and without empty batches."""
    return filter(len, iter_python_batches(_collect_spark_data(data, required_names), required_names))


def select_sequence_column(schema: pa.Schema, location: object, excluded_names: Collection[str] = ()) -> str:
    """The only column of `schema`, else its only one of token arrays, else of text, else of other arrays."""
    fields = [field for field in schema if field.name not in excluded_names]
    if len(fields) > 1:
        sequence_fields = [field for field in fields if is_sequence_type(field.type)]
        token_list_fields = [field for field in sequence_fields if is_list(field.type)]
        fields = token_list_fields or sequence_fields or [field for field in fields if is_list(field.type)]
    if len(fields) != 1:
        raise SparkvecError(
            f"Set --column to the column of {location} that has a whole sequence in each row, as an array or as "
            f"text. Its columns are: {describe_names(schema.names)}."
        )
    return str(fields[0].name)
