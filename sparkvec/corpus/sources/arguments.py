"""Opening a `corpus` argument: files, pipes, Python data, a Spark table, or a run directory that holds counts."""

import codecs
import glob
import hashlib
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from sparkvec.backends.protocol import Backend, DistributedTable
from sparkvec.backends.selection import BackendSelector, is_dataframe
from sparkvec.config import Settings
from sparkvec.corpus.accounting import ScanResult, TokenizedPartition
from sparkvec.corpus.counting_tasks import compute_partition_checksum
from sparkvec.corpus.readers.column_selection import list_name_candidates, select_columns
from sparkvec.corpus.readers.text_reader import parse_suffixes
from sparkvec.corpus.scan import scan_table
from sparkvec.corpus.sources.files import FileSource, open_files
from sparkvec.corpus.sources.listing import list_corpus_files
from sparkvec.errors import SparkvecError
from sparkvec.run_directory.reader import RunReader
from sparkvec.storage.paths import PathLike, StoragePath, generate_unique_path
lazy from sparkvec.corpus.readers.python_data import convert_partition, iter_python_batches, iter_selected_batches
lazy from sparkvec.corpus.sources.tables import SpooledTable, spool_batches

_PATH_SAMPLE_SIZE = 100
_PATH_PATTERN = re.compile(
    r"^(~|\.\.?)?/[^\s/]|^(s3[an]?|hdfs|viewfs|gcs?|gs|abfss?|dbfs|file):/|^[A-Z]:\\"
    r"|\w\.(te?xt|[ct]sv|n?d?jsonl?|parquet|pq|dat|log|gz|bz2|xz|zst|zip|tar|tgz|inter)$|/$|/\*"
)
_DESCRIPTOR_PATTERN = re.compile(r"/dev/stdin|/dev/fd/\d+|/proc/self/fd/\d+")


@dataclass(frozen=True)
class ScannedSource:
    """A table that has been read. Only its content can identify it."""

    result: ScanResult
    fingerprint: str

    @property
    def partitions(self) -> list[TokenizedPartition]:
        return self.result.partitions


type CorpusSource = FileSource | ScannedSource | RunReader


def _is_path_like(text: str) -> bool:
    if "\n" in text or "\0" in text or not 0 < len(text) < 4096:
        return False
    if _PATH_PATTERN.search(text) or os.path.lexists(text):
        return True
    directory = os.path.dirname(text.partition("*")[0]) if "/" in text else ""
    is_short_path = bool(directory) and len(text.split()) <= 2
    return is_short_path or os.path.isdir(directory) or ("*" in text and bool(next(glob.iglob(text), None)))


