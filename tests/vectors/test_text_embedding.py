import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkvec import SparkvecError, Vectors
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import text_embedding, transform_tasks
from sparkvec.vectors.subwords import SubwordTable, compute_ngram_buckets

MODEL = Vectors(["red", "fox"], [[4, 0], [0, 2]], settings={"tokenizer": "words", "lowercase": True})
TEXTS, MEANS = ["Red fox!", "", None, "unknown red", "unknown"], [[2, 1], [0, 0], [0, 0], [4, 0], [0, 0]]


def split_texts(texts):
    return [None if text is None else text.split() for text in texts]


def to_chunks(texts):
    return pa.chunked_array([texts[:1], texts[1:]]).dictionary_encode()


@pytest.mark.parametrize("convert", [list, iter, pd.Series, pa.array, to_chunks, split_texts])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_embed_texts_averages_known_words(monkeypatch, convert, batch_size):
    monkeypatch.setattr(text_embedding, "TEXTS_PER_BATCH", batch_size)
    assert MODEL.embed_texts(convert(TEXTS)).tolist() == MEANS


def test_embed_texts_accepts_one_text_no_text_and_item_ids():
    assert MODEL.embed_texts("red red", normalize=True).tolist() == [1, 0]
    assert MODEL.embed_texts([]).shape == (0, 2)
    items = Vectors([7, 9], MODEL.matrix)
    assert items.embed_texts([[7, 8, 9]]).tolist() == items.embed_texts(["7 8 9"]).tolist() == [[2, 1]]


@pytest.mark.parametrize("texts", [[1, 2], [[1.5]], pd.DataFrame({"a": ["red"], "b": ["fox"]}), None])
def test_embed_texts_rejects_other_values(texts):
    with pytest.raises(SparkvecError, match="texts must be"):
        MODEL.embed_texts(texts)


def test_embed_texts_selects_column_of_table():
    assert MODEL.embed_texts(pd.DataFrame({"title": "fox", "body": TEXTS}), column="body").tolist() == MEANS


def test_embed_texts_applies_phrases_and_subwords_as_transform_does(tmp_path):
    phrases = pa.table({"pass": [1], "left": ["new"], "right": ["york"]})
    buckets = np.unique(compute_ngram_buckets(pa.array(["foxes"]), 3, 6, 10**6)[1])
    subwords = SubwordTable(buckets, np.tile(np.float32([0, 6]), (len(buckets), 1)), 3, 6, 10**6)
    words, matrix = ["new", "york", "new_york"], [[1, 1], [3, 3], [8, 0]]
    vectors, texts = (
        Vectors(words, matrix, None, MODEL.settings, subwords, None, phrases),
        ["New York foxes", "york 7 new"],
    )
    means = vectors.embed_texts(texts)
    assert means.tolist() == [[4, 3], [2, 2]]
    staged_model = transform_tasks.stage_model(vectors, StoragePath.from_uri(tmp_path))
    expected = transform_tasks.compute_mean_vectors(staged_model, pa.array(texts), str(tmp_path))
    assert means.tolist() == expected.field("values").to_pylist()
