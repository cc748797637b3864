"""Choosing the backend for a command."""

import logging
from contextlib import ExitStack
from typing import Any, Self

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.backends.protocol import Backend, DistributedTable
from sparkvec.backends.spark.session import (
    SparkSessionType,
    get_active_session,
    is_spark_submit,
    start_cluster_mode_session,
)
lazy from sparkvec.backends.spark.backend import SparkBackend, connect_spark
lazy from sparkvec.backends.spark.dataframe import RddTable, RowConverter, SparkTable, get_session

type Session = SparkSessionType

MAX_IN_PROCESS_BYTES = 10**9
IN_PROCESS_MASTER = "in-process"

log = logging.getLogger(__name__)


def is_dataframe(corpus: Any) -> bool:
    """Whether `corpus` is a Spark DataFrame, pandas-on-Spark data or an RDD. This does not import PySpark."""
    return any(hasattr(type(corpus), name) for name in ("mapInArrow", "to_spark", "mapPartitionsWithIndex"))


class BackendSelector:
    """Chooses one backend on first use. On exit it stops a Spark that it started, and never the caller's."""

    def __init__(self, spark: Session | None = None, master: str | None = None) -> None:
        self._spark = spark
        self._master = master
        self._exit_stack = ExitStack()
        self._backend: Backend | None = None

    def __enter__(self) -> Self:
        start_cluster_mode_session()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)

    def _requires_spark(self, input_bytes: int) -> bool:
        if self._master == IN_PROCESS_MASTER:
            return False
        return bool(self._master or is_spark_submit() or get_active_session() or input_bytes >= MAX_IN_PROCESS_BYTES)

    def select_backend(self, input_bytes: int = 0) -> Backend:
        """Spark if one is given, active, named or submitted to, or if `input_bytes` is large; else this process.

        The master `in-process` selects this process, unless a session or a DataFrame is given.
        """
        if self._backend:
            return self._backend
        if self._spark or self._requires_spark(input_bytes):
            self._backend = self._exit_stack.enter_context(connect_spark(self._spark, self._master))
        else:
            self._backend = InProcessBackend()
            log.info("Backend: in-process, on %d core(s)", self._backend.resources.slot_count)
        return self._backend

    def open_dataframe(self, dataframe: Any, convert_rows: RowConverter | None = None) -> DistributedTable:
        """Wrap what `is_dataframe` accepts, and select its Spark. An RDD needs `convert_rows`."""
        if hasattr(type(dataframe), "to_spark"):
            dataframe = dataframe.to_spark()
        self._spark = self._spark or get_session(dataframe)
        backend = self.select_backend()
        assert isinstance(backend, SparkBackend)
        if hasattr(type(dataframe), "mapInArrow"):
            return SparkTable(dataframe)
        assert convert_rows
        return RddTable(dataframe, convert_rows, backend.job_runner)
