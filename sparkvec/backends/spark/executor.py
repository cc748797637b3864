"""What a Python worker can find out about its executor, and how the workers of one executor share its cores."""

import fcntl
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from sparkvec.backends.machine import get_core_count, get_memory_bytes


class ExecutorInfo(NamedTuple):
    executor_id: str
    host: str
    core_count: int | None  # that the cluster manager gave the executor, if that can be read
    host_core_count: int
    host_memory_bytes: int
    storage_error: str | None = None  # why it cannot use the run directory


def _get_first_directory(*variables: str) -> str:
    directories = next(filter(None, map(os.environ.get, variables)), tempfile.gettempdir())
    return directories.split(",")[0].split(os.pathsep)[0]


def get_executor_directory() -> str:
    """A local directory of this executor alone, which Spark deletes with it."""
    return _get_first_directory("SPARK_LOCAL_DIRS")


def get_host_directory() -> str:
    """A local directory that is deleted with the application. On YARN and standalone, a host's executors share it."""
    is_yarn = "CONTAINER_ID" in os.environ
    return _get_first_directory("LOCAL_DIRS" if is_yarn else "SPARK_EXECUTOR_DIRS", "SPARK_LOCAL_DIRS")


def _read_executor_core_count() -> int | None:
    """The `--cores` argument of the JVM above this worker. No setting holds it when an executor takes all cores."""
    with suppress(OSError, ValueError):
        process_id = os.getppid()
        while process_id:
            arguments = Path(f"/proc/{process_id}/cmdline").read_bytes().split(b"\0")
            if b"--executor-id" in arguments:
                return int(arguments[arguments.index(b"--cores") + 1])
            process_id = int(Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def describe_executor(storage_error: str | None = None) -> ExecutorInfo:
    host = socket.gethostname()
    executor_id = f"{host}:{get_executor_directory()}"
    core_count = _read_executor_core_count()
    return ExecutorInfo(executor_id, host, core_count, get_core_count(), get_memory_bytes(), storage_error)


@contextmanager
def acquire_executor_permit(permit_count: int) -> Iterator[None]:
    """Wait until one of this executor's `permit_count` permits is free. A permit is a file lock, freed on exit."""
    for permit in cycle(range(permit_count)):
        with open(Path(get_executor_directory(), f"sparkvec-permit-{permit}"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1 / permit_count)
                continue
            yield
            return
