import pickle
import weakref

import numpy as np
import pyarrow as pa
import pytest

from sparkvec import SparkvecError, Vectors
from sparkvec.vectors.subwords import SubwordTable, compute_ngram_buckets

MODEL = Vectors(
    ["man", "woman", "king", "queen", "apple", "nothing"],
    [[1, 0, 0], [0, 1, 0], [2, 0, 2], [0, 3, 3], [-1, -1, 0], [0, 0, 0]],
)


def test_queries_rank_by_cosine():
    assert MODEL.analogy("man", "king", "woman", topn=1)[0][0] == "queen"
    assert MODEL.most_similar(["king", "woman"], "man") == MODEL.analogy("man", "king", "woman")
    assert MODEL.most_similar("man", topn=1) == [("king", pytest.approx(0.5**0.5))]
    assert MODEL.similarity("king", "queen") == pytest.approx(0.5)
    assert MODEL[["king", "man"]].tolist() == [[2, 0, 2], [1, 0, 0]]


def test_most_similar_excludes_query_words_but_not_raw_vectors():
    assert len(MODEL.most_similar("king", topn=100)) == len(MODEL) - 1
    assert MODEL.most_similar(MODEL["king"], topn=1) == [("king", pytest.approx(1))]
    assert MODEL.most_similar([("man", 0.1), ("woman", 5)], topn=1)[0][0] == "queen"


def test_similarity_of_zero_vector_is_zero():
    assert MODEL.similarity("nothing", "king") == 0
    assert {cosine for _, cosine in MODEL.most_similar("nothing")} == {0}
    assert dict(MODEL.most_similar("king"))["nothing"] == 0


def test_unknown_word_error_suggests_close_matches():
    with pytest.raises(SparkvecError, match=r"^'Quen' is not .* Did you mean 'queen'\?$"):
        MODEL.most_similar("Quen")
    with pytest.raises(KeyError):
        MODEL["zzz"]


@pytest.mark.parametrize("query", [None, [], np.zeros(2), np.full(3, np.nan), [0.5, 1.0, 2.0], [None]])
def test_most_similar_rejects_invalid_query(query):
    with pytest.raises(SparkvecError):
        MODEL.most_similar(query)


def test_most_similar_returns_item_ids_as_ints():
    items = Vectors([2**40, -7, 3], [[1, 0], [1, 1], [0, 1]])
    assert [item for item, _ in items.most_similar(2**40)] == [-7, 3]
    assert items.most_similar("-7") == items.most_similar(np.int64(-7))
    assert 4 not in items
    assert "apple" not in items


def test_index_normalizes_word_with_model_tokenizer():
    turkish = Vectors(["ısparta", "izmir"], np.eye(2), settings={"lowercase": True, "language": "tr"})
    assert [turkish.index("ISPARTA"), turkish.index("İzmir")] == [0, 1]
    assert turkish.find_rows(["İzmir", "", "Ankara", 7, "ISPARTA", "izmir"]).tolist() == [1, -1, -1, -1, 0, 1]
    assert "King" not in MODEL


def test_most_similar_without_topn_returns_all_cosines():
    expected = [MODEL.similarity("king", word) for word in MODEL]
    assert MODEL.most_similar("king", topn=None).tolist() == pytest.approx(expected)


def test_most_similar_accepts_array_of_words():
    assert MODEL.most_similar(np.array(["king", "woman"])) == MODEL.most_similar(["king", "woman"])


@pytest.fixture
def subword_model():
    """Only the n-grams of "queen" have a vector, which is that of "queen"."""
    buckets = np.unique(compute_ngram_buckets(pa.array(["queen"]), 3, 6, 10**6)[1])
    table = SubwordTable(buckets, np.tile(MODEL["queen"], (len(buckets), 1)), 3, 6, 10**6)
    return Vectors(MODEL.words, MODEL.matrix, settings={"lowercase": True}, subwords=table)


def test_queries_compute_vectors_of_unseen_words(subword_model):
    assert subword_model["queens"].tolist() == pytest.approx([0, 3 * 10 / 18, 3 * 10 / 18])  # 10 of its 18 n-grams
    assert subword_model.similarity("QUEENS", "queen") == pytest.approx(1)
    assert subword_model.most_similar("queens", topn=1) == [("queen", pytest.approx(1))]
    assert subword_model.analogy("woman", "queens", "man", topn=1)[0][0] == "king"
    assert subword_model.head(2)["queens"].tolist() == subword_model["queens"].tolist()
    assert "queens" not in subword_model


@pytest.mark.parametrize("word", ["xyz", "", "\udcff"])
def test_getitem_rejects_word_without_known_ngram(subword_model, word):
    with pytest.raises(KeyError, match="none of its character n-grams has a vector"):
        subword_model[word]


