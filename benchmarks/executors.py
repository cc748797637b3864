"""The training stage on one single-core executor and on two, three times: executors.py CORPUS [CORPUS FLAG]..."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measure import SPARKVEC, measure_command

seconds = {1: [], 2: []}
with tempfile.TemporaryDirectory() as directory:
    counts, out = Path(directory, "counts"), Path(directory, "run")
    measure_command([*SPARKVEC, "vocab", *sys.argv[1:], "--out", counts])
    for executor_count in 3 * [*seconds]:
        master = f"local-cluster[{executor_count},1,1024]"
        measure_command([*SPARKVEC, "train", counts, "--out", out, "--overwrite", "--master", master])
        metrics = json.loads((out / "metrics.json").read_text())
        seconds[executor_count].append(metrics["seconds"]["train"])
        print(f"{executor_count} executor(s): {seconds[executor_count][-1]:.1f} s, {metrics['plan']}", flush=True)
print(f"Two are {statistics.median(seconds[1]) / statistics.median(seconds[2]):.2f}× as fast as one.")
