"""`sparkvec evaluate`"""

from typing import Any

import click

from sparkvec.storage.paths import StoragePath
lazy from sparkvec.evaluation.runner import evaluate
lazy from sparkvec.evaluation.summary import list_caveats
lazy from sparkvec.pipeline.checkpoint import load_labelled_checkpoints


def _describe_sequence_result(entry: dict[str, Any]) -> str:
    result = f"hit rate at {entry['k']} {entry['hit_rate']:.4f}"
    if (interval := entry["intervals"]["hit_rate"])["low"] is not None:
        result += f" [{interval['low']:.4f}, {interval['high']:.4f}]"
    return result + (
        f", NDCG {entry['ndcg']:.4f}, MRR {entry['mrr']:.4f}; popularity's hit rate {entry['popularity_hit_rate']:.4f}"
    )


def describe_entry(entry: dict[str, Any]) -> str:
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


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Write a report here, in place of any earlier one. Default: print a table.")
@click.option("--analogies", multiple=True, metavar="PATH", help="Questions: Google's, MSR or BATS. May be repeated.")
@click.option("--pairs", multiple=True, metavar="FILE", help="Two words and a rating a line. May be repeated.")
@click.option(
    "--sequences", multiple=True, metavar="PATH", help="Rows of a history, then the item to predict. May be repeated."
)
@click.option("--column", help="The column of a --sequences table. Default: its only one of arrays or text.")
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
        return
    for entry in summary:
        click.echo(describe_entry(entry))
    click.echo(f"Report: {StoragePath.from_uri(options['out']) / 'report.html'}")
