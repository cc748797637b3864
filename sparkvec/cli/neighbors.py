"""`sparkvec neighbors`"""

from typing import Any

import click

lazy from sparkvec.batch_search.neighbors import neighbors
lazy from sparkvec.cli._printing import print_search_result


@click.command()
@click.argument("model")
@click.option("--out", metavar="DIR", help="Write the table to DIR/neighbors, as Parquet. Default: print it.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Neighbours for each word.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Use only the model's first N words.")
@click.option("--approximate", is_flag=True, help="Search a faiss index, and report its recall.")
@click.option("--master", metavar="URL", help="Search on this Spark cluster, not in this process.")
@click.option("--overwrite", is_flag=True, help="Replace another table in --out.")
def command(**options: Any) -> None:
    """Find the k nearest words to every word of MODEL.

    Without --out, a terminal shows the first and last rows, and a pipe or file gets all of them, as TSV.
    """
    print_search_result(neighbors(**options))
