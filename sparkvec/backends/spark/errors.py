"""Turning the failure of a Spark job into one message."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sparkvec.errors import SparkvecError
from sparkvec.storage.uris import redact_secrets

_USER_ERROR_PATTERN = re.compile(r"sparkvec\.errors\.SparkvecError: (.*?)(?: SQLSTATE|$)", re.MULTILINE)
_ENVIRONMENT_PATTERN = re.compile(
    r"No module named '(sparkvec|numba|numpy|pyarrow|hdfs_native)'|PYTHON_VERSION_MISMATCH"
)
_RESOURCE_PATTERN = re.compile(
    r"^(?:\w*OSError|\w*MemoryError|PermissionError|FileNotFoundError): .*|Python worker exited unexpectedly"
    r"|ExecutorLostFailure[^\n]*|No space left on device",
    re.MULTILINE,
)


@contextmanager
def translate_spark_errors() -> Iterator[None]:
    """Raise `SparkvecError` for a job failure that the user can fix. Any other failure propagates."""
    try:
        yield
    except Exception as error:
        text = str(error)
        if match := _USER_ERROR_PATTERN.search(text):
            message = match[1]
        elif match := _ENVIRONMENT_PATTERN.search(text):
            message = (
                f"The executors' Python does not match the driver's ({match[0]}). Install sparkvec there or "
                "ship the environment with --archives, and point PYSPARK_PYTHON at it."
            )
        elif match := _RESOURCE_PATTERN.search(text):
            message = f"A Spark task failed: {match[0]}. Check memory and disk, then run the same command to resume."
        else:
            raise
        raise SparkvecError(redact_secrets(message)) from None
