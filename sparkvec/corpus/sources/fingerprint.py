"""Identifying a corpus's files without reading all of a large one."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from pyarrow.fs import FileInfo

from sparkvec.storage.paths import StoragePath

# The samples are evenly spaced over the concatenated files, and cover a local corpus of up to 64 MiB completely.
SAMPLE_BYTES = 1 << 18
LOCAL_SAMPLE_COUNT = 256
REMOTE_SAMPLE_COUNT = 8


def hash_value(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _list_samples(sizes: Sequence[int], is_local: bool) -> list[tuple[int, int]]:
    """The file index and the offset of each sample."""
    sample_count = LOCAL_SAMPLE_COUNT if is_local else REMOTE_SAMPLE_COUNT
    total_bytes = sum(sizes)
    if not total_bytes or (is_local and total_bytes <= sample_count * SAMPLE_BYTES):
        return [(index, offset) for index, size in enumerate(sizes) for offset in range(0, size, SAMPLE_BYTES)]
    starts = np.cumsum([0, *sizes])
    offsets = np.arange(sample_count) * (total_bytes // sample_count)
    indices = starts.searchsorted(offsets, "right") - 1
    return list(zip(indices.tolist(), (offsets - starts[indices]).tolist(), strict=True))


def compute_fingerprint(
    files: Sequence[tuple[StoragePath, FileInfo]], content_digests: Mapping[StoragePath, str] = frozendict()
) -> str:
    """A digest of each file's location, size and modification time, and of samples of the content.

    A file in `content_digests` is identified by that alone. Remote files cost a fixed number of reads in all.
    """
    identities = [content_digests.get(path) or (str(path), info.size, info.mtime_ns) for path, info in files]
    files = [(path, info) for path, info in files if path not in content_digests]
    checksum = 0
    samples = _list_samples([info.size for _, info in files], all(path.is_local for path, _ in files))
    for index, file_samples in groupby(samples, itemgetter(0)):
        with files[index][0].open_input_file() as file:
            for _, offset in file_samples:
                checksum = zlib.crc32(file.read_at(min(SAMPLE_BYTES, files[index][1].size - offset), offset), checksum)
    return hash_value((identities, checksum))
