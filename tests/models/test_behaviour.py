"""One behavioural suite for every model, on synthetic data with known structure."""

import lzma

import numpy as np
import pyarrow as pa
import pytest

import sparkvec
from sparkvec.errors import SparkvecError
from sparkvec.evaluation import analogy_accuracy
from tests.support import compute_neighbor_purity, read_matrix_bytes, read_metrics, write_sessions

SUBWORD_CBOW = {"model": "cbow", "subwords": True, "position_weights": True, "embedding": "sum"}
MODELS = [{"model": "skipgram"}, {"model": "cbow"}, {"model": "glove", "epochs": 50}]
LOSSES = [{"model": model, "loss": loss} for model in ("skipgram", "cbow") for loss in ("hierarchical", "softmax")]


@pytest.fixture
def train(tmp_path):
    def train(corpus, name="out", **settings):
        return sparkvec.train(corpus, tmp_path / name, **{"dim": 32} | settings)

    return train


@pytest.mark.parametrize("overrides", MODELS + LOSSES, ids=str)
def test_train_recovers_synthetic_analogies(train, synthetic_dataset, tmp_path, overrides):
    assert analogy_accuracy(train(synthetic_dataset.corpus, **overrides), synthetic_dataset.questions) > 0.95
    losses = read_metrics(tmp_path / "out")["loss"]
    assert len(losses) == overrides.get("epochs", 5) and losses[-1] < losses[0]


@pytest.mark.parametrize(
    "overrides",
    [{"model": "skipgram", "rounds": 4}, SUBWORD_CBOW | {"rounds": 4}, {"model": "glove", "rate": 0.2, "epochs": 8}],
    ids=str,
)
def test_train_recovers_synthetic_analogies_on_spark(parametrized_spark, synthetic_dataset, tmp_path, overrides):
    vectors = sparkvec.train(
        synthetic_dataset.corpus, tmp_path, spark=parametrized_spark, dim=32, replicas=2, **overrides
    )
    assert analogy_accuracy(vectors, synthetic_dataset.questions) > 0.95
    assert read_metrics(tmp_path)["plan"]["replicas"] == 2
    assert parametrized_spark.read.parquet(str(tmp_path / "vectors")).count() == len(vectors)


@pytest.mark.parametrize(
    "overrides", [{"replicas": 40}, {"replicas": 4, "model": "cbow"}, {"replicas": 4, "loss": "hierarchical"}], ids=str
)
def test_train_merges_many_replicas_on_small_corpus(train, synthetic_dataset, overrides):
    assert analogy_accuracy(train(synthetic_dataset.corpus, **overrides), synthetic_dataset.questions) > 0.95


@pytest.mark.parametrize("overrides", [{"sample": 0}, LOSSES[0], SUBWORD_CBOW], ids=str)
def test_train_recovers_synthetic_analogies_on_many_threads(train, synthetic_dataset, tmp_path, overrides):
    vectors = train(synthetic_dataset.corpus, threads=16, **overrides)
    assert read_metrics(tmp_path / "out")["plan"]["threads"] == 16
    assert analogy_accuracy(vectors, synthetic_dataset.questions) > 0.95


@pytest.mark.parametrize("model", ["skipgram", "cbow", "glove"])
def test_train_accepts_more_replicas_than_sequences(train, tmp_path, model):
    rows = [" ".join(str(3 * (n * n % 7 % 4) + group) for n in range(200)) for group in range(3)]
    (tmp_path / "a.txt").write_text("\n".join(rows))
    assert (
        compute_neighbor_purity(
            train(tmp_path / "a.txt", replicas=8, model=model, epochs=3 if model == "glove" else 20), 3
        )
        == 1
    )


@pytest.fixture(scope="module", params=[(20, 4), (5000, 50)], ids=["20 items", "5000 items"])
def sessions(request, tmp_path_factory):
    item_count, group_count = request.param
    return write_sessions(tmp_path_factory.mktemp("items") / "a.txt", item_count, group_count, 2_000_000), group_count


@pytest.mark.parametrize(
    "overrides",
    [
        {"model": model, "sample": 0, "epochs": 2, "replicas": count}
        for model in ("skipgram", "cbow")
        for count in (1, 16)
    ]
    + [{"model": "glove"}, {"loss": "hierarchical", "sample": 0, "epochs": 1}, {"window_mode": "row", "epochs": 1}],
    ids=str,
)
def test_train_separates_item_groups(train, sessions, overrides):
    corpus, group_count = sessions
    assert compute_neighbor_purity(train(corpus, **overrides), group_count) > 0.95


def test_glove_separates_item_groups_despite_dominant_token(train, tmp_path):
    corpus = write_sessions(tmp_path / "a.txt", 5000, 50, 1_000_000)
    items = np.loadtxt(corpus, int)
    items[np.random.default_rng(1).random(items.shape) < 0.3] = -1
    np.savetxt(corpus, items, fmt="%d")
    vectors = train(corpus, model="glove", min_count=5)
    assert vectors.words[0] == "-1"
    assert compute_neighbor_purity(sparkvec.Vectors(vectors.words[1:], vectors.matrix[1:]), 50) > 0.92


@pytest.mark.parametrize("model", ["skipgram", "cbow"])
def test_default_epochs_rise_on_small_corpus(train, tmp_path, caplog, model):
    corpus = write_sessions(tmp_path / "a.txt", 1000, 20, 40_000)
    with caplog.at_level("INFO", "sparkvec"):
        vectors = train(corpus, model=model, preset="text", center=False)
    assert vectors.settings["epochs"] == 20 == len(read_metrics(tmp_path / "out")["loss"])
    assert "epochs = 20" in caplog.text and compute_neighbor_purity(vectors, 20) > 0.95
    assert np.median(vectors.unit @ vectors.unit.T) < 0.5
    assert train(corpus, "explicit", model=model, preset="text", epochs=2).settings["epochs"] == 2


