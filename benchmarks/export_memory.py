"""The peak memory of exporting a synthetic model to a local file and to MinIO, which it starts on 127.0.0.1.

    python benchmarks/export_memory.py [--gigabytes 1]

`minio` must be on PATH, and the repository installed in editable mode.
"""

import os
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
from measure import SPARKVEC, measure_command

from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.parquet import write_vectors
from tests.storage.servers import run_minio

DIM = 1000
ROWS_PER_PART = 25_000  # 100 MB


def write_model(directory, part_count):
    matrix = np.random.default_rng(0).random((ROWS_PER_PART, DIM), np.float32)
    with acquire_run_directory(directory, {"vectors": StageSpec({}, {"dim": DIM})}, ["vectors"], False) as run:
        job_directory = run.allocate_job_directory()
        files = [job_directory / str(index) for index in range(part_count)]
        for index, file in enumerate(files):
            words = pa.array([f"word{index}_{row}" for row in range(ROWS_PER_PART)])
            write_vectors(file, index * ROWS_PER_PART, words, np.ones(ROWS_PER_PART, np.int64), matrix)
        run.commit_stage("vectors", assign_part_names("vectors", files))
        run.publish()


@click.command(help=__doc__)
@click.option("--gigabytes", default=1.0)
def main(gigabytes):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as directory, run_minio(Path(directory)) as minio:
        model = f"{directory}/model"
        write_model(model, round(gigabytes * 10))
        for name, out in {"Local": f"{directory}/vectors.bin", "MinIO": minio.create_uri("vectors.bin")}.items():
            result = measure_command([*SPARKVEC, "export", model, "--out", out, "--format", "word2vec-binary"])
            size = StoragePath.from_uri(out).get_info().size
            print(f"{name}: {size / 1e9:.2f} GB in {result.seconds:.1f} s, peak RSS {result.peak_rss_mib['main']} MiB")


if __name__ == "__main__":
    main()
