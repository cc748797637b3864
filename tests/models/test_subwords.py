"""Subword training on a synthetic language, whose words are a stem and a suffix."""

import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec.errors import SparkvecError

LATIN, CYRILLIC, HAN = "abcdefghijklmnop", "абвгдежзиклмнопр", "一二三四五六七八九十百千万年月日"
STEM_COUNT, SUFFIX_COUNT, TOPIC_COUNT = 24, 6, 4
CBOW_SUM = {"model": "cbow", "position_weights": True, "embedding": "sum"}


def write_inflected_corpus(file, alphabet=LATIN, held_out_suffix=0):
    """Each sentence has one topic. Stem i is in topic i mod TOPIC_COUNT. Returns the words by stem and suffix."""
    rng = np.random.default_rng(0)
    stems, suffixes = (
        ["".join(rng.choice(list(alphabet), length)) for _ in range(count)]
        for count, length in ((STEM_COUNT, 6), (SUFFIX_COUNT, 2))
    )
    words = np.array([[stem + suffix for suffix in suffixes] for stem in stems])
    shape = (8000, 8)
    stem_ids = rng.integers(STEM_COUNT // TOPIC_COUNT, size=shape) * TOPIC_COUNT
    stem_ids += rng.integers(TOPIC_COUNT, size=(shape[0], 1))
    suffix_ids = rng.choice([index for index in range(SUFFIX_COUNT) if index != held_out_suffix], shape)
    file.write_text("".join(" ".join(sentence) + "\n" for sentence in words[stem_ids, suffix_ids]), encoding="utf-8")
    return words


def assert_nearest_words_share_topic(vectors, words, queries, min_cosine=0.8):
    """`queries` has a word for each stem. Its nearest word with suffix 1 must be in the stem's topic."""
    query_vectors, candidates = vectors[queries], vectors[words[:, 1].tolist()]
    cosines = (query_vectors / np.linalg.norm(query_vectors, axis=1, keepdims=True)) @ (
        candidates / np.linalg.norm(candidates, axis=1, keepdims=True)
    ).T
    assert (cosines.argmax(1) % TOPIC_COUNT == np.arange(STEM_COUNT) % TOPIC_COUNT).all()
    assert np.median(cosines.max(1)) > min_cosine


@pytest.fixture
def train(tmp_path):
    def train(name="out", **settings):
        return sparkvec.train(tmp_path / "corpus.txt", tmp_path / name, **{"dim": 32, "subwords": True} | settings)

    return train


@pytest.mark.parametrize(
    ("alphabet", "overrides"),
    [
        (LATIN, {"threads": 4}),
        (CYRILLIC, CBOW_SUM),
        (HAN, {"replicas": 3, "rounds": 4}),
        (LATIN, CBOW_SUM | {"replicas": 3, "rounds": 4}),
        (LATIN, {"loss": "hierarchical", "replicas": 2, "merge": "mean"}),
    ],
    ids=str,
)
def test_subwords_give_vectors_to_unseen_and_misspelt_words(train, tmp_path, alphabet, overrides):
    words = write_inflected_corpus(tmp_path / "corpus.txt", alphabet)
    vectors = train(**overrides)
    assert words[0, 0] not in vectors and (np.diff(vectors.subwords.buckets) > 0).all()
    assert_nearest_words_share_topic(vectors, words, words[:, 0].tolist())
    assert_nearest_words_share_topic(vectors, words, [word[1:] for word in words[:, 2]])


@pytest.mark.parametrize("overrides", [{"min_ngram": 30, "max_ngram": 32}, {"buckets": 1}], ids=str)
def test_subwords_accept_degenerate_ngram_tables(train, tmp_path, overrides):
    words = write_inflected_corpus(tmp_path / "corpus.txt")
    vectors = train(replicas=2, rounds=3, **overrides)
    assert len(vectors.subwords.buckets) == overrides.get("buckets", 0)
    assert_nearest_words_share_topic(vectors, words, words[:, 2].tolist())


@pytest.mark.parametrize("overrides", [{}, CBOW_SUM | {"keep_output": True}, CBOW_SUM], ids=str)
@pytest.mark.parametrize("freeze", [False, True])
def test_warm_start_inherits_subwords_and_adds_words(train, tmp_path, overrides, freeze):
    words = write_inflected_corpus(tmp_path / "corpus.txt")
    pretrained = train("pretrained", max_ngram=5, **overrides)
    write_inflected_corpus(tmp_path / "corpus.txt", held_out_suffix=1)
    updated = train(init=tmp_path / "pretrained", subwords=None, freeze=freeze, **overrides)
    assert updated.subwords.max_ngram == 5 and set(updated.subwords.buckets) > set(pretrained.subwords.buckets)
    assert words[0, 0] in updated and (updated[pretrained.words] == pretrained.matrix).all() == freeze
    assert_nearest_words_share_topic(updated, words, words[:, 0].tolist(), min_cosine=0.5)
    assert_nearest_words_share_topic(updated, words, [word[1:] for word in words[:, 2]])


@pytest.mark.parametrize("items", [[101, 102, 103], ["101", "102", "103"]], ids=["integers", "digits"])
def test_subwords_reject_integer_ids(tmp_path, items):
    with pytest.raises(SparkvecError, match=r"--subwords needs words.*integer ids"):
        sparkvec.train(pa.table({"items": [items] * 9}), tmp_path / "out", subwords=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "glove"}, "subwords = True applies to skipgram and cbow"),
        ({"min_ngram": 7}, "min_ngram = 7 exceeds max_ngram = 6"),
        ({"position_weights": True}, "position_weights needs model cbow"),
        (CBOW_SUM | {"window_mode": "row"}, "window_mode row"),
        ({"embedding": "sum", "loss": "hierarchical"}, "embedding sum"),
    ],
    ids=str,
)
def test_train_rejects_conflicting_settings(train, overrides, message):
    with pytest.raises(SparkvecError, match=message):
        train(**overrides)
