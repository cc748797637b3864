import unicodedata
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus import dictionary_encoding
from sparkvec.corpus.tokenizer import Tokenizer


@pytest.fixture(autouse=True, params=[0, dictionary_encoding.MIN_KERNEL_INPUT_BYTES], ids=["kernel", "arrow"])
def set_kernel_threshold(request, monkeypatch):
    monkeypatch.setattr(dictionary_encoding, "MIN_KERNEL_INPUT_BYTES", request.param)


def tokenize_rows(rows, data_type=None, **settings):
    words, ids, offsets = Tokenizer(**settings)(pa.array(rows, data_type))
    assert len(set(words.to_pylist())) == len(words)
    return [words.take(ids[start:stop]).to_pylist() for start, stop in pairwise(offsets)]


@given(st.lists(st.none() | st.text("aB, \t\u00a0\u3000ő", max_size=12), max_size=8), st.booleans())
def test_tokenizer_matches_str_split(rows, lowercase):
    expected = [((row or "").lower() if lowercase else row or "").split() for row in rows]
    assert tokenize_rows(rows, pa.string(), lowercase=lowercase) == expected


@given(st.lists(st.text("aB'\x1c, \t\u00a0\u0301ő", max_size=40), max_size=8), st.sampled_from(["whitespace", "words"]))
def test_tokenizer_gives_equal_ids_with_kernel_and_arrow(monkeypatch, rows, name):
    results = []
    for threshold in (0, 1 << 30):
        monkeypatch.setattr(dictionary_encoding, "MIN_KERNEL_INPUT_BYTES", threshold)
        words, ids, offsets = Tokenizer(name, lowercase=True)(pa.array(["x y", *rows], pa.large_string())[1:])
        results.append((words, ids.tolist(), offsets.tolist()))
    assert results[0] == results[1]


@given(st.lists(st.none() | st.lists(st.none() | st.integers(-(2**63), 2**63 - 1), max_size=5), max_size=8))
def test_tokenizer_keeps_array_items_and_skips_nulls(rows):
    assert tokenize_rows(rows, pa.list_(pa.int64())) == [
        [item for item in row or [] if item is not None] for row in rows
    ]


def test_tokenizer_does_not_split_array_elements():
    assert tokenize_rows([["new york", "", None, "nan"]]) == [["new york", "nan"]]


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("\"Don’t,\" she said—(twice)... 'well'", {"lowercase": True}, "don't she said twice well"),
        ("हिन्दी भाषा। น้ำ ที่นี่", {}, "हिन्दी भाषा น้ำ ที่นี่"),
        ("idő, " + unicodedata.normalize("NFD", "idő!"), {}, "idő idő"),
        ("ŐSZI hy\u00adphen", {"lowercase": True, "language": "hu"}, "őszi hyphen"),
        ("ISPARTA İzmir'de", {"lowercase": True, "language": "tr"}, "ısparta izmir'de"),
        ("ISPARTA ΟΔΟΣ.", {"lowercase": True}, "isparta οδος"),
        ("می\u200cخواهم", {}, "می\u200cخواهم"),
    ],
)
def test_words_tokenizer_does_not_split_words(text, settings, expected):
    assert tokenize_rows([text], tokenizer="words", **settings) == [expected.split()]


def test_whitespace_tokenizer_applies_turkish_lowercase():
    assert tokenize_rows(["ISPARTA İzmir"], lowercase=True, language="tr") == [["ısparta", "izmir"]]
