"""`sparkvec evaluate`"""

from typing import Any

import click

from sparkvec.storage.paths import StoragePath
lazy from sparkvec.cli._printing import print_evaluation
lazy from sparkvec.evaluation.runner import evaluate
lazy from sparkvec.pipeline.checkpoint import load_labelled_checkpoints


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Write a report here, in place of any earlier one. Default: print a table.")
@click.option("--analogies", multiple=True, metavar="PATH", help="Questions: Google's, MSR or BATS. May be repeated.")
@click.option("--pairs", multiple=True, metavar="FILE", help="Two words and a rating a line. May be repeated.")
@click.option(
    "--sequences", multiple=True, metavar="PATH", help="Rows of a history, then the item to predict. May be repeated."
)
@click.option("--column", help="The column of a --sequences table. Default: its only one of arrays or text.")
@click.option("--group-by", multiple=True, metavar="COLUMN", help="Read --sequences as events, a sequence a group.")
@click.option("--order-by", multiple=True, metavar="COLUMN", help="With --group-by: the columns that order the events.")
@click.option("--time-format", metavar="FORMAT", help="With --order-by: the strptime format of its text.")
@click.option(
    "--max-sequences",
    type=click.IntRange(1),
    metavar="N",
    help="Evaluate a seeded sample of N sequences. Default: 50,000, or fewer for over 100,000 items.",
)
@click.option("--include-seen", is_flag=True, help="Let the items of a history be recommended for it.")
@click.option(
    "--top", type=click.IntRange(1), metavar="N", help="Use only each model's first N words, and no subwords."
)
@click.option("--master", metavar="URL", help="Search on this Spark cluster, not in this process.")
@click.option("--overwrite", is_flag=True, help="Write beside other files in --out.")
@click.option("--checkpoint", is_flag=True, help="Evaluate the last checkpoint of each stopped or running run.")
def command(checkpoint: bool, **options: Any) -> None:
    """Compare MODELS on analogies, word pairs or next-item prediction."""
    if checkpoint:
        options["models"] = load_labelled_checkpoints(options["models"], options["top"])
    summary = evaluate(**options)
    if options["out"] is None:
        click.echo(repr(summary))
    else:
        print_evaluation(summary, StoragePath.from_uri(options["out"]) / "report.html")
