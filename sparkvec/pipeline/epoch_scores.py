"""Scoring a run after each epoch, on the driver and in bounded memory, and writing its report after the last."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from threadpoolctl import threadpool_limits

from sparkvec.pipeline.request import Request
from sparkvec.run_directory.manifest import Json
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import RunWriter
from sparkvec.storage.paths import StoragePath
from sparkvec.training.epochs import DatasetScores, EpochResult, list_score_entries
from sparkvec.training.progress import print_epoch_scores
from sparkvec.training.trainer import TrainingContext
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.loading import assign_labels
from sparkvec.vectors.io.run_files import read_run
lazy from sparkvec.batch_search.searcher import Searcher
lazy from sparkvec.evaluation import read_pairs, read_questions, score_pairs
lazy from sparkvec.evaluation.analogies import compute_accuracies
lazy from sparkvec.evaluation.datasets.types import Pairs, Questions
lazy from sparkvec.evaluation.sequences import Sequences, compute_hit_rates, read_sequences, score_sequences
lazy from sparkvec.report.findings import describe_sequence_scores
lazy from sparkvec.report.history import TrainingHistory
lazy from sparkvec.report.page import render_run_report

HOLDOUT_NAME = "holdout"
SCORED_WORD_COUNT = 30_000  # the convention in papers
MAX_MATRIX_VALUE_COUNT = 1 << 24  # 64 MB; it limits the items that are ranked in mid-run
# Ranking all items for this many sequences, times tokens / items, takes a few percent of an epoch.
SEQUENCES_PER_MEAN_COUNT = 30
MIN_SEQUENCE_COUNT = 500
MAX_SEQUENCE_COUNT = 10_000

log = logging.getLogger(__name__)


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
        named_files = list(files.items())
        question_count = len(request.analogies)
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
    writer: RunWriter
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
        files = self.writer.list_files("vocab", HOLDOUT_NAME)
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

    def score_finished_vectors(
        self, vector_files: Mapping[str, StoragePath], metrics: Json
    ) -> tuple[EpochResult, dict[str, bytes]]:
        """Score the staged `vector_files`, and add the scores to `metrics`.

        Returns:
            The last epoch's result, and the content of report.html and summary.json, where the run has them.
        """
        settings = self.context.settings
        label = self.writer.root.name
        run = RunReader.from_files(self.writer.root, "vectors", self.writer.specs["vectors"].settings, vector_files)
        vectors = read_run(run, None if settings.holdout else self.row_count, eager=False)
        scores = self.datasets.score_vectors(vectors)
        contents = {}
        sequence_scores = None
        if settings.holdout:
            searcher = Searcher(is_concurrent=len(vectors) <= self.row_count)
            sequence_scores = score_sequences({label: vectors}, self.holdout_sequences, searcher)
            metrics["holdout"] = sequence_scores.build_summary(label)
            contents["summary.json"] = json.dumps([metrics["holdout"]], indent=1).encode()
            metric_names = ("asked", "hit_rate", "ndcg", "popularity_hit_rate")
            scores[HOLDOUT_NAME] = {name: metrics["holdout"][name] for name in metric_names}
        result = EpochResult(settings.epoch_count, settings.epoch_count, metrics["loss"][-1], scores, vectors)
        print_epoch_scores(result)
        if scores:
            metrics["scores"] = metrics["scores"] + list_score_entries(result.epoch, scores)
            history = TrainingHistory(metrics["loss"], metrics["scores"])
            contents["report.html"] = render_run_report(label, vectors, sequence_scores, history)
        if sequence_scores:
            for finding in describe_sequence_scores(sequence_scores):
                log.info("Holdout: %s", finding)
        if self.callback:  # it runs after these files have moved
            result = replace(result, vectors=read_run(run, self.row_count, eager=True))
        return result, contents
