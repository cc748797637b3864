"""The base classes of the scores, and the lookup of a data set's words in each model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from sparkvec.evaluation.datasets.types import Dataset, Questions
from sparkvec.evaluation.statistics import Estimate
from sparkvec.numerics.layout import BoolArray, Float32Array, Float64Array, Int64Array
from sparkvec.search.exact import normalize_rows
from sparkvec.search.row_lists import RowLists
from sparkvec.vectors import Vectors
from sparkvec.vectors.case_insensitive_index import CaseInsensitiveIndex

MISSING_WORD_EXAMPLE_COUNT = 5


@dataclass(frozen=True)
class ResolvedWords:
    """The words of one data set in one model. An array follows the data set's `words`, unless it says otherwise."""

    vectors: Vectors
    group_ids: Int64Array  # for each row of the model; the case variants of a word share a group
    form_rows: RowLists  # the rows of each word's forms that are in the vocabulary
    rows: Int64Array  # the first of them, or −1
    unit: Float32Array  # from that row, else from subwords, else zeros
    has_vector: BoolArray
    is_evaluable: BoolArray  # for each item of the data set


def resolve_words(vectors: Vectors, dataset: Dataset, use_subwords: bool) -> ResolvedWords:
    """Look up each word of `dataset` in `vectors`. With `use_subwords`, a subword model computes the missing ones."""
    index = CaseInsensitiveIndex(vectors)
    word_forms = dataset.list_word_forms()
    lengths = np.array([*map(len, word_forms)])
    form_rows = RowLists.from_lengths(lengths, index.find_rows(form for forms in word_forms for form in forms))
    form_rows = form_rows.filter_rows(form_rows.rows >= 0)
    has_vector = form_rows.lengths > 0
    rows = np.full(len(word_forms), -1)
    rows[has_vector] = form_rows.rows[form_rows.offsets[:-1][has_vector]]
    matrix = np.zeros((len(word_forms), vectors.dim), np.float32)
    matrix[has_vector] = vectors.row_source[rows[has_vector]]
    if use_subwords and len(unseen := np.flatnonzero(~has_vector)):
        # The last form is a plain word: it has no part-of-speech suffix, and is not a list of alternatives.
        matrix[unseen], has_vector[unseen] = vectors.get_vectors(word_forms[word][-1] for word in unseen)
    is_evaluable = np.asarray(has_vector[dataset.items].all(axis=1))
    if isinstance(dataset, Questions):  # only the vocabulary is searched, so the answer must be in it
        is_evaluable &= rows[dataset.items[:, 3]] >= 0
    return ResolvedWords(vectors, index.group_ids, form_rows, rows, normalize_rows(matrix), has_vector, is_evaluable)


@dataclass(kw_only=True)
class Scores:
    """The metrics of several models on the same data."""

    metric_names: ClassVar[tuple[str, ...]]  # those on which models are compared
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # by model, then by metric name
    bootstrap_samples: dict[str, dict[str, Float64Array]] = field(default_factory=dict)  # paired across both

    def compute_difference(self, metric: str, label: str, other_label: str, other_metric: str = "") -> Estimate:
        """`metric` of the model `label`, minus `other_metric`, by default the same, of the model `other_label`."""
        other_metric = other_metric or metric
        return Estimate.from_samples(
            self.metrics[label][metric] - self.metrics[other_label][other_metric],
            self.bootstrap_samples[label][metric] - self.bootstrap_samples[other_label][other_metric],
        )

    def _summarize_differences(self, label: str) -> dict[str, Any]:
        return {
            other_label: {name: vars(self.compute_difference(name, label, other_label)) for name in self.metric_names}
            for other_label in self.metrics
            if label in self.metrics and other_label != label
        }


@dataclass
class WordScores[D: Dataset](Scores):
    """The metrics of several models on those items of a data set that all of them can be evaluated on."""

    dataset: D
    resolved_words: dict[str, ResolvedWords]  # by model
    evaluated_indices: Int64Array  # into the data set's items

    @classmethod
    def from_models(cls, models: Mapping[str, Vectors], dataset: D, use_subwords: bool) -> Self:
        """Look up the words of `dataset` in `models`. The result has no metrics yet."""
        resolved_words = {label: resolve_words(vectors, dataset, use_subwords) for label, vectors in models.items()}
        is_shared = np.all([words.is_evaluable for words in resolved_words.values()], axis=0)
        return cls(dataset, resolved_words, np.flatnonzero(is_shared))

    @property
    def evaluable_counts(self) -> dict[str, int]:
        """For each model, the number of items that it could be evaluated on alone."""
        return {label: int(words.is_evaluable.sum()) for label, words in self.resolved_words.items()}

    @property
    def evaluated_items(self) -> Int64Array:
        """For each evaluated item, the indices of its words in the data set."""
        return self.dataset.items[self.evaluated_indices]

    @property
    def skipped_count(self) -> int:
        return len(self.dataset.items) - len(self.evaluated_indices)

    def list_missing_words(self, label: str) -> list[str]:
        """The first few words that are outside the vocabulary of the model `label`, and make it skip an item."""
        words = self.resolved_words[label]
        indices = np.unique(self.dataset.items[~words.is_evaluable])
        return [self.dataset.words[index] for index in indices[words.rows[indices] < 0][:MISSING_WORD_EXAMPLE_COUNT]]

    def describe_coverage(self, label: str) -> str:
        """How many items the model `label` covers, with examples of its missing words."""
        text = f"{label} covers {self.evaluable_counts[label]:,} of {len(self.dataset.items):,} in {self.dataset.name}"
        if missing_words := self.list_missing_words(label):
            examples = self.resolved_words[label].vectors.keys[:3].to_pylist()
            text += f" (missing words include {str(missing_words)[1:-1]}; its vocabulary starts {str(examples)[1:-1]})"
        return text

    def build_summary(self, label: str) -> dict[str, Any]:
        """The entry of the model `label` in summary.json. A metric that has no value is null."""
        return {
            "model": label,
            "dataset": self.dataset.name,
            "asked": len(self.evaluated_indices),
            "skipped": self.skipped_count,
            "coverage": self.evaluable_counts[label] / len(self.dataset.items),
            "missing_words": self.list_missing_words(label),
            **{name: self.metrics.get(label, {}).get(name) for name in self.metric_names},
            "differences": self._summarize_differences(label),
        }
