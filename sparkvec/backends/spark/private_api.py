"""Every use of PySpark's private attributes and modules by the backend. Each function has a test."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import pyarrow as pa
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkTypeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession
from pyspark.sql.types import DataType
lazy from pyspark.sql.pandas.types import to_arrow_type

# PySpark warns at the first call to the JVM. This module is imported lazily, before sparkvec makes any such call.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


def has_active_context() -> bool:
    return SparkContext._active_spark_context is not None


def get_instantiated_session() -> SparkSession | None:
    """`SparkSession.active` would load the JVM's SQL classes."""
    return SparkSession._instantiatedSession


def has_jvm() -> bool:
    return SparkContext._gateway is not None


def read_submitted_conf() -> SparkConf:
    """The settings of spark-submit's JVM, before a context exists."""
    SparkContext._ensure_initialized()
    return SparkConf()


@contextmanager
def launch_jvm(conf: SparkConf, output: IO[bytes]) -> Iterator[None]:
    """A JVM that prints to `output`. PySpark's own would run until this process exits, and serve any later session."""
    gateway: Any = launch_gateway(conf, {"stdout": output, "stderr": output})  # type: ignore[no-untyped-call]
    SparkContext._ensure_initialized(gateway=gateway)
    try:
        yield
    finally:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.shutdown()
        gateway.proc.stdin.close()  # the JVM exits at the end of its input
        gateway.proc.wait()


def detach_accumulator_server() -> None:
    """Shut the accumulator server down in the background. `SparkContext.stop` would wait up to a second for it."""
    context: Any = SparkContext._active_spark_context
    if context and (server := context._accumulatorServer):
        context._accumulatorServer = None
        server.handle_error = lambda *_: None  # the JVM may close its connection first
        threading.Thread(target=server.shutdown, daemon=True).start()


def list_job_ids(context: SparkContext, tag: str) -> list[int]:
    """The jobs with `tag`, whether running or ended. PySpark's `StatusTracker` lacks this method."""
    java_context: Any = context._jsc
    return list(java_context.sc().statusTracker().getJobIdsForTag(tag))


def convert_spark_type(data_type: DataType) -> pa.DataType:
    """A type that Arrow lacks becomes null."""
    with suppress(PySparkTypeError):
        return to_arrow_type(data_type, timezone="UTC")
    return pa.null()
