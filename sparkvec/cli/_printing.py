"""Printing the results of a search and of an evaluation."""

import csv
import sys
from collections.abc import Iterable
from typing import Any

import click

from sparkvec.batch_search.result_table import ResultTable
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.evaluation.summary import list_caveats

ROWS_PER_BATCH = 1 << 14


def print_search_result(result: ResultTable | str) -> None:
    """Print a directory's name as it is. A terminal gets a table's first and last rows, and a pipe all, as TSV."""
    if isinstance(result, str) or sys.stdout.isatty():
        click.echo(result)
        return
    table = result.to_arrow()
    writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    writer.writerow(table.column_names)
    for batch in table.to_batches(ROWS_PER_BATCH):
        *columns, scores = (column.to_pylist() for column in batch.columns)
        writer.writerows(zip(*columns, map("{:.4f}".format, scores), strict=True))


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
