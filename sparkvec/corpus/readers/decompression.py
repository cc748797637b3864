"""Decompressing files, with an error for any corrupt stream."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Buffer, Callable
from compression import zstd
from functools import partial
from typing import Any, override

DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_STORAGE_FAILURE_PATTERN = re.compile(r"AWS Error|google::cloud|Azure|HDFS|curl", re.IGNORECASE)


class _MultiStreamReader(io.RawIOBase):
    """`bz2.open` and `lzma.open` take a corrupt later stream for trailing garbage, and stop without an error."""

    def __init__(self, create_decompressor: Callable[[], Any], file: io.BufferedReader[Any]) -> None:
        self._create_decompressor, self._file = create_decompressor, file
        self._decompressor = create_decompressor()

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        view, output = memoryview(buffer), b""
        while not output:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data
                while not (data := data.lstrip(b"\0")):  # padding between streams
                    if not (data := self._file.read(1 << 16)):
                        return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(1 << 16)):
                raise EOFError("the data ends before the end-of-stream marker")
            output = self._decompressor.decompress(data, len(view))
        view[: len(output)] = output
        return len(output)


def _open_streams(create_decompressor: Callable[[], Any], file: io.BufferedReader[Any]) -> io.BufferedReader[Any]:
    return io.BufferedReader(_MultiStreamReader(create_decompressor, file), 1 << 20)


DECOMPRESSORS: frozendict[str, Callable[[Any], Any]] = frozendict(
    {
        ".gz": gzip.open,
        ".bz2": partial(_open_streams, bz2.BZ2Decompressor),
        ".xz": partial(_open_streams, lzma.LZMADecompressor),
        ".zst": zstd.open,
    }
)


def is_storage_failure(error: BaseException) -> bool:
    """gzip, bz2 and Parquet report corrupt data as `OSError` too. Only a file system's failure is worth a retry."""
    return isinstance(error, OSError) and bool(error.errno or _STORAGE_FAILURE_PATTERN.search(str(error)))
