"""fastText's .bin: a signature, the training arguments, the dictionary, the input matrix and the output matrix.

The input matrix has a row for each word, then one for each n-gram bucket. A word's vector is the mean of its own
row and the rows of its n-grams. Files older than version 11 have no signature and no quantization fields.
"""

import io
import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.lazy_matrix import RowSource, partition_rows
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.formats.keys import KeyDecoder, KeyEncoding, create_row_error, to_binary_array
from sparkvec.vectors.io.formats.streams import BYTES_PER_READ, MAX_DIM, MAX_KEY_SIZE
from sparkvec.vectors.model import Vectors
from sparkvec.vectors.row_store import freeze_array
from sparkvec.vectors.subwords import SubwordTable

MAGIC = struct.pack("<i", 793712314)
VERSION = 12
MAX_NGRAM_LENGTH = 255
VALUES_PER_CHUNK = 1 << 18

_ARGUMENTS = struct.Struct("<12id")
_ENTRY_PATTERN = re.compile(rb"([^\0]{0,%d}+)\0(.{8})[\0\1]" % MAX_KEY_SIZE, re.DOTALL)  # key, count, word or label
_SKIPGRAM = 2
_SUPERVISED = 3
_NEGATIVE_SAMPLING = 2


class _Arguments(NamedTuple):
    dim: int
    window: int = 5
    epoch_count: int = 5
    min_count: int = 1
    negative_count: int = 5
    word_ngram_length: int = 1
    loss: int = _NEGATIVE_SAMPLING
    model: int = _SKIPGRAM
    bucket_count: int = 0
    min_ngram: int = 0
    max_ngram: int = 0
    rate_update_interval: int = 100
    sample: float = 1e-4

    @property
    def is_valid(self) -> bool:
        return (
            0 < self.dim <= MAX_DIM
            and self.loss in (1, 2, 3, 4)  # hierarchical softmax, negative sampling, softmax, one-versus-all
            and self.model in (1, 2, 3)  # CBOW, Skip-gram, supervised
            and min(self.bucket_count, self.min_ngram, self.max_ngram) >= 0
            and self.max_ngram <= MAX_NGRAM_LENGTH
        )


def is_fasttext(sample: bytes) -> bool:
    """Whether a file that starts with `sample` is a fastText model."""
    return sample.startswith(MAGIC) or (
        len(sample) >= _ARGUMENTS.size and _Arguments(*_ARGUMENTS.unpack_from(sample)).is_valid
    )


