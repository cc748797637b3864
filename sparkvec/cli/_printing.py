"""Printing the results of a search and of an evaluation."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from sparkvec.storage.paths import StoragePath
lazy from sparkvec.batch_search.result_table import ResultTable
lazy from sparkvec.evaluation.summary import list_caveats

ROWS_PER_BATCH = 1 << 14

_FORMULA_PATTERN = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)\s*[-+=@]")  # a negative number is not a formula


def _escape_formulas(values: Sequence[Any]) -> Sequence[Any]:
    """Put an apostrophe before each text that a spreadsheet would evaluate."""
    return [f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value for value in values]


def _write_rows(rows: Iterable[Sequence[Any]]) -> None:
    csv.writer(sys.stdout, delimiter="\t", lineterminator="\n").writerows(rows)


def print_scores(pairs: Sequence[tuple[Any, float]]) -> None:
    """Print a key and its score on each line. A pipe gets them as TSV that a spreadsheet can open."""
    if sys.stdout.isatty():
        for key, score in pairs:
            click.echo(f"{key}\t{score:.4f}")
    else:
        _write_rows(_escape_formulas([key, f"{score:.4f}"]) for key, score in pairs)


def print_search_result(result: ResultTable | str) -> None:
    """Print a directory's name as it is. A terminal gets a table's first and last rows, and a pipe all, as TSV."""
    if isinstance(result, str) or sys.stdout.isatty():
        click.echo(result)
        return
    table = result.to_arrow()
    _write_rows([_escape_formulas(table.column_names)])
    for batch in table.to_batches(ROWS_PER_BATCH):
        *columns, scores = (column.to_pylist() for column in batch.columns)
        _write_rows(zip(*map(_escape_formulas, columns), map("{:.4f}".format, scores), strict=True))


def _describe_sequence_result(entry: dict[str, Any]) -> str:
    result = f"hit rate at {entry['k']} {entry['hit_rate']:.4f}"
    if (interval := entry["intervals"]["hit_rate"])["low"] is not None:
        result += f" [{interval['low']:.4f}, {interval['high']:.4f}]"
    return result + (
        f", NDCG {entry['ndcg']:.4f}, MRR {entry['mrr']:.4f}; popularity's hit rate {entry['popularity_hit_rate']:.4f}"
    )


def _describe_entry(entry: dict[str, Any]) -> str:
    """One line for an entry of summary.json."""
    if "hit_rate" in entry:
        result = _describe_sequence_result(entry)
    elif entry.get("accuracy") is not None:
        result = (
            f"accuracy {entry['accuracy']:.1%}, deviation {entry['deviation']:.4f}, "
            f"shuffled {entry['shuffled_deviation']:.4f}"
        )
    elif entry.get("spearman") is not None:
        result = f"Spearman {entry['spearman']:.3f}"
    else:
        result = "no score"
    counts = f"{entry['asked']:,} asked, {entry['skipped']:,} skipped"
    return f"{entry['model']} on {entry['dataset']}: {result} ({'; '.join([counts, *list_caveats(entry)])})"


def print_evaluation(summary: Iterable[dict[str, Any]], report_file: StoragePath | None) -> None:
    """Print a line for each entry of `summary`, then the path `report_file`."""
    for entry in summary:
        click.echo(_describe_entry(entry))
    if report_file:
        click.echo(f"Report: {report_file}")
