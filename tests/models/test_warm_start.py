"""Warm starts on synthetic sessions: a little new data must not undo what much data taught."""

import numpy as np
import pytest

import sparkvec
from tests.support import read_word_counts

ITEM_COUNT, DIM = 600, 16
MODELS = [
    {"model": "skipgram"},
    {"model": "skipgram", "keep_output": True},
    {"model": "skipgram", "loss": "hierarchical"},
    {"model": "cbow", "keep_output": True, "embedding": "sum", "position_weights": True},
    {"model": "glove"},
]


def write_ring_sessions(file, session_count, seed, renamed_item=None):
    """Items lie on a ring, and a session holds items near one point. `renamed_item` is written as `new`."""
    rng = np.random.default_rng(seed)
    items = (rng.integers(ITEM_COUNT, size=(session_count, 1)) + rng.integers(20, size=(session_count, 8))) % ITEM_COUNT
    words = np.array(["new" if item == renamed_item else f"item{item}" for item in range(ITEM_COUNT)])
    file.write_text("".join(" ".join(session) + "\n" for session in words[items]))
    return file


def compute_neighbor_overlap(pretrained, updated):
    """The mean fraction of each pretrained word's ten nearest neighbours that it keeps."""
    units = (pretrained.unit, updated.unit[[updated.words.index(word) for word in pretrained.words]])
    before, after = (np.argsort(-unit @ unit.T)[:, 1:11] for unit in units)
    return (before[:, :, None] == after[:, None, :]).any(2).mean()


@pytest.fixture
def corpora(tmp_path):
    return write_ring_sessions(tmp_path / "old.txt", 20_000, 0), write_ring_sessions(tmp_path / "new.txt", 1200, 1, 300)


@pytest.mark.parametrize("overrides", MODELS, ids=str)
def test_warm_start_keeps_neighbors_and_adds_new_word(tmp_path, corpora, overrides):
    pretrained = sparkvec.train(corpora[0], tmp_path / "old", dim=DIM, **overrides)
    updated = sparkvec.train(corpora[1], tmp_path / "new", init=tmp_path / "old", **overrides)
    assert compute_neighbor_overlap(pretrained, updated) > 0.9
    assert abs(int(updated.most_similar("new", topn=1)[0][0].removeprefix("item")) - 300) < 20
    assert sum(read_word_counts(tmp_path / "new").values()) == 8 * 21_200


@pytest.mark.parametrize("scale", [0.1, 1, 100])
def test_warm_start_from_vector_file_is_independent_of_its_scale(tmp_path, corpora, scale):
    pretrained = sparkvec.train(corpora[0], tmp_path / "old", dim=DIM)
    sparkvec.export(
        sparkvec.Vectors(pretrained.words, scale * pretrained.matrix), tmp_path / "old.vec", "word2vec-text"
    )
    updated = sparkvec.train(corpora[1], tmp_path / "new", init=tmp_path / "old.vec")
    assert compute_neighbor_overlap(pretrained, updated) > 0.9
    assert updated.words[:10] == pretrained.words[:10]
    assert abs(int(updated.most_similar("new", topn=1)[0][0].removeprefix("item")) - 300) < 20


def test_init_weight_zero_trains_pretrained_words_at_full_rate(tmp_path, corpora):
    pretrained = sparkvec.train(corpora[0], tmp_path / "old", dim=DIM)
    distances = []
    for init_weight in (1, 0):
        updated = sparkvec.train(
            corpora[1], tmp_path / str(init_weight), init=tmp_path / "old", init_weight=init_weight
        )
        distances.append(np.linalg.norm(updated[pretrained.words] - pretrained.matrix))
    assert 0 < 3 * distances[0] < distances[1]


def test_warm_start_without_output_vectors_records_input_embedding(tmp_path, corpora):
    sparkvec.train(corpora[0], tmp_path / "old", dim=DIM, embedding="sum", epochs=1)
    updated = sparkvec.train(corpora[1], tmp_path / "new", init=tmp_path / "old", embedding="sum")
    assert (sparkvec.load(tmp_path / "old").settings["embedding"], updated.settings["embedding"]) == ("sum", "input")
