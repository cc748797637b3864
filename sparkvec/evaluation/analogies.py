"""The analogy experiment. For a question a : b = c : d, the deviation is cos(a, b) − cos(c, d).

Noise has a small deviation too, so it is always reported with accuracy and with a shuffled control, which compares
each a, b with the c, d of a random question.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, override

import numpy as np
import pyarrow as pa

from sparkvec.batch_search.searcher import Searcher
from sparkvec.batch_search.tasks import answer_questions
from sparkvec.errors import SparkvecError
from sparkvec.evaluation.datasets.question_files import read_questions
from sparkvec.evaluation.datasets.types import Questions
from sparkvec.evaluation.scores import ResolvedWords, WordScores
from sparkvec.evaluation.statistics import bootstrap_question_means
from sparkvec.numerics.layout import BoolArray, Float32Array, Float64Array, Int64Array
from sparkvec.search.analogy_search import ANALOGY_RULES, AnalogyRule, compute_pairwise_cosines
from sparkvec.search.row_lists import RowLists, RowSets
from sparkvec.storage.paths import PathLike
from sparkvec.vectors import ModelSource, Vectors, load

METRIC_NAMES = ("accuracy", "accuracy_cosmul", "deviation", "shuffled_deviation")
SINGLE_MODEL_LABEL = "the model"


def _find_syntactic_questions(questions: Questions) -> BoolArray:
    return np.array([name.startswith("gram") for name in questions.sections])[questions.section_indices]


@dataclass(frozen=True)
class Answers:
    """One model's results for each evaluated question."""

    words: list[list[str | None]]  # a list for each of `ANALOGY_RULES`
    is_correct: BoolArray  # a column for each rule
    deviations: Float32Array
    shuffled_deviations: Float32Array

    @property
    def metric_values(self) -> Float64Array:
        """A row for each of `METRIC_NAMES`, whose mean is that metric."""
        return np.array([*self.is_correct.T, np.abs(self.deviations), np.abs(self.shuffled_deviations)], np.float64)


@dataclass
class AnalogyScores(WordScores[Questions]):
    metric_names = METRIC_NAMES
    answers: dict[str, Answers] = field(default_factory=dict)  # by model; empty if no question was evaluated

    def _summarize_subset(self, values: Float64Array, mask: BoolArray) -> dict[str, Any]:
        subset_values = values[:, mask[self.evaluated_indices]]
        means = subset_values.mean(axis=1).tolist() if subset_values.size else [None] * len(METRIC_NAMES)
        counts = {"asked": subset_values.shape[1], "skipped": int(mask.sum()) - subset_values.shape[1]}
        return counts | dict(zip(METRIC_NAMES, means, strict=True))

    @override
    def build_summary(self, label: str) -> dict[str, Any]:
        """The entry of the model `label` in summary.json.

        Sections whose names start with `gram` are syntactic, and in such a file the others are semantic.
        """
        values = self.answers[label].metric_values if self.answers else np.empty((len(METRIC_NAMES), 0))
        summary = super().build_summary(label) | {"right": int(values[0].sum())}
        is_syntactic = _find_syntactic_questions(self.dataset)
        if is_syntactic.any():
            summary["semantic"] = self._summarize_subset(values, ~is_syntactic)
            summary["syntactic"] = self._summarize_subset(values, is_syntactic)
        summary["sections"] = {
            name: self._summarize_subset(values, self.dataset.section_indices == index)
            for index, name in enumerate(self.dataset.sections)
        }
        return summary

    def table(self, label: str) -> pa.Table:
        """A row for each evaluated question of the model `label`. Deviations keep their sign."""
        answers = self.answers[label]
        row_count = len(self.evaluated_indices)
        text_columns = {
            "model": [label] * row_count,
            "dataset": [self.dataset.name] * row_count,
            "section": np.array(self.dataset.sections, object)[self.dataset.section_indices[self.evaluated_indices]],
            **dict(zip("abcd", np.array(self.dataset.words, object)[self.evaluated_items].T, strict=True)),
            "answer": answers.words[0],
            "answer_cosmul": answers.words[1],
        }
        return pa.table(
            {name: pa.array(column, pa.string()) for name, column in text_columns.items()}
            | {"right": answers.is_correct[:, 0], "right_cosmul": answers.is_correct[:, 1]}
            | {"deviation": answers.deviations, "shuffled_deviation": answers.shuffled_deviations}
        )


