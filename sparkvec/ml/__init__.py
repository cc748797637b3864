"""pyspark.ml estimators. In a pipeline written for MLlib, import `Word2Vec` from here instead."""

from sparkvec.ml.estimators import GloVe, Word2Vec
from sparkvec.ml.models import GloVeModel, Word2VecModel

__all__ = ["GloVe", "GloVeModel", "Word2Vec", "Word2VecModel"]
