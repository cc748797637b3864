"""Sequential access to a vector file, which may be compressed or a pipe."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any
lazy import zipfile

import pyarrow as pa

from sparkvec.corpus.readers.decompression import DECOMPRESSION_ERRORS, DECOMPRESSORS, is_storage_failure
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

PEEK_SIZE = 1 << 16
BYTES_PER_READ = 1 << 20
MAX_KEY_SIZE = 1 << 16  # bytes, in the binary formats
MAX_DIM = 1 << 22

_ARROW_CODECS = frozendict({".gz": "gzip", ".lz4": "lz4"})  # Arrow inflates faster than `gzip`
COMPRESSION_SUFFIXES = (*(DECOMPRESSORS | _ARROW_CODECS), ".zip")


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
    suffix = get_compression_suffix(path)
    try:
        with ExitStack() as stack:
            # Arrow cannot open a pipe. The inner buffer of `open` fills the outer one however the writer splits data.
            file: Any = stack.enter_context(open(path.path, "rb")) if path.is_local else None
            file = file or stack.enter_context(path.open_input_file())
            if suffix in _ARROW_CODECS:
                file = stack.enter_context(pa.CompressedInputStream(file, _ARROW_CODECS[suffix]))
            elif suffix in DECOMPRESSORS:
                file = stack.enter_context(DECOMPRESSORS[suffix](file))
            elif suffix == ".zip":
                file = stack.enter_context(_open_zip_member(path, file))
            yield io.BufferedReader(file, PEEK_SIZE)
    except (*DECOMPRESSION_ERRORS, zipfile.BadZipFile) as error:
        if suffix and not is_storage_failure(error):
            raise SparkvecError(f"{path} is truncated, corrupt or not a {suffix} file: {error}") from None
        raise SparkvecError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
