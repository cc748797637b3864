"""`sparkvec recommend`"""

from typing import Any

import click

lazy from sparkvec.batch_search.recommendations import recommend
lazy from sparkvec.cli._printing import print_scores, print_search_result
lazy from sparkvec.evaluation.datasets.delimited_text import read_lines
lazy from sparkvec.recommendation.recommender import find_item_rows
lazy from sparkvec.storage.paths import StoragePath
lazy from sparkvec.vectors import load


@click.command()
@click.argument("model")
@click.argument("items", nargs=-1)
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="The number of items to recommend.")
@click.option("--exclude", multiple=True, metavar="ITEM", help="Do not recommend this item. May be repeated.")
@click.option("--candidates", metavar="FILE", help="Recommend only these items, one on each line.")
@click.option("--include-seen", is_flag=True, help="Let the items of a history be recommended for it.")
@click.option("--histories", metavar="PATH", help="Instead of ITEMS: text or a table with a history in each row.")
@click.option("--out", metavar="DIR", help="With --histories: write to DIR/recommendations. Default: print the table.")
@click.option("--column", help="With --histories: a table's column of histories, or with --group-by of items.")
@click.option("--id-column", help="With --histories: a table's column, such as the user, to copy to the output.")
@click.option("--group-by", multiple=True, metavar="COLUMN", help="With --histories: read events, a history a group.")
@click.option("--order-by", multiple=True, metavar="COLUMN", help="With --group-by: the columns that order the events.")
@click.option("--time-format", metavar="FORMAT", help="With --order-by: the strptime format of its text.")
@click.option("--approximate", is_flag=True, help="With --histories: search a faiss index, and report its recall.")
@click.option("--master", metavar="URL", help="With --histories: search on this Spark cluster.")
@click.option("--overwrite", is_flag=True, help="With --histories: replace another table in --out.")
def command(
    model: str,
    items: tuple[str, ...],
    k: int,
    exclude: tuple[str, ...],
    candidates: str | None,
    include_seen: bool,
    **batch_options: Any,
) -> None:
    """Print the items most likely to follow ITEMS, which are a history with the oldest item first.

    \b
    sparkvec recommend MODEL shampoo conditioner
    sparkvec recommend MODEL --histories users.parquet --id-column user --out table
    sparkvec recommend MODEL --histories log.csv --column item --group-by user --order-by time
    """
    if bool(items) == bool(batch_options["histories"]):
        raise click.UsageError("Pass either ITEMS or --histories.")
    if items and (names := [name.replace("_", "-") for name, value in batch_options.items() if value]):
        raise click.UsageError(f"--{names[0]} needs --histories instead of ITEMS.")
    vectors = load(model)
    candidate_items: list[Any] | None = None
    if candidates:
        candidate_items = [line.text.strip() for line in read_lines(StoragePath.from_uri(candidates))]
        if (find_item_rows(vectors, candidate_items) < 0).all():
            raise click.ClickException(
                f"The model has none of the items in {candidates}, such as {candidate_items[:3]}."
            )
    if not items:
        if exclude:
            candidate_rows = set(find_item_rows(vectors, candidate_items or vectors.words).tolist())
            excluded_rows = {-1, *find_item_rows(vectors, list(exclude)).tolist()}
            candidate_items = [vectors.words[row] for row in candidate_rows - excluded_rows]
        result = recommend(vectors, k=k, candidates=candidate_items, include_seen=include_seen, **batch_options)
        print_search_result(result)
        return
    rows = find_item_rows(vectors, list(items))
    if unknown_items := [item for item, row in zip(items, rows, strict=True) if row < 0]:
        consequence = " The result ignores the history." if len(unknown_items) == len(items) else ""
        click.echo(f"Skipped unknown items: {', '.join(map(repr, unknown_items))}.{consequence}", err=True)
    print_scores(vectors.recommend(items, k, exclude, candidate_items, not include_seen))
