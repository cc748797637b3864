"""`sparkvec export`"""

from typing import Any

import click

from sparkvec.vectors.io.exporting import FORMATS, export
from sparkvec.vectors.io.formats.keys import ENCODING_ERROR_HANDLERS


@click.command()
@click.argument("model")
@click.option("--format", type=click.Choice(FORMATS), help="Default: word2vec-binary for .bin, else word2vec-text.")
@click.option(
    "--out", required=True, metavar="PATH", help="A file (.gz compresses); a directory for mllib and projector."
)
@click.option("--top", type=click.IntRange(1), metavar="N", help="Write only the first N words.")
@click.option("--replace-whitespace", metavar="TEXT", help="Write this for whitespace inside a key.")
@click.option("--encoding", default="utf-8", show_default=True, metavar="NAME", help="The encoding of MODEL.")
@click.option(
    "--encoding-errors",
    type=click.Choice(ENCODING_ERROR_HANDLERS),
    default="strict",
    show_default=True,
    help="How to handle invalid bytes in a key of MODEL.",
)
@click.option("--overwrite", is_flag=True, help="Replace what --out holds.")
def command(**options: Any) -> None:
    """Write MODEL in another program's format."""
    export(**options)
