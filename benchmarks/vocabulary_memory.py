"""The driver's peak bytes for each word of a synthetic vocabulary, in each step that holds all the words.

    python benchmarks/vocabulary_memory.py [WORDS]

`check_vocabulary_size` relies on the result. This needs Linux, to reset the high-water mark between the steps.
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends.machine import release_memory
from sparkvec.corpus.vocabulary.dictionary_tasks import select_top_words
from sparkvec.corpus.vocabulary.file import write_vocabulary
from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.storage.paths import StoragePath

WORD_LENGTH = 16


def read_peak_rss_bytes() -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@contextmanager
def measure_step(name: str, word_count: int) -> Iterator[None]:
    release_memory()
    Path("/proc/self/clear_refs").write_text("5")
    start_bytes = read_peak_rss_bytes()
    yield
    print(f"{name}: {(read_peak_rss_bytes() - start_bytes) / word_count:.0f} bytes a word", flush=True)


def main() -> None:
    word_count = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    counts = word_count // np.arange(1, word_count + 1)
    ids = pa.array(np.random.default_rng(0).permutation(word_count))
    texts = pc.utf8_lpad(ids.cast(pa.large_string()), WORD_LENGTH, "w")
    for name, words in (("integer ids", ids), (f"words of {WORD_LENGTH} bytes", texts)):
        buckets = pa.table({"word": words, "count": counts})
        with tempfile.TemporaryDirectory() as directory, measure_step(f"Sorting {name}", word_count):
            # As in `Dictionaries.sum_counts`, whose copy of the buckets is freed before the sort.
            totals = pa.concat_tables([buckets[:1], buckets[1:]]).combine_chunks()
            write_vocabulary(StoragePath.from_uri(directory), select_top_words(totals, None))
        del totals
    settings = resolve_settings({})
    build_sampling_tables(counts[:100], settings)  # loads the kernels
    with measure_step("Sampling tables, with the counts", word_count):
        build_sampling_tables(counts.copy(), settings)


if __name__ == "__main__":
    main()
