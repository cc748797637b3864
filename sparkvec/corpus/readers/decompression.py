"""Decompressing files and archives of one file, with an error for any corrupt stream."""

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
lazy import tarfile
lazy import zipfile

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

type Decompressors = Mapping[str, Callable[[Any], Any]]  # for each suffix, a function that wraps a binary stream

_STORAGE_FAILURE_PATTERN = re.compile(r"AWS Error|google::cloud|Azure|HDFS|curl", re.IGNORECASE)
_ARCHIVE_METADATA_PATTERN = re.compile(r"(^|/)(__MACOSX/|\._|\.DS_Store$)|/$")
_MEMBER_SAMPLE_BYTES = 1 << 20


class _ArchiveError(Exception):
    """Its message follows the archive's path."""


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


def _require_one_member(names: list[str]) -> None:
    if len(names) != 1:
        raise _ArchiveError(f"holds {len(names)} files, {names[:6]}. Extract the archive, and pass what you need.")


def _open_zip_member(file: Any) -> Any:
    try:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not _ARCHIVE_METADATA_PATTERN.search(name)]
        _require_one_member(names)
        return archive.open(names[0])
    except (RuntimeError, ValueError, OverflowError) as error:  # encrypted, or an invalid name or offset
        raise _ArchiveError(f"is a zip archive that cannot be read: {error}") from None


class _TarMemberReader(io.RawIOBase):
    """Reads the only file of a tar archive. The archive has no index, so a second file is found after the first."""

    def __init__(self, file: Any) -> None:
        self._file = file
        archive = tarfile.open(fileobj=file, mode="r|", bufsize=1 << 16)  # noqa: SIM115 - it does not own `file`
        self._members = (m for m in archive if m.isfile() and not _ARCHIVE_METADATA_PATTERN.search(m.name))
        member = next(self._members, None)
        if member is None:
            raise _ArchiveError("is an archive that holds no file.")
        self.name = member.name
        self._stream: Any = archive.extractfile(member)

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        byte_count: int = self._stream.readinto(buffer)
        if not byte_count:
            _require_one_member([self.name, *(member.name for member in self._members)])
            self._file.read()  # The decompressor verifies its checksum at the end of the padding.
        return byte_count


def _open_tar_member(decompress: Callable[[Any], Any], file: Any) -> io.BufferedReader[Any]:
    return io.BufferedReader(_TarMemberReader(decompress(file)), 1 << 20)


_STREAM_DECOMPRESSORS: Decompressors = {
    ".gz": gzip.open,
    ".bz2": partial(_open_streams, bz2.BZ2Decompressor),
    ".xz": partial(_open_streams, lzma.LZMADecompressor),
    ".zst": zstd.open,
}
_TAR_DECOMPRESSORS = {f".tar{suffix}": function for suffix, function in _STREAM_DECOMPRESSORS.items()} | {
    ".tar": lambda file: file,
    ".tgz": _STREAM_DECOMPRESSORS[".gz"],
    ".tbz": _STREAM_DECOMPRESSORS[".bz2"],
    ".tbz2": _STREAM_DECOMPRESSORS[".bz2"],
    ".txz": _STREAM_DECOMPRESSORS[".xz"],
}
# `.tar.gz` precedes `.gz`, so the first suffix that matches a name is the longest.
DECOMPRESSORS: Decompressors = frozendict(
    {suffix: partial(_open_tar_member, function) for suffix, function in _TAR_DECOMPRESSORS.items()}
    | {".zip": _open_zip_member, **_STREAM_DECOMPRESSORS}
)


def is_archive(suffix: str | None) -> bool:
    return suffix == ".zip" or suffix in _TAR_DECOMPRESSORS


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
    except _ArchiveError as error:
        raise SparkvecError(f"{path} {error}") from None
    except (
        EOFError,
        OSError,
        zlib.error,
        lzma.LZMAError,
        zstd.ZstdError,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        if is_storage_failure(error):
            raise
        raise SparkvecError(f"{path} is truncated, corrupt or not a {suffix} file: {error}") from None


def read_member_name(path: StoragePath, suffix: str) -> str:
    """The name of the only file in an archive."""
    with path.open_input_file() as file, decompress_stream(file, path, suffix) as stream:
        stream.read(_MEMBER_SAMPLE_BYTES)  # This rejects a tar archive in which a README precedes the data.
        return str(stream.name)
