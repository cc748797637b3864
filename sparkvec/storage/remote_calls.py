"""Calls to Arrow's clients and streams, with retries, bounded memory, and errors that show no secret."""

from collections.abc import Buffer, Callable
from functools import partial
from typing import Any

import pyarrow as pa

from sparkvec.storage.s3 import call_with_retries
from sparkvec.storage.uris import redact_errors

MAX_PENDING_BYTES = 30 << 20  # three of Arrow's parts, which are uploaded concurrently


def call_store(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a `method` of a file system or of an input file, which must be safe to repeat after a failure."""
    with redact_errors():
        return call_with_retries(partial(method, *arguments, **options))


class RemoteInputFile:
    """For `pyarrow.PythonFile`. It forwards every call to `file` through `call_store`."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._file, name)
        return partial(call_store, attribute) if callable(attribute) else attribute


class RemoteOutputStream:
    """For `pyarrow.PythonFile`. It waits for the uploads after every `MAX_PENDING_BYTES`.

    Arrow's S3 and Azure streams would queue them without limit. `get_size` returns the stored object's size.
    """

    def __init__(self, stream: pa.NativeFile, get_size: Callable[[], int | None]) -> None:
        self._stream = stream
        self._get_size = get_size
        self._size = 0
        self.closed = False

    @redact_errors()
    def write(self, data: Buffer) -> None:
        buffer = pa.py_buffer(data)
        while buffer.size:
            chunk = buffer[: MAX_PENDING_BYTES - self._size % MAX_PENDING_BYTES]
            self._stream.write(chunk)
            self._size += chunk.size
            if self._size % MAX_PENDING_BYTES == 0:
                self._stream.flush()
            buffer = buffer[chunk.size :]

    def flush(self) -> None:
        """An object is complete only after `close`."""

    @redact_errors()
    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            self._stream.close()
        except OSError as error:
            # If CompleteMultipartUpload succeeds on a retry, Arrow sends it once more, when the upload is gone.
            if "NO_SUCH_UPLOAD" not in str(error) or self._get_size() != self._size:
                raise
