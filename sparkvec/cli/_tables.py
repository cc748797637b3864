"""Printing the result of a search."""

import csv
import sys

import click

from sparkvec.batch_search.result_table import ResultTable

ROWS_PER_BATCH = 1 << 14


def print_search_result(result: ResultTable | str) -> None:
    """Print a directory's name as it is. A terminal gets a table's first and last rows, and a pipe all, as TSV."""
    if isinstance(result, str) or sys.stdout.isatty():
        click.echo(result)
        return
    table, writer = result.to_arrow(), csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    writer.writerow(table.column_names)
    for batch in table.to_batches(ROWS_PER_BATCH):
        *columns, scores = (column.to_pylist() for column in batch.columns)
        writer.writerows(zip(*columns, map("{:.4f}".format, scores), strict=True))
