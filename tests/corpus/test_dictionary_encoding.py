import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus import dictionary_encoding


@given(st.lists(st.integers(-99, 99), min_size=1) | st.lists(st.text("abő", max_size=9), min_size=1), st.integers(0, 9))
def test_encode_tokens_numbers_words_by_first_occurrence(monkeypatch, values, repeat_count):
    monkeypatch.setattr(dictionary_encoding, "MIN_KERNEL_INPUT_BYTES", 0)
    tokens = values + values[:repeat_count]
    words, ids = dictionary_encoding.encode_tokens(pa.array(tokens))
    expected_words = list(dict.fromkeys(tokens))
    assert (words.to_pylist(), ids.tolist()) == (expected_words, list(map(expected_words.index, tokens)))
    assert ids.dtype == "int32"
