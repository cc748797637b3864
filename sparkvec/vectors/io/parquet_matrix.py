"""Random access to the `vector` column of a run's Parquet parts.

`write_columns` stores that column as one uncompressed page for each row group. The page ends with the row group's
values in row-major order, so any rows can be copied from the file without decoding, at offsets that follow from the
footer. Runs that were written with several pages to a row group are decoded by Arrow, a row group at a time.

Arrow's metadata has no page count. A single page without nulls is recognized by the bytes before its values: its
definition levels, which are one run of the footer's value count.
"""

from functools import lru_cache
from threading import Lock
from typing import NamedTuple, override

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float32Array
from sparkvec.search.lazy_matrix import LazyMatrix, RowSelection
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.file_snapshot import FileSnapshot
from sparkvec.vectors.io.parquet_columns import convert_vectors, translate_parquet_errors, validate_schema

_decoder_lock = Lock()


class _RowGroup(NamedTuple):
    file: StoragePath
    number: int  # within the file
    row_count: int
    value_count: int
    level_run: bytes  # the bytes that precede the values if these are in one page
    level_offset: int | None  # of `level_run` in the file; None unless the values are uncompressed, plain float32


def _encode_level_run(value_count: int, level: int) -> bytes:
    """Parquet's run-length encoding of `value_count` equal levels: 2 × `value_count` as a varint, then `level`."""
    header = 2 * value_count
    varint = bytearray(0x80 | header >> shift & 0x7F for shift in range(0, header.bit_length() or 1, 7))
    varint[-1] &= 0x7F  # The high bit of a byte means that another follows.
    return bytes([*varint, level])


def _list_row_groups(path: StoragePath, key_column: str) -> list[_RowGroup]:
    with translate_parquet_errors(path), path.open_input_file() as file:
        reader = pq.ParquetFile(file)
        validate_schema(path, reader.schema_arrow, key_column)
        column_index = next(index for index, column in enumerate(reader.schema) if column.path.startswith("vector."))
        row_groups = []
        for number in range(reader.num_row_groups):
            metadata = reader.metadata.row_group(number)
            chunk = metadata.column(column_index)
            encoding = (chunk.physical_type, chunk.compression, set(chunk.encodings))
            is_plain = encoding == ("FLOAT", "UNCOMPRESSED", {"PLAIN", "RLE"}) and not chunk.has_dictionary_page
            level_run = _encode_level_run(chunk.num_values, reader.schema.column(column_index).max_definition_level)
            prefix_size = chunk.total_compressed_size - 4 * chunk.num_values - len(level_run)
            level_offset = chunk.data_page_offset + prefix_size if is_plain and prefix_size > 0 else None
            row_groups.append(_RowGroup(path, number, metadata.num_rows, chunk.num_values, level_run, level_offset))
    return [row_group for row_group in row_groups if row_group.row_count]


@lru_cache(maxsize=2)  # Consecutive chunks of the input and of the output vectors mostly share their row groups.
def _decode_row_group(snapshot: FileSnapshot, row_group: _RowGroup, key_column: str, dim: int) -> Float32Array:
    with row_group.file.open_input_file() as file:
        table = pq.ParquetFile(file).read_row_group(row_group.number, [key_column, "vector"])
    table.validate(full=True)
    return convert_vectors(row_group.file, table[key_column].combine_chunks(), table["vector"].combine_chunks(), dim)


class ParquetMatrix(LazyMatrix):
    """The first `top` rows of the files of `snapshot`. A pickle holds only their paths, versions and layout."""

    def __init__(self, snapshot: FileSnapshot, key_column: str, top: int | None = None) -> None:
        self._snapshot = snapshot
        self._key_column = key_column
        self._row_groups: list[_RowGroup] = []
        row_count = 0
        for file in snapshot.files:
            if top is None or row_count < top:
                with snapshot.check_unchanged(file):
                    row_groups = _list_row_groups(file, key_column)
                self._row_groups += row_groups
                row_count += sum(row_group.row_count for row_group in row_groups)
        self._first_rows = np.cumsum([0, *(row_group.row_count for row_group in self._row_groups)])
        dim = self._row_groups[0].value_count // self._row_groups[0].row_count if row_count else 0
        for row_group in self._row_groups:
            if row_group.value_count != row_group.row_count * dim:
                raise SparkvecError(f"{row_group.file} is corrupt: not all of its vectors have {dim} values.")
        self.shape = (row_count if top is None else min(row_count, top), dim)

    @override
    def __getitem__(self, rows: RowSelection) -> Float32Array:
        if isinstance(rows, slice):
            return self._read_ascending_rows(np.arange(*rows.indices(len(self))))
        unique_rows, inverse = np.unique(rows, return_inverse=True)
        if len(rows) and not 0 <= unique_rows[0] <= unique_rows[-1] < len(self):
            raise IndexError(f"rows {unique_rows[0]} to {unique_rows[-1]} are not all within 0 to {len(self) - 1}")
        return self._read_ascending_rows(unique_rows)[inverse]

    def _read_ascending_rows(self, rows: NDArray[np.integer]) -> Float32Array:
        matrix = np.empty((len(rows), self.shape[1]), np.float32)
        bounds = np.searchsorted(rows, self._first_rows)
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            row_group = self._row_groups[index]
            selection = slice(bounds[index], bounds[index + 1])
            with self._snapshot.check_unchanged(row_group.file), translate_parquet_errors(row_group.file):
                self._copy_rows(row_group, rows[selection] - self._first_rows[index], matrix[selection])
        return matrix

    def _copy_rows(self, row_group: _RowGroup, rows: NDArray[np.integer], target: Float32Array) -> None:
        path = row_group.file
        level_run = row_group.level_run
        # A mapping reads only the pages of `rows`. It is closed after each row group, so they do not stay resident.
        with pa.memory_map(path.path) if path.is_local else path.open_input_file() as file:
            if row_group.level_offset and file.read_at(len(level_run), row_group.level_offset) == level_run:
                first_row = int(rows[0])
                row_size = 4 * self.shape[1]
                file.seek(row_group.level_offset + len(level_run) + first_row * row_size)
                # The values are copied as bytes, since they are not aligned in the file.
                data = np.frombuffer(file.read_buffer((int(rows[-1]) + 1 - first_row) * row_size), np.uint8)
                data.reshape(-1, row_size).take(rows - first_row, axis=0, out=target.view(np.uint8), mode="clip")
                return
        with _decoder_lock:
            target[:] = _decode_row_group(self._snapshot, row_group, self._key_column, self.shape[1])[rows]

    def read_column(self, name: str) -> list[pa.Array]:
        """The chunks of another column of the same rows. They are nulls where a file has no such column."""
        chunks: list[pa.Array] = []
        remaining_count = len(self)
        for path in dict.fromkeys(row_group.file for row_group in self._row_groups):
            with self._snapshot.check_unchanged(path), translate_parquet_errors(path), path.open_input_file() as file:
                reader = pq.ParquetFile(file, pre_buffer=False)
                for number in range(reader.num_row_groups):
                    if remaining_count:
                        table = reader.read_row_group(number, [name], use_threads=False)[:remaining_count]
                        table.validate(full=True)
                        chunks += table[name].chunks if table.num_columns else [pa.nulls(len(table))]
                        remaining_count -= len(table)
        return chunks
