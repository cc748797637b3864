"""Trained vectors: loading, querying, combining and exporting. Nothing here starts Spark."""

from sparkvec.vectors.io.loading import ModelSource, load
from sparkvec.vectors.key_lookup import Key
from sparkvec.vectors.model import Vectors

__all__ = ["Key", "ModelSource", "Vectors", "load"]
