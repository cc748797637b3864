"""One pass of phrase detection beside gensim's, as whole processes: phrases.py CORPUS GENSIM_PYTHON

sparkvec also joins the phrases, counts again and encodes the result. gensim is timed without and with joining them.
"""

import json
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from measure import SPARKVEC, measure_command

GENSIM_SCRIPT = """
import json, sys, time
from gensim.models.phrases import Phrases
phrases = Phrases(line.split() for line in open(sys.argv[1], encoding="utf-8")).freeze()
start_time = time.perf_counter()
for line in open(sys.argv[1], encoding="utf-8"):
    phrases[line.split()]
json.dump([list(phrases.phrasegrams), time.perf_counter() - start_time], open(sys.argv[2], "w"))
"""

corpus, gensim_python = sys.argv[1:]
with tempfile.TemporaryDirectory() as directory:
    run_directory, result_file = Path(directory, "run"), Path(directory, "gensim.json")
    sparkvec_run = measure_command([*SPARKVEC, "vocab", corpus, "--phrases=1", "--out", run_directory])
    gensim_run = measure_command([gensim_python, "-c", GENSIM_SCRIPT, corpus, result_file])
    actual = {f"{row['left']}_{row['right']}" for row in pq.read_table(run_directory / "phrases").to_pylist()}
    expected, joining_seconds = json.loads(result_file.read_text())
print(f"sparkvec: {len(actual):,} phrases, {sparkvec_run.seconds:.1f} s, MiB {sparkvec_run.peak_rss_mib}")
print(f"gensim: {len(expected):,} phrases, MiB {gensim_run.peak_rss_mib}; {len(actual ^ set(expected))} differ")
for task, seconds in (("finding", gensim_run.seconds - joining_seconds), ("finding and joining", gensim_run.seconds)):
    print(f"gensim, {task}: {seconds:.1f} s, {seconds / sparkvec_run.seconds:.1f}× sparkvec's")
