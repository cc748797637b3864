"""Detecting that the files of a loaded model have changed, so that a later read never mixes two models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath


def _get_versions(files: Sequence[StoragePath]) -> list[tuple[int | None, int | None]]:
    """The size and modification time of each of `files`, from one request, since an object store has high latency."""
    entries = files[0].parent.list_entries() if len(files) > 1 else [(files[0], files[0].get_info())]
    versions = {file: (info.size, info.mtime_ns) for file, info in entries}
    return [versions.get(file, (None, None)) for file in files]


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
            if _get_versions(selected_files) != [self._versions[file] for file in selected_files]:
                raise SparkvecError(
                    f"{self.files[0].parent} was replaced or deleted after the model was loaded. "
                    "Load it again; load(..., eager=True) reads all of a run at once."
                ) from None

    def read_file[T](self, read: Callable[[StoragePath], T]) -> T:
        """Call `read` on the first file, which must be unchanged."""
        with self.check_unchanged():
            return read(self.files[0])
