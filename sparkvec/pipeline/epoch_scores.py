"""Scoring a run after each epoch, on the driver and in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from threadpoolctl import threadpool_limits

from sparkvec.pipeline.request import Request
from sparkvec.training.epochs import DatasetScores, EpochResult
from sparkvec.training.trainer import TrainingContext
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.loading import assign_labels
lazy from sparkvec.evaluation import read_pairs, read_questions, score_pairs
lazy from sparkvec.evaluation.analogies import compute_accuracies
lazy from sparkvec.evaluation.datasets.types import Pairs, Questions
lazy from sparkvec.evaluation.sequences import Sequences, compute_hit_rates, read_sequences

HOLDOUT_NAME = "holdout"
SCORED_WORD_COUNT = 30_000  # the convention in papers
MAX_MATRIX_VALUE_COUNT = 1 << 24  # 64 MB; it limits the items that are ranked in mid-run
# Ranking all items for this many sequences, times tokens / items, takes a few percent of an epoch.
SEQUENCES_PER_MEAN_COUNT = 30
MIN_SEQUENCE_COUNT, MAX_SEQUENCE_COUNT = 500, 10_000


@dataclass(frozen=True)
class WordDatasets:
    questions: list[Questions]
    pairs: list[Pairs]

    @classmethod
    def from_request(cls, request: Request) -> Self:
        """Read and validate the files `analogies` and `pairs` of `request`."""
        files = assign_labels([*request.analogies, *request.pairs])
        if request.explicit_settings.get("holdout"):
            files = {f"{name} (file)" if name == HOLDOUT_NAME else name: file for name, file in files.items()}
        named_files, question_count = list(files.items()), len(request.analogies)
        return cls(
            [replace(read_questions(file), name=name) for name, file in named_files[:question_count]],
            [replace(read_pairs(file), name=name) for name, file in named_files[question_count:]],
        )

    def __bool__(self) -> bool:
        return bool(self.questions or self.pairs)

    def score_vectors(self, vectors: Vectors) -> DatasetScores:
        """The scores that `evaluate` gives with `top` set to `SCORED_WORD_COUNT`."""
        vectors = vectors.head(SCORED_WORD_COUNT)
        scores = {questions.name: compute_accuracies(vectors, questions) for questions in self.questions}
        for pairs in self.pairs:
            summary = score_pairs({"": vectors}, pairs, use_subwords=False).build_summary("")
            scores[pairs.name] = {name: summary[name] for name in ("asked", "spearman")}
        return scores


@dataclass(frozen=True)
class EpochScorer:
    """The `EpochMonitor` of a run that has data sets, a holdout or a callback."""

    context: TrainingContext
    datasets: WordDatasets
    callback: Callable[[EpochResult], object] | None

    @property
    def row_count(self) -> int:
        settings = self.context.settings
        if not settings.holdout and not self.callback:
            return SCORED_WORD_COUNT
        return max(SCORED_WORD_COUNT, MAX_MATRIX_VALUE_COUNT // settings.dim)

    @cached_property
    def holdout_sequences(self) -> Sequences:
        files = self.context.writer.list_files("vocab", HOLDOUT_NAME)
        return replace(read_sequences(files, input_format="parquet"), name=HOLDOUT_NAME)

    def score_vectors(self, vectors: Vectors) -> DatasetScores:
        """Score the data sets, and a sample of the holdout that is the same in every epoch."""
        scores = self.datasets.score_vectors(vectors)
        if self.context.settings.holdout:
            sample_size = SEQUENCES_PER_MEAN_COUNT * int(self.context.counts.sum()) // len(vectors)
            sample = self.holdout_sequences.sample[: int(np.clip(sample_size, MIN_SEQUENCE_COUNT, MAX_SEQUENCE_COUNT))]
            # After a product BLAS's threads spin for some milliseconds, which a short epoch would lose.
            with threadpool_limits(1 if sample_size <= MIN_SEQUENCE_COUNT else None, "blas"):
                scores[HOLDOUT_NAME] = compute_hit_rates(vectors, sample)
        return scores

    def run_callback(self, result: EpochResult) -> None:
        if self.callback:
            self.callback(result)
