"""The last epoch's scores, on the finished vectors, and the files that record a run's results."""

import json
import logging
from collections.abc import Mapping

from sparkvec.pipeline.epoch_scores import HOLDOUT_NAME, EpochScorer
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.paths import StoragePath
from sparkvec.training.epochs import EpochResult, describe_epoch, list_score_entries
from sparkvec.training.progress import print_message
from sparkvec.vectors.io.run_files import read_run
lazy from sparkvec.batch_search.searcher import Searcher
lazy from sparkvec.evaluation.sequences import score_sequences
lazy from sparkvec.report.findings import describe_sequence_scores
lazy from sparkvec.report.history import TrainingHistory
lazy from sparkvec.report.page import render_run_report

log = logging.getLogger(__name__)


def score_finished_vectors(
    scorer: EpochScorer, vector_files: Mapping[str, StoragePath], metrics: Json
) -> tuple[EpochResult, dict[str, bytes]]:
    """Score the staged `vector_files`, and add the scores to `metrics`.

    Returns:
        The last epoch's result, and the content of report.html and summary.json, where the run has them.
    """
    settings, writer = scorer.context.settings, scorer.context.writer
    label, epoch_count, contents = writer.root.name, settings.epoch_count, {}
    run = writer.preview_stage("vectors", vector_files)
    vectors = read_run(run, None if settings.holdout else scorer.row_count, eager=False)
    scores, sequence_scores = scorer.datasets.score_vectors(vectors), None
    if settings.holdout:
        searcher = Searcher(is_concurrent=len(vectors) <= scorer.row_count)
        sequence_scores = score_sequences({label: vectors}, scorer.holdout_sequences, searcher)
        metrics["holdout"] = sequence_scores.build_summary(label)
        contents["summary.json"] = json.dumps([metrics["holdout"]], indent=1).encode()
        metric_names = ("asked", "hit_rate", "ndcg", "popularity_hit_rate")
        scores[HOLDOUT_NAME] = {name: metrics["holdout"][name] for name in metric_names}
    if scores:
        metrics["scores"] = metrics["scores"] + list_score_entries(epoch_count, scores)
        print_message(describe_epoch(epoch_count, epoch_count, scores))
        history = TrainingHistory(metrics["loss"], metrics["scores"])
        contents["report.html"] = render_run_report(label, vectors, sequence_scores, history)
    for finding in describe_sequence_scores(sequence_scores) if sequence_scores else ():
        log.info("Holdout: %s", finding)
    if scorer.callback:  # it runs after these files have moved
        vectors = read_run(run, scorer.row_count, eager=True)
    return EpochResult(epoch_count, epoch_count, metrics["loss"][-1], scores, vectors), contents
