"""Compare the planned memory of an executor with the measured peak of all its Python workers.

    python benchmarks/executor_memory.py [CORPUS] [--slots 8] [--setting NAME=VALUE]...

It trains on one real executor. Without CORPUS, it applies a synthetic model of 91 MiB with `transform` instead.
RSS counts a shared page in each process, as YARN does by default. PSS counts it once, as a cgroup does.
"""

import re
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import numpy as np
import psutil
from pyspark.sql import functions

import sparkvec
from sparkvec.backends.spark.session import create_session
from sparkvec.ml import Word2VecModel
from sparkvec.pipeline import planning


def list_workers():
    """The daemon, and the workers that it forked."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name().startswith("python") and "daemon" in " ".join(process.cmdline()):
                workers.append(process)
    return workers


def read_peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


def sum_worker_bytes(read_bytes):
    total_bytes = 0
    for worker in list_workers():
        with suppress(psutil.Error):
            total_bytes += read_bytes(worker)
    return total_bytes


@contextmanager
def sample_worker_rss():
    """Yields a list, to which a thread appends the summed RSS of the workers in bytes."""
    samples, stop_event = [], threading.Event()

    def append_samples():
        while not stop_event.wait(0.1):
            samples.append(sum_worker_bytes(lambda worker: worker.memory_info().rss))

    threading.Thread(target=append_samples, daemon=True).start()
    try:
        yield samples
    finally:
        stop_event.set()


def measure_training(spark, corpus, settings):
    plans, make_plan = [], planning.make_plan
    planning.make_plan = lambda *arguments: plans.append(make_plan(*arguments)) or plans[-1]
    with tempfile.TemporaryDirectory() as out, sample_worker_rss() as samples:
        sparkvec.train(corpus, out, spark=spark, **settings)
    planned_bytes, peak_bytes = plans[-1].executor_memory_bytes, max(samples)
    idle_sizes = sorted(worker.memory_info().rss >> 20 for worker in list_workers())
    print(f"Planned {planned_bytes >> 20} MiB, peak RSS {peak_bytes >> 20} MiB: {planned_bytes / peak_bytes:.2f} times")
    peak_sizes = sorted(read_peak_mib(worker) for worker in list_workers())
    print(f"MiB for each process: at its peak {peak_sizes}, and afterwards {idle_sizes}")


def measure_transform(spark, slot_count, word_count):
    """The summed PSS of the workers, once each has read every row of a model."""
    matrix = np.random.default_rng(0).random((word_count, 100), np.float32)
    model = Word2VecModel(sparkvec.Vectors([str(row) for row in range(word_count)], matrix))
    words = functions.array((functions.col("id") % word_count).cast("string")).alias("words")
    rows = spark.range(slot_count * 240_000, numPartitions=slot_count).select(words)
    model.setParams(inputCol="words", outputCol="mean").transform(rows).write.format("noop").mode("append").save()
    time.sleep(2)  # Arrow's allocator returns free pages after a second
    model_bytes = sum_worker_bytes(
        lambda worker: sum(area.pss for area in worker.memory_maps() if "/sparkvec-" in area.path)
    )
    total_bytes = sum_worker_bytes(lambda worker: worker.memory_full_info().pss)
    print(f"transform with {matrix.nbytes >> 20} MiB: PSS {total_bytes >> 20} MiB, of which mapped {model_bytes >> 20}")


@click.command(help=__doc__)
@click.argument("corpus", required=False)
@click.option("--slots", "slot_count", default=8)
@click.option("--setting", "settings", multiple=True, help="A training setting.")
def main(corpus, slot_count, settings):
    if sys.platform != "linux":
        sys.exit("PSS is available only on Linux.")
    with create_session(f"local-cluster[1,{slot_count},1024]") as spark:
        if corpus:
            measure_training(spark, corpus, dict(setting.split("=") for setting in settings))
        else:
            for word_count in (10, 240_000):
                measure_transform(spark, slot_count, word_count)


if __name__ == "__main__":
    main()
