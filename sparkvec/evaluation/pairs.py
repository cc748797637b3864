"""Agreement between the models' cosines and the ratings of word pairs."""

from collections.abc import Mapping

import numpy as np

from sparkvec.evaluation.datasets.types import Pairs
from sparkvec.evaluation.scores import WordScores
from sparkvec.evaluation.statistics import compute_spearman, iter_bootstrap_weights
from sparkvec.search.analogy_search import compute_pairwise_cosines
from sparkvec.vectors import Vectors


class PairScores(WordScores[Pairs]):
    """A model has no `spearman` if its cosines, or the ratings, are all equal."""

    metric_names = ("spearman",)


def score_pairs(models: Mapping[str, Vectors], pairs: Pairs, use_subwords: bool = True) -> PairScores:
    """Compute each model's Spearman correlation, on the pairs for which all the models have vectors.

    Args:
        models: The models, by label.
        pairs: From `read_pairs`.
        use_subwords: Let a subword model compute vectors for words outside its vocabulary.
    """
    scores = PairScores.from_models(models, pairs, use_subwords)
    rating_ranks = np.unique(pairs.ratings[scores.evaluated_indices], return_inverse=True)[1]
    for label, words in scores.resolved_words.items():
        cosines = compute_pairwise_cosines(words.unit, *np.sort(scores.evaluated_items).T)
        cosine_ranks = np.unique(cosines, return_inverse=True)[1]
        if rating_ranks.any() and cosine_ranks.any():
            all_weights = iter_bootstrap_weights(len(cosines))
            samples = [compute_spearman(rating_ranks, cosine_ranks, weights) for weights in all_weights]
            scores.metrics[label] = {"spearman": compute_spearman(rating_ranks, cosine_ranks, np.ones(len(cosines)))}
            scores.bootstrap_samples[label] = {"spearman": np.array(samples)}
    return scores
