"""The bytes that word2vec's rounds read and write: exchange.py CORPUS [--analogies FILE] [NAME=VALUE]...

It trains in-process, and counts this process's read and write system calls, so the corpus is included.
"""

import tempfile
import time
from pathlib import Path

import click
import psutil

import sparkvec
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.evaluation import analogy_accuracy
from sparkvec.models.word2vec.trainer import Word2VecTrainer


def read_counters():
    counters = psutil.Process().io_counters()
    return counters.read_chars, counters.write_chars, time.perf_counter()


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.argument("overrides", nargs=-1)
@click.option("--analogies")
def main(corpus, overrides, analogies):
    rounds, jobs, train_round, map_tasks = [], [], Word2VecTrainer.train_round, InProcessBackend.map_tasks

    def count_job(*arguments):
        jobs.append(None)
        return map_tasks(*arguments)

    def measure_round(*arguments):
        start, job_count = read_counters(), len(jobs)
        result = train_round(*arguments)
        rounds.append([*(b - a for a, b in zip(start, read_counters(), strict=True)), len(jobs) - job_count])
        return result

    Word2VecTrainer.train_round, InProcessBackend.map_tasks = measure_round, count_job
    with tempfile.TemporaryDirectory() as directory:
        vectors = sparkvec.train(corpus, directory, **dict(pair.split("=", 1) for pair in overrides))
        accuracy = f", accuracy {analogy_accuracy(vectors, analogies):.1%}" if analogies else ""
    read_bytes, written_bytes, seconds, job_count = (sum(values) / len(rounds) for values in zip(*rounds, strict=True))
    print(
        f"{len(rounds)} rounds, each {read_bytes / 1e6:,.0f} MB read, {written_bytes / 1e6:,.0f} MB written, "
        f"{job_count:.1f} jobs and {seconds:.2f} s{accuracy}"
    )


if __name__ == "__main__":
    main()