def test_embedding_and_center_only_change_export(train, synthetic_dataset):
    def train_once(name, **overrides):
        return train(synthetic_dataset.corpus, name, threads=1, epochs=1, keep_output=True, **overrides)

    raw = train_once("raw", center=False)
    inputs, sums = raw.matrix, raw.matrix + raw.output_vectors.matrix
    np.testing.assert_allclose(train_once("input").matrix, inputs - inputs.mean(0), atol=1e-5)
    np.testing.assert_allclose(train_once("sum", embedding="sum").matrix, sums - sums.mean(0), atol=1e-5)
    glove_sum, glove_input = (train_once(f"glove_{name}", model="glove", embedding=name) for name in (None, "input"))
    np.testing.assert_allclose(glove_sum.matrix, glove_input.matrix + glove_input.output_vectors.matrix, atol=1e-5)


def test_glove_is_stable_on_counts_of_trillion_tokens(train):
    rng = np.random.default_rng(0)
    word, context = np.divmod(np.arange(200**2), 200)
    weight = np.exp(rng.normal(12, 1, len(word)) + 10 * (word % 10 == context % 10))
    assert (
        compute_neighbor_purity(
            train(pa.table({"word": word, "context": context, "weight": weight}), input_format="counts"), 10
        )
        == 1
    )


def test_train_uses_whole_of_long_line(train, tmp_path):
    corpus = write_sessions(tmp_path / "a.txt", 400, 20, 400_000, length=200)
    corpus.write_text(" ".join(sorted(corpus.read_text().splitlines(), key=lambda row: int(row.split()[0]) % 20)))
    assert compute_neighbor_purity(train(corpus, replicas=2), 20) > 0.95


@pytest.mark.parametrize("overrides", [*MODELS, LOSSES[0], {"replicas": 2}], ids=str)
def test_train_reports_divergence_and_accepts_lower_rate(train, synthetic_dataset, tmp_path, overrides):
    with pytest.raises(SparkvecError, match=r"diverged.*--rate"):
        train(synthetic_dataset.corpus, rate=20, **overrides)
    assert not (tmp_path / "out/vectors").exists()
    assert np.isfinite(train(synthetic_dataset.corpus, **overrides | {"epochs": 1, "rounds": 1}).matrix).all()


@pytest.mark.parametrize(
    "overrides",
    [{}, {"replicas": 3, "rounds": 2}, {"replicas": 3, "merge": "mean"}, {"model": "glove"}, SUBWORD_CBOW],
    ids=str,
)
def test_train_is_deterministic_for_fixed_seed(train, synthetic_dataset, tmp_path, overrides):
    for name, seed in (("a", 7), ("b", 7), ("c", 8)):
        train(synthetic_dataset.corpus, name, seed=seed, threads=1, epochs=2, **overrides)
    assert read_matrix_bytes(tmp_path / "a") == read_matrix_bytes(tmp_path / "b") != read_matrix_bytes(tmp_path / "c")


def test_output_vectors_score_context_words(train, synthetic_dataset, tmp_path):
    inputs = train(synthetic_dataset.corpus, keep_output=True)
    scores = sparkvec.load(tmp_path / "out", side="output")[["fox0", "owl0"]] @ inputs["fox_young"]
    assert scores[0] > scores[1] + 2


@pytest.mark.parametrize("overrides", [*MODELS, {"replicas": 2}], ids=str)
def test_frozen_warm_start_keeps_pretrained_words_and_trains_new_words(train, synthetic_dataset, tmp_path, overrides):
    pretrained = train(synthetic_dataset.corpus, "old", **overrides)
    (tmp_path / "new.txt").write_text(synthetic_dataset.corpus.read_text().replace("fox_young", "cub"))
    updated = train(tmp_path / "new.txt", init=tmp_path / "old", freeze=True, dim=None, **overrides)
    assert (updated[pretrained.words] == pretrained.matrix).all() and len(updated) == len(pretrained) + 1
    assert updated.most_similar("cub", topn=1)[0][0] == "fox_young"


def test_warm_start_from_vector_file_updates_pretrained_words(train, synthetic_dataset, tmp_path):
    pretrained = train(synthetic_dataset.corpus, "old")
    sparkvec.export(pretrained, format="word2vec-text", out=tmp_path / "old.txt")
    with pytest.raises(SparkvecError, match="--init has dim 32"):
        train(synthetic_dataset.corpus, init=tmp_path / "old.txt", dim=16)
    updated = train(synthetic_dataset.corpus, init=tmp_path / "old.txt", epochs=1, seed=5)
    assert 0.8 < (updated.unit * pretrained.unit).sum(1).mean() < 1


def test_lookup_applies_tokenizer_of_model(train, tmp_path):
    (tmp_path / "a.txt").write_text("ISPARTA, İzmir!\n" * 9)
    vectors = train(tmp_path / "a.txt", tokenizer="words", lowercase=True, language="tr")
    assert vectors.words == ["izmir", "ısparta"] and (vectors["ISPARTA"] == vectors["ısparta"]).all()


def test_train_reaches_expected_accuracy_on_wiki17(train, data, tmp_path):
    (tmp_path / "wiki17.txt").write_bytes(lzma.decompress((data / "wiki17.txt.xz").read_bytes()))
    vectors = train(tmp_path / "wiki17.txt", dim=100)
    assert len(vectors) == 71_325
    assert analogy_accuracy(vectors, data / "questions-words.txt", top=30_000) > 0.43
