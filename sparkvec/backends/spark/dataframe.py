"""A user's DataFrame or RDD as a `DistributedTable`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import NullType

from sparkvec.backends.protocol import PartitionFunction
from sparkvec.backends.spark.backend import SparkBackend
from sparkvec.backends.spark.jobs import run_action
from sparkvec.backends.spark.private_api import convert_spark_type
from sparkvec.errors import SparkvecError

# Converts Python rows to non-empty batches of the named columns, or of all columns.
type RowConverter = Callable[[Iterable[Any], Sequence[str] | None], Iterator[pa.RecordBatch]]


def get_column(dataframe: DataFrame, name: str) -> Column:
    """The column `name`, which may contain dots or backticks."""
    return dataframe[f"`{name.replace('`', '``')}`"]


def convert_schema(dataframe: DataFrame) -> pa.Schema:
    """A type that Arrow lacks becomes null."""
    return pa.schema((field.name, convert_spark_type(field.dataType)) for field in dataframe.schema)


def get_session(data: Any) -> SparkSession:
    """The session of a DataFrame or an RDD."""
    return data.sparkSession if isinstance(data, DataFrame) else SparkSession.builder.getOrCreate()


@dataclass(frozen=True)
class SparkTable:
    dataframe: DataFrame
    backend: SparkBackend

    @property
    def schema(self) -> pa.Schema:
        return convert_schema(self.dataframe)

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        for name in column_names:
            data_type = self.dataframe.schema[name].dataType
            if pa.types.is_null(convert_spark_type(data_type)) and not isinstance(data_type, NullType):
                raise SparkvecError(f"Column {name!r} has the unsupported type {data_type.simpleString()}. Cast it.")
        # mapInArrow parses column names, so the user's are replaced until the batches reach Python.
        columns = [get_column(self.dataframe, name).alias(f"c{index}") for index, name in enumerate(column_names)]
        return self.backend.map_partitions(function, self.dataframe.select(*columns), column_names)


def _read_first_schema(convert_rows: RowConverter, rows: Iterable[Any]) -> list[Any]:
    try:
        return [batch.schema for batch in islice(convert_rows(rows, None), 1)]
    except SparkvecError as error:
        return [error]


def _process_rows(
    function: PartitionFunction[Any], convert_rows: RowConverter, column_names: Sequence[str], rows: Iterable[Any]
) -> list[Any]:
    try:
        return [function(convert_rows(rows, column_names))]
    except SparkvecError as error:  # a retry would not help
        return [error]


@dataclass(frozen=True)
class RddTable:
    """An RDD has no schema, so its first rows are evaluated once more to find its columns."""

    rdd: RDD[Any]
    convert_rows: RowConverter
    backend: SparkBackend

    def _collect_results(self, action: Callable[[], list[Any]]) -> list[Any]:
        results = run_action(self.backend.spark, action)
        for error in (result for result in results if isinstance(result, SparkvecError)):
            raise error
        return results

    @cached_property
    def schema(self) -> pa.Schema:
        schemas = self.rdd.mapPartitions(partial(_read_first_schema, self.convert_rows))
        for schema in self._collect_results(partial(schemas.take, 1)):
            return schema
        raise SparkvecError("The corpus is empty: the RDD has 0 rows and 0 tokens.")

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        task = partial(_process_rows, function, self.convert_rows, column_names)
        return self._collect_results(self.rdd.mapPartitions(task).collect)