def _predict_answers(
    words: ResolvedWords, items: Int64Array, rules: Sequence[AnalogyRule], searcher: Searcher
) -> tuple[Int64Array, BoolArray]:
    """Each question's predicted row by each of `rules`, and whether it is a form of d in any case."""
    unit = words.vectors.unit
    group_ids = words.group_ids
    rows = words.rows.copy()
    # Words that have only a subword vector get rows after the vocabulary, so they can be queried but not predicted.
    if len(unseen := np.flatnonzero(words.has_vector & (rows < 0))):
        rows[unseen] = len(unit) + np.arange(len(unseen))
        unit = np.concatenate([unit, words.unit[unseen]])
        group_ids = np.concatenate([group_ids, rows[unseen]])
    task = partial(answer_questions, unit, group_ids, len(words.vectors), rules)
    predicted_rows = np.concatenate(searcher.map_queries(task, rows[items]))
    correct_groups = RowSets(RowLists(words.form_rows.offsets, group_ids[words.form_rows.rows]))
    return predicted_rows, (predicted_rows >= 0) & correct_groups.contains(items[:, 3:], group_ids[predicted_rows])


def _evaluate_analogies(words: ResolvedWords, items: Int64Array, searcher: Searcher) -> Answers:
    predicted_rows, is_correct = _predict_answers(words, items, ANALOGY_RULES, searcher)
    first_cosines, second_cosines = (compute_pairwise_cosines(words.unit, *pair.T) for pair in np.hsplit(items, 2))
    return Answers(
        [[str(words.vectors.words[row]) if row >= 0 else None for row in rows] for rows in predicted_rows.T.tolist()],
        is_correct,
        first_cosines - second_cosines,
        first_cosines - np.random.default_rng(0).permutation(second_cosines),
    )


def score_analogies(
    models: Mapping[str, Vectors], questions: Questions, searcher: Searcher | None = None, use_subwords: bool = True
) -> AnalogyScores:
    """Evaluate each model, over its own vocabulary, on the questions that all the models cover.

    Args:
        models: The models, by label.
        questions: From `read_questions`.
        searcher: Where the search runs; by default in this process.
        use_subwords: Let a subword model compute vectors for an a, b or c outside its vocabulary.
    """
    scores = AnalogyScores.from_models(models, questions, use_subwords)
    if not len(items := scores.evaluated_items):
        return scores
    # Each unordered word pair gets an id, by which the bootstrap resamples it.
    pair_codes = np.sort(items.reshape(-1, 2, 2)) @ [len(questions.words), 1]
    pair_ids = np.unique(pair_codes, return_inverse=True)[1].astype(np.int64)
    for label, words in scores.resolved_words.items():
        scores.answers[label] = _evaluate_analogies(words, items, searcher or Searcher())
        values = scores.answers[label].metric_values
        samples = bootstrap_question_means(values, pair_ids)
        scores.metrics[label] = dict(zip(METRIC_NAMES, values.mean(axis=1).tolist(), strict=True))
        scores.bootstrap_samples[label] = dict(zip(METRIC_NAMES, samples.T, strict=True))
    return scores


def _check_cosadd_answers(vectors: Vectors, questions: Questions) -> tuple[AnalogyScores, BoolArray]:
    """The coverage of `vectors` without subwords, and whether each 3CosAdd answer is correct. It needs no bootstrap."""
    scores = AnalogyScores.from_models({SINGLE_MODEL_LABEL: vectors}, questions, use_subwords=False)
    if not len(items := scores.evaluated_items):
        return scores, np.empty(0, bool)
    _, is_correct = _predict_answers(scores.resolved_words[SINGLE_MODEL_LABEL], items, ["3CosAdd"], Searcher())
    return scores, is_correct[:, 0]


def compute_accuracies(vectors: Vectors, questions: Questions) -> dict[str, float | None]:
    """`asked` and the 3CosAdd `accuracy` without subwords; also `semantic` and `syntactic`, if `questions` has them."""
    scores, is_correct = _check_cosadd_answers(vectors, questions)
    subsets = {"accuracy": is_correct}
    if (is_syntactic := _find_syntactic_questions(questions)).any():
        mask = is_syntactic[scores.evaluated_indices]
        subsets |= {"semantic": is_correct[~mask], "syntactic": is_correct[mask]}
    accuracies = {name: float(subset.mean()) if len(subset) else None for name, subset in subsets.items()}
    return {"asked": len(is_correct), **accuracies}


def analogy_accuracy(model: ModelSource, questions: PathLike, top: int | None = 30_000) -> float:
    """The fraction of correct 3CosAdd answers, among the questions whose four words are in the vocabulary.

    Args:
        model: A model, or its path.
        questions: A file that `read_questions` reads.
        top: Use only this many of the model's first words; None for all.
    """
    scores, is_correct = _check_cosadd_answers(load(model, top), read_questions(questions))
    if not len(is_correct):
        raise SparkvecError(f"No question can be evaluated: {scores.describe_coverage(SINGLE_MODEL_LABEL)}.")
    return float(is_correct.mean())
