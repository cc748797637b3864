"""Expanding paths, directories and globs to files, without hidden files or sparkvec's own output.

The number of storage calls is proportional to the number of directories, not of files.
"""

import glob
import logging
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pyarrow.fs import FileInfo, FileType

from sparkvec.corpus.sources.table_formats import (
    DefaultValues,
    FileEntry,
    build_table_error,
    find_table_roots,
    read_committed_names,
    read_delta_snapshot,
)
from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import (
    MANIFEST_NAME,
    RUN_OUTPUT_NAMES,
    STAGING_DIRECTORY,
    Manifest,
    parse_manifest,
    read_manifest,
)
from sparkvec.storage.paths import PathLike, StoragePath

# Inside a directory: hidden files, and the metadata that Hadoop, EMR, Windows and macOS write beside the data.
_IGNORED_PATH_PATTERN = re.compile(
    r"(^|/)(\.|~\$|(_SUCCESS|_(common_)?metadata|_temporary|_spark_metadata|__MACOSX|Thumbs\.db|desktop\.ini)(/|$)"
    r"|_(started|committed)_)|_\$folder\$$"
)
_MIN_PATHS_PER_LISTING = 8  # Fewer remote paths in one directory are looked up one by one.
_MAX_MANIFEST_BYTES = 1 << 26
_OUTPUT_NAMES = (MANIFEST_NAME, STAGING_DIRECTORY, *RUN_OUTPUT_NAMES)

log = logging.getLogger(__name__)


def _list_dangling_links(directories: Iterable[StoragePath]) -> list[FileEntry]:
    """Arrow's listing of a local directory omits a symbolic link whose target does not exist."""
    links = []
    for directory in directories:
        with suppress(FileNotFoundError), os.scandir(directory.path) as entries:
            links += [directory / entry.name for entry in entries if entry.is_symlink() and not os.path.exists(entry)]
    return [(link, FileInfo(link.path, FileType.NotFound)) for link in links]


def _reject_dangling_link(path: StoragePath, info: FileInfo) -> None:
    if info.type == FileType.NotFound and path.is_local and os.path.islink(path.path):
        raise SparkvecError(
            f"{path} is a symbolic link to {os.readlink(path.path)}, which does not exist. Restore the target, or "
            "remove the link."
        )


@dataclass
class _Expansion:
    """The files that one path, directory or glob matches, and the listings that found them."""

    path: StoragePath
    base: StoragePath  # `path` itself, or the part of a glob before its first wildcard
    files: list[FileEntry] = field(default_factory=list)
    listed_entries: list[FileEntry] = field(default_factory=list)
    recursive_listings: dict[StoragePath, list[FileEntry]] = field(default_factory=dict)
    ignored_files: list[StoragePath] = field(default_factory=list)
    uncommitted_files: list[StoragePath] = field(default_factory=list)
    default_values: DefaultValues = field(default_factory=dict)

    def list_entries(self, directory: StoragePath, recursive: bool) -> list[FileEntry]:
        ancestor = directory
        while ancestor not in self.recursive_listings and len(ancestor.path) > len(self.base.path):
            ancestor = ancestor.parent
        if recursive and (entries := self.recursive_listings.get(ancestor)):  # a directory that `**` matched
            # The entries are sorted by path, and "0" follows "/".
            start, stop = (bisect_left(entries, directory.path + end, key=lambda entry: entry[0].path) for end in "/0")
            return entries[start:stop]
        entries = directory.list_entries(recursive)
        if directory.is_local:
            subdirectories = [path for path, info in entries if recursive and info.type == FileType.Directory]
            entries = sorted(entries + _list_dangling_links([directory, *subdirectories]), key=lambda e: e[0].path)
        if recursive:
            self.recursive_listings[directory] = entries
        self.listed_entries += entries
        return entries

    def match_glob(self) -> list[FileEntry]:
        while glob.has_magic(self.base.path):
            self.base = self.base.parent
        matches = [(self.base, self.base.get_info())]
        parts = self.path.relative_to(self.base).split("/")
        for index, part in enumerate(parts):  # level by level, so that only matching directories are listed
            is_recursive = "**" in part
            regex = re.compile(glob.translate("/".join(parts[index:]) if is_recursive else part, recursive=True))
            matches = [
                entry
                for parent, info in matches
                if info.type == FileType.Directory
                for entry in self.list_entries(parent, is_recursive)
                if regex.match(name := entry[0].relative_to(parent)) and not _IGNORED_PATH_PATTERN.search(name)
            ]
            for match in matches:
                _reject_dangling_link(*match)
            if is_recursive:
                break
        return matches

    def add_match(self, path: StoragePath, info: FileInfo) -> None:
        _reject_dangling_link(path, info)
        if info.is_file:
            self.files.append((path, info))
        if info.type != FileType.Directory:
            return
        for file, file_info in self.list_entries(path, recursive=True):
            is_ignored = _IGNORED_PATH_PATTERN.search(file.relative_to(path))
            if not is_ignored:
                _reject_dangling_link(file, file_info)
            if file_info.is_file and not is_ignored:
                self.files.append((file, file_info))
            elif file_info.type != FileType.Directory:
                self.ignored_files.append(file)


