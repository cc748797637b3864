"""Fast word and item vectors. Importing this package loads neither Spark nor Numba."""

from sparkvec.errors import SparkvecError
lazy from sparkvec.evaluation.batch_recommendation import recommend
lazy from sparkvec.evaluation.neighbors import neighbors
lazy from sparkvec.pipeline.api import cooccur, train, vocab
lazy from sparkvec.pipeline.checkpoint import load_checkpoint
lazy from sparkvec.report import evaluate
lazy from sparkvec.training.epochs import EpochResult
lazy from sparkvec.vectors import Vectors, load
lazy from sparkvec.vectors.exporting import export
lazy from sparkvec.vectors.hybrid import combine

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
