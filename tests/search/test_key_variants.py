import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec import SparkvecError, Vectors
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import transform_tasks

MATRIX = np.random.default_rng(0).normal(size=(6, 4))
COUNTS = [60, 50, 40, 30, 20, 10]
IDS = [5, 6, 7, 8, 1, 3114]
KEY_FORMS = {"integers": int, "text": str, "padded": "{:06d}".format, "float-text": "{}.0".format}
QUERY_FORMS = KEY_FORMS | {"floats": float, "float32": np.float32, "decimals": Decimal, "bytes": b"%d".__mod__}


def transform_texts(vectors, texts, directory):
    staged_model = transform_tasks.stage_model(vectors, StoragePath.from_uri(directory))
    return transform_tasks.compute_mean_vectors(staged_model, pa.array(texts), str(directory)).field("values").tolist()


@pytest.mark.parametrize("query_form", QUERY_FORMS)
@pytest.mark.parametrize("key_form", KEY_FORMS)
def test_queries_match_ids_of_another_type_or_padding(key_form, query_form):
    keys = [*map(KEY_FORMS[key_form], IDS)]
    history = [*map(QUERY_FORMS[query_form], IDS[-2:])]
    vectors = Vectors(keys, MATRIX, COUNTS)
    assert vectors.recommend(history) == vectors.recommend(keys[-2:]) != vectors.recommend([])
    assert vectors.recommend([], candidates=history, exclude=history[:1]) == vectors.recommend([], candidates=keys[-1:])
    assert [*map(vectors.index, history)] == vectors.find_rows(history).tolist() == [4, 5]
    assert vectors.embed_texts([history]).tolist() == vectors.embed_texts([keys[-2:]]).tolist()
    assert sparkvec.recommend(vectors, [history]).to_arrow() == sparkvec.recommend(vectors, [keys[-2:]]).to_arrow()


def test_model_of_words_keeps_numbers_distinct_except_in_recommend():
    vectors = Vectors(["the", "agent", "code", "007", "film", "spy"], MATRIX, COUNTS)
    assert "7" not in vectors
    assert vectors.recommend(["7"]) == vectors.recommend([7]) == vectors.recommend(["007"])


@pytest.mark.parametrize("query", [7, "7", 7.0])
def test_queries_reject_id_that_matches_two_keys(query):
    vectors = Vectors(["07", "007"], np.eye(2))
    for run_query in (vectors.index, lambda item: vectors.recommend([item])):
        with pytest.raises(SparkvecError, match="matches both the keys '07' and '007'"):
            run_query(query)


@pytest.mark.parametrize("convert_key", [int, str])
@pytest.mark.parametrize("query", [float(2**53 + 1), np.float32(2**24 + 1)])
def test_recommend_rejects_rounded_float_id(convert_key, query):
    with pytest.raises(SparkvecError, match="too large to identify one integer"):
        Vectors([convert_key(int(query)), convert_key(1)], np.eye(2)).recommend([query])


@pytest.mark.parametrize(("key_form", "query_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_queries_match_other_unicode_form(tmp_path, key_form, query_form):
    key = unicodedata.normalize(key_form, "café")
    query = unicodedata.normalize(query_form, "café")
    vectors = Vectors(["tea", "mug", key], [[1, 0], [0, 1], [0.5, 1]], settings={"lowercase": True})
    assert vectors.index(query) == vectors.index(query.upper()) == 2
    assert vectors.most_similar(query) == vectors.most_similar(key)
    assert vectors.embed_texts([query]).tolist() == transform_texts(vectors, [query], tmp_path) == [[0.5, 1]]
    assert sparkvec.recommend(vectors, [[query]], k=1).to_arrow()["item"].to_pylist() == ["mug"]
    assert vectors.words[2] == key


def test_exact_match_takes_precedence():
    keys = ["caf\u00e9", "cafe\u0301", "7", "007"]
    assert Vectors(keys, np.eye(4), settings={"preset": "items"}).find_rows(keys).tolist() == [0, 1, 2, 3]
