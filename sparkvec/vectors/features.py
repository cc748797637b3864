"""The features that a key is composed of. A model has a row for each feature, besides each key's own row."""

from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from sparkvec.numerics.layout import Int32Array, Int64Array
from sparkvec.vectors.subwords import compute_ngram_buckets


class FeatureExtractor(Protocol):
    """A pure function from a key to its features. Two extractors are equal if their feature ids mean the same."""

    def extract_features(self, keys: pa.Array | pa.ChunkedArray) -> tuple[Int64Array, Int32Array]:
        """New arrays `indptr` and `feature_ids`. Key i has `feature_ids[indptr[i]:indptr[i + 1]]`, with repeats."""


@dataclass(frozen=True)
class NgramExtractor:
    min_ngram: int
    max_ngram: int
    bucket_count: int

    def extract_features(self, keys: pa.Array | pa.ChunkedArray) -> tuple[Int64Array, Int32Array]:
        return compute_ngram_buckets(keys, self.min_ngram, self.max_ngram, self.bucket_count)