def _select_current_files(expansions: Sequence[_Expansion]) -> None:
    """Where the files belong to a table with a log, keep only the current ones, or reject the path."""
    files = [entry for expansion in expansions for entry in expansion.files]
    listed_entries = [entry for expansion in expansions for entry in expansion.listed_entries]
    for root, table_format in find_table_roots(files, listed_entries).items():
        prefix = (root / "").path
        committed_names = read_committed_names(root) if table_format == "stream" else set()
        for expansion in expansions:
            table_files = {file for file, _ in expansion.files if file.path.startswith(prefix)}
            if table_format == "stream":
                uncommitted_files = {file for file in table_files if file.name not in committed_names}
                expansion.files = [entry for entry in expansion.files if entry[0] not in uncommitted_files]
                expansion.uncommitted_files += uncommitted_files
            elif table_format == "delta" and expansion.path == root:
                expansion.files, expansion.default_values = read_delta_snapshot(root, expansion.listed_entries)
            elif table_files:
                raise build_table_error(expansion.path, root, table_format)
    if not any(expansion.files for expansion in expansions):
        raise SparkvecError(f"{expansions[0].path} has no file that its _spark_metadata log has committed.")


def _expand_paths(paths: Sequence[StoragePath]) -> list[_Expansion]:
    paths = [path for path in paths if not path.name.endswith("_$folder$")] or paths  # as from a shell's `d/*`
    path_counts = Counter(path.parent for path in paths if not path.is_local)
    infos: dict[StoragePath, FileInfo] = {}
    for directory, path_count in path_counts.items():
        if path_count >= _MIN_PATHS_PER_LISTING and not glob.has_magic(directory.path):
            infos.update(directory.list_entries())
    expansions = []
    for path in paths:
        expansion = _Expansion(path, path)
        info = infos.get(path) or path.get_info()
        is_glob = info.type == FileType.NotFound and glob.has_magic(path.path)
        matches = expansion.match_glob() if is_glob else [(path, info)]
        for match in matches:
            expansion.add_match(*match)
        if not expansion.files:
            raise SparkvecError(f"There is no file at {path}. Check the path.")
        expansions.append(expansion)
    _select_current_files(expansions)
    return expansions


def list_input_files(paths: Iterable[PathLike]) -> list[FileEntry]:
    """The files at these paths, directories and globs, each once, without hidden files and markers."""
    expansions = _expand_paths(list(map(StoragePath.from_uri, paths)))
    return list(dict(entry for expansion in expansions for entry in expansion.files).items())


def _find_run_directories(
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
        elif path.name == STAGING_DIRECTORY:  # A run that was killed may have no manifest yet.
            directories.setdefault(path.parent, None)
    outputs = (output for path in named_paths for output in (path, path.parent) if output.name in _OUTPUT_NAMES)
    for directory in {output.parent for output in outputs}:
        if not directories.get(directory) and (manifest := read_manifest(directory)):
            directories[directory] = manifest
    return directories


def _exclude_run_files(
    files: Sequence[FileEntry], run_directories: dict[StoragePath, Manifest | None], base: StoragePath
) -> list[FileEntry]:
    """Drop every run directory below `base`. One that is, or contains, `base` loses only the files it manages."""
    excluded_prefixes = []
    excluded_files = set()
    for directory, manifest in run_directories.items():
        prefix = (directory / "").path
        if (base / "").path.startswith(prefix):
            if manifest:
                obsolete_files = manifest.publication.obsolete_files if manifest.publication else []
                managed_names = [MANIFEST_NAME, *manifest.get_published_names(), *obsolete_files]
                excluded_files |= {prefix + name for name in managed_names}
            prefix += f"{STAGING_DIRECTORY}/"
        excluded_prefixes.append(prefix)
    prefixes = tuple(excluded_prefixes)
    return [(path, info) for path, info in files if not (path.path in excluded_files or path.path.startswith(prefixes))]


def list_corpus_files(
    paths: Sequence[StoragePath], logs_skipped_files: bool = True
) -> tuple[list[FileEntry], DefaultValues]:
    """Like `list_input_files`, but without run directories, and with the values that Delta tables' logs hold."""
    expansions = _expand_paths(paths)
    listed_entries = [entry for expansion in expansions for entry in expansion.listed_entries]
    run_directories = _find_run_directories(listed_entries, paths if len(paths) > 1 else ())
    files: dict[StoragePath, FileInfo] = {}
    for expansion in expansions:
        # Among several paths, such as a shell makes of `d/*`, a run directory is dropped with all that it contains.
        is_expanded = len(paths) > 1 and expansion.base in run_directories and expansion.base in paths
        base = expansion.base.parent if is_expanded else expansion.base
        files |= _exclude_run_files(expansion.files, run_directories, base)
    if not files:
        raise SparkvecError(f"{paths[0]} holds only sparkvec's output. Pass the raw corpus, or one run directory.")
    if logs_skipped_files:
        ignored_files = {file for expansion in expansions for file in expansion.ignored_files} - files.keys()
        run_files = {file for expansion in expansions for file, _ in expansion.files} - files.keys()
        uncommitted_files = {file for expansion in expansions for file in expansion.uncommitted_files}
        skipped = {"hidden or marker": ignored_files, "run directory": run_files, "uncommitted": uncommitted_files}
        for description, skipped_files in skipped.items():
            if skipped_files:
                example = min(map(str, skipped_files))
                log.info("Skipped %d %s file(s), such as %s", len(skipped_files), description, example)
    default_values = {file: values for expansion in expansions for file, values in expansion.default_values.items()}
    return list(files.items()), default_values
