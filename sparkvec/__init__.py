"""Fast word and item vectors. Importing this package loads neither Spark nor Numba."""

from sparkvec.errors import SparkvecError
lazy from sparkvec.batch_search.neighbors import neighbors
lazy from sparkvec.batch_search.recommendations import recommend
lazy from sparkvec.evaluation.runner import evaluate
lazy from sparkvec.pipeline.api import cooccur, train, vocab
lazy from sparkvec.pipeline.checkpoint import load_checkpoint
lazy from sparkvec.training.epochs import EpochResult
lazy from sparkvec.vectors import Vectors, load
lazy from sparkvec.vectors.hybrid import combine
lazy from sparkvec.vectors.io.exporting import export

__all__ = [
    "EpochResult",
    "SparkvecError",
    "Vectors",
    "combine",
    "cooccur",
    "evaluate",
    "export",
    "load",
    "load_checkpoint",
    "neighbors",
    "recommend",
    "train",
    "vocab",
]
