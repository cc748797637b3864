"""Directories in which a log decides which files are current: Delta, Hudi, Iceberg and Spark's streaming file sink.

The other files hold deleted, replaced or uncommitted rows.
"""

import json
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
lazy import tempfile
lazy from importlib.util import find_spec
lazy from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.fs import FileInfo
lazy import deltalake

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

type FileEntry = tuple[StoragePath, FileInfo]
type DefaultValues = dict[StoragePath, Mapping[str, pa.Scalar]]  # each file's `FileSplit.default_values`

# For each format, the subdirectory of its log and a pattern for a file name in it. Delta precedes the formats whose
# metadata a Delta table may also write.
_LOG_LOCATIONS = frozendict(
    delta=("_delta_log", r"\d{20}\."),
    hudi=(".hoodie", ""),
    iceberg=("metadata", r".*\.metadata\.json"),
    stream=("_spark_metadata", r"\d+"),
)
_TABLE_FILE_PATTERN = re.compile(r"\.(parquet|orc|avro|metadata\.json)$|/part-[^/]*$|/_delta_log/")
_READABLE_FEATURE_PATTERN = re.compile(
    r"columnMapping|deletionVectors|timestampNtz|typeWidening.*|v2Checkpoint|vacuumProtocolCheck|variant.*"
)


def find_table_roots(files: Iterable[FileEntry], listed_entries: Iterable[FileEntry]) -> dict[StoragePath, str]:
    """The format of each table that contains one of `files`. A directory that was listed costs no storage call."""
    ancestors: set[StoragePath] = set()
    for directory in {file.parent for file, _ in files if _TABLE_FILE_PATTERN.search(file.path)}:
        while directory not in ancestors and directory.path != "/":
            ancestors.add(directory)
            directory = directory.parent
    listed_paths = {path.path for path, _ in listed_entries}
    listed_directories = {path.rpartition("/")[0] for path in listed_paths}
    listed_paths |= listed_directories
    roots = {}
    for directory in sorted(ancestors, key=str):
        for table_format, (name, pattern) in _LOG_LOCATIONS.items():
            log_directory = directory / name
            if directory.path in listed_directories and log_directory.path not in listed_paths:
                continue
            with suppress(OSError):  # The user may have no permission to list an ancestor.
                if any(re.match(pattern, path.name) for path, _ in log_directory.list_entries()):
                    roots[directory] = table_format
                    break
    return roots


def build_table_error(path: StoragePath, root: StoragePath, table_format: str) -> SparkvecError:
    """The error for a `path` that would read the data files of the table at `root` without its log."""
    path_advice = f"Pass {root} itself, or in" if table_format == "delta" else "In"
    return SparkvecError(
        f"{path} includes files of the {table_format.title()} table {root}, which may hold deleted or replaced rows. "
        f'{path_advice} Python, pass the DataFrame spark.read.format("{table_format}").load("{root}").'
    )


def read_committed_names(root: StoragePath) -> set[str]:
    """The file names in the log of Spark's file sink at `root`. Failed tasks leave other files."""
    log_files = [path for path, _ in (root / "_spark_metadata").list_entries() if path.name[0].isdecimal()]
    committed_names = set()
    for log_file in sorted(log_files, key=lambda path: int(path.name.partition(".")[0]), reverse=True):
        paths = re.findall(r'"path":\s*"([^"]*)"', log_file.read_bytes().decode())
        committed_names |= {path.rpartition("/")[2] for path in paths}  # Each name has a UUID.
        if log_file.name.endswith(".compact"):  # It includes all earlier batches.
            break
    return committed_names


def _copy_delta_log(root: StoragePath, infos: Mapping[StoragePath, FileInfo], target: StoragePath) -> None:
    """Copy the log from its last checkpoint. deltalake's own clients would lack the URI's endpoint and credentials."""
    log_directory = root / "_delta_log"
    pointer = log_directory / "_last_checkpoint"
    version = json.loads(pointer.read_bytes())["version"] if pointer in infos else 0
    for path, info in infos.items():
        name = path.relative_to(log_directory)
        if info.is_file and name != path.path and name >= f"{version:020}":  # `_sidecars/` sorts after the digits
            (target / "_delta_log" / name).write_bytes(path.read_bytes())


def _check_delta_features(table: Any) -> None:
    """Raise `ValueError` unless the table's Parquet files hold its rows under its column names."""
    features = table.protocol().reader_features or []
    if unknown_features := [name for name in features if not _READABLE_FEATURE_PATTERN.fullmatch(name)]:
        raise ValueError(f"it requires the reader features {unknown_features}")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise ValueError("it uses column mapping")
    if "deletionVectors" in features:
        with suppress(Exception):  # The copy of the log lacks any deletion vector that is stored in a file.
            if not any(batch.num_rows for batch in table.deletion_vectors()):
                return
        raise ValueError("it has deletion vectors")


def read_delta_snapshot(root: StoragePath, entries: Iterable[FileEntry]) -> tuple[list[FileEntry], DefaultValues]:
    """The current files in order of writing, and their partition values. `entries` lists `root` recursively."""
    dataframe_call = f'spark.read.format("delta").load("{root}")'
    if not find_spec("deltalake"):
        raise SparkvecError(f"{root} is a Delta table. Install sparkvec[delta], or in Python, pass {dataframe_call}.")
    infos = dict(entries)
    try:
        with tempfile.TemporaryDirectory() as directory:
            _copy_delta_log(root, infos, StoragePath.from_uri(directory))
            table = deltalake.DeltaTable(directory)
            _check_delta_features(table)
            actions = pa.table(table.get_add_actions())
            # A file lacks the columns that were added after it was written.
            null_values = {field.name: pa.scalar(None, field.type) for field in pa.schema(table.schema().to_arrow())}
    except (ValueError, deltalake.exceptions.DeltaError) as error:
        raise SparkvecError(
            f"Cannot read the files of the Delta table {root}: {error}. In Python, pass "
            f'deltalake.DeltaTable("{root}").scan() or {dataframe_call}.'
        ) from None
    if not len(actions):
        raise SparkvecError(f"The corpus is empty: the current snapshot of the Delta table {root} has 0 rows.")
    default_values: DefaultValues = {}
    for index in pc.sort_indices(actions, [("modification_time", "ascending"), ("path", "ascending")]).to_pylist():
        name = unquote(actions["path"][index].as_py())
        if root / name not in infos:
            raise SparkvecError(
                f"The Delta table {root} lacks its file {name}. Restore the file, or for a shallow clone, in Python, "
                f"pass {dataframe_call}."
            )
        partition_values = dict(actions["partition"][index]) if "partition" in actions.column_names else {}
        default_values[root / name] = ChainMap(partition_values, null_values)
    return [(file, infos[file]) for file in default_values], default_values
