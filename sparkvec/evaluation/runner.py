"""From models and data sets to scores and a report directory."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

from sparkvec.backends.selection import Session
from sparkvec.batch_search.output import open_output_directory
from sparkvec.batch_search.searcher import open_searcher
from sparkvec.batch_search.tasks import write_tables
from sparkvec.errors import SparkvecError
from sparkvec.evaluation import read_pairs, read_questions, score_analogies, score_pairs
from sparkvec.evaluation.scores import WordScores
from sparkvec.evaluation.sequences import SequenceScores, read_sequences, score_sequences
from sparkvec.evaluation.summary import Summary
from sparkvec.report.history import read_training_histories
from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.storage.paths import PathLike
from sparkvec.vectors import ModelSource, load
from sparkvec.vectors.io.loading import OneOrMore, assign_labels
lazy from sparkvec.batch_search.sequence_files import ColumnNames, resolve_paths
lazy from sparkvec.report.page import render_report

OUTPUT_NAMES = ("report.html", "summary.json", "figures", "questions")


def _require_results(word_scores: Sequence[WordScores[Any]], top: int | None) -> None:
    if not any(scores.metrics for scores in word_scores):
        coverages = (scores.describe_coverage(label) for scores in word_scores for label in scores.resolved_words)
        raise SparkvecError(
            f"No question can be evaluated on every model, and no word pairs can be ranked: {'; '.join(coverages)}. "
            f"Use files that match the models' vocabulary{f', or raise --top from {top}' if top else ''}."
        )


def _label_sequence_sources(sequences: Any, column: str | None) -> Mapping[str, Any]:
    """The data sets in the argument `sequences`: one for each path or label, or else the data itself."""
    if isinstance(sequences, Mapping):
        first_values = (values[0] for values in sequences.values() if isinstance(values, list) and values)
        is_table = column in sequences or any(isinstance(value, Number) for value in first_values)
        return {"sequences": sequences} if is_table else sequences
    if sequences is None or (isinstance(sequences, list | tuple) and not sequences):
        return {}
    paths, data = resolve_paths(sequences)
    return assign_labels(paths) if paths else {"sequences": data}


def evaluate(
    models: OneOrMore[ModelSource],
    out: PathLike | None = None,
    analogies: OneOrMore[PathLike] | None = None,
    pairs: OneOrMore[PathLike] | None = None,
    top: int | None = None,
    spark: Session | None = None,
    master: str | None = None,
    overwrite: bool = False,
    *,
    sequences: Any = None,
    column: str | None = None,
    group_by: ColumnNames = None,
    order_by: ColumnNames = None,
    time_format: str | None = None,
    max_sequences: int | None = None,
    include_seen: bool = False,
) -> Summary:
    """Compare models on analogy questions, rated word pairs and item sequences. With `out`, write a report.

    `models`, `analogies`, `pairs` and `sequences` are each one source, a list, or a mapping from label to source.

    Args:
        models: The models, or their paths.
        out: The report's directory. An earlier report in it is replaced. Without it nothing is saved, and any
            executors must be on this machine.
        analogies: Files or directories of analogy questions.
        pairs: Files of two words and a rating a line.
        top: Use only this many of each model's first words, and no subword vectors. By default all are used.
        spark: Search on this session's executors, instead of in this process.
        master: Search on this Spark master, instead of in this process.
        overwrite: Allow an `out` that holds other files.
        sequences: Files, directories or data as for `train`, in which each row is a history, then the item to predict.
            A run's `holdout/` is rejected for a model that was trained on its targets.
        column: The column of a table in `sequences`. By default its only column of arrays or text.
        group_by: Read `sequences` as an event log: rows with equal values in these columns form one sequence.
        order_by: The columns, usually a time, that order a sequence's events. By default the input order.
        time_format: The strptime format of the text in `order_by`.
        max_sequences: The size of the random sample of `sequences`. By default it depends on the vocabulary size.
        include_seen: Let the items of a history be recommended for it.

    Returns:
        The content of `summary.json`: a list with an entry for each model and data set. It displays as a table, and
        has `to_pandas` and `to_arrow`.
    """
    sources = assign_labels(models)
    question_sets = [replace(read_questions(path), name=name) for name, path in assign_labels(analogies or ()).items()]
    pair_sets = [replace(read_pairs(path), name=name) for name, path in assign_labels(pairs or ()).items()]
    sequence_sources = _label_sequence_sources(sequences, column)
    if not sources or not (question_sets or pair_sets or sequence_sources):
        raise SparkvecError("Pass a model, and at least one of --analogies FILE, --pairs FILE and --sequences FILE.")
    loaded_models = {label: load(model, top) for label, model in sources.items()}
    all_settings = [vectors.settings for vectors in loaded_models.values()]
    event_options = {"group_by": group_by, "order_by": order_by, "time_format": time_format}
    sequence_sets = [
        replace(read_sequences(source, column, max_sequences, "auto", all_settings, **event_options), name=name)
        for name, source in sequence_sources.items()
    ]

    spec = StageSpec({}, {"models": list(sources), "top": top})
    with open_output_directory(out, "report", spec, OUTPUT_NAMES, overwrite) as run:
        use_subwords = top is None
        with open_searcher(spark, master, run) as searcher:
            analogy_scores = [score_analogies(loaded_models, data, searcher, use_subwords) for data in question_sets]
            sequence_scores = [
                score_sequences(loaded_models, data, searcher, not include_seen, max_sequences)
                for data in sequence_sets
            ]
        pair_scores = [score_pairs(loaded_models, data, use_subwords) for data in pair_sets]
        if not sequence_scores:
            _require_results([*analogy_scores, *pair_scores], top)

        all_scores: list[WordScores[Any] | SequenceScores] = [*analogy_scores, *pair_scores, *sequence_scores]
        summary = Summary(scores.build_summary(label) for label in loaded_models for scores in all_scores)
        if out is None:
            return summary
        histories = read_training_histories(sources)
        contents = render_report(loaded_models, analogy_scores, pair_scores, sequence_scores, histories)
        contents["summary.json"] = json.dumps(summary, indent=1, allow_nan=False).encode()
        directory = run.allocate_job_directory()
        files = [write_tables(directory, scores.table(label)) for scores in analogy_scores for label in scores.answers]
        run.commit_stage("report", run.write_files(contents) | assign_part_names("questions", files))
        run.publish()
    return summary
