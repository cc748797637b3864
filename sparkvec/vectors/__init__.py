"""Trained vectors: loading, querying, combining and exporting. Nothing here starts Spark."""

from sparkvec.vectors.loading import ModelSource, load
from sparkvec.vectors.model import Key, Vectors

__all__ = ["Key", "ModelSource", "Vectors", "load"]
