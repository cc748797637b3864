"""Paths on local disks, HDFS and object stores."""

import errno
import os
import pickle
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self
lazy import ctypes

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkvec.errors import SparkvecError
from sparkvec.storage.remote_calls import MAX_PENDING_BYTES, RemoteInputFile, RemoteOutputStream, call_store
from sparkvec.storage.s3 import get_copy_client
from sparkvec.storage.uris import load_file_system, redact_errors, redact_secrets, resolve_uri

type PathLike = str | os.PathLike[str] | StoragePath

MAX_S3_COPY_BYTES = 5 * 10**9  # S3 rejects a CopyObject request for a larger object


@dataclass(frozen=True)
class StoragePath:
    """A file or directory. It is pickled with its file system, and printed without credentials."""

    fs: arrow_fs.FileSystem = field(repr=False, compare=False)
    path: str
    uri_prefix: str = ""  # the scheme and authority; empty on the local file system

    @classmethod
    def from_uri(cls, uri: PathLike) -> StoragePath:
        """Resolve a URI, or a plain path on the local file system."""
        return uri if isinstance(uri, StoragePath) else cls(*resolve_uri(os.fspath(uri)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_path, (pickle.dumps(self.fs), self.path, self.uri_prefix)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri_prefix + self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return not self.uri_prefix

    @property
    def _store_type(self) -> str:
        return str(self.fs.type_name).removeprefix("py::")

    @property
    def _is_azure_container(self) -> bool:
        return self._store_type == "abfs" and "/" not in self.path

    def relative_to(self, directory: StoragePath) -> str:
        return self.path.removeprefix(directory.path.rstrip("/") + "/")

    def get_info(self) -> arrow_fs.FileInfo:
        if self._is_azure_container:  # a container SAS may not read the container's properties
            return arrow_fs.FileInfo(self.path, arrow_fs.FileType.Directory)
        return call_store(self.fs.get_file_info, self.path)

    def exists(self) -> bool:
        return bool(self.get_info().type != arrow_fs.FileType.NotFound)

    def is_directory(self) -> bool:
        return bool(self.get_info().type == arrow_fs.FileType.Directory)

    def list_entries(self, recursive: bool = False) -> list[tuple[Self, arrow_fs.FileInfo]]:
        """The directory's entries, sorted by path; none if it does not exist."""
        is_gcs = self._store_type == "gcs"
        selector = arrow_fs.FileSelector(self.path, allow_not_found=True, recursive=recursive or is_gcs)
        infos = call_store(self.fs.get_file_info, selector)
        if is_gcs:
            infos = _add_implicit_directories(self.path.rstrip("/"), infos, recursive)
        return [(replace(self, path=info.path), info) for info in sorted(infos, key=lambda info: info.path)]

    def list_files(self) -> list[Self]:
        """Every file at or below this path."""
        if self.get_info().is_file:
            return [self]
        return [path for path, info in self.list_entries(recursive=True) if info.is_file]

    def open_input_file(self) -> pa.NativeFile:
        """Open for random access. A missing file raises `FileNotFoundError`."""
        file = call_store(self.fs.open_input_file, self.path)
        return pa.PythonFile(RemoteInputFile(file), "r") if self._store_type in ("s3", "abfs") else file

    def read_bytes(self) -> bytes:
        with self.open_input_file() as file:
            return bytes(file.read())

    def create_directory(self) -> None:
        if self._is_azure_container:
            with suppress(OSError):  # a container SAS may not create it; any other failure recurs below it
                call_store(self.fs.create_dir, self.path)
        elif self._store_type == "abfs":  # a recursive `create_dir` reads the container's properties
            if not self.is_directory():
                self.parent.create_directory()
                call_store(self.fs.create_dir, self.path, recursive=False)
        elif self.fs.type_name not in ("s3", "gcs"):  # these have only keys
            call_store(self.fs.create_dir, self.path)

    def get_permissions(self) -> int:
        """The permission bits of an existing local path. Any other path has them all."""
        with suppress(FileNotFoundError):
            if self.is_local:
                return stat.S_IMODE(os.stat(self.path).st_mode)
        return 0o7777

    def restrict_permissions(self, allowed_permissions: int) -> None:
        """Clear the group's and others' permission bits that `allowed_permissions` lacks, on a local path."""
        if self.is_local and (permissions := self.get_permissions()) & 0o077 & ~allowed_permissions:
            with suppress(PermissionError):  # some mounts have no modes, and only the owner may change them
                os.chmod(self.path, permissions & (allowed_permissions | 0o7700))

    def _open_stream(self) -> pa.NativeFile:
        stream = call_store(self.fs.open_output_stream, self.path, compression=None)
        if self._store_type in ("s3", "abfs"):
            return pa.PythonFile(RemoteOutputStream(stream, lambda: self.get_info().size), "w")
        return stream

    @contextmanager
    def open_output_stream(self) -> Iterator[pa.NativeFile]:
        """Open for writing, and create the parent directories. A full disk raises `SparkvecError`."""
        try:
            self.parent.create_directory()
            with self._open_stream() as file:
                yield file
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise SparkvecError(
                f"The disk is full: cannot write {self}. Free some space, then run the same command again."
            ) from None

    @contextmanager
    def open_atomic_output_stream(self) -> Iterator[pa.NativeFile]:
        """Like `open_output_stream`, but readers see the old file or the complete new one, with no wider mode."""
        temporary_path = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.tmp"
        try:
            with temporary_path.open_output_stream() as file:
                temporary_path.restrict_permissions(self.get_permissions())
                yield file
            temporary_path.move_to(self)
        except BaseException:
            with suppress(OSError):
                temporary_path.delete()
            raise

    def write_bytes(self, data: bytes) -> None:
        """Write a new file. To replace one that others may be reading, use `open_atomic_output_stream`."""
        with self.open_output_stream() as file:
            file.write(data)

    def move_to(self, target: StoragePath) -> None:
        """Move this file, replacing `target`, which is never left partial. Object stores copy, then delete."""
        target.parent.create_directory()
        try:
            with suppress(NotImplementedError):  # raised for an Azure account without a hierarchical namespace
                call_store(get_copy_client(self.fs).move, self.path, target.path)
                return
            call_store(self.fs.copy_file, self.path, target.path)
        except OSError:
            if self._store_type not in ("s3", "gcs", "abfs"):
                raise
            with self.open_input_file() as source:  # unlike a copy, this reports a missing file as such
                if self._store_type != "s3" or source.size() <= MAX_S3_COPY_BYTES:
                    raise
            self._upload_to(target)
        call_store(self.fs.delete_file, self.path)

    def _upload_to(self, target: StoragePath) -> None:
        """Copy through a multipart upload, which S3 makes visible only when it is completed."""
        with self.open_input_file() as source:
            sink = target._open_stream()
            try:
                while buffer := source.read_buffer(MAX_PENDING_BYTES):
                    sink.write(buffer)
            except BaseException:
                # PyArrow cannot abort an upload, and its destructor would complete it. So the stream is leaked.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(sink))
                raise
            sink.close()

    def delete(self) -> None:
        """Delete this file or directory tree, if it exists."""
        with suppress(FileNotFoundError):
            if self.is_directory():
                call_store(self.fs.delete_dir, self.path)
            else:
                call_store(self.fs.delete_file, self.path)

    def delete_if_empty(self) -> None:
        """Delete this directory if it is empty, where the file system checks that atomically.

        Arrow's own clients delete only recursively, which no listing can make safe. They leave the directory.
        """
        with suppress(OSError):
            if self.is_local:
                os.rmdir(self.path)
            elif self.fs.type_name == "py::hdfs" and self.is_directory():
                call_store(self.fs.delete_file, self.path)


def _add_implicit_directories(root: str, infos: list[arrow_fs.FileInfo], recursive: bool) -> list[arrow_fs.FileInfo]:
    """The entries of `root`, given all objects below it. On GCS, Arrow lists only directories with a marker object."""
    entries = {info.path: info for info in infos}
    for info in infos:
        directory = info.path.rpartition("/")[0]
        while len(directory) > len(root) and directory not in entries:
            entries[directory] = arrow_fs.FileInfo(directory, arrow_fs.FileType.Directory)
            directory = directory.rpartition("/")[0]
    return [info for path, info in entries.items() if recursive or path.rpartition("/")[0] == root]


def _unpickle_path(pickled_file_system: bytes, path: str, uri_prefix: str) -> StoragePath:
    return StoragePath(load_file_system(pickled_file_system), path, uri_prefix)


def generate_unique_path(directory: StoragePath, suffix: str = "") -> StoragePath:
    """A path in `directory` that no other attempt of any task will use."""
    return directory / f"{uuid.uuid4().hex}{suffix}"


def get_cache_directory() -> str:
    """Where this user's compiled kernels are stored. Deleting it is safe."""
    base_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(base_directory, "sparkvec")


@contextmanager
def translate_system_errors() -> Iterator[None]:
    """Raise `SparkvecError`, without credentials, for a storage failure or for exhausted memory."""
    try:
        with redact_errors():
            yield
    except BrokenPipeError:
        raise
    except (OSError, MemoryError) as error:
        cause = "Out of memory" if isinstance(error, MemoryError) else "A file operation failed"
        raise SparkvecError(redact_secrets(f"{cause}: {error}. Fix that, then run the same command again.")) from error
