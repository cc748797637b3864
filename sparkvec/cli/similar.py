"""`sparkvec similar`"""

import click

lazy from sparkvec.cli._printing import print_scores
lazy from sparkvec.pipeline.checkpoint import load_labelled_checkpoints
lazy from sparkvec.vectors import ModelSource, load


@click.command()
@click.argument("model")
@click.argument("words", nargs=-1, required=True)
@click.option("--minus", multiple=True, metavar="WORD", help="Subtract this word. May be repeated.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="The number of words to print.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Read only the model's first N words.")
@click.option("--encoding", default="utf-8", show_default=True, metavar="NAME", help="The encoding of a vector file.")
@click.option("--checkpoint", is_flag=True, help="Query the last checkpoint of a stopped or running run.")
def command(
    model: str, words: tuple[str, ...], minus: tuple[str, ...], k: int, top: int | None, encoding: str, checkpoint: bool
) -> None:
    """Print the words nearest to the sum of WORDS, with their cosines.

    A subword model also accepts words outside its vocabulary.

    \b
    sparkvec similar MODEL king woman --minus man
    """
    source: ModelSource = model
    if checkpoint:
        [source] = load_labelled_checkpoints([model], top).values()
    print_scores(load(source, top, encoding=encoding).most_similar(words, minus, k))
