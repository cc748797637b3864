"""What a `corpus` argument may be: files, pipes, Python data, a Spark table, or a run directory that holds counts."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from sparkvec.backends.protocol import Backend, DistributedTable
from sparkvec.backends.selection import BackendSelector, is_dataframe
from sparkvec.config import CorpusSettings, Settings
from sparkvec.corpus.accounting import ScanResult, TokenizedPartition
from sparkvec.corpus.counting_tasks import compute_partition_checksum
from sparkvec.corpus.readers.column_selection import list_name_candidates, select_columns
from sparkvec.corpus.scan import scan_table
from sparkvec.corpus.sources.files import FileSource, open_files
from sparkvec.corpus.sources.listing import list_corpus_files
from sparkvec.corpus.sources.paths_or_sentences import get_corpus_paths
from sparkvec.corpus.sources.spooling import is_pipe, spool_open_file, spool_pipe
from sparkvec.errors import SparkvecError
from sparkvec.run_directory.reader import RunReader
from sparkvec.storage.paths import PathLike, StoragePath
lazy from sparkvec.corpus.readers.python_data import convert_partition, iter_python_batches, iter_selected_batches
lazy from sparkvec.corpus.sources.tables import SpooledTable, spool_batches


@dataclass(frozen=True)
class ScannedSource:
    """A table that has been read. Only its content can identify it."""

    result: ScanResult
    fingerprint: str

    @property
    def partitions(self) -> list[TokenizedPartition]:
        return self.result.partitions


type CorpusSource = FileSource | ScannedSource | RunReader


def find_source_run(corpus: Any, output_directory: StoragePath | None = None) -> RunReader | None:
    """The run directory that `corpus` names, unless it is a directory of corpus files that was also its own --out.

    Such a directory still replaces its corpus for a command with another `output_directory`.
    """
    paths = get_corpus_paths(corpus)
    run = RunReader.try_open(paths[0]) if paths and len(paths) == 1 and not is_pipe(paths[0]) else None
    if run is None:
        return None
    stage = run.stages.get("vocab")
    if stage and not (stage.metadata.get("is_corpus_directory") and output_directory in (None, run.root)):
        return run
    with suppress(SparkvecError):
        list_corpus_files([run.root], logs_skipped_files=False)
        return None
    return run


def measure_input_bytes(source: CorpusSource) -> int:
    """The stored size, which decides the backend. A scanned source has decided it already."""
    if isinstance(source, RunReader):
        directories = source.stages.keys() - {"vocab", "vectors"}
        sizes = (sum(info.size or 0 for _, info in (source.root / name).list_entries()) for name in directories)
        return max(sizes, default=0)
    return source.size_bytes if isinstance(source, FileSource) else 0


def _open_paths(
    paths: list[PathLike], settings: CorpusSettings, root: StoragePath, temporary_directory: StoragePath
) -> FileSource:
    copies = {pipe: spool_pipe(pipe, temporary_directory) for pipe in dict.fromkeys(filter(is_pipe, paths))}
    return open_files(
        [copies[path][0] if path in copies else path for path in paths], settings, root, dict(copies.values())
    )


def _open_python_data(
    data: Any, settings: Settings, backends: BackendSelector, temporary_directory: StoragePath
) -> tuple[DistributedTable, Backend]:
    data = sorted(data, key=str) if isinstance(data, set | frozenset) else data
    batches = filter(len, iter_python_batches(data, [*chain(*list_name_candidates(settings))]))
    first_batch = next(batches, None)
    if first_batch is None:
        raise SparkvecError(f"The corpus is empty: the {type(data).__name__} has 0 rows and 0 tokens.")
    names = list(dict.fromkeys(select_columns(first_batch.schema, settings)))
    files = spool_batches(iter_selected_batches(chain([first_batch], batches), names), temporary_directory)
    backend = backends.select_backend(sum(info.size or 0 for _, info in temporary_directory.list_entries()))
    return SpooledTable(first_batch.schema, files, backend.limit_memory(settings.max_memory_bytes)), backend


def open_source(
    corpus: Any,
    settings: Settings,
    backends: BackendSelector,
    root: StoragePath,
    temporary_directory: StoragePath,
) -> FileSource | ScannedSource:
    """List files, or read what can be read only once into `temporary_directory`, inside the run directory `root`."""
    if hasattr(corpus, "readline") and hasattr(corpus, "read") and not is_dataframe(corpus):
        file, digest = spool_open_file(corpus, settings.encoding, temporary_directory)
        return open_files([file], settings, root, {file: digest})
    if isinstance(corpus, Iterator) and not hasattr(corpus, "schema"):
        first_rows = list(islice(corpus, 1))
        has_paths = first_rows and isinstance(first_rows[0], os.PathLike)  # as from `Path.glob`, in no fixed order
        corpus = sorted([*first_rows, *corpus], key=str) if has_paths else chain(first_rows, corpus)
    if paths := get_corpus_paths(corpus):
        return _open_paths(paths, settings, root, temporary_directory)
    if is_dataframe(corpus):
        convert_rows = partial(convert_partition, [*chain(*list_name_candidates(settings))])
        table, backend = backends.open_dataframe(corpus, convert_rows), backends.select_backend()
    else:
        table, backend = _open_python_data(corpus, settings, backends, temporary_directory)
    backend.check_shared_storage(temporary_directory, root)
    backend = backend.limit_memory(settings.max_memory_bytes)
    result = scan_table(table, settings, backend, temporary_directory)
    checksums = backend.map_tasks(compute_partition_checksum, [(partition,) for partition in result.partitions])
    return ScannedSource(result, hashlib.sha256("".join(checksums).encode()).hexdigest()[:32])
