"""Time the work on finished vectors beside gensim: evaluation, neighbours, import, export and queries.

    python benchmarks/vectors.py MODEL --analogies questions-words.txt --gensim path/to/python

Each case is a fresh process. `call` is the work alone, once the model is in memory; `process` adds the
interpreter, the imports and loading the model from the program's own format. The imported file and the texts are
synthetic. A case named `-loop` makes the same single calls in both programs.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import sparkvec

CASE_SCRIPT = Path(__file__).with_name("vectors_cases.py")
CASE_NAMES = (
    "analogies",
    "evaluate",
    "neighbors",
    "import-text",
    "import-binary",
    "export-text",
    "export-binary",
    "similar",
    "similar-batch",
    "candidates-batch",
    "embed-texts",
    "lookup",
    "distances",
    "similar-loop",
    "cosmul-loop",
    "mean-vector-loop",
    "n-similarity-loop",
    "doesnt-match-loop",
)


def run_case(python: str, program: str, case: str, inputs: dict[str, str]) -> dict[str, float | str]:
    with tempfile.TemporaryDirectory() as directory:
        command = [python, CASE_SCRIPT, program, case, json.dumps(inputs | {"out": f"{directory}/out"})]
        start_time = time.perf_counter()
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return json.loads(output.splitlines()[-1]) | {"process": time.perf_counter() - start_time}


def prepare_inputs(model: str, directory: Path, gensim: str, words: int, dim: int) -> dict[str, str]:
    inputs = {name: str(directory / name) for name in ("binary", "keyed", "large.txt", "large.bin")}
    sparkvec.export(model, inputs["binary"], "word2vec-binary")
    run_case(gensim, "gensim", "prepare", inputs)
    matrix = np.random.default_rng(0).normal(0, 0.4, (words, dim)).round(6)  # six decimals, as word2vec.c
    large = sparkvec.Vectors([f"word{row}" for row in range(words)], matrix)
    sparkvec.export(large, inputs["large.txt"], "word2vec-text")
    sparkvec.export(large, inputs["large.bin"], "word2vec-binary")
    return inputs | {"model": model, "word": str(sparkvec.load(model, top=100).words[-1])}


@click.command(help=__doc__)
@click.argument("model")
@click.option("--analogies", required=True)
@click.option("--gensim", required=True, help="A Python interpreter that has gensim.")
@click.option("--case", "cases", type=click.Choice(CASE_NAMES), multiple=True, default=CASE_NAMES)
@click.option("--repeats", default=3, show_default=True, help="The median is printed.")
@click.option("--import-words", default=400_000, show_default=True)
@click.option("--import-dim", default=100, show_default=True)
def main(model, analogies, gensim, cases, repeats, import_words, import_dim):
    with tempfile.TemporaryDirectory() as directory:
        inputs = prepare_inputs(model, Path(directory), gensim, import_words, import_dim) | {"analogies": analogies}
        print("| Case | Call: sparkvec, gensim | Ratio | Process | Ratio | Peak MB | Result |\n" + "|---" * 7 + "|")
        for case in cases:
            programs = {"sparkvec": sys.executable, "gensim": gensim}
            runs = [[run_case(python, name, case, inputs) for name, python in programs.items()] for _ in range(repeats)]
            columns = [case]
            for metric in ("call", "process"):
                sparkvec_seconds, gensim_seconds = (
                    statistics.median(r[metric] for r in program_runs) for program_runs in zip(*runs, strict=True)
                )
                columns += [
                    f"{sparkvec_seconds:.3f} s, {gensim_seconds:.3f} s",
                    f"{gensim_seconds / sparkvec_seconds:.1f}×",
                ]
            columns += [", ".join(str(program_runs[name]) for program_runs in runs[0]) for name in ("peak", "result")]
            print(f"| {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
