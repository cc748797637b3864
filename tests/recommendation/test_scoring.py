import numpy as np
import pytest

import sparkvec
from sparkvec.recommendation.scoring import BACKWARD_WEIGHT, POPULARITY_WEIGHT, build_scoring_matrices

ITEM_COUNT = 12


@pytest.fixture(scope="module")
def pairs():
    """Synthetic sequences of two items, from a symmetric joint distribution with unequal frequencies."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(1, ITEM_COUNT + 1)
    affinities = rng.normal(size=(ITEM_COUNT, ITEM_COUNT))
    joint = np.outer(popularity, popularity) * np.exp(0.4 * (affinities + affinities.T))
    return np.stack(np.divmod(rng.choice(joint.size, 100_000, p=joint.ravel() / joint.sum()), ITEM_COUNT), axis=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"sample": 0},
        {"sample": 0, "window_mode": "forward", "noise_exponent": 0},
        {"sample": 0.01, "logit_offset": False, "noise_exponent": 0.3},
    ],
    ids=str,
)
def test_build_scoring_matrices_gives_pmi_plus_weighted_popularity(pairs, tmp_path, settings):
    vectors = sparkvec.train(
        pairs.tolist(),
        tmp_path,
        dim=16,
        epochs=10,
        rate=0.02,
        weight_decay=0,
        embedding="input",
        keep_output=True,
        skip_singletons=False,  # the joint distribution includes the pairs of an item with itself
        threads=1,
        **settings,
    )
    history_matrix, item_matrix = build_scoring_matrices(vectors)
    joint = np.histogram2d(*pairs.T, ITEM_COUNT)[0][np.ix_(vectors.words, vectors.words)]
    pmi_weight = 1 + BACKWARD_WEIGHT * (vectors.settings["window_mode"] == "forward")
    expected = pmi_weight * np.log(joint / vectors.counts) + POPULARITY_WEIGHT * np.log(vectors.counts)
    errors = history_matrix @ item_matrix[:, :-1].T + item_matrix[:, -1] - expected
    assert errors.std(axis=1).mean() < 0.1 < 0.5 < expected.std(axis=1).mean()


def test_build_scoring_matrices_recovers_inputs_from_sums():
    inputs, outputs = np.random.default_rng(0).normal(1, 1, (2, 5, 3))
    mean, settings = (inputs + outputs).mean(axis=0), {"loss": "negative", "logit_offset": True, "embedding": "sum"}
    output_vectors = sparkvec.Vectors(range(5), outputs, settings={"embedding_mean": mean.tolist()})
    vectors = sparkvec.Vectors(range(5), inputs + outputs - mean, np.ones(5), settings, output_vectors=output_vectors)
    np.testing.assert_allclose(build_scoring_matrices(vectors).history_matrix, inputs, atol=1e-6)