def test_get_vectors_masks_words_without_vector(subword_model):
    words = ["xyz", "King", "queens", "nothing", None]
    matrix, has_vector = subword_model.get_vectors(words)
    assert has_vector.tolist() == [False, True, True, True, False]
    assert matrix.tolist() == [[0, 0, 0], [2, 0, 2], subword_model["queens"].tolist(), [0, 0, 0], [0, 0, 0]]
    assert MODEL.get_vectors(words)[1].tolist() == [False, False, False, True, False]


def test_recommend_applies_exclusions_and_candidates():
    items = Vectors([1, 2, 3, 4], [[1, 0], [1, 0.1], [1, 0.5], [-1, 0]])
    assert [item for item, _ in items.recommend([1], topn=2)] == [2, 3]
    assert [item for item, _ in items.recommend([1], exclude=[2], candidates=[1, 2, 4], exclude_seen=False)] == [1, 4]


@pytest.mark.parametrize(
    ("keys", "matrix"), [(["a", 1], np.eye(2)), (["a", "b"], [[1], [1, 2]]), ([2**64], [[1]]), (["a"], np.eye(2))]
)
def test_constructor_rejects_invalid_arrays(keys, matrix):
    with pytest.raises(SparkvecError, match="matrix"):
        Vectors(keys, matrix)


def test_queries_follow_assigned_matrix():
    vectors = Vectors(["a", "b"], [[1, 0], [1, 0]])
    assert vectors.most_similar("a") == vectors.most_similar_batch(["a"])[0] == vectors.recommend("a") == [("b", 1)]
    vectors.matrix = vectors.matrix * [[1], [-2]]
    assert vectors["b"].tolist() == vectors[["b"]][0].tolist() == [-2, 0]
    assert vectors.most_similar("a") == vectors.most_similar_batch(["a"])[0] == vectors.recommend("a") == [("b", -1)]


@pytest.mark.parametrize("name", ["matrix", "vectors", "row_source", "unit", "norms", "counts"])
def test_arrays_are_read_only(name):
    vectors = Vectors(["a", "b"], np.eye(2), [2, 1])
    for model in (vectors, vectors.head(1), pickle.loads(pickle.dumps(vectors))):
        with pytest.raises(ValueError, match="read-only"):
            getattr(model, name)[:] *= 3


def test_constructor_neither_freezes_nor_shares_writable_arrays():
    matrix = np.eye(2, dtype=np.float32)
    counts = np.array([2, 1])
    read_only_view = matrix.view()
    read_only_view.flags.writeable = False
    models = [Vectors(["a", "b"], values, counts) for values in (matrix, read_only_view)]
    matrix *= 3
    counts *= 3
    for vectors in models:
        assert vectors.matrix.tolist() == [[1, 0], [0, 1]]
        assert vectors.counts.tolist() == [2, 1]
    assert Vectors(["c", "d"], vectors.matrix).matrix is vectors.matrix


def test_pickle_keeps_deferred_parts_and_added_attributes(subword_model):
    vectors = Vectors(MODEL.keys, MODEL.matrix, subwords=lambda: subword_model.subwords, output_vectors=lambda: MODEL)
    vectors.label = "small"
    expected = vectors.most_similar("queens")
    copy = pickle.loads(pickle.dumps(vectors))
    assert copy.most_similar("queens") == expected
    assert copy.output_vectors.words == MODEL.words
    assert copy.label == "small"


def test_queries_create_no_reference_cycle():
    vectors = Vectors(["a", "b"], np.eye(2))
    vectors.most_similar("a")
    vectors.recommend(["a"])
    reference = weakref.ref(vectors)
    del vectors
    assert reference() is None


TABLE_ROWS = [
    {"id": 0, "word": "a", "count": 5, "vector": [1, 2]},
    {"id": 1, "word": "b", "count": 3, "vector": [3, 4]},
]


def test_to_arrow_and_to_pandas_have_columns_of_run():
    vectors = Vectors(["a", "b"], [[1, 2], [3, 4]], [5, 3])
    assert vectors.to_arrow().to_pylist() == TABLE_ROWS
    assert pa.Table.from_pandas(vectors.to_pandas()).to_pylist() == TABLE_ROWS


def test_to_spark_has_columns_of_run(parametrized_spark):
    rows = Vectors(["a", "b"], [[1, 2], [3, 4]], [5, 3]).to_spark(parametrized_spark).collect()
    assert [row.asDict() for row in rows] == TABLE_ROWS
    dtypes = Vectors([2**40], [[1]]).to_spark(parametrized_spark).dtypes
    assert dtypes == [("id", "int"), ("word", "bigint"), ("count", "bigint"), ("vector", "array<float>")]
