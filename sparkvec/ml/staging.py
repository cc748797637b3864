"""Directories that the driver and the executors share, for `fit` and for a model that is being applied."""

import atexit
import tempfile
from contextlib import suppress

from pyspark.sql import SparkSession

from sparkvec.backends.spark.backend import connect_spark
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath, generate_unique_path

WORK_DIRECTORY_SETTING = "spark.sparkvec.workDir"


def allocate_work_directory(spark: SparkSession) -> StoragePath:
    """A new directory under spark.sparkvec.workDir. With a local master, the default is the temporary directory."""
    if base_directory := spark.conf.get(WORK_DIRECTORY_SETTING, None):
        return generate_unique_path(StoragePath.from_uri(base_directory), ".sparkvec")
    if not (spark.conf.get("spark.master", None) or "").startswith("local"):
        raise SparkvecError(
            f"Set {WORK_DIRECTORY_SETTING} to a directory that all machines share: a mount, s3:// or hdfs://."
        )
    return StoragePath.from_uri(tempfile.mkdtemp(prefix="sparkvec-"))


def allocate_shared_directory(spark: SparkSession) -> StoragePath:
    """A work directory that executors can read. It lasts until exit, since a DataFrame may outlive its model."""
    directory = allocate_work_directory(spark)

    @atexit.register
    def delete_directory() -> None:
        with suppress(OSError):
            directory.delete()

    with connect_spark(spark) as backend:
        backend.check_storage_access(directory, directory)
    return directory
