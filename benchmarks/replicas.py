"""Accuracy against the number of replicas.

    python benchmarks/replicas.py CORPUS --analogies questions-words.txt --results results.jsonl --plot replicas.png

Each result is appended to the file as it comes, and those already there are not run again.
"""

import itertools
import json
import statistics
import tempfile
from pathlib import Path

import click
from matplotlib.figure import Figure
from programs import Workload, build_mllib_command
from train import run_once

import sparkvec
from sparkvec.evaluation import analogy_accuracy

PLAIN_SGD_SETTINGS = {
    "row_rate_exponent": 0,
    "logit_offset": False,
    "initial_scale": 1,
    "weight_decay": 0,
    "center": False,
    "rate": 0.05,
}
SERIES = {
    "skipgram": ("Skip-gram, adaptive merge", {}),
    "cbow": ("CBOW, adaptive merge", {"model": "cbow"}),
    "glove": ("GloVe, disjoint blocks", {"model": "glove", "x_max": 10}),
    "mean": ("Skip-gram, plain mean and SGD", {"merge": "mean", **PLAIN_SGD_SETTINGS}),
    "mllib": ("MLlib (partitions),\nat its default of one epoch", {"loss": "hierarchical", "epochs": 1}),
}


def plot_accuracy(means, file):
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in means.items():
        axes.plot(list(points), [100 * value for value in points.values()], "o-", label=SERIES[name][0])
    replica_counts = sorted({replica_count for points in means.values() for replica_count in points})
    axes.set(xscale="log", xlabel="Replicas", ylabel="Analogy accuracy, %", ylim=0)
    axes.set_xticks(replica_counts, map(str, replica_counts))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(file, dpi=110)


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, resolve_path=True))
@click.option("--analogies", required=True)
@click.option("--results", required=True, type=click.Path(path_type=Path))
@click.option("--series", multiple=True, type=click.Choice(list(SERIES)), default=list(SERIES))
@click.option("--replicas", multiple=True, type=int, default=(1, 4, 16, 64))
@click.option("--seeds", default=3, show_default=True)
@click.option("--plot", "file", help="Draw the means to this file.")
def main(corpus, analogies, results, series, replicas, seeds, file):
    entries = [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else []
    with tempfile.TemporaryDirectory() as directory:
        for run in map(list, itertools.product(series, replicas, range(1, seeds + 1))):
            if run in [entry[:3] for entry in entries]:
                continue
            name, replica_count, seed = run
            overrides = SERIES[name][1] | {"replicas": replica_count, "seed": seed}
            if name == "mllib":
                accuracy = run_once(build_mllib_command(None, Workload("train", corpus, overrides)), corpus, analogies)[
                    1
                ]
            else:
                model = sparkvec.train(corpus, f"{directory}/run", overwrite=True, **overrides)
                accuracy = analogy_accuracy(model, analogies)
            entries.append([*run, accuracy])
            with results.open("a") as lines:
                print(json.dumps(entries[-1]), file=lines)
    means = {}
    for (name, replica_count), group in itertools.groupby(sorted(entries), lambda entry: entry[:2]):
        scores = [entry[3] for entry in group]
        means.setdefault(name, {})[replica_count] = statistics.mean(scores)
        print(
            f"{name}, {replica_count} replicas: {statistics.mean(scores):.1%} ({', '.join(f'{s:.1%}' for s in scores)})"
        )
    if file:
        plot_accuracy({name: means[name] for name in SERIES if name in means}, file)


if __name__ == "__main__":
    main()
