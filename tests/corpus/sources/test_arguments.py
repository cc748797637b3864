import gzip
import io
import os
import stat
import threading
import uuid
from collections import namedtuple
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import dataset

import sparkvec
from sparkvec.corpus.sources.arguments import spool_open_file
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from tests.support import read_word_counts, run_sparkvec

SENTENCES = ["a b and/or", "b 7"]
SEQUENCES = [sentence.split() for sentence in SENTENCES]
TEXT = "\n".join(SENTENCES)
RECORDS = [{"id": index, "text": text} for index, text in enumerate(SENTENCES)]


class RestartableCorpus:
    def __iter__(self):
        return iter(SEQUENCES)


@dataclass
class Document:
    id: int
    text: str


CORPUS_FACTORIES = {
    "sentences": lambda: SENTENCES,
    "tuples": lambda: tuple(map(tuple, SEQUENCES)),
    "generator": lambda: (sentence for sentence in SENTENCES),
    "nested iterators": lambda: map(iter, SEQUENCES),
    "restartable": RestartableCorpus,
    "mixed rows": lambda: [SENTENCES[0], None, ["b", np.int64(7), float("nan")]],
    "bytes": lambda: [sentence.encode() for sentence in SENTENCES],
    "dict values": lambda: dict(enumerate(SEQUENCES)).values(),
    "documents by id": lambda: dict(enumerate(SENTENCES)),
    "numpy strings": lambda: np.array(SENTENCES),
    "numpy matrix": lambda: np.array([SEQUENCES[0], [*SEQUENCES[1], ""]]),
    "series with null": lambda: pd.Series([None, *SENTENCES, np.nan], index=[9, 3, 3, 1]),
    "series of lists": lambda: pd.Series([SEQUENCES[0], pd.NA, np.array(["b", 7], object)]),
    "categorical": lambda: pd.Series(SENTENCES, dtype="category"),
    "dataframe": lambda: pd.DataFrame(RECORDS).assign(other=[{"a": 1}, 2]),
    "dataframe chunks": lambda: pd.read_csv(io.StringIO(TEXT), header=None, chunksize=1),
    "arrow array": lambda: pa.array(SEQUENCES, pa.large_list(pa.string_view())),
    "chunked array": lambda: pa.chunked_array([[text] for text in SENTENCES], pa.string_view()),
    "arrow table": lambda: pa.Table.from_pylist(RECORDS),
    "batch reader": lambda: pa.Table.from_pylist(RECORDS).to_reader(1),
    "arrow dataset": lambda: dataset.dataset(pa.Table.from_pylist(RECORDS)),
    "columns": lambda: {"id": range(2), "text": SENTENCES},
    "records": lambda: RECORDS,
    "named tuples": lambda: [namedtuple("Row", "id text")(**record) for record in RECORDS],
    "dataclasses": lambda: [Document(**record) for record in RECORDS],
    "text file": lambda: io.StringIO(TEXT),
    "gzip file": lambda: gzip.open(io.BytesIO(gzip.compress(TEXT.encode()))),  # noqa: SIM115
}


@pytest.mark.parametrize("name", CORPUS_FACTORIES)
def test_vocab_reads_python_data(runner, name):
    corpus = CORPUS_FACTORIES[name]()
    assert runner.read_sequences(corpus) == SEQUENCES
    assert runner.rows["read"] == 2


def test_vocab_converts_integers_when_a_later_batch_has_text(runner):
    rows = [None] * 300 + [[1, 2]] * 2000 + [["x", 2, 2**70]]
    assert runner.count_words(iter(rows)) == {"2": 2001, "1": 2000, str(2**70): 1, "x": 1}
    assert runner.rows == {"read": 2001, "skipped": {"empty": 300}}
    assert runner.count_words(np.array([[1, 2], [2, np.nan]]), preset="text") == {2: 2, 1: 1}


