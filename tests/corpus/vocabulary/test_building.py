import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec.backends import shuffle
from sparkvec.corpus.sources import files
from sparkvec.corpus.vocabulary import building as vocabulary
from sparkvec.corpus.vocabulary import dictionaries
from sparkvec.corpus.vocabulary import file as vocabulary_file
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath


@pytest.fixture
def force_shuffle(monkeypatch):
    """A function after which a tiny corpus is counted and encoded as a large one is."""

    def force_shuffle():
        monkeypatch.setattr(files, "PARTITION_BYTES", 100)
        monkeypatch.setattr(shuffle, "MAP_INPUT_BYTES", 3000)
        monkeypatch.setattr(dictionaries, "MAX_DRIVER_AGGREGATION_BYTES", 0)
        monkeypatch.setattr(dictionaries, "BUCKET_BYTES", 3000)
        monkeypatch.setattr(dictionaries, "VOCABULARY_ROWS_PER_TASK", 7)
        monkeypatch.setattr(vocabulary, "MAX_BROADCAST_WORD_COUNT", 2)

    return force_shuffle


def test_max_vocab_breaks_ties_independently_of_partitioning(optional_spark, runner, write_file, force_shuffle):
    words = [f"w{n * 7 % 100:02}" for n in range(300)]
    file, expected = write_file("a.txt", "\n".join(words)), {f"w{n:02}": 3 for n in range(10)}
    assert runner.count_words(file, max_vocab=10) == expected
    force_shuffle()
    assert runner.read_sequences(file, max_vocab=10) == [[word] for word in words if word in expected]
    assert runner.metadata["dropped_token_count"] == 270


@pytest.mark.parametrize("max_vocab", [None, 12])
@pytest.mark.parametrize("convert_id", [int, str])
def test_warm_start_encodes_equally_by_join_and_by_broadcast(runner, tmp_path, force_shuffle, convert_id, max_vocab):
    sparkvec.train([list(range(20, 90))], tmp_path / "pretrained", dim=8, epochs=1)
    rows = np.random.default_rng(0).zipf(1.3, (60, 5)).tolist()
    corpus = [[convert_id(item % 40) for item in row] for row in rows]
    settings = {"init": tmp_path / "pretrained", "min_count": 2, "max_vocab": max_vocab}
    expected = runner.count_words(corpus, **settings), runner.read_sequences(corpus, **settings)
    new_counts = np.bincount(np.ravel(rows) % 40)
    frequent_items = sorted(np.flatnonzero(new_counts >= 2), key=lambda item: (-new_counts[item], convert_id(item)))
    assert set(expected[0]) == {*frequent_items[:max_vocab], *range(20, 90)}
    force_shuffle()
    assert (runner.count_words(corpus, **settings), runner.read_sequences(corpus, **settings)) == expected


def test_vocabulary_limit_follows_driver_memory(runner, monkeypatch, force_shuffle):
    force_shuffle()
    monkeypatch.setattr(dictionaries, "get_memory_bytes", lambda: 50 * (dictionaries.DRIVER_BYTES_PER_WORD + 16))
    assert len(runner.count_words([list(range(51))], max_vocab=50)) == 50
    with pytest.raises(SparkvecError, match=r"has 51 words, and the limit is 50: the driver has .* --max-vocab"):
        runner.count_words([list(range(51))])
    monkeypatch.setattr(dictionaries, "get_memory_bytes", lambda: 1 << 50)
    with pytest.raises(SparkvecError, match="the limit is 2,147,483,647, since ids are 32-bit"):
        dictionaries.check_vocabulary_size(2**31, 8)


def test_write_vocabulary_accepts_string_offsets_beyond_int32(tmp_path):
    data = np.zeros(2**31 + 2, np.uint8)  # whose untouched pages take no memory
    data[-2:] = list(b"ab")
    buffers = [None, pa.py_buffer(2**31 + np.arange(3)), pa.py_buffer(data)]
    counts = pa.table({"word": pa.Array.from_buffers(pa.large_string(), 2, buffers), "count": [2, 1]})
    file = vocabulary_file.write_vocabulary(StoragePath.from_uri(tmp_path), counts)
    assert vocabulary_file.read_vocabulary([file]).to_pydict() == {"id": [0, 1], "word": ["a", "b"], "count": [2, 1]}


def test_train_rejects_corrupt_vocabulary_page(runner):
    runner.count_words(["alpha beta"])
    [file] = (runner.directory / "vocab").iterdir()
    file.write_bytes(file.read_bytes().replace(b"\0alpha", b"\0alphb"))
    with pytest.raises(SparkvecError, match=f"{file} is corrupt"):
        sparkvec.train(runner.directory)
