"""What the scores on all types of data set have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sparkvec.evaluation.datasets.types import Dataset
from sparkvec.evaluation.statistics import Estimate, Float64Array
from sparkvec.evaluation.word_lookup import ResolvedWords, resolve_words
from sparkvec.numerics.layout import Int64Array
from sparkvec.vectors import Vectors

MISSING_WORD_EXAMPLE_COUNT = 5


@dataclass(kw_only=True)
class Scores:
    """The metrics of several models on the same data."""

    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # by model, then by metric name
    bootstrap_samples: dict[str, dict[str, Float64Array]] = field(default_factory=dict)  # paired across both

    def compute_difference(self, metric: str, label: str, other_label: str, other_metric: str = "") -> Estimate:
        """`metric` of the model `label`, minus `other_metric`, by default the same, of the model `other_label`."""
        other_metric = other_metric or metric
        return Estimate.from_samples(
            self.metrics[label][metric] - self.metrics[other_label][other_metric],
            self.bootstrap_samples[label][metric] - self.bootstrap_samples[other_label][other_metric],
        )

    def _summarize_differences(self, label: str, metric_names: Sequence[str]) -> dict[str, Any]:
        return {
            other_label: {name: vars(self.compute_difference(name, label, other_label)) for name in metric_names}
            for other_label in self.metrics
            if label in self.metrics and other_label != label
        }


@dataclass
class WordScores[D: Dataset](Scores):
    """The metrics of several models on those items of a data set that all of them can be evaluated on."""

    dataset: D
    resolved_words: dict[str, ResolvedWords]  # by model
    evaluated_indices: Int64Array  # into the data set's items
    evaluable_counts: dict[str, int]  # by model, the items that it could be evaluated on alone

    @classmethod
    def from_models(cls, models: Mapping[str, Vectors], dataset: D, use_subwords: bool) -> Self:
        """Look up the words of `dataset` in `models`. The result has no metrics yet."""
        resolved_words = {label: resolve_words(vectors, dataset, use_subwords) for label, vectors in models.items()}
        masks = {label: words.find_evaluable_items(dataset) for label, words in resolved_words.items()}
        evaluated_indices = np.flatnonzero(np.all(list(masks.values()), axis=0))
        return cls(
            dataset, resolved_words, evaluated_indices, {label: int(mask.sum()) for label, mask in masks.items()}
        )

    @property
    def evaluated_items(self) -> Int64Array:
        """For each evaluated item, the indices of its words in the data set."""
        return self.dataset.items[self.evaluated_indices]

    @property
    def skipped_count(self) -> int:
        return len(self.dataset.items) - len(self.evaluated_indices)

    def list_missing_words(self, label: str) -> list[str]:
        """The first few words that are outside the vocabulary of the model `label`, and cost it an item."""
        words = self.resolved_words[label]
        indices = np.unique(self.dataset.items[~words.find_evaluable_items(self.dataset)])
        return [self.dataset.words[index] for index in indices[words.rows[indices] < 0][:MISSING_WORD_EXAMPLE_COUNT]]

    def describe_coverage(self, label: str) -> str:
        """How many items the model `label` covers, with examples of its missing words."""
        text = f"{label} covers {self.evaluable_counts[label]:,} of {len(self.dataset.items):,} in {self.dataset.name}"
        if missing_words := self.list_missing_words(label):
            examples = self.resolved_words[label].vectors.keys[:3].to_pylist()
            text += f" (missing words include {str(missing_words)[1:-1]}; its vocabulary starts {str(examples)[1:-1]})"
        return text

    def _build_summary(self, label: str, metric_names: Sequence[str]) -> dict[str, Any]:
        """A model's entry in summary.json. A metric that has no value is null."""
        return {
            "model": label,
            "dataset": self.dataset.name,
            "asked": len(self.evaluated_indices),
            "skipped": self.skipped_count,
            "coverage": self.evaluable_counts[label] / len(self.dataset.items),
            "missing_words": self.list_missing_words(label),
            **{name: self.metrics.get(label, {}).get(name) for name in metric_names},
            "differences": self._summarize_differences(label, metric_names),
        }
