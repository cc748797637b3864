"""Decompressing files, with an error for any corrupt stream."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Buffer, Callable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager
from functools import partial
from typing import Any, override
lazy import zipfile

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

type Decompressors = Mapping[str, Callable[[Any], Any]]  # for each suffix, a function that wraps a binary stream

_STORAGE_FAILURE_PATTERN = re.compile(r"AWS Error|google::cloud|Azure|HDFS|curl", re.IGNORECASE)


class _MultiStreamReader(io.RawIOBase):
    """Reads concatenated streams. `bz2.open` and `lzma.open` would ignore a corrupt later one as trailing garbage."""

    def __init__(self, create_decompressor: Callable[[], Any], file: io.BufferedReader[Any]) -> None:
        self._create_decompressor = create_decompressor
        self._file = file
        self._decompressor = create_decompressor()

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        output = b""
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


DECOMPRESSORS: Decompressors = frozendict(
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


@contextmanager
def decompress_stream(
    file: Any, path: StoragePath, suffix: str | None, decompressors: Decompressors = DECOMPRESSORS
) -> Iterator[Any]:
    """The content of the binary stream `file`, which is compressed as `suffix`, or not at all if that is empty.

    Corrupt data, here or in the `with` block, raises a `SparkvecError` that names `path`. Storage failures propagate.
    """
    if not suffix:
        yield file
        return
    try:
        with decompressors[suffix](file) as stream:
            yield stream
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        if is_storage_failure(error):
            raise
        raise SparkvecError(f"{path} is truncated, corrupt or not a {suffix} file: {error}") from None
