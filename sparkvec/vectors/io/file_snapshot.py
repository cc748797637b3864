"""Detecting that the files of a loaded model have changed, so that a later read never mixes two models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

_NANOSECONDS_PER_SECOND = 10**9


class _Version(NamedTuple):
    size: int | None = None
    mtime_ns: int | None = None


def _is_same_version(recorded: _Version, current: _Version) -> bool:
    """A listing may have milliseconds, as on MinIO, but the HEAD request for a single file has only whole seconds."""
    if recorded.mtime_ns and current.mtime_ns and current.mtime_ns % _NANOSECONDS_PER_SECOND == 0:
        return recorded.size == current.size and abs(recorded.mtime_ns - current.mtime_ns) < _NANOSECONDS_PER_SECOND
    return recorded == current


def _get_versions(files: Sequence[StoragePath]) -> list[_Version]:
    """The size and modification time of each of `files`, from one request, since an object store has high latency."""
    entries = files[0].parent.list_entries() if len(files) > 1 else [(files[0], files[0].get_info())]
    versions = {file: _Version(info.size, info.mtime_ns) for file, info in entries}
    return [versions.get(file, _Version()) for file in files]


class FileSnapshot:
    """The size and modification time that each of `files` has now.

    Args:
        files: At least one file, all in one directory.
        owner: An object whose finalizer deletes the files. The snapshot keeps it alive in this process.
    """

    def __init__(self, files: Sequence[StoragePath], owner: object = None) -> None:
        self.files = list(files)
        self._owner = owner
        self._versions = dict(zip(files, _get_versions(files), strict=True))

    @contextmanager
    def check_unchanged(self, *files: StoragePath) -> Iterator[None]:
        """Raise `SparkvecError` on exit if any of `files`, by default all, has changed since the snapshot."""
        try:
            yield
        finally:
            selected_files = files or self.files
            recorded_versions = [self._versions[file] for file in selected_files]
            if not all(map(_is_same_version, recorded_versions, _get_versions(selected_files), strict=True)):
                raise SparkvecError(
                    f"{self.files[0].parent} was replaced or deleted after the model was loaded. "
                    "Load it again; load(..., eager=True) reads all of a run at once."
                ) from None

    def read_file[T](self, read: Callable[[StoragePath], T]) -> T:
        """Call `read` on the first file, which must be unchanged."""
        with self.check_unchanged():
            return read(self.files[0])
