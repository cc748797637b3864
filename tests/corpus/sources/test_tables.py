import csv
import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions

import sparkvec
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.readers import text_reader
from sparkvec.corpus.readers.columns import BATCH_BYTES
from sparkvec.corpus.readers.table_reader import TableReader
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from tests.support import read_cooccurrences, read_metrics, read_word_counts

TEXTS = ['a "b", nan', None, "007\nnan a"]
ARRAYS = [["a", '"b",', None, "nan"], None, ["007", "nan", "a"]]
COUNTS = {"a": 2, "nan": 2, '"b",': 1, "007": 1}


def write_table(file, columns, delimiter=",", encoding="utf-8"):
    table = pa.table(columns)
    if file.suffix == ".parquet":
        pq.write_table(table, file, row_group_size=1)
        return file
    with (gzip.open if file.suffix == ".gz" else open)(file, "wt", encoding=encoding, newline="") as stream:
        if ".jsonl" in file.name:
            stream.writelines(json.dumps(row, default=str) + "\r\n\n" for row in table.to_pylist())
        else:
            csv.writer(stream, delimiter=delimiter).writerows([columns, *(r.values() for r in table.to_pylist())])
    return file


@pytest.mark.parametrize(
    ("name", "rows", "file_options"),
    [
        ("a.parquet", TEXTS, {}),
        ("a.parquet", ARRAYS, {}),
        ("_a.jsonl", TEXTS, {"encoding": "utf-8-sig"}),
        ("a.jsonl.gz", ARRAYS, {}),
        ("a.csv", TEXTS, {}),
        ("excel.csv", TEXTS, {"delimiter": ";", "encoding": "utf-8-sig"}),
        ("a.tsv", TEXTS, {"delimiter": "\t"}),
    ],
)
def test_vocab_is_independent_of_table_format(tmp_path, monkeypatch, name, rows, file_options):
    monkeypatch.setattr(files, "PARTITION_BYTES", 64)
    file = write_table(tmp_path / name, {"my.text": rows, "title": ["x", "y", "z"]}, **file_options)
    with pytest.raises(SparkvecError, match=r"--column.*my\.text.*title"):
        sparkvec.vocab(file, tmp_path / "out")
    sparkvec.vocab(file, tmp_path / "out", column="my.text", min_count=1)
    assert read_word_counts(tmp_path / "out") == COUNTS


def test_vocab_reads_dataframes_and_lists(parametrized_spark, tmp_path):
    frame = parametrized_spark.createDataFrame(pa.table({"my.text": TEXTS, "array": ARRAYS})).repartition(5)
    for corpus, column in ((frame, "my.text"), (frame, "array"), (ARRAYS, None)):
        sparkvec.vocab(corpus, tmp_path / "out", spark=parametrized_spark, column=column, min_count=1, overwrite=True)
        assert read_word_counts(tmp_path / "out") == COUNTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,a b\n2,one, two\n", "line 3: 3 field"),
        ("a.csv", 'id,text\n1,"a b\n2,c\n', "line 2: a quoted field is not closed"),
        ("a.csv", "id,body\n1,a b\n", "column 'text'.*body"),
        ("a.json", '[{"text": "a b"}, {"text"', "neither JSON Lines nor one complete array"),
        ("a.json", '[["a", "b"]]', "pass json.load"),
        ("a.jsonl", '{"text": ["a"]}\n{"text": {"a": 1}}', "a.jsonl.*nested"),
        ("a.jsonl", '{"text": 1.5}', "must hold text"),
        ("a.parquet", "text", "a.parquet is corrupt"),
        ("a.txt", "a b", "no columns"),
    ],
)
def test_vocab_rejects_invalid_table(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SparkvecError, match=message):
        sparkvec.vocab(tmp_path / name, tmp_path / "out", column="text")
    assert not (tmp_path / "out").exists()


def test_train_evaluates_dataframe_once(spark, tmp_path):
    call_log = tmp_path / "call_log"

    def iter_random_batches(batches):
        for _ in batches:
            with open(call_log, "a") as file:
                file.write("x")
            yield pa.record_batch({"text": [f"a{random.random()} b{random.random()}"] * 9})

    vectors = sparkvec.train(spark.range(2, numPartitions=2).mapInArrow(iter_random_batches, "text string"), dim=32)
    assert call_log.read_text() == "xx" and vectors.counts.tolist() == [9] * 4


