"""File systems over a local directory that behave like remote ones."""

import os
import tempfile

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkvec.storage.paths import StoragePath


class RemoteHandler(arrow_fs.FileSystemHandler):
    """Forwards every call to the local file system, after passing it to `on_call`."""

    type_name = "remote"

    def on_call(self, operation, path):
        pass

    def _forward(self, operation, path, *arguments, **options):
        self.on_call(operation, path)
        return getattr(arrow_fs.LocalFileSystem(), operation)(path, *arguments, **options)

    def get_type_name(self):
        return self.type_name

    def normalize_path(self, path):
        return path

    def get_file_info(self, paths):
        return [self._forward("get_file_info", path) for path in paths]

    def get_file_info_selector(self, selector):
        self.on_call("list", selector.base_dir)
        return arrow_fs.LocalFileSystem().get_file_info(selector)

    def create_dir(self, path, recursive):
        self._forward("create_dir", path, recursive=recursive)

    def delete_dir(self, path):
        self._forward("delete_dir", path)

    def delete_file(self, path):
        self._forward("delete_file", path)

    def move(self, source, target):
        self._forward("move", source, target)

    def copy_file(self, source, target):
        self._forward("copy_file", source, target)

    def open_input_file(self, path):
        return self._forward("open_input_file", path)

    def open_output_stream(self, path, metadata):
        return self._forward("open_output_stream", path, compression=None)

    open_input_stream = open_input_file
    delete_dir_contents = delete_root_dir_contents = open_append_stream = None


class MultipartUpload:
    """Like Arrow's S3 stream: the object appears when the stream is closed, or garbage-collected."""

    def __init__(self, path):
        self._path, self.closed = path, False
        descriptor, self._parts_path = tempfile.mkstemp(dir=os.path.dirname(os.path.dirname(path)))
        self._parts = os.fdopen(descriptor, "wb")
        self.write, self.flush = self._parts.write, self._parts.flush

    def close(self):
        if not self.closed:
            self.closed = True
            self._parts.close()
            os.replace(self._parts_path, self._path)

    __del__ = close


class S3Handler(RemoteHandler):
    """Arrow moves an object with one CopyObject request, for which S3 has a size limit."""

    type_name = "s3"
    max_copy_bytes = 100

    def move(self, source, target):
        if os.path.getsize(source) > self.max_copy_bytes:
            raise OSError(
                "AWS Error InvalidRequest: The specified copy source is larger than the maximum allowable size"
            )
        super().move(source, target)

    def open_output_stream(self, path, metadata):
        return pa.PythonFile(MultipartUpload(path), "w")


class FlatAzureHandler(RemoteHandler):
    """Arrow cannot move a blob in an account without a hierarchical namespace. The credential is a container SAS."""

    type_name = "abfs"

    def create_dir(self, path, recursive):
        if recursive:
            raise OSError("GetProperties for the container failed: 403 AuthorizationFailure")
        super().create_dir(path, recursive)

    def move(self, source, target):
        raise pa.ArrowNotImplementedError("FileSystem::Move() is not implemented")


def create_remote_path(directory, handler=None):
    return StoragePath(arrow_fs.PyFileSystem(handler or RemoteHandler()), str(directory), "remote://host")
