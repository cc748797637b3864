"""Sequential access to a vector file or a data set, which may be compressed or a pipe."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO
lazy import zipfile

import pyarrow as pa

from sparkvec.corpus.readers.decompression import DECOMPRESSORS, Decompressors, decompress_stream
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

PEEK_SIZE = 1 << 16
BYTES_PER_READ = 1 << 20
MAX_KEY_SIZE = 1 << 16  # bytes, in the binary formats
MAX_DIM = 1 << 22

_ARROW_DECOMPRESSORS = {
    ".gz": partial(pa.CompressedInputStream, compression="gzip"),  # Arrow inflates faster than `gzip`.
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
}
COMPRESSION_SUFFIXES = (*DECOMPRESSORS, ".lz4", ".zip")


def get_compression_suffix(path: StoragePath) -> str | None:
    return next((suffix for suffix in COMPRESSION_SUFFIXES if path.name.lower().endswith(suffix)), None)


def _open_zip_member(path: StoragePath, file: IO[bytes]) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise SparkvecError(f"{path} holds {len(names)} files, {names[:6]}. Extract one, and pass that file.")
        return archive.open(names[0])
    except (RuntimeError, ValueError, OverflowError) as error:  # encrypted, or an invalid name or offset
        raise SparkvecError(f"Cannot read the zip archive {path}: {error}") from None


@contextmanager
def open_decompressed_stream(path: StoragePath) -> Iterator[io.BufferedReader]:
    """Open `path`, decompressed according to its suffix. The first `peek` returns up to `PEEK_SIZE` bytes."""
    decompressors: Decompressors = {**DECOMPRESSORS, **_ARROW_DECOMPRESSORS, ".zip": partial(_open_zip_member, path)}
    try:
        # Arrow cannot open a pipe. The inner buffer of `open` fills the outer one however the writer splits data.
        with (
            open(path.path, "rb") if path.is_local else path.open_input_file() as file,
            decompress_stream(file, path, get_compression_suffix(path), decompressors) as stream,
        ):
            yield io.BufferedReader(stream, PEEK_SIZE)
    except OSError as error:
        raise SparkvecError(f"Cannot read {path}: {error.strerror or error}") from None
