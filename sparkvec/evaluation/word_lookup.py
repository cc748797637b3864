"""Finding a data set's words in a model."""

from dataclasses import dataclass

import numpy as np

from sparkvec.evaluation.datasets.types import Dataset, Questions
from sparkvec.numerics.layout import BoolArray, Float32Array, Int64Array
from sparkvec.search.exact import normalize_rows
from sparkvec.search.row_lists import RowLists
from sparkvec.vectors import Vectors
from sparkvec.vectors.case_insensitive_index import CaseInsensitiveIndex


@dataclass(frozen=True)
class ResolvedWords:
    """The words of one data set in one model. The arrays, except `group_ids`, follow the data set's `words`."""

    vectors: Vectors
    group_ids: Int64Array  # for each row of the model; the case variants of a word share a group
    form_rows: RowLists  # the rows of each word's forms that are in the vocabulary
    rows: Int64Array  # the first of them, or −1
    unit: Float32Array  # from that row, else from subwords, else zeros
    has_vector: BoolArray

    def find_evaluable_items(self, dataset: Dataset) -> BoolArray:
        """The items whose words all have vectors. An answer must also be in the vocabulary, which is searched."""
        is_evaluable: BoolArray = self.has_vector[dataset.items].all(axis=1, keepdims=True)[:, 0]
        return is_evaluable & (self.rows[dataset.items[:, 3]] >= 0) if isinstance(dataset, Questions) else is_evaluable


def resolve_words(vectors: Vectors, dataset: Dataset, use_subwords: bool) -> ResolvedWords:
    """Look up each word of `dataset` in `vectors`. With `use_subwords`, a subword model computes the missing ones."""
    index, word_forms = CaseInsensitiveIndex(vectors), dataset.list_word_forms()
    lengths = np.array([*map(len, word_forms)])
    form_rows = RowLists.from_lengths(lengths, index.find_rows(form for forms in word_forms for form in forms))
    form_rows = form_rows.filter_rows(form_rows.rows >= 0)
    has_vector = form_rows.lengths > 0
    rows, matrix = np.full(len(word_forms), -1), np.zeros((len(word_forms), vectors.dim), np.float32)
    rows[has_vector] = form_rows.rows[form_rows.offsets[:-1][has_vector]]
    matrix[has_vector] = vectors.row_source[rows[has_vector]]
    if use_subwords and len(unseen := np.flatnonzero(~has_vector)):
        # The last form is a plain word: it has no part-of-speech suffix, and is not a list of alternatives.
        matrix[unseen], has_vector[unseen] = vectors.get_vectors(word_forms[word][-1] for word in unseen)
    return ResolvedWords(vectors, index.group_ids, form_rows, rows, normalize_rows(matrix), has_vector)
