import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.vectors import key_lookup
from sparkvec.vectors.key_lookup import KeyLookup

WORDS, ITEM_IDS = st.text("a1č-", max_size=2), st.integers(-2, 12)


@pytest.mark.parametrize(("scan_count", "dictionary_size"), [(99, 99), (0, 99), (0, -1)], ids=["scan", "dict", "index"])
@given(
    keys=st.lists(WORDS) | st.lists(ITEM_IDS), queries=st.lists(WORDS | ITEM_IDS | st.sampled_from([2**70, "\udcff"]))
)
def test_find_rows_matches_list_index(monkeypatch, scan_count, dictionary_size, keys, queries):
    monkeypatch.setattr(key_lookup, "MAX_SCANNED_QUERIES", scan_count)
    monkeypatch.setattr(key_lookup, "MAX_DICTIONARY_KEYS", dictionary_size)
    key_type = pa.int32() if keys and isinstance(keys[0], int) else pa.string()
    lookup, strings = KeyLookup(pa.array([None, *keys], key_type)[1:]), [*map(str, keys)]
    expected = [strings.index(str(query)) if str(query) in strings else -1 for query in queries]
    assert lookup.find_rows(queries).tolist() == expected
    assert [*map(lookup.find_row, queries)] == [None if row < 0 else row for row in expected]
