"""Sequential access to a vector file or a data set, which may be compressed or a pipe."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from sparkvec.corpus.readers.decompression import DECOMPRESSORS, Decompressors, decompress_stream, is_archive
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
COMPRESSION_SUFFIXES = (*DECOMPRESSORS, ".lz4")


def get_compression_suffix(path: StoragePath) -> str | None:
    return next((suffix for suffix in COMPRESSION_SUFFIXES if path.name.lower().endswith(suffix)), None)


@contextmanager
def open_decompressed_stream(path: StoragePath) -> Iterator[io.BufferedReader]:
    """Open `path`, decompressed according to its suffix. The first `peek` returns up to `PEEK_SIZE` bytes."""
    decompressors: Decompressors = {**DECOMPRESSORS, **_ARROW_DECOMPRESSORS}
    suffix = get_compression_suffix(path)
    try:
        # Arrow cannot open a pipe. The inner buffer of `open` fills the outer one however the writer splits data.
        with (
            open(path.path, "rb") if path.is_local else path.open_input_file() as file,
            decompress_stream(file, path, suffix, decompressors) as stream,
        ):
            buffered_stream = io.BufferedReader(stream, PEEK_SIZE)
            yield buffered_stream
            if is_archive(suffix) and suffix != ".zip" and not stream.closed:
                while stream.read(BYTES_PER_READ):  # A tar archive's second file is found after its first.
                    pass
    except OSError as error:
        raise SparkvecError(f"Cannot read {path}: {error.strerror or error}") from None
