import json

import pytest

from sparkvec.corpus.readers import json_reader, text_reader
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError


@pytest.mark.parametrize("chunk_length", [1, 1000])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (['{"id": 1}', '{"Text": "a b"}', '{"Text": null}'], [["a", "b"]]),
        (['{"text": "a", "score": NaN}', '{"text": NaN}', '{"text": "\\ud83d\\ude00"}'], [["a"], ["😀"]]),
        (['{"text": [1, 2]}', '{"text": []}', '{"text": ["x", 2]}'], [["1", "2"], ["x", "2"]]),
        (['{"text": ["new york"]}', '{"text": "a b"}'], [["new york"], ["a", "b"]]),
        (['{"text": "a b"}', '{"text": 1984}', '{"text": "2020-01-01"}'], [["a", "b"], ["1984"], ["2020-01-01"]]),
    ],
)
def test_json_reader_accepts_omitted_keys_and_mixed_types(
    runner, write_file, monkeypatch, lines, expected, chunk_length
):
    monkeypatch.setattr(text_reader, "TABLE_CHUNK_LENGTH", chunk_length)
    assert runner.read_sequences(write_file("a.jsonl", "\n".join(lines)), column="text") == expected
    assert runner.rows["read"] + sum(runner.rows["skipped"].values()) == len(lines)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_reader_reads_array_in_chunks(runner, write_file, monkeypatch, indent):
    monkeypatch.setattr(files, "PARTITION_BYTES", 256)
    monkeypatch.setattr(json_reader, "_SAMPLE_LENGTH", 7)
    monkeypatch.setattr(json_reader, "TABLE_CHUNK_LENGTH", 50)
    records = [{"id": index, "text": f"}}] {index}\n[{{"} for index in range(30)]
    file = write_file("a.json", "\ufeff\n" + json.dumps(records, indent=indent))
    assert runner.read_sequences(file, column="text") == [record["text"].split() for record in records]
    assert runner.rows == {"read": 30, "skipped": {}}


def test_json_reader_names_the_line_in_any_split(runner, write_file, monkeypatch):
    monkeypatch.setattr(files, "PARTITION_BYTES", 64)
    with pytest.raises(SparkvecError, match=r"a\.jsonl, line 31: not JSON"):
        runner.count_words(write_file("a.jsonl", '{"text": "a"}\n' * 30 + '{"text": "a\n'), column="text")
