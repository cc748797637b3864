import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec.errors import SparkvecError

SESSIONS = [
    {"user": {"id": 1}, "page": {"item": {"id": "a"}}, "events": [{"aid": 7, "ts": 1}, {"aid": 8, "ts": 2}]},
    {"user": {"id": 1}, "page": None, "events": None},
    {"user": {"id": 1}, "page": {"item": {"id": "b"}}, "events": [{"aid": 9}, None, {"ts": 4}, {"aid": 7}]},
]


def assert_fields_are_read(runner, corpus, **options):
    assert runner.read_sequences(corpus, column="events.aid", preset="text", **options) == [[7, 8], [9, 7]]
    assert runner.rows == {"read": 2, "skipped": {"empty": 1}}
    sequences = runner.read_sequences(corpus, column="page.item.id", group_by="user.id", preset="text", **options)
    assert sequences == [["a", "b"]]


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "records", "arrow", "pandas"])
def test_dotted_name_selects_nested_field(runner, write_file, tmp_path, kind):
    table = pa.Table.from_pylist(SESSIONS)
    pq.write_table(table, tmp_path / "a.parquet")
    corpus = {
        "jsonl": write_file("a.jsonl", "\n".join(map(json.dumps, SESSIONS))),
        "json": write_file("a.json", json.dumps(SESSIONS)),
        "parquet": tmp_path / "a.parquet",
        "records": SESSIONS,
        "arrow": table,
        "pandas": pd.DataFrame(SESSIONS),
    }[kind]
    assert_fields_are_read(runner, corpus)
    with pytest.raises(SparkvecError, match=r"one of its fields: events\.aid, events\.ts"):
        runner.count_words(corpus, column="events")
    with pytest.raises(SparkvecError, match=r"exactly one column 'events\.item'.*events\.aid"):
        runner.count_words(corpus, column="events.item")


def test_dotted_name_selects_nested_field_of_dataframe(runner, spark):
    assert_fields_are_read(runner, spark.createDataFrame(pa.Table.from_pylist(SESSIONS)).coalesce(1), spark=spark)


def test_column_with_dotted_name_precedes_nested_field(runner):
    records = [{"a": {"b": "nested"}, "a.b": "column"}]
    for corpus in (records, pa.Table.from_pylist(records)):
        assert runner.count_words(corpus, column="a.b") == {"column": 1}
