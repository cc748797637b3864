"""HDFS as an Arrow file system, through hdfs-native. Unlike libhdfs, it starts no JVM in each Python worker."""

import errno
import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import hdfs_native
import pyarrow as pa
from hdfs_native.error import HdfsError
from pyarrow import fs as arrow_fs

# hdfs-native raises HdfsError for most failures, with the name of the NameNode's Java exception in the message.
_ERROR_CODES = frozendict(
    FileNotFoundException=errno.ENOENT,
    AccessControlException=errno.EACCES,
    QuotaExceededException=errno.EDQUOT,
    ParentNotDirectoryException=errno.ENOTDIR,
)


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    except (HdfsError, RuntimeError) as error:
        code = next((code for name, code in _ERROR_CODES.items() if name in str(error)), errno.EIO)
        raise OSError(code, f"HDFS: {str(error).partition('\n')[0]}", path) from None


def _convert_status(path: str, status: hdfs_native.FileStatus) -> arrow_fs.FileInfo:
    file_type = arrow_fs.FileType.Directory if status.isdir else arrow_fs.FileType.File
    size = None if status.isdir else status.length
    return arrow_fs.FileInfo(path, file_type, mtime_ns=status.modification_time * 10**6, size=size)


@dataclass
class _InputFile:
    _path: str
    _reader: hdfs_native.FileReader
    _position: int = 0
    closed: bool = False

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._reader.size}
        self._position = origins[whence] + offset

    def read(self, size: int) -> bytes:
        size = min(size, self._reader.size - self._position)  # `read_range` panics past the end
        with _translate_errors(self._path):
            data = self._reader.read_range(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self.closed = True


@dataclass
class _OutputFile:
    _path: str
    _writer: hdfs_native.FileWriter
    closed: bool = False

    def write(self, data: Buffer) -> int:
        with _translate_errors(self._path):
            return self._writer.write(bytes(data))

    def flush(self) -> None:
        """HDFS makes the data visible on `close`."""

    def close(self) -> None:
        self.closed = True
        with _translate_errors(self._path):
            self._writer.close()


class HdfsHandler(arrow_fs.FileSystemHandler):  # type: ignore[misc]
    """It reads Hadoop's configuration from HADOOP_CONF_DIR. A URI without a host means `fs.defaultFS`."""

    def __init__(self, root_uri: str) -> None:
        # A YARN container runs as the NodeManager's user. Spark's JVM acts as the submitter, and so must this client.
        if spark_user := os.environ.get("SPARK_USER"):
            os.environ.setdefault("HADOOP_USER_NAME", spark_user)
        self._root_uri = root_uri
        with _translate_errors(root_uri):
            self._client = hdfs_native.Client(root_uri)

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._root_uri,)

    def get_type_name(self) -> str:
        return "hdfs"

    def normalize_path(self, path: str) -> str:
        return path

    def _get_info(self, path: str) -> arrow_fs.FileInfo:
        try:
            with _translate_errors(path):
                return _convert_status(path, self._client.get_file_info(path))
        except FileNotFoundError, NotADirectoryError:
            return arrow_fs.FileInfo(path, arrow_fs.FileType.NotFound)

    def get_file_info(self, paths: list[str]) -> list[arrow_fs.FileInfo]:
        return [self._get_info(path) for path in paths]

    def get_file_info_selector(self, selector: arrow_fs.FileSelector) -> list[arrow_fs.FileInfo]:
        try:
            with _translate_errors(selector.base_dir):
                statuses = list(self._client.list_status(selector.base_dir, selector.recursive))
        except FileNotFoundError:
            if selector.allow_not_found and self._get_info(selector.base_dir).type == arrow_fs.FileType.NotFound:
                return []
            raise  # a subdirectory was deleted meanwhile, so the listing is incomplete
        return [_convert_status(status.path, status) for status in statuses if status.path != selector.base_dir]

    def create_dir(self, path: str, recursive: bool) -> None:
        with _translate_errors(path):
            self._client.mkdirs(path, create_parent=recursive)

    def delete_dir(self, path: str) -> None:
        with _translate_errors(path):
            self._client.delete(path, recursive=True)

    def delete_file(self, path: str) -> None:
        """Delete a file or an empty directory."""
        with _translate_errors(path):
            self._client.delete(path, recursive=False)

    def move(self, source: str, target: str) -> None:
        """The NameNode replaces `target` atomically."""
        with _translate_errors(source):
            self._client.rename(source, target, overwrite=True)

    def open_input_file(self, path: str) -> pa.NativeFile:
        with _translate_errors(path):
            return pa.PythonFile(_InputFile(path, self._client.read(path)), "r")

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        with _translate_errors(path):
            writer = self._client.create(path, hdfs_native.WriteOptions(overwrite=True))
        return pa.PythonFile(_OutputFile(path, writer), "w")

    def _reject_operation(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("StoragePath does not use this operation")

    copy_file = delete_dir_contents = delete_root_dir_contents = open_append_stream = _reject_operation
