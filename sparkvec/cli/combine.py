"""`sparkvec combine`"""

from typing import Any

import click

lazy from sparkvec.vectors.hybrid import combine


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", help="The run directory to write.")
@click.option(
    "--scale",
    type=click.Choice(["unit", "none"]),
    default="unit",
    show_default=True,
    help="Normalize each part to unit length, or leave it unchanged.",
)
@click.option("--top", type=click.IntRange(1), metavar="N", help="Read only each model's first N words.")
@click.option("--encoding", default="utf-8", show_default=True, metavar="NAME", help="The encoding of vector files.")
@click.option("--overwrite", is_flag=True, help="Replace a different model in --out.")
def command(**options: Any) -> None:
    """Concatenate MODELS into a hybrid, over the words that all of them have."""
    hybrid = combine(**options)
    click.echo(f"Combined {len(hybrid):,} words, dim {hybrid.dim}")
