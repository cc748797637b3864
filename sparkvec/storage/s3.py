"""The timeouts and retries of Arrow's S3 client, which neither a URI nor a pickle can fully specify."""

import pickle
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from pyarrow import fs as arrow_fs

# A request times out after this long without data. A server may send none until it has copied a whole object.
_REQUEST_TIMEOUT_SECONDS = 20
_COPY_TIMEOUT_SECONDS = 900
_MAX_RETRY_COUNT = 9
_INITIAL_BACKOFF_SECONDS = 0.025  # as in the AWS SDK; it doubles with each retry, to 13 s in total

# The SDK retries neither a 5xx response with a code that it does not know, such as MinIO's SlowDownRead, nor one whose
# body overflows the buffer of a short read.
_UNRETRIED_ERROR_PATTERN = re.compile(r"HTTP status 5\d\d.*Unable to parse ExceptionName|Failed to flush response")


def _get_options(fs: arrow_fs.S3FileSystem) -> dict[str, Any]:
    """The constructor's arguments, which PyArrow exposes only for pickling."""
    _, (options,) = fs.__reduce__()
    return dict(options)


def configure_client(fs: arrow_fs.FileSystem, timeout_seconds: int = _REQUEST_TIMEOUT_SECONDS) -> arrow_fs.FileSystem:
    """An S3 client like `fs`, with retries and `timeout_seconds`. Any other file system is returned unchanged."""
    if fs.type_name != "s3":
        return fs
    # Arrow never refills the retry quota of the "standard" strategy, so a client would stop after 100 retries in total.
    retry_strategy = arrow_fs.AwsDefaultS3RetryStrategy(_MAX_RETRY_COUNT)
    options = _get_options(fs) | {"region": fs.region, "request_timeout": timeout_seconds}
    options["allow_delayed_open"] = True  # a small file then takes one request instead of three
    return arrow_fs.S3FileSystem(**options, retry_strategy=retry_strategy)


@cache
def _create_copy_client(pickled_file_system: bytes) -> arrow_fs.FileSystem:
    return configure_client(pickle.loads(pickled_file_system), _COPY_TIMEOUT_SECONDS)


def get_copy_client(fs: arrow_fs.FileSystem) -> arrow_fs.FileSystem:
    """A client with the timeout for CopyObject if `fs` is an S3 client from `configure_client`, else `fs`."""
    if fs.type_name == "s3" and _get_options(fs)["request_timeout"] == _REQUEST_TIMEOUT_SECONDS:
        return _create_copy_client(pickle.dumps(fs))
    return fs


def call_with_retries[R](request: Callable[[], R]) -> R:
    """Call the idempotent `request`, and repeat it after the transient S3 errors that the SDK does not retry."""
    for retry_index in range(_MAX_RETRY_COUNT):
        try:
            return request()
        except OSError as error:
            if not _UNRETRIED_ERROR_PATTERN.search(str(error)):
                raise
        time.sleep(_INITIAL_BACKOFF_SECONDS * 2**retry_index)
    return request()
