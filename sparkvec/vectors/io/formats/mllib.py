"""The directory of a saved `pyspark.ml.feature.Word2VecModel`: JSON in `metadata/`, Parquet in `data/`."""

import json
import time
import uuid

from sparkvec.numerics.arrow_conversion import to_large_strings
from sparkvec.search.lazy_matrix import partition_rows
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io.parquet_columns import VALUES_PER_PART, write_columns
from sparkvec.vectors.model import Vectors

MLLIB_OUTPUT_NAMES = ("metadata", "data")


def is_mllib(directory: StoragePath) -> bool:
    return all((directory / name).is_directory() for name in MLLIB_OUTPUT_NAMES)


def write_mllib(vectors: Vectors, job_directory: StoragePath) -> dict[str, StoragePath]:
    """Write the model's files into `job_directory`. Returns them by their published names."""
    metadata = {
        "class": "org.apache.spark.ml.feature.Word2VecModel",
        "timestamp": int(time.time() * 1000),
        "sparkVersion": "3.0.0",  # of the layout, which every later Spark reads
        "uid": f"Word2Vec_{uuid.uuid4().hex[:12]}",
        "paramMap": {"vectorSize": vectors.dim},
        "defaultParamMap": {},
    }
    files = {"metadata/part-00000": job_directory / "metadata"}
    (job_directory / "metadata").write_bytes(json.dumps(metadata).encode() + b"\n")
    for index, rows in enumerate(partition_rows(vectors.row_source, VALUES_PER_PART)):
        files[f"data/part-{index:05d}.parquet"] = file = job_directory / str(index)
        write_columns(file, {"word": to_large_strings(vectors.keys[rows])}, vectors.row_source[rows])
    return files
