import tempfile
from decimal import Decimal
from itertools import chain, groupby
from operator import itemgetter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkvec.backends import event_sort, shuffle
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.table_file import write_batches

INTEGERS, TEXTS = st.integers(-3, 3), st.text("aő", min_size=1, max_size=2)


def group_by_key(events):
    return [[(item, *times) for item, _, *times in group] for _, group in groupby(events, itemgetter(1))]


def list_sequences(batches):
    batches = list(batches)
    assert all(map(len, batches))
    events = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
    return group_by_key(events)


@pytest.mark.parametrize("max_in_memory_bytes", [0, 10**9])
@pytest.mark.parametrize(
    "columns",
    [
        (INTEGERS, INTEGERS, INTEGERS),
        (TEXTS, TEXTS.map(str.encode), st.sampled_from([-(2**63), -1, 2**62, 2**63 - 1])),
        (TEXTS, INTEGERS, st.sampled_from([-float("inf"), 0.25, 0.5, 1e300])),
        (INTEGERS, TEXTS.map(str.encode), INTEGERS.map(lambda number: Decimal(number) / 8)),
        (INTEGERS, st.just(0), st.integers(0, 1), st.sampled_from([0.5, 1.5])),
    ],
)
@settings(max_examples=12)
@given(data=st.data())
def test_sort_events_keeps_each_key_sorted_in_one_partition(tmp_path, monkeypatch, max_in_memory_bytes, columns, data):
    monkeypatch.setattr(event_sort, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    monkeypatch.setattr(event_sort, "EVENTS_PER_PARTITION", 5)
    monkeypatch.setattr(event_sort, "BUCKET_BYTES", data.draw(st.sampled_from([150, 2000])))
    monkeypatch.setattr(event_sort, "_SAMPLE_STEP", 3)
    monkeypatch.setattr(shuffle, "MAP_INPUT_BYTES", 2000)
    events = data.draw(st.lists(st.tuples(*columns), min_size=data.draw(st.sampled_from([30, 1])), max_size=60))
    table = pa.table(list(map(pa.array, zip(*events, strict=True))), ["item", "key", "time", "time_1"][: len(columns)])
    directory = StoragePath.from_uri(tempfile.mkdtemp(dir=tmp_path))
    files = [write_batches(directory, table.schema, [batch]) for batch in table.to_batches(7)]
    expected = group_by_key(sorted(events, key=itemgetter(slice(1, None))))  # `sorted` is stable
    assert sorted(chain(*InProcessBackend().sort_events(files, list_sequences))) == sorted(expected)
