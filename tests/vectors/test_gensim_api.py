"""Each call below is evaluated by both programs, with `model` bound to its own vectors."""

import contextlib
import json
import os
import pickle
import subprocess

import numpy as np
import pytest

from sparkvec import SparkvecError, Vectors, load

MODEL = Vectors(
    ["man", "woman", "king", "queen", "apple", "nothing"],
    [[1, 0, 0], [0, 1, 0], [2, 0, 2], [0, 3, 3], [-1, -1, 0], [0, 0, 0]],
    counts=[6, 5, 4, 3, 2, 1],
)
CALLS = [
    "model.index_to_key",
    "list(model.key_to_index.items())",
    "[model.vector_size, model.vectors[5], model.get_normed_vectors()[5], model.fill_norms(), model.norms]",
    "[model.get_index('king'), model.get_index('zzzz', -1), model.has_index_for('king'), model.has_index_for('zzzz')]",
    "[model.get_vector('king'), model.get_vector('king', norm=True)]",
    "model.get_mean_vector(['king', 'zzzz', 'queen', 'king'])",
    "model.get_mean_vector(['king', 'zzzz', 'queen'], [0.5, 9, -2], pre_normalize=False)",
    "model.get_mean_vector(['king', model['queen']], post_normalize=True)",
    "model.get_mean_vector(model[['king', 'queen']])",
    "model.get_mean_vector(['zzzz'], post_normalize=True)",
    "model.n_similarity(['king', 'man', 'zzzz'], ['queen', 'woman'])",
    "model.n_similarity(['zzzz'], ['queen'])",
    "model.doesnt_match(['breakfast', 'cereal', 'dinner', 'zzzz', 'lunch'])",
    "[model.doesnt_match(model.index_to_key[start : start + 5]) for start in range(1000, 2000, 5)]",
    "model.rank_by_centrality(['red', 'blue', 'car', 'green'], use_norm=False)",
    "model.most_similar(['king', 'woman'], ['man'], restrict_vocab=2000)",
    "model.most_similar([('king', 2), ['queen', 0.5]], [('man', -0.5)])",
    "model.most_similar('king', clip_start=1000, clip_end=9000)",
    "model.most_similar('king', topn=None)",
    "model.most_similar('king', topn=None, restrict_vocab=500)",
    "model.most_similar('king', topn=0)",
    "model.most_similar_cosmul(['king', 'woman'], ['man'])",
    "model.most_similar_cosmul('king', topn=3)",
    "model.most_similar_cosmul([model.get_vector('king', norm=True), 'woman'], ['man', 'boy'], topn=None)",
    "[model.similar_by_word('cat', 3, 9000), model.similar_by_key('cat'), model.similar_by_vector(model['cat'])]",
    "[model.similarity('cat', 'dog'), model.distance('cat', 'dog'), model.relative_cosine_similarity('cat', 'dog')]",
    "[model.distances('cat'), model.distances(model['cat'], ['dog', 'car', 'dog'])]",
    "[model.rank('cat', 'horse'), model.closer_than('cat', 'horse')]",
    "model.most_similar_to_given('cat', ['car', 'dog', 'king'])",
    "model.cosine_similarities(model['cat'], model[['dog', 'car']])",
]
# sparkvec's own calls, and the same work in gensim.
EQUIVALENT_CALLS = {
    "model.most_similar_batch(model.words[500:550], 3)": "[model.most_similar(w, topn=3) for w in keys[500:550]]",
    "model.most_similar('cat', candidates=model.words[::7][:99])": (
        "model.vectors_for_all(keys[::7][:99]).similar_by_vector(model['cat'])"
    ),
    "model.embed_texts(['king zzzz  queen'])": "[model.get_mean_vector(['king', 'queen'], pre_normalize=False)]",
}
GENSIM_SCRIPT = """
import json, sys
from gensim.models import KeyedVectors
path, calls = sys.argv[1], json.load(sys.stdin)
model = KeyedVectors.load_word2vec_format(path, binary=".bin" in path, no_header="glove" in path)
names = {"model": model, "keys": model.index_to_key}
print(json.dumps([eval(call, names) for call in calls], default=lambda value: value.tolist()))
"""


def flatten_result(result):
    if isinstance(result, list | tuple | np.ndarray):
        return ["[", *(value for element in result for value in flatten_result(element)), "]"]
    return [result]


@pytest.mark.skipif("SPARKVEC_GENSIM" not in os.environ, reason="SPARKVEC_GENSIM names a Python with gensim")
@pytest.mark.parametrize("name", ["googlenews-44k.bin.gz", "glove-6b-100d-37k.txt.gz"])
def test_members_match_gensim_on_published_vectors(data, name):
    calls = dict(zip(CALLS, CALLS, strict=True)) | EQUIVALENT_CALLS
    command = [os.environ["SPARKVEC_GENSIM"], "-c", GENSIM_SCRIPT, data / name]
    expected_results = json.loads(subprocess.check_output(command, input=json.dumps([*calls.values()]).encode()))
    names = {"model": load(data / name)}
    for call, expected in zip(calls, expected_results, strict=True):
        for value, expected_value in zip(flatten_result(eval(call, names)), flatten_result(expected), strict=True):
            assert value == expected_value or np.isclose(value, expected_value, rtol=1e-5, atol=1e-6), call