class _ModelReader:
    """Reads sequentially. Buffers grow with the bytes read, so no size in a header causes an allocation."""

    def __init__(self, path: StoragePath, stream: io.BufferedReader) -> None:
        self.path = path
        self.stream = stream
        self._unread = io.BytesIO()  # the bytes that `read_dictionary` read beyond its last entry

    def create_error(self, problem: str) -> SparkvecError:
        return SparkvecError(f"{self.path} is a truncated or corrupt fastText model: {problem}.")

    def read_bytes(self, size: int, section: str) -> bytes:
        data = self._unread.read(size)
        data += self.stream.read(size - len(data))
        if len(data) < size:
            raise self.create_error(f"it ends inside the {section}")
        return data

    def read_fields(self, layout: str, section: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.read_bytes(struct.calcsize(layout), section))

    def read_dictionary(self, entry_count: int, kept_count: int) -> tuple[list[bytes], bytearray]:
        """Read `entry_count` entries. Returns the keys and the int64 counts of the first `kept_count`."""
        keys = []
        counts = bytearray()
        data = b""
        offset = 0
        for row in range(entry_count):
            if not (entry := _ENTRY_PATTERN.match(data, offset)):
                data = data[offset:] + self.stream.read(BYTES_PER_READ)
                if not (entry := _ENTRY_PATTERN.match(data)):
                    raise self.create_error(f"dictionary entry {row + 1:,} of {entry_count:,} is missing or invalid")
            offset = entry.end()
            if row < kept_count:
                keys.append(entry[1])
                counts += entry[2]
        self._unread = io.BytesIO(data[offset:])
        return keys, counts

    def iter_row_chunks(self, row_count: int, dim: int, section: str) -> Iterator[tuple[int, Float32Array]]:
        """Yield the index of each chunk's first row, and the chunk."""
        step = max(1, VALUES_PER_CHUNK // dim)
        for start in range(0, row_count, step):
            data = self.read_bytes(4 * dim * min(step, row_count - start), section)
            yield start, np.frombuffer(data, "<f4").reshape(-1, dim)

    def skip_rows(self, row_count: int, dim: int, section: str) -> None:
        for _ in self.iter_row_chunks(row_count, dim, section):
            pass

    def read_subword_table(self, arguments: _Arguments) -> SubwordTable:
        """Read the bucket rows. Rows of zeros, of which sparkvec's own exports mostly consist, take no memory."""
        buckets = bytearray()
        values = bytearray()
        for start, chunk in self.iter_row_chunks(arguments.bucket_count, arguments.dim, "input matrix"):
            if not np.isfinite(chunk).all():
                bucket = start + np.isfinite(chunk).all(axis=1).argmin()
                raise self.create_error(f"bucket {bucket:,} contains NaN or infinity")
            rows = np.flatnonzero(chunk.any(axis=1))
            buckets += (start + rows).astype(np.int32).tobytes()
            values += chunk.data if len(rows) == len(chunk) else chunk[rows].tobytes()
        matrix = np.frombuffer(values, "<f4").reshape(-1, arguments.dim)
        bucket_array = np.frombuffer(buckets, np.int32)
        return SubwordTable(bucket_array, matrix, arguments.min_ngram, arguments.max_ngram, arguments.bucket_count)


def _create_quantized_error(path: StoragePath) -> SparkvecError:
    return SparkvecError(
        f"{path} is a quantized fastText model (.ftz), which sparkvec does not read. Use the .bin or .vec that it "
        "was made from, or convert it: fasttext print-word-vectors MODEL.ftz < words.txt > vectors.txt"
    )


def read_fasttext(path: StoragePath, stream: io.BufferedReader, top: int | None, encoding: KeyEncoding) -> Vectors:
    """Read the first `top` words and the subword table. Labels and the output matrix are not kept."""
    reader = _ModelReader(path, stream)
    version = reader.read_fields("<2i", "header")[1] if stream.peek().startswith(MAGIC) else None
    if version not in (None, 11, VERSION):
        raise SparkvecError(f"{path} is a fastText model of version {version}; sparkvec reads versions up to 12.")
    arguments = _Arguments(*_ARGUMENTS.unpack(reader.read_bytes(_ARGUMENTS.size, "header")))
    if not arguments.is_valid:
        raise reader.create_error(f"its arguments are out of range: {arguments._asdict()}")
    entry_count, word_count, label_count, _ = reader.read_fields("<3iq", "header")
    if word_count < 1 or label_count < 0 or entry_count != word_count + label_count:
        raise reader.create_error(f"{entry_count:,} entries are not {word_count:,} words and {label_count:,} labels")
    if version and reader.read_fields("<q", "header")[0] > 0:  # the size of the index of pruned buckets
        raise _create_quantized_error(path)

    dim = arguments.dim
    kept_count = min(word_count, top or word_count)
    keys, counts = reader.read_dictionary(entry_count, kept_count)
    if version and reader.read_fields("<?", "input matrix")[0]:  # the quantization flag
        raise _create_quantized_error(path)
    expected_shape = (word_count + arguments.bucket_count, dim)
    if (shape := reader.read_fields("<2q", "input matrix")) != expected_shape:
        raise reader.create_error(f"the input matrix has the shape {shape}; expected {expected_shape}")
    decoder = KeyDecoder(path, encoding)
    decoder.extend(keys)
    values = bytearray()
    for _, chunk in reader.iter_row_chunks(kept_count, dim, "input matrix"):
        values += chunk.data
    matrix = np.frombuffer(values, "<f4").reshape(kept_count, dim)
    reader.skip_rows(word_count - kept_count, dim, "input matrix")

    # Supervised models use their buckets for word n-grams, and had no character n-grams before version 12.
    table = None
    settings = {"dim": dim}
    if arguments.bucket_count and arguments.max_ngram and (arguments.model != _SUPERVISED or version == VERSION):
        table = reader.read_subword_table(arguments)
        settings |= {"subwords": True, "min_ngram": table.min_ngram, "max_ngram": table.max_ngram}
        settings["buckets"] = table.bucket_count
        with np.errstate(over="ignore", invalid="ignore"):  # The caller rejects values that are not finite.
            for rows, sums, ngram_counts in table.iter_ngram_sums(to_binary_array(keys), skip_eos=bool(version)):
                matrix[rows] = (matrix[rows] + sums) / (ngram_counts[:, None] + 1).astype(np.float32)
    else:
        reader.skip_rows(arguments.bucket_count, dim, "input matrix")
    if top is None:  # Reading to the end detects truncation, and verifies the checksum of a compressed file.
        row_count, column_count = reader.read_fields("<x2q" if version else "<2q", "output matrix")
        if row_count < 0 or column_count not in (0, dim):
            raise reader.create_error(f"the output matrix has the shape {row_count, column_count}")
        reader.skip_rows(row_count if column_count else 0, dim, "output matrix")
        stream.peek()
    count_array = np.frombuffer(counts, "<i8")
    if count_array.min() < 0:
        raise create_row_error(path, int(count_array.argmin()), "the count is negative, so the file is corrupt.")
    return Vectors(decoder.words, freeze_array(matrix), count_array, settings, table)


def _encode_word_rows(keys: pa.Array, matrix_source: RowSource, chunk: slice, table: SubwordTable | None) -> bytes:
    """Own rows for which fastText's mean is the vector: (n + 1) × vector − the sum of the word's n n-gram rows."""
    matrix = matrix_source[chunk]
    own_rows = matrix.astype("<f4")
    if table:
        for rows, sums, ngram_counts in table.iter_ngram_sums(keys[chunk]):
            own_rows[rows] = (ngram_counts[:, None] + 1) * matrix[rows] - sums
    return own_rows.tobytes()


def _encode_bucket_rows(table: SubwordTable, start: int, stop: int) -> bytes:
    chunk = np.zeros((stop - start, table.row_source.shape[1]), "<f4")
    rows = slice(*np.searchsorted(table.buckets, np.array([start, stop], table.buckets.dtype)))
    chunk[table.buckets[rows] - start] = table.row_source[rows]
    return chunk.tobytes()


def _encode_entries(keys: pa.Array, counts: Int64Array) -> bytes:
    entries = zip(keys.to_pylist(), counts.tolist(), strict=True)
    return b"".join([b"%b\0%b\0" % (word.encode(), count.to_bytes(8, "little")) for word, count in entries])


def iter_fasttext_encoders(vectors: Vectors, keys: pa.Array) -> Iterator[Callable[[], bytes]]:
    """Yield a function for each consecutive chunk of a version 12 file. Its output matrix is zeros."""
    table = vectors.subwords
    word_count = len(vectors)
    dim = vectors.dim
    arguments = _Arguments(dim)
    if table:
        arguments = _Arguments(
            dim, bucket_count=table.bucket_count, min_ngram=table.min_ngram, max_ngram=table.max_ngram
        )
    # fastText builds its sampling table from the counts on loading, so they must be positive.
    counts = np.arange(word_count, 0, -1) if vectors.counts is None else np.maximum(vectors.counts, 1)
    chunks = partition_rows(vectors.row_source, VALUES_PER_CHUNK)
    token_count = sum(sum(counts[rows].tolist()) for rows in chunks)
    dictionary_header = struct.pack("<3i2q", word_count, word_count, 0, min(token_count, 2**63 - 1), -1)
    yield lambda: MAGIC + struct.pack("<i", VERSION) + _ARGUMENTS.pack(*arguments) + dictionary_header
    yield from (partial(_encode_entries, keys[rows], counts[rows]) for rows in chunks)
    yield partial(struct.pack, "<x2q", word_count + arguments.bucket_count, dim)
    yield from (partial(_encode_word_rows, keys, vectors.row_source, rows, table) for rows in chunks)
    if table:
        step = max(1, VALUES_PER_CHUNK // dim)
        for start in range(0, table.bucket_count, step):
            yield partial(_encode_bucket_rows, table, start, min(start + step, table.bucket_count))
    yield partial(struct.pack, "<x2q", word_count, dim)
    yield from (partial(bytes, 4 * dim * len(keys[rows])) for rows in chunks)
