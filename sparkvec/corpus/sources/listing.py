"""Expanding paths, directories and globs to files, with a number of storage calls that follows the directories."""

import glob
import logging
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pyarrow.fs import FileInfo, FileType

from sparkvec.corpus.sources.run_files import FileEntry, exclude_run_files, find_run_directories
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import PathLike, StoragePath

# Inside a directory: hidden files, and the metadata that Hadoop, Windows and macOS write beside the data.
_IGNORED_PATH_PATTERN = re.compile(
    r"(^|/)(\.|~\$|(_SUCCESS|_(common_)?metadata|_temporary|_spark_metadata|__MACOSX|Thumbs\.db|desktop\.ini)(/|$)"
    r"|_(started|committed)_)"
)
_MIN_PATHS_PER_LISTING = 8  # fewer remote paths in one directory are looked up one by one

log = logging.getLogger(__name__)


@dataclass
class _Expansion:
    """What one path, directory or glob stands for."""

    base: StoragePath  # the path itself, or the part of a glob before its first wildcard
    files: list[FileEntry] = field(default_factory=list)
    listed_entries: list[FileEntry] = field(default_factory=list)
    recursive_listings: dict[StoragePath, list[FileEntry]] = field(default_factory=dict)
    ignored_files: list[StoragePath] = field(default_factory=list)

    def list_entries(self, directory: StoragePath, recursive: bool) -> list[FileEntry]:
        ancestor = directory
        while ancestor not in self.recursive_listings and len(ancestor.path) > len(self.base.path):
            ancestor = ancestor.parent
        if recursive and (entries := self.recursive_listings.get(ancestor)):  # a directory that `**` matched
            # The entries are sorted by path, and "0" follows "/".
            start, stop = (bisect_left(entries, directory.path + end, key=lambda entry: entry[0].path) for end in "/0")
            return entries[start:stop]
        entries = directory.list_entries(recursive)
        if recursive:
            self.recursive_listings[directory] = entries
        self.listed_entries += entries
        return entries

    def match_glob(self, pattern: StoragePath) -> list[FileEntry]:
        while glob.has_magic(self.base.path):
            self.base = self.base.parent
        matches, parts = [(self.base, self.base.get_info())], pattern.relative_to(self.base).split("/")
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
            if is_recursive:
                break
        return matches

    def add_match(self, path: StoragePath, info: FileInfo) -> None:
        if info.is_file:
            self.files.append((path, info))
        for file, file_info in self.list_entries(path, recursive=True) if info.type == FileType.Directory else ():
            if file_info.is_file and not _IGNORED_PATH_PATTERN.search(file.relative_to(path)):
                self.files.append((file, file_info))
            elif file_info.type != FileType.Directory:
                self.ignored_files.append(file)


def _expand_paths(paths: Sequence[StoragePath]) -> list[_Expansion]:
    path_counts = Counter(path.parent for path in paths if not path.is_local)
    directories = (directory for directory, count in path_counts.items() if count >= _MIN_PATHS_PER_LISTING)
    infos = dict(
        entry for directory in directories if not glob.has_magic(directory.path) for entry in directory.list_entries()
    )
    expansions = []
    for path in paths:
        expansion, info = _Expansion(path), infos.get(path) or path.get_info()
        is_glob = info.type == FileType.NotFound and glob.has_magic(path.path)
        for match in expansion.match_glob(path) if is_glob else [(path, info)]:
            expansion.add_match(*match)
        if not expansion.files:
            raise SparkvecError(f"There is no file at {path}. Check the path.")
        expansions.append(expansion)
    return expansions


def list_input_files(paths: Iterable[PathLike]) -> list[FileEntry]:
    """The files at these paths, directories and globs, each once, without hidden files and markers."""
    expansions = _expand_paths(list(map(StoragePath.from_uri, paths)))
    return list(dict(entry for expansion in expansions for entry in expansion.files).items())


def list_corpus_files(paths: Sequence[StoragePath], logs_skipped_files: bool = True) -> list[FileEntry]:
    """Like `list_input_files`, but without run directories."""
    expansions = _expand_paths(paths)
    listed_entries = [entry for expansion in expansions for entry in expansion.listed_entries]
    run_directories = find_run_directories(listed_entries, paths if len(paths) > 1 else ())
    files: dict[StoragePath, FileInfo] = {}
    for expansion in expansions:
        # Among several paths, such as a shell makes of `d/*`, a run directory is dropped with all that it contains.
        is_expanded = len(paths) > 1 and expansion.base in run_directories and expansion.base in paths
        base = expansion.base.parent if is_expanded else expansion.base
        files |= exclude_run_files(expansion.files, run_directories, base)
    if not files:
        raise SparkvecError(f"{paths[0]} holds only sparkvec's output. Pass the raw corpus, or one run directory.")
    if logs_skipped_files:
        ignored_files = {file for expansion in expansions for file in expansion.ignored_files} - files.keys()
        run_files = {file for expansion in expansions for file, _ in expansion.files} - files.keys()
        for description, skipped_files in (("hidden or marker", ignored_files), ("run directory", run_files)):
            if skipped_files:
                log.info(
                    "Skipped %d %s file(s), such as %s", len(skipped_files), description, min(map(str, skipped_files))
                )
    return list(files.items())
