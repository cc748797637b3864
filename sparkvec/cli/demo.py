"""`sparkvec demo`"""

from pathlib import Path

import click

from sparkvec import synthetic_corpus
from sparkvec.cli._printing import print_evaluation
from sparkvec.pipeline.experiment import run_experiment
from sparkvec.vectors import load


@click.command()
@click.option("--out", default="runs/demo", show_default=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--master", metavar="URL", default="local[*]", show_default=True, help="The Spark master.")
def command(out: Path, master: str) -> None:
    """Train each model on a synthetic corpus with planted analogies, and report on them."""
    corpus, questions = synthetic_corpus.write_dataset(out)
    models = {"skipgram": {}, "cbow": {"model": "cbow"}, "glove": {"model": "glove", "epochs": 50}}
    hybrids = {"hybrid": {"models": ["skipgram", "glove"]}}
    options = {"corpus": corpus, "out": out, "master": master, "overwrite": True, "dim": 32}
    result = run_experiment(options | {"models": models, "hybrids": hybrids, "evaluate": {"analogies": str(questions)}})
    vectors = load(result.models["skipgram"])
    for word in ("fox_young", "owl_wild"):
        neighbors = ", ".join(f"{neighbor} {cosine:.2f}" for neighbor, cosine in vectors.most_similar(word, topn=5))
        click.echo(f"Neighbours of {word}: {neighbors}")
    [(answer, _)] = vectors.analogy("fox_young", "fox_old", "owl_young", topn=1)
    click.echo(f"fox_young : fox_old = owl_young : {answer}")
    print_evaluation(result.summary, result.report)
