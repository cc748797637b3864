"""Random access to the `vector` column of a run's Parquet parts.

`write_columns` stores that column as one uncompressed page for each row group. The page ends with the row group's
values in row-major order, so any rows can be copied from the file without decoding. Runs that were written with
several pages to a row group are decoded by Arrow, a row group at a time.
"""

import re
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

# A data page's header in Thrift's compact protocol, version 1 or 2: the type, two sizes, then the count of values.
_VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
_PAGE_HEADER_PATTERN = re.compile(rb"\x15[\x00\x06]\x15%b\x15%b[\x2c\x5c]\x15(%b)" % (_VARINT, _VARINT, _VARINT))
_PAGE_HEADER_PREFIX_SIZE = 24

_decoder_lock = Lock()


class _RowGroup(NamedTuple):
    file: StoragePath
    number: int  # within the file
    row_count: int
    value_count: int
    plain_byte_range: tuple[int, int] | None  # of the column chunk, if it is uncompressed float32 with no dictionary


def _list_row_groups(path: StoragePath, key_column: str) -> list[_RowGroup]:
    with translate_parquet_errors(path), path.open_input_file() as file:
        reader = pq.ParquetFile(file)
        validate_schema(path, reader.schema_arrow, key_column)
        row_groups = []
        for number in range(reader.num_row_groups):
            metadata = reader.metadata.row_group(number)
            chunks = map(metadata.column, range(metadata.num_columns))
            chunk = next(chunk for chunk in chunks if chunk.path_in_schema.startswith("vector."))
            encoding = (chunk.physical_type, chunk.compression, set(chunk.encodings))
            is_plain = encoding == ("FLOAT", "UNCOMPRESSED", {"PLAIN", "RLE"}) and not chunk.has_dictionary_page
            byte_range = (chunk.data_page_offset, chunk.data_page_offset + chunk.total_compressed_size)
            row_groups.append(
                _RowGroup(path, number, metadata.num_rows, chunk.num_values, byte_range if is_plain else None)
            )
    return [row_group for row_group in row_groups if row_group.row_count]


def _read_page_value_count(file: pa.NativeFile, offset: int) -> int | None:
    if not (header := _PAGE_HEADER_PATTERN.match(file.read_at(_PAGE_HEADER_PREFIX_SIZE, offset))):
        return None
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(header[1])) >> 1  # zigzag encoding


@lru_cache(maxsize=2)  # consecutive blocks of the input and of the output vectors mostly share their row groups
def _decode_row_group(snapshot: FileSnapshot, row_group: _RowGroup, key_column: str, dim: int) -> Float32Array:
    with row_group.file.open_input_file() as file:
        table = pq.ParquetFile(file).read_row_group(row_group.number, [key_column, "vector"])
    table.validate(full=True)
    return convert_vectors(row_group.file, table[key_column].combine_chunks(), table["vector"].combine_chunks(), dim)


class ParquetMatrix(LazyMatrix):
    """The first `top` rows of the files of `snapshot`. A pickle holds only their paths, versions and layout."""

    def __init__(self, snapshot: FileSnapshot, key_column: str, top: int | None = None) -> None:
        self._snapshot, self._key_column = snapshot, key_column
        self._row_groups: list[_RowGroup] = []
        row_count = 0
        for file in snapshot.files:
            if top is None or row_count < top:
                with snapshot.check_unchanged(file):
                    self._row_groups += (row_groups := _list_row_groups(file, key_column))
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
            row_group, selection = self._row_groups[index], slice(bounds[index], bounds[index + 1])
            with self._snapshot.check_unchanged(row_group.file), translate_parquet_errors(row_group.file):
                self._copy_rows(row_group, rows[selection] - self._first_rows[index], matrix[selection])
        return matrix

    def _copy_rows(self, row_group: _RowGroup, rows: NDArray[np.integer], target: Float32Array) -> None:
        path, byte_range, dim = row_group.file, row_group.plain_byte_range, self.shape[1]
        # A mapping reads only the pages of `rows`. It is closed after each row group, so they do not stay resident.
        with pa.memory_map(path.path) if path.is_local else path.open_input_file() as file:
            if byte_range and _read_page_value_count(file, byte_range[0]) == row_group.value_count:
                first_row, row_size = int(rows[0]), 4 * dim
                file.seek(byte_range[1] - (row_group.row_count - first_row) * row_size)
                # As bytes, since the values are not aligned in the file.
                data = np.frombuffer(file.read_buffer((int(rows[-1]) + 1 - first_row) * row_size), np.uint8)
                data.reshape(-1, row_size).take(rows - first_row, axis=0, out=target.view(np.uint8), mode="clip")
                return
        with _decoder_lock:
            target[:] = _decode_row_group(self._snapshot, row_group, self._key_column, dim)[rows]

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
