"""A corpus of files: their format, and their partitioning into the tasks' input splits."""

import logging
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from sparkvec.config import CorpusSettings
from sparkvec.corpus.counting_tasks import PARTITION_BYTES
from sparkvec.corpus.readers.decompression import is_archive, read_member_name
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, parse_suffixes
from sparkvec.corpus.sources.fingerprint import compute_fingerprint
from sparkvec.corpus.sources.listing import list_corpus_files
from sparkvec.corpus.sources.table_formats import DefaultValues, FileEntry
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import PathLike, StoragePath

_TABLE_FORMATS = frozendict(
    {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "csv", ".inter": "csv"}
    | dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl")
)
_DESCRIPTION_BY_UNSUPPORTED_SUFFIX = (
    (r"7z|rar|lz4|snappy", "an unsupported archive. Extract it. Text may be compressed as .gz, .bz2, .xz or .zst."),
    (r"docx?|odt|pdf|rtf|epub", "a document. Save it as plain text."),
    (r"xls[xmb]?|ods", "a workbook. Save the sheet as CSV, or in Python, pass pandas.read_excel(path)."),
    (r"orc|avro", 'an ORC or Avro file. In Python, pass spark.read.format("orc").load(path), or the same with "avro".'),
    (
        r"arrows?|feather|ipc",
        "in the Arrow IPC format. In Python, pass (pyarrow.ipc.open_stream(path).read_all() for path in paths) for a "
        "Hugging Face dataset's .arrow files, or the same with open_file for Feather files.",
    ),
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileSource:
    format: str
    split_groups: list[list[FileSplit]]  # one for each call of a task, in corpus order
    fingerprint: str
    files: Sequence[FileEntry]
    size_bytes: int
    permissions: int  # the permission bits that all the files have
    is_output_directory: bool = False  # the corpus was named by the path of its own run directory


def _read_format_suffix(file: StoragePath, size: int) -> str:
    """The suffix that gives the format of `file`, or of the only file in it. An unsupported format is rejected."""
    suffix, compression_suffix = parse_suffixes(file)
    if size and is_archive(compression_suffix):
        member = file / read_member_name(file, compression_suffix)
        suffix, compression_suffix = parse_suffixes(member)
        if compression_suffix or _TABLE_FORMATS.get(suffix) == "parquet":
            raise SparkvecError(f"{file} holds {member.name}, which cannot be read inside an archive. Extract it.")
    for pattern, description in _DESCRIPTION_BY_UNSUPPORTED_SUFFIX:
        if re.fullmatch(pattern, suffix[1:]):
            raise SparkvecError(f"{file} is {description}")
    return suffix


def infer_format(files: Sequence[FileEntry], input_format: str, default_format: str = "text") -> str:
    """`default_format` is that of a file whose suffix names none."""
    is_inferred = input_format in ("auto", "counts")
    formats: dict[str, StoragePath] = {}
    for file, info in files:
        inferred_format = _TABLE_FORMATS.get(_read_format_suffix(file, info.size), default_format)
        formats.setdefault(inferred_format if is_inferred else input_format, file)
    if len(formats) > 1:
        description = " and ".join(f"{file_format} ({file})" for file_format, file in formats.items())
        raise SparkvecError(f"The corpus mixes {description}. Select one format with a glob, or set --input-format.")
    return next(iter(formats))


def _compute_input_splits(
    files: Sequence[FileEntry], file_format: str, decoder: TextDecoder, default_values: DefaultValues
) -> list[list[FileSplit]]:
    """Groups of about equal bytes. They depend only on the files, so that any cluster gives the same result."""
    total_bytes = sum(info.size for _, info in files)
    # The group count is rounded up to a multiple of 4, which balances the load on 2 or 4 cores.
    group_count = -(-total_bytes // (4 * PARTITION_BYTES)) * 4 if total_bytes > PARTITION_BYTES // 8 else 1
    remaining_bytes = group_bytes = max(1, -(-total_bytes // group_count))
    groups: list[list[FileSplit]] = [[]]
    for file, info in files:
        is_splittable = file_format == "parquet" or (file_format != "csv" and decoder.can_split(file))
        start = 0
        while start < info.size:
            if remaining_bytes <= 0:
                groups.append([])
                remaining_bytes = group_bytes
            stop = min(info.size, start + remaining_bytes) if is_splittable else info.size
            groups[-1].append(FileSplit(file, start, stop, info.size, default_values.get(file)))
            remaining_bytes -= stop - start
            start = stop
    return groups


def _sort_partitions(files: Sequence[FileEntry]) -> Sequence[FileEntry]:
    """Order `day=9/` before `day=10/`. Files without such directories keep their order."""
    keys = {file: re.sub(r"(?<==)\d+(?=/)", lambda match: match[0].zfill(20), file.path) for file, _ in files}
    has_partitions = any(key != file.path for file, key in keys.items())
    return sorted(files, key=lambda entry: keys[entry[0]]) if has_partitions else files


def open_files(
    paths: Iterable[PathLike],
    settings: CorpusSettings,
    output_directory: StoragePath,
    content_digests: Mapping[StoragePath, str] = frozendict(),
) -> FileSource:
    """`content_digests` identifies those of `paths` that are temporary copies."""
    storage_paths = list(map(StoragePath.from_uri, paths))
    files, default_values = list_corpus_files(storage_paths)
    has_csv_settings = (settings.column and settings.delimiter) or (
        not settings.header and (settings.column or settings.separator)
    )
    file_format = infer_format(files, settings.input_format, "csv" if has_csv_settings else "text")
    size_bytes = sum(info.size for _, info in files)
    if not size_bytes:
        raise SparkvecError(f"The corpus is empty: {len(files)} file(s) with 0 bytes and 0 tokens.")
    if empty_files := [file for file, info in files if not info.size]:
        if file_format == "parquet":
            raise SparkvecError(f"{empty_files[0]} has 0 bytes, so it is not a Parquet file. Restore or remove it.")
        log.info("Skipped %d empty file(s), such as %s", len(empty_files), empty_files[0])
    decoder = TextDecoder(settings.encoding, settings.encoding_errors)
    # Without order_by, the order of the files is that of the events. A list of paths and a Delta log state it.
    sorts_partitions = settings.group_by and not settings.order_by and len(storage_paths) == 1 and not default_values
    ordered_files = _sort_partitions(files) if sorts_partitions else files
    return FileSource(
        file_format,
        _compute_input_splits(ordered_files, file_format, decoder, default_values),
        compute_fingerprint(files, content_digests),
        files,
        size_bytes,
        reduce(operator.and_, (file.get_permissions() for file, _ in files)),
        storage_paths == [output_directory],
    )
