"""Looking up words across models and data sets that differ in case."""

from collections.abc import Iterable

import numpy as np

from sparkvec.numerics.layout import Int64Array
from sparkvec.vectors.key_lookup import Key
from sparkvec.vectors.model import Vectors


class CaseInsensitiveIndex:
    """A model's words, grouped by their lower-case form. The id of a group is its first row."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.first_row_by_key: dict[str, int] = {}
        lowercase_words = (str(word).lower() for word in vectors.words)
        self.group_ids: Int64Array = np.fromiter(
            map(self.first_row_by_key.setdefault, lowercase_words, range(len(vectors)), strict=True), np.int64
        )

    def find_rows(self, words: Iterable[Key]) -> Int64Array:
        """Each word's row by exact match, else the row of its first case variant, else −1."""
        words = list(words)
        rows = self.vectors.find_rows(words)
        missing_indices = np.flatnonzero(rows < 0).tolist()
        rows[missing_indices] = [self.first_row_by_key.get(str(words[index]).lower(), -1) for index in missing_indices]
        return rows
