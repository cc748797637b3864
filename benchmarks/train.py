"""Time `sparkvec train` and its peers as whole processes, and score all their vectors.

    python benchmarks/train.py CORPUS --analogies questions-words.txt --gensim PYTHON [model=cbow dim=300 ...]

Repeat r uses seed r. The last lines give each program's median time and mean accuracy.
"""

import json
import math
import statistics
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path

import click
from measure import measure_command
from programs import EXISTING_PATH, INTERFACES, PEERS, Workload, add_peer_options

import sparkvec
from sparkvec.evaluation import analogy_accuracy
from sparkvec.pipeline.request import Request


@cache
def _count_words(corpus):
    with open(corpus) as lines:
        return Counter(word for line in lines for word in line.split())


def sort_by_frequency(vectors, corpus):
    """The words by descending count, which is not MLlib's order."""
    words = sorted(vectors.words, key=lambda word: (-_count_words(corpus)[word], word))
    return sparkvec.Vectors(words, vectors[words])


def run_once(command, corpus, analogies):
    """The measurements, the accuracy, and sparkvec's own seconds by stage."""
    with tempfile.TemporaryDirectory() as directory:
        measurement, out, accuracy = measure_command(command, cwd=directory), Path(directory, "out"), math.nan
        if analogies:
            vectors = sparkvec.load(out)
            accuracy = analogy_accuracy(
                sort_by_frequency(vectors, corpus) if (out / "data").is_dir() else vectors, analogies
            )
        metrics = out / "metrics.json"
        return measurement, accuracy, json.loads(metrics.read_text())["seconds"] if metrics.is_file() else {}


def _format_accuracy(accuracy):
    return "" if math.isnan(accuracy) else f", accuracy {accuracy:.1%}"


def compare_programs(workload, interfaces, peers, analogies, repeats, peer_repeats=None):
    programs = {f"sparkvec {name}": (INTERFACES[name], repeats) for name in interfaces}
    for name, value in peers.items():
        if value:
            argument = value.absolute() if isinstance(value, Path) else value
            programs[name] = (partial(PEERS[name], argument), peer_repeats or repeats)
    results = {}
    for seed in range(1, repeats + 1):
        seeded_workload = (
            workload._replace(overrides=workload.overrides | {"seed": seed})
            if workload.subcommand == "train"
            else workload
        )
        for name, (program, repeat_count) in programs.items():
            if seed <= repeat_count and (command := program(seeded_workload)):
                measurement, accuracy, stages = run_once(
                    command, workload.corpus, workload.subcommand == "train" and analogies
                )
                results.setdefault(name, []).append((measurement.seconds, accuracy))
                details = [
                    f"{measurement.seconds:.1f} s",
                    *(f"{stage} {seconds:.1f}" for stage, seconds in stages.items()),
                    f"MiB {measurement.peak_rss_mib}",
                ]
                print(f"  {name}, seed {seed}: {', '.join(details)}{_format_accuracy(accuracy)}", flush=True)
    medians = {name: statistics.median(seconds for seconds, _ in runs) for name, runs in results.items()}
    for name, median in medians.items():
        ratio, accuracy = median / next(iter(medians.values())), statistics.mean(a for _, a in results[name])
        print(f"{name}: {median:.1f} s, {ratio:.2f}× the first{_format_accuracy(accuracy)}", flush=True)


@click.command(help=__doc__)
@click.argument("corpus", type=EXISTING_PATH)
@click.argument("overrides", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--config", type=EXISTING_PATH, help="A TOML file of settings.")
@click.option("--analogies", type=EXISTING_PATH, help="Questions to score, over the 30,000 most frequent words.")
@click.option("--interface", "interfaces", multiple=True, type=click.Choice(list(INTERFACES)), default=["cli"])
@click.option("--repeats", default=3, show_default=True)
@click.option("--peer-repeats", type=int, help="Fewer repeats for the peers.")
@add_peer_options
def main(corpus, overrides, config, analogies, interfaces, repeats, peer_repeats, **peers):
    file_settings = Request.from_options(config).explicit_settings
    workload = Workload("train", corpus.absolute(), file_settings | dict(pair.split("=", 1) for pair in overrides))
    compare_programs(workload, interfaces, peers, analogies, repeats, peer_repeats)


if __name__ == "__main__":
    main()
