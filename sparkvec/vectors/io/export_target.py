"""The checks that reject an export which would destroy a file, a run or its own source."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import MANIFEST_NAME, STAGING_DIRECTORY, read_manifest
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.formats.streams import COMPRESSION_SUFFIXES

_UNSUPPORTED_SUFFIXES = tuple({*COMPRESSION_SUFFIXES, ".ftz", ".npy", ".npz", ".parquet", ".tar.gz", ".tgz"} - {".gz"})


def resolve_links(path: StoragePath) -> StoragePath:
    return replace(path, path=os.path.realpath(path.path)) if path.is_local else path


def _iter_ancestors(path: StoragePath) -> Iterator[StoragePath]:
    while "/" in path.path.strip("/") or (path.is_local and path.path != "/"):
        path = path.parent
        yield path


def _check_enclosing_runs(target: StoragePath) -> None:
    for directory in _iter_ancestors(target):
        manifest = None
        with suppress(OSError):  # A distant ancestor may be unreadable.
            manifest = read_manifest(directory) if (directory / MANIFEST_NAME).get_info().is_file else None
        if not manifest:
            continue
        managed_names = {name.partition("/")[0] for name in manifest.get_published_names()}
        managed_names |= {STAGING_DIRECTORY, MANIFEST_NAME}
        if target.relative_to(directory).partition("/")[0] in managed_names:
            raise SparkvecError(
                f"{target} is among the files of the sparkvec directory {directory}, which export never changes, "
                "even with --overwrite. Choose another --out."
            )


def _check_source(source: StoragePath, output_path: StoragePath) -> None:
    source = resolve_links(source)
    path = resolve_links(output_path)
    if path.exists() and (path == source or source in _iter_ancestors(path) or path in _iter_ancestors(source)):
        raise SparkvecError(f"Writing {path} would replace the model being exported. Choose another --out.")


def validate_file_target(target: StoragePath, source: StoragePath | None, overwrite: bool) -> None:
    """Check that the file `target` may be written. `source` is the exported model's path, if it has one."""
    if suffix := next(filter(target.name.lower().endswith, _UNSUPPORTED_SUFFIXES), None):
        raise SparkvecError(f"Unsupported --out suffix {suffix!r}; use .gz or no compression suffix.")
    if target.exists() and not target.get_info().is_file:
        raise SparkvecError(f"{target} is not a regular file, and this format is one. Set --out to a file name.")
    _check_enclosing_runs(resolve_links(target))
    if source and not read_manifest(source):  # A run's own files are checked above.
        _check_source(source, target)
    if target.exists() and not overwrite:
        raise SparkvecError(f"{target} exists. Choose another --out, or add --overwrite to replace it.")


def validate_directory_target(target: StoragePath, source: StoragePath | None, output_names: Sequence[str]) -> None:
    """Check that `output_names` may be written in `target`. Acquiring the directory checks its own contents."""
    _check_enclosing_runs(resolve_links(target))
    # An earlier export in a subdirectory of the source is not part of the source, so it may be replaced.
    if source and resolve_links(source) not in _iter_ancestors(resolve_links(target)):
        for name in output_names:
            _check_source(source, target / name)
