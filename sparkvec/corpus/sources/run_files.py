"""Keeping sparkvec's own output out of a corpus."""

from collections.abc import Iterable, Sequence

from pyarrow.fs import FileInfo

from sparkvec.run_directory.manifest import (
    MANIFEST_NAME,
    RUN_OUTPUT_NAMES,
    STAGING_DIRECTORY,
    Manifest,
    parse_manifest,
    read_manifest,
)
from sparkvec.storage.paths import StoragePath

type FileEntry = tuple[StoragePath, FileInfo]

_MAX_MANIFEST_BYTES = 1 << 26
_OUTPUT_NAMES = (MANIFEST_NAME, STAGING_DIRECTORY, *RUN_OUTPUT_NAMES)


def list_managed_names(manifest: Manifest | None) -> set[str]:
    """The files that sparkvec wrote, relative to their run directory, other than those in the staging directory."""
    if manifest is None:
        return set()
    obsolete_files = manifest.publication.obsolete_files if manifest.publication else []
    return {MANIFEST_NAME, *manifest.get_published_names(), *obsolete_files}


def find_run_directories(
    listed_entries: Iterable[FileEntry], named_paths: Iterable[StoragePath]
) -> dict[StoragePath, Manifest | None]:
    """The run directories that listings have shown, or whose files a shell has expanded into `named_paths`.

    Only a file called manifest.json, or a path with an output's name, costs a storage call.
    """
    directories: dict[StoragePath, Manifest | None] = {}
    for path, info in listed_entries:
        if path.name == MANIFEST_NAME and info.is_file and info.size <= _MAX_MANIFEST_BYTES:
            if manifest := parse_manifest(path.read_bytes(), path):
                directories[path.parent] = manifest
        elif path.name == STAGING_DIRECTORY:  # a run that was killed may have no manifest yet
            directories.setdefault(path.parent, None)
    outputs = (output for path in named_paths for output in (path, path.parent) if output.name in _OUTPUT_NAMES)
    for directory in {output.parent for output in outputs}:
        if not directories.get(directory) and (manifest := read_manifest(directory)):
            directories[directory] = manifest
    return directories


def exclude_run_files(
    files: Sequence[FileEntry], run_directories: dict[StoragePath, Manifest | None], base: StoragePath
) -> list[FileEntry]:
    """Drop every run directory below `base`. One that is, or contains, `base` loses only the files it manages."""
    excluded_prefixes, excluded_files = [], set()
    for directory, manifest in run_directories.items():
        prefix = (directory / "").path
        if (base / "").path.startswith(prefix):
            excluded_files |= {prefix + name for name in list_managed_names(manifest)}
            prefix += f"{STAGING_DIRECTORY}/"
        excluded_prefixes.append(prefix)
    prefixes = tuple(excluded_prefixes)
    return [(path, info) for path, info in files if not (path.path in excluded_files or path.path.startswith(prefixes))]