def test_vocab_fingerprints_dataframe_by_content(spark, tmp_path):
    for text in ("a b", "a b"):
        sparkvec.vocab(spark.range(9).select(functions.lit(text)), tmp_path / "out")
    with pytest.raises(SparkvecError, match="another corpus"):
        sparkvec.vocab(spark.range(9).select(functions.lit("b a")), tmp_path / "out")


def test_cooccur_weights_pairs_by_inverse_distance(spark, tmp_path):
    (tmp_path / "a.txt").write_text("a b c")
    sparkvec.cooccur(tmp_path / "a.txt", tmp_path / "out", spark=spark, window=2, min_count=1)
    expected = {("a", "b"): 1, ("b", "c"): 1, ("a", "c"): 0.5}
    assert read_cooccurrences(tmp_path / "out") == expected | {(b, a): weight for (a, b), weight in expected.items()}
    assert spark.read.parquet(str(tmp_path / "out/cooccurrence")).dtypes == [
        ("row", "int"),
        ("col", "int"),
        ("weight", "float"),
    ]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", None])
def test_count_table_sums_duplicates_and_rejects_invalid_weights(spark, tmp_path, name):
    def create_table(weights):
        columns = {"word": ["a", "new york", "a"], "context": ["b", "a", "b"], "weight": weights}
        return write_table(tmp_path / name, columns) if name else spark.createDataFrame(pa.table(columns)).coalesce(1)

    for weight in (0.0, -1.0, None, float("nan")):
        with pytest.raises(SparkvecError, match=r"row 2: .*new york"):
            sparkvec.cooccur(create_table([1.0, weight, 1.0]), tmp_path / "out", spark=spark, input_format="counts")
    sparkvec.train(
        create_table([1.0, 0.5, 2.0]), tmp_path / "out", spark=spark, input_format="counts", model="glove", dim=32
    )
    assert read_cooccurrences(tmp_path / "out") == {("a", "b"): 3, ("new york", "a"): 0.5}


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet"])
@given(texts=st.lists(st.none() | st.text('ab ,;"\\\nő', max_size=9), max_size=12), chunk_length=st.integers(9, 60))
def test_read_and_skipped_rows_sum_to_written_rows(runner, tmp_path, monkeypatch, name, texts, chunk_length):
    monkeypatch.setattr(text_reader, "TABLE_CHUNK_LENGTH", chunk_length)
    monkeypatch.setattr(files, "PARTITION_BYTES", 4 * chunk_length)
    texts = ["a b", *texts]
    file = write_table(tmp_path / name, {"id": range(len(texts)), "text": texts}, "\t" if name == "a.tsv" else ",")
    expected = [text.split() for text in texts if text and text.split()]
    assert runner.read_sequences(file, column="text", separator=" ") == expected
    assert runner.rows["read"] == len(expected)
    assert runner.rows["read"] + sum(runner.rows["skipped"].values()) == len(texts)


def test_train_reports_rows_and_dropped_tokens(write_file, runner, caplog):
    caplog.set_level("INFO")
    sparkvec.train(write_file("a.csv", "id,text\n1,a b\n2,\n3,a b c\n"), runner.directory, column="text", min_count=2)
    assert read_metrics(runner.directory)["rows"] == {"read": 2, "skipped": {"empty": 1}}
    assert "2 rows read, 1 skipped (empty: 1)" in caplog.text and "dropped 1 tokens" in caplog.text
    assert runner.metadata["dropped_token_count"] == 1


@pytest.mark.parametrize("name", ["b.jsonl", "b.csv", "b.parquet"])
def test_vocab_rejects_one_file_without_the_column(runner, tmp_path, name):
    corpus = [write_table(tmp_path / f"a{name}", {"text": ["a"]}), write_table(tmp_path / name, {"body": ["b"]})]
    with pytest.raises(SparkvecError, match=f"/{name} needs exactly one column 'text'.*body"):
        runner.count_words(corpus, column="text")


@pytest.mark.parametrize(("name", "file_format"), [("a.jsonl", "jsonl"), ("a.csv", "csv"), ("a.parquet", "parquet")])
def test_table_reader_bounds_batches_in_bytes(tmp_path, name, file_format):
    file, columns = tmp_path / name, {"text": ["word " * 6000] * 500}
    pq.write_table(pa.table(columns), file) if file_format == "parquet" else write_table(file, columns)
    split = text_reader.FileSplit(StoragePath.from_uri(file), 0, file.stat().st_size, file.stat().st_size)
    batches = list(TableReader(file_format, text_reader.TextDecoder()).iter_batches(split, ["text"], ScanResult()))
    assert sum(map(len, batches)) == 500 and max(batch.nbytes for batch in batches) < 1.1 * BATCH_BYTES
