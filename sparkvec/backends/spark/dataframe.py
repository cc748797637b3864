"""A user's DataFrame or RDD as a `DistributedTable`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import NullType

from sparkvec.backends.protocol import PartitionFunction
from sparkvec.backends.spark.jobs import DataFrameJobRunner, JobRunner
from sparkvec.backends.spark.private_api import convert_spark_type
from sparkvec.backends.spark.task_runner import capture_error, run_partition
from sparkvec.errors import SparkvecError

# Converts Python rows to non-empty batches of the named columns, or of all columns.
type RowConverter = Callable[[Iterable[Any], Sequence[str] | None], Iterator[pa.RecordBatch]]


def get_column(dataframe: DataFrame, name: str) -> Column:
    """The column `name`, which may contain dots or backticks."""
    return dataframe[f"`{name.replace('`', '``')}`"]


def _get_field(dataframe: DataFrame, name: str) -> Column:
    """The column `name`, or else the nested field that it names, such as `events.aid`."""
    if name in dataframe.columns or "." not in name:
        return get_column(dataframe, name)
    parent_name, _, field_name = name.rpartition(".")
    return _get_field(dataframe, parent_name).getField(field_name)


def get_session(data: Any) -> SparkSession:
    """The session of a DataFrame or an RDD."""
    return data.sparkSession if isinstance(data, DataFrame) else SparkSession.builder.getOrCreate()


@dataclass(frozen=True)
class SparkTable:
    dataframe: DataFrame

    @property
    def schema(self) -> pa.Schema:
        """A type that Arrow lacks becomes null."""
        return pa.schema((field.name, convert_spark_type(field.dataType)) for field in self.dataframe.schema)

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        # mapInArrow parses column names, so the user's are replaced until the batches reach Python.
        columns = [_get_field(self.dataframe, name).alias(f"c{index}") for index, name in enumerate(column_names)]
        selection = self.dataframe.select(*columns)
        for name, field in zip(column_names, selection.schema, strict=True):
            data_type = field.dataType
            if pa.types.is_null(convert_spark_type(data_type)) and not isinstance(data_type, NullType):
                raise SparkvecError(f"Column {name!r} has the unsupported type {data_type.simpleString()}. Cast it.")
        task = partial(run_partition, function, list(column_names))
        job_runner = DataFrameJobRunner(self.dataframe.sparkSession)
        return job_runner.map_batches(selection, task)


def _read_first_schema(convert_rows: RowConverter, rows: Iterable[Any]) -> list[Any]:
    schema = capture_error(lambda: next((batch.schema for batch in convert_rows(rows, None)), None))
    return [] if schema is None else [schema]


def _process_rows(
    function: PartitionFunction[Any], convert_rows: RowConverter, column_names: Sequence[str], rows: Iterable[Any]
) -> list[Any]:
    return [capture_error(lambda: function(convert_rows(rows, column_names)))]


@dataclass(frozen=True)
class RddTable:
    """An RDD has no schema, so its first rows are evaluated once more to find its columns."""

    rdd: RDD[Any]
    convert_rows: RowConverter
    job_runner: JobRunner

    @cached_property
    def schema(self) -> pa.Schema:
        schema_rdd = self.rdd.mapPartitions(partial(_read_first_schema, self.convert_rows))
        schemas = self.job_runner.collect_results(partial(schema_rdd.take, 1))
        if not schemas:
            raise SparkvecError("The corpus is empty: the RDD has 0 rows and 0 tokens.")
        return schemas[0]

    def map_partitions[R](self, function: PartitionFunction[R], column_names: Sequence[str]) -> list[R]:
        task = partial(_process_rows, function, self.convert_rows, column_names)
        return self.job_runner.collect_results(self.rdd.mapPartitions(task).collect)
