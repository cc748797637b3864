"""The matrices whose inner product ranks items for a history."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.layout import Float32Array
from sparkvec.search.lazy_matrix import RowSelection, RowSource, derive_matrix

if TYPE_CHECKING:
    from sparkvec.vectors.model import Vectors

# A weight of 1 would rank by the model's p(item | history). Counts of rare items are noisy, so less ranks better.
POPULARITY_WEIGHT = 0.7
# Order in a log is partly arbitrary, so in a forward model the items that tend to precede the history count too.
BACKWARD_WEIGHT = 0.25
COSINE_SCALE = 8.0  # converts a cosine to about the scale of a pointwise mutual information
COSINE_POPULARITY_WEIGHT = 0.5


class ScoringMatrices(NamedTuple):
    """The score of item c after the single item w is `history_matrix[w] @ item_matrix[c, :-1] + item_matrix[c, -1]`."""

    history_matrix: RowSource
    item_matrix: RowSource


def _compute_learned_bias(counts: NDArray[np.float64], settings: Mapping[str, Any]) -> NDArray[np.float64]:
    """The part of input · output that depends on the predicted item alone, up to a constant.

    Negative sampling converges to PMI(w, c) + log p(c) − log q(c), where p is the frequency after subsampling and q
    the distribution of negative samples, or to the PMI alone with a logit offset. Softmax converges to PMI + log p(c).
    """
    if settings["loss"] == "negative" and settings.get("logit_offset"):
        return np.zeros(len(counts))
    kept_counts = counts
    if sample := settings.get("sample"):
        ratios = sample * counts.sum() / counts
        kept_counts = counts * np.minimum(1, np.sqrt(ratios) + ratios)
    noise_exponent = settings["noise_exponent"] if settings["loss"] == "negative" else 0
    return np.asarray(np.log(kept_counts) - noise_exponent * np.log(counts))


def _append_biases(matrix: RowSource, scale: float, biases: NDArray[np.floating]) -> RowSource:
    """`scale` times `matrix`, with the centred `biases` as one more column."""
    column = (biases - biases.mean()).astype(np.float32)
    return derive_matrix(matrix, lambda rows: np.column_stack([scale * matrix[rows], column[rows]]))


def _build_inner_product_factors(vectors: Vectors, output_vectors: Vectors) -> tuple[RowSource, RowSource]:
    """The rows of an item as part of a history, and as a prediction."""
    embeddings = vectors.row_source
    outputs = output_vectors.row_source
    settings = vectors.settings
    mean = np.asarray(output_vectors.settings.get("embedding_mean", 0), np.float32)  # The export subtracted it.

    def read_inputs(rows: RowSelection) -> Float32Array:
        inputs = embeddings[rows] + mean
        return inputs - outputs[rows] if settings.get("embedding") == "sum" else inputs

    inputs = derive_matrix(embeddings, read_inputs)
    if settings.get("window_mode") != "forward":
        return inputs, outputs
    history_matrix = derive_matrix(inputs, lambda rows: np.hstack([inputs[rows], BACKWARD_WEIGHT * outputs[rows]]))
    return history_matrix, derive_matrix(inputs, lambda rows: np.hstack([outputs[rows], inputs[rows]]))


def build_scoring_matrices(vectors: Vectors) -> ScoringMatrices:
    """Use input · output where `vectors` has output vectors, else the cosine; and popularity where it has counts.

    The matrices of a large model are lazy: they compute the rows that are asked for.
    """
    if vectors.counts is None:
        unit = vectors.unit_row_source
        return ScoringMatrices(unit, _append_biases(unit, 1, np.zeros(len(unit))))
    counts = np.maximum(vectors.counts, 1).astype(np.float64)
    log_frequencies = np.log(counts / counts.sum())
    # The output vectors of a hierarchical softmax belong to tree nodes.
    if vectors.settings.get("loss") not in ("negative", "softmax") or vectors.output_vectors is None:
        unit = vectors.unit_row_source
        return ScoringMatrices(unit, _append_biases(unit, COSINE_SCALE, COSINE_POPULARITY_WEIGHT * log_frequencies))
    history_matrix, output_matrix = _build_inner_product_factors(vectors, vectors.output_vectors)
    biases = POPULARITY_WEIGHT * log_frequencies - _compute_learned_bias(counts, vectors.settings)
    return ScoringMatrices(history_matrix, _append_biases(output_matrix, 1, biases))