def test_get_mean_vector_weights_and_normalizes():
    assert MODEL.get_mean_vector(["man", "unknown", "woman"]).tolist() == [0.5, 0.5, 0]
    assert MODEL.get_mean_vector(["king", "man"], [1, -3], pre_normalize=False).tolist() == [-0.25, 0, 0.5]
    assert MODEL.get_mean_vector(["unknown"], post_normalize=True).tolist() == [0, 0, 0]
    assert Vectors([7, 9], np.eye(2)).get_mean_vector(np.array([7, 7])).tolist() == [1, 0]
    with pytest.raises(KeyError, match="'unknown'"):
        MODEL.get_mean_vector(["man", "unknown"], ignore_missing=False)


def test_comparisons_of_word_lists(caplog):
    assert MODEL.n_similarity(["man", "woman", "unknown"], ["apple"]) == pytest.approx(-1)
    assert MODEL.doesnt_match(["man", "king", "unknown", "apple", "queen"]) == "apple"
    assert "['unknown']" in caplog.text
    assert MODEL.most_similar_to_given("man", ["apple", "king", "woman"]) == "king"
    assert (MODEL.closer_than("king", "queen"), MODEL.rank("king", "queen")) == (["man"], 2)


def test_attributes_have_gensim_names():
    assert (MODEL.wv.vector_size, MODEL.index_to_key[2], MODEL.key_to_index["king"]) == (3, "king", 2)
    assert (MODEL.get_vecattr("king", "count"), MODEL.get_index("unknown", -1)) == (4, -1)
    assert pickle.loads(pickle.dumps(MODEL)).key_to_index == MODEL.key_to_index


def test_similarity_accepts_gensim_keywords():
    expected = MODEL.similarity("king", "queen")
    assert MODEL.similarity(w1="king", w2="queen") == expected
    assert MODEL.similarity(first="king", second="queen") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [("save_word2vec_format", "sparkvec.export"), ("vocab", "key_to_index"), ("other", "has no attribute 'other'")],
)
def test_missing_attribute_names_equivalent(name, message):
    with pytest.raises(AttributeError, match=message):
        getattr(MODEL, name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("get_mean_vector([])", "keys is empty"),
        ("get_mean_vector(['man'], [1, 2])", r"weights must be 1 finite numbers, .* not \[1, 2\]"),
        ("get_mean_vector(['man'], ['heavy'])", "weights must be"),
        ("n_similarity(['man'], [])", "ws2 is empty"),
        ("doesnt_match(['unknown'])", "at least one word that has a vector"),
        ("most_similar('man', topn='3')", "topn must be an integer, not '3'"),
        ("most_similar('man', restrict_vocab=-1)", "restrict_vocab must be an integer of at least 0, not -1"),
        ("most_similar('man', topn=None, candidates=['king'])", "Use distances"),
        ("most_similar('man', indexer=1)", "approximate=True"),
        ("most_similar([('man', 'king')])", "a term and a finite weight"),
        ("most_similar_cosmul(negative='man')", "positive must be at least one"),
        ("get_vecattr('man', 'sample_int')", "attr must be 'count'"),
    ],
)
def test_invalid_argument_is_a_value_error_that_names_it(call, message):
    with pytest.raises(ValueError, match=message) as raised:
        eval(f"MODEL.{call}")
    assert isinstance(raised.value, SparkvecError)


VALID_ARGUMENTS = {
    "__getitem__": ["man"],
    "__contains__": ["man"],
    "analogy": ["man", "king", "woman", 1],
    "closer_than": ["man", "king"],
    "cosine_similarities": [np.ones(3), np.eye(3)],
    "distances": ["man", ["king"]],
    "doesnt_match": [["man"]],
    "embed_texts": [["man"]],
    "find_rows": [["man"]],
    "get_index": ["man", None],
    "get_mean_vector": [["man"], [1]],
    "get_vector": ["man"],
    "get_vectors": [["man"]],
    "head": [1],
    "most_similar": ["man", "king", 3, 0, 4, 5],
    "most_similar_batch": [["man"], 3],
    "most_similar_cosmul": ["man", "king", 3, 4],
    "most_similar_to_given": ["man", ["king"]],
    "n_similarity": [["man"], ["king"]],
    "read_rows": [[0]],
    "recommend": [["man"], 3, ["king"], ["queen"]],
    "relative_cosine_similarity": ["man", "king", 1],
    "similarity": ["man", "king"],
    "to_spark": [None],
}
UNUSUAL_VALUES = [None, -1, 10**30, 1.5, "", "\udcff", b"man", [], [None], [["man"], []], [1.5], ("man",), {"man": 1}]
UNUSUAL_VALUES += [np.array(1), np.ones(2), np.ones((2, 2)), np.array(["man"]), [("man",)], object(), slice(2)]


@pytest.mark.parametrize("name", VALID_ARGUMENTS)
def test_methods_raise_only_sparkvec_errors(name):
    arguments = VALID_ARGUMENTS[name]
    for index in range(len(arguments)):
        for value in UNUSUAL_VALUES:
            with contextlib.suppress(SparkvecError):
                getattr(MODEL, name)(*arguments[:index], value, *arguments[index + 1 :])
