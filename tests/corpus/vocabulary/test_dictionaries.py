import tempfile
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.backends import shuffle
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.corpus.counting_tasks import write_counts
from sparkvec.corpus.vocabulary import dictionaries, dictionary_tasks
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.storage.paths import StoragePath


@pytest.mark.parametrize(
    ("words", "word_type"),
    [
        (st.text("aő", min_size=1, max_size=2) | st.text("ab", min_size=7), pa.large_string()),
        (st.integers(-9, 9), pa.int64()),
    ],
)
@pytest.mark.parametrize("max_driver_bytes", [0, 10**9])
@given(data=st.data(), min_count=st.integers(1, 9), max_size=st.none() | st.integers(1, 9))
def test_sum_counts_matches_counter(
    tmp_path, monkeypatch, words, word_type, max_driver_bytes, data, min_count, max_size
):
    monkeypatch.setattr(dictionaries, "MAX_DRIVER_AGGREGATION_BYTES", max_driver_bytes)
    monkeypatch.setattr(dictionaries, "BUCKET_BYTES", 1000)
    monkeypatch.setattr(dictionary_tasks, "BUFFER_ROW_COUNT", 1)
    monkeypatch.setattr(shuffle, "MAP_INPUT_BYTES", 1500)
    counts = st.integers(1, 5) | st.just(2**31 - 1)
    counters = data.draw(st.lists(st.dictionaries(words, counts), min_size=1, max_size=8))
    directory = StoragePath.from_uri(tempfile.mkdtemp(dir=tmp_path))
    files = [write_counts(directory, pa.array(list(c), word_type), pa.array(c.values(), pa.int64())) for c in counters]
    totals = sorted(sum(map(Counter, counters), Counter()).items(), key=lambda entry: (-entry[1], entry[0]))
    actual = Dictionaries(files, InProcessBackend()).sum_counts(min_count, max_size)
    expected = [entry for entry in totals if entry[1] >= min_count][:max_size]
    assert list(zip(*actual.to_pydict().values(), strict=True)) == expected
