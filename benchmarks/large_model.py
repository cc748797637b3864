"""The time and the peak memory of using a model that is larger than any process should hold.

    python benchmarks/large_model.py --items 10000000

It writes a synthetic run whose output vectors equal its input vectors, and needs disk space for two matrices.
"""

import os
import sys
import tempfile

import click
import numpy as np
from measure import SPARKVEC, measure_command

from sparkvec.numerics.arrow_conversion import to_keys
from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.vectors.io.parquet import write_vectors

ROWS_PER_PART = 250_000
MATRIX_NAMES = ("vectors", "output_vectors")


def write_synthetic_run(directory: str, item_count: int, dim: int) -> None:
    specs = {"vectors": StageSpec({}, {"dim": dim, "loss": "negative", "noise_exponent": 0.75})}
    rng, files = np.random.default_rng(0), {}
    noise = rng.standard_normal((ROWS_PER_PART, dim), np.float32)
    with acquire_run_directory(directory, specs, MATRIX_NAMES, overwrite=False) as run:
        job_directory, starts = run.allocate_job_directory(), range(0, item_count, ROWS_PER_PART)
        for start in starts:
            rows = np.arange(start, min(start + ROWS_PER_PART, item_count))
            keys = to_keys([f"item{row}" for row in rows.tolist()])
            matrix = noise[: len(rows)] * rng.standard_normal(dim, np.float32)
            write_vectors(file := job_directory / f"vectors{start}", start, keys, item_count // (rows + 1), matrix)
            os.link(file.path, (job_directory / f"output_vectors{start}").path)
        for name in MATRIX_NAMES:
            files |= assign_part_names(name, [job_directory / f"{name}{start}" for start in starts])
        run.commit_stage("vectors", files)
        run.publish()


@click.command(help=__doc__)
@click.option("--items", default=10_000_000, show_default=True)
@click.option("--dim", default=100, show_default=True)
def main(items: int, dim: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_run(run := f"{directory}/run", items, dim)

        def build_python_command(code: str) -> list[object]:
            return [sys.executable, "-c", f"import sparkvec; vectors = sparkvec.load({run!r}); {code}"]

        commands = {
            "`load`": build_python_command("len(vectors)"),
            "One lookup": build_python_command(f"vectors['item{items - 1}']"),
            "100,000 lookups": build_python_command(
                f"vectors[[f'item{{row * 7919 % {items}}}' for row in range(10**5)]]"
            ),
            "Suggestions for an unknown key": build_python_command(
                "import contextlib\nwith contextlib.suppress(KeyError): vectors['iten123456']"
            ),
            "`similar`": [*SPARKVEC, "similar", run, "item5"],
            "`recommend`": [*SPARKVEC, "recommend", run, "item5", "item7"],
            "`export`, binary": [*SPARKVEC, "export", run, "--format", "word2vec-binary", "--out", f"{directory}/out"],
        }
        print("| Process | Seconds | Peak MiB |\n|---|---|---|")
        for name, command in commands.items():
            seconds, peak_rss_mib = measure_command(command)
            print(f"| {name} | {seconds:.1f} | {peak_rss_mib['main']} |", flush=True)


if __name__ == "__main__":
    main()
