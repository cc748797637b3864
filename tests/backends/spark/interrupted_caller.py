"""A program that trains on its own Spark session, and receives Ctrl-C. Prints one JSON line for each interrupted call.

Arguments: the corpus, the run directory, and the directory for temporary files.
"""

import json
import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

import sparkvec
from sparkvec.ml import Word2Vec
from tests.backends.polling import wait_until

signal.signal(signal.SIGINT, signal.default_int_handler)  # an ignored SIGINT is inherited from the parent
corpus, out, temporary_directory = sys.argv[1:]
builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
tempfile.tempdir = temporary_directory


def has_busy_worker():
    """Whether a Python process of Spark has a runnable thread."""
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError, psutil.NoSuchProcess):  # a killed worker exits at any time
            status_files = Path(f"/proc/{process.pid}/task").glob("*/status")
            if process.name() != "java" and any("R (running)" in file.read_text() for file in status_files):
                return True
    return False


def interrupt_call(call, is_ready):
    def send_signal():
        wait_until(is_ready)
        os.killpg(0, signal.SIGINT)  # as a terminal does

    threading.Thread(target=send_signal, daemon=True).start()
    try:
        call()
    except KeyboardInterrupt:
        tracker = spark.sparkContext.statusTracker()
        report = {
            "job_ids": list(tracker.getActiveJobsIds()),
            "running_task_count": sum(executor.numRunningTasks for executor in tracker.getExecutorInfos()),
            "temporary_files": os.listdir(temporary_directory),
        }
        # Under load, an idle or a killed process stays runnable for a while. One that still trains does so for hours.
        wait_until(lambda: not has_busy_worker(), timeout_seconds=60)
        report["temporary_files"] += os.listdir(temporary_directory)
        print(json.dumps(report), flush=True)


def is_training():
    return any(Path(temporary_directory).glob("**/progress/*"))


def has_checkpoint():
    manifest = Path(out, "manifest.json")
    return manifest.exists() and "completed_round_count" in manifest.read_text()


interrupt_call(lambda: sparkvec.train(corpus, epochs=100_000, rounds=1), is_training)
interrupt_call(lambda: Word2Vec(inputCol="value", maxIter=100_000, rounds=1).fit(spark.read.text(corpus)), is_training)
interrupt_call(lambda: sparkvec.train(corpus, out, epochs=6, rounds=6), has_checkpoint)
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("sparkvec").setLevel(logging.INFO)
print("Words:", len(sparkvec.train(corpus, out, epochs=6, rounds=6)))