def _are_paths(texts: list[str]) -> bool:
    """Sentences contain whitespace. A mistyped path may too, so at least half must also not resemble a path."""
    texts = texts[:: max(1, len(texts) // _PATH_SAMPLE_SIZE)]
    has_whitespace = any(len(text.split()) > 1 or "\n" in text for text in texts)
    return not has_whitespace or 2 * sum(map(_is_path_like, texts)) >= len(texts)


def get_corpus_paths(corpus: Any) -> list[PathLike] | None:
    """The corpus as paths, or None if it is data. No iterator is consumed."""
    if isinstance(corpus, str | StoragePath | os.PathLike):
        return [corpus]
    if not isinstance(corpus, list | tuple | set | frozenset):
        return None
    if not corpus:
        raise SparkvecError("No corpus was given. Name its files, or set `corpus` in the settings file.")
    if not all(isinstance(path, str | StoragePath | os.PathLike) for path in corpus):
        return None
    paths = list(corpus) if isinstance(corpus, list | tuple) else sorted(corpus, key=str)
    has_path_objects = any(isinstance(path, StoragePath | os.PathLike) for path in paths)
    return paths if has_path_objects or _are_paths(paths) else None


def _is_pipe(path: PathLike) -> bool:
    """Whether `path` is `-`, a FIFO, or one of this process's file descriptors."""
    if path == "-":
        return True
    if re.match(r"(?!file:)\w+://", str(path)):
        return False
    local_path = StoragePath.from_uri(path).path
    with suppress(OSError, ValueError):
        return stat.S_ISFIFO(os.stat(local_path).st_mode) or bool(_DESCRIPTOR_PATTERN.fullmatch(local_path))
    return False


def _copy_stream(stream: IO[Any], name: str, encoding: str, directory: StoragePath) -> tuple[StoragePath, str]:
    """Copy a stream that only this process can read, and only once, to a private file called `name`.

    Returns the file, and a digest of its content and suffixes.
    """
    path = generate_unique_path(directory) / name
    path.parent.create_directory()
    path.parent.restrict_permissions(0o700)
    digest = hashlib.sha256()
    encoder = codecs.getincrementalencoder(encoding)()
    with path.open_output_stream() as file:
        path.restrict_permissions(0o600)
        while chunk := stream.read(1 << 20):
            data = encoder.encode(chunk) if isinstance(chunk, str) else chunk
            digest.update(data)
            file.write(data)
    return path, digest.hexdigest() + "".join(suffix for suffix in parse_suffixes(path) if not suffix[1:].isdigit())


def _spool_pipe(pipe: PathLike, directory: StoragePath) -> tuple[StoragePath, str]:
    path = StoragePath.from_uri("/dev/stdin" if pipe == "-" else pipe)
    is_standard_input = path.path == "/dev/stdin"
    with open(0 if is_standard_input else path.path, "rb", closefd=not is_standard_input) as stream:
        return _copy_stream(stream, path.name, "utf-8", directory)


def spool_open_file(stream: IO[Any], encoding: str, directory: StoragePath) -> tuple[StoragePath, str]:
    """Copy `stream` from its current position, and leave it open. Text is stored in `encoding`."""
    name = os.path.basename(str(getattr(stream, "name", ""))).strip("<>.") or "stream"
    if not isinstance(stream, io.BufferedReader | io.FileIO):  # Any other stream is already decompressed.
        name = re.sub(r"\.(gz|bz2|xz|zst)$", "", name, flags=re.IGNORECASE)
    try:
        return _copy_stream(stream, name, encoding, directory)
    except (ValueError, EOFError) as error:  # closed, write-only, undecodable or truncated
        raise SparkvecError(f"Cannot read the open file {name}: {error}") from None


def find_source_run(corpus: Any, output_directory: StoragePath | None = None) -> RunReader | None:
    """The run directory that `corpus` names, unless it is a directory of corpus files that was also its own --out.

    Such a directory still replaces its corpus for a command with another `output_directory`.
    """
    paths = get_corpus_paths(corpus)
    run = RunReader.try_open(paths[0]) if paths and len(paths) == 1 and not _is_pipe(paths[0]) else None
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


def compute_table_fingerprint(partitions: list[TokenizedPartition], backend: Backend) -> str:
    checksums = backend.map_tasks(compute_partition_checksum, [(partition,) for partition in partitions])
    return hashlib.sha256("".join(checksums).encode()).hexdigest()[:32]


def open_source(
    corpus: Any, settings: Settings, backends: BackendSelector, root: StoragePath, temporary_directory: StoragePath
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
        copies = {pipe: _spool_pipe(pipe, temporary_directory) for pipe in dict.fromkeys(filter(_is_pipe, paths))}
        paths = [copies[path][0] if path in copies else path for path in paths]
        return open_files(paths, settings, root, dict(copies.values()))
    if is_dataframe(corpus):
        convert_rows = partial(convert_partition, [*chain(*list_name_candidates(settings))])
        table = backends.open_dataframe(corpus, convert_rows)
        backend = backends.select_backend()
    else:
        table, backend = _open_python_data(corpus, settings, backends, temporary_directory)
    backend.check_shared_storage(temporary_directory, root)
    backend = backend.limit_memory(settings.max_memory_bytes)
    result = scan_table(table, settings, backend, temporary_directory)
    return ScannedSource(result, compute_table_fingerprint(result.partitions, backend))