def test_vocab_reads_events_from_python_data(runner):
    times = pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-03", None])
    frame = pd.DataFrame({"user": [1.0, 1.0, np.nan, 2.0], "at": times, "item": [7, "8A", 9, 9]})
    for corpus in (
        frame,
        frame.set_index(["user", "at"]),
        frame.to_dict("records"),
        frame.itertuples(),
        frame.to_records(),
    ):
        assert runner.read_sequences(corpus, column="item", group_by="user", order_by="at") == [["8A", "7"]]
        assert runner.rows == {"read": 2, "skipped": {"missing_group": 1, "missing_time": 1}}
    assert runner.read_sequences([("u", 2, 7), ("u", 1, 8)], column=3, group_by=1, order_by=2) == [[8, 7]]
    items = [uuid.UUID(int=1), uuid.UUID(int=2**127)]
    columns = {"user": [items[0]] * 2, "at": [date(2020, 1, 1), datetime(2020, 1, 1, 5)], "item": items[::-1]}
    actual = runner.read_sequences(pd.DataFrame(columns), column="item", group_by="user", order_by="at")
    assert actual == [[str(items[1]), str(items[0])]]


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        *((path, "no file at") for path in ("my corpus", ["corpsu"], ["my corpus.txt"], ["data/my corpus", "b"])),
        (object(), "of type object"),
        (b"a b", "of type bytes"),
        (iter([]), "empty"),
        ([None, []], "0 tokens.*2 skipped"),
        ([1, 2], "must hold text"),
        ([[0.5]], "must hold text"),
        ([[["a"]]], "must hold text"),
        ([{"text": "a"}, "b"], "mixes records"),
        ({"u": [1, 2], "v": [3]}, r"corpus\.values"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "--column"),
    ],
    ids=range(14),
)
def test_vocab_rejects_invalid_python_data(runner, corpus, message):
    with pytest.raises(SparkvecError, match=message):
        runner.count_words(corpus)


def test_vocab_reads_open_table_and_iterator_of_paths(runner, write_file, tmp_path):
    with open(write_file("my corpus.csv", "id,text\n1,a\n")) as file:
        for corpus in (file, tmp_path.glob("*.csv"), [file.name]):
            assert runner.count_words(corpus, column="text") == {"a": 1}


def test_vocab_reads_rdds(spark, runner):
    for rows, settings in ((SENTENCES, {}), (SEQUENCES, {}), (RECORDS, {"column": "text"})):
        assert runner.read_sequences(spark.sparkContext.parallelize(rows, 3), **settings) == SEQUENCES
    with pytest.raises(SparkvecError, match="must hold text"):
        runner.count_words(spark.sparkContext.parallelize([0.5], 1))


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_cli_reads_standard_input(tmp_path, path):
    process = run_sparkvec("vocab", path, "--out", tmp_path / "out", "--min-count", 2, input=TEXT)
    assert "2 rows read, 0 skipped" in process.stderr
    assert read_word_counts(tmp_path / "out") == {"b": 2}


def test_vocab_fingerprints_fifo_by_content(tmp_path):
    os.mkfifo(fifo := tmp_path / "a.csv")

    def count_words(text):
        threading.Thread(target=fifo.write_text, args=[f"text\n{text}"], daemon=True).start()
        sparkvec.vocab(fifo, tmp_path / "out", min_count=1)
        return read_word_counts(tmp_path / "out")

    assert count_words("1 2") == count_words("1 2") == {"1": 1, "2": 1}
    with pytest.raises(SparkvecError, match="another corpus"):
        count_words("2 1")
    assert not list((tmp_path / "out").rglob("a.csv"))


def test_spooled_file_is_private(tmp_path):
    file, _ = spool_open_file(io.StringIO(TEXT), "utf-8", StoragePath.from_uri(tmp_path))
    assert [stat.S_IMODE(os.stat(path.path).st_mode) for path in (file, file.parent)] == [0o600, 0o700]
