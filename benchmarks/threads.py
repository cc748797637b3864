"""The speed-up and the accuracy of each model against the number of threads.

    python benchmarks/threads.py CORPUS --analogies questions-words.txt --sequences LOG [--threads 1 --threads 16]

Times are those of the training stage, after a short run has compiled the kernels. Repeat r uses seed r. A row gives the
median time, the speed-up over the first thread count, and the mean score: analogy accuracy, or for the case `items`
the hit rate on the held-out items of LOG. Under `taskset`, more threads than cores show the accuracy but no speed-up.
"""

import json
import statistics
import tempfile
from itertools import islice
from pathlib import Path

import click

import sparkvec
from sparkvec.backends.machine import get_core_count
from sparkvec.evaluation import analogy_accuracy

CASES = {
    "skipgram": {},
    "cbow": {"model": "cbow"},
    "sample-0": {"sample": 0},
    "hierarchical": {"loss": "hierarchical"},
    "cbow-hierarchical": {"model": "cbow", "loss": "hierarchical"},
    "subwords": {"subwords": True},
    "cbow-subwords": {"config": Path(__file__).parent.parent / "conf/subwords.toml"},
    "glove": {"model": "glove", "x_max": 10},
    "items": {"preset": "items", "holdout": 2},
}
EXISTING_FILE = click.Path(exists=True, dir_okay=False)


def compile_kernels(corpus, settings):
    with open(corpus) as lines:
        sparkvec.train([line.split() for line in islice(lines, 1000)], **settings | {"epochs": 1, "threads": 2})


def measure_run(corpus, settings, analogies):
    """The seconds of training, and the score."""
    with tempfile.TemporaryDirectory() as directory:
        vectors = sparkvec.train(corpus, directory, replicas=1, **settings)
        metrics = json.loads(Path(directory, "metrics.json").read_text())
    score = metrics["holdout"]["hit_rate"] if "holdout" in settings else analogy_accuracy(vectors, analogies)
    return metrics["seconds"]["train"], score


@click.command(help=__doc__)
@click.argument("corpus", type=EXISTING_FILE)
@click.option("--analogies", type=EXISTING_FILE, required=True)
@click.option("--sequences", type=EXISTING_FILE, help="One user's items on each line; without it `items` is skipped.")
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)), default=list(CASES))
@click.option("--threads", "thread_counts", multiple=True, type=int, default=(1, get_core_count()))
@click.option("--epochs", type=int, help="Replaces each model's default.")
@click.option("--repeats", default=3, show_default=True)
def main(corpus, analogies, sequences, cases, thread_counts, epochs, repeats):
    print("| Case | Threads | Seconds | Speed-up | Score | Each run |\n|---|---|---|---|---|---|")
    for case in cases:
        if not (case_corpus := sequences if case == "items" else corpus):
            continue
        settings, runs = CASES[case] | ({"epochs": epochs} if epochs else {}), {count: [] for count in thread_counts}
        compile_kernels(case_corpus, settings)
        for seed in range(1, repeats + 1):
            for count in runs:
                runs[count].append(measure_run(case_corpus, settings | {"threads": count, "seed": seed}, analogies))
        medians = {count: statistics.median(seconds for seconds, _ in runs[count]) for count in runs}
        for count, median in medians.items():
            speedup, mean_score = medians[thread_counts[0]] / median, statistics.mean(s for _, s in runs[count])
            details = ", ".join(f"{seconds:.2f} s {score:.2%}" for seconds, score in runs[count])
            print(f"| {case} | {count} | {median:.2f} | {speedup:.2f} | {mean_score:.2%} | {details} |", flush=True)


if __name__ == "__main__":
    main()
