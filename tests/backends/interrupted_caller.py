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
import time
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

import sparkvec
from sparkvec.ml import Word2Vec

corpus, out, temporary_directory = sys.argv[1:]
builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.defaultJavaOptions", "-XX:TieredStopAtLevel=1").getOrCreate()
tempfile.tempdir = temporary_directory


def list_busy_workers():
    """The Python processes that have a runnable thread."""
    return [
        process.pid
        for process in psutil.Process().children(recursive=True)
        for status in Path(f"/proc/{process.pid}/task").glob("*/status")
        if process.name() != "java" and "R (running)" in status.read_text()
    ]


def interrupt_call(call, is_ready):
    signal_times = []

    def send_signal():
        while not is_ready():
            time.sleep(0.02)
        signal_times.append(time.monotonic())
        os.killpg(0, signal.SIGINT)  # as a terminal does

    threading.Thread(target=send_signal, daemon=True).start()
    try:
        call()
    except KeyboardInterrupt:
        report = {
            "seconds": time.monotonic() - signal_times[0],
            "job_ids": list(spark.sparkContext.statusTracker().getActiveJobsIds()),
            "busy_workers": list_busy_workers(),
            "temporary_files": os.listdir(temporary_directory),
        }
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
