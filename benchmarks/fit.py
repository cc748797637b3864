"""Fit an estimator of MLlib's or of sparkvec.ml's, and save the model: fit.py CLASS CORPUS OUT PARAMS"""

import json
import os
import pkgutil
import sys

from pyspark.sql import SparkSession
from pyspark.sql.functions import split


def create_user_session():
    """A local Spark as a user's script would make it, with room for MLlib's model."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {"spark.master": "local[*]", "spark.driver.memory": "6g", "spark.driver.maxResultSize": "0"}
    settings |= {"spark.log.level": "ERROR", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return SparkSession.builder.config(map=settings).getOrCreate()


if __name__ == "__main__":
    estimator, corpus, out, params = sys.argv[1:]
    rows = create_user_session().read.text(corpus).select(split("value", " ").alias("words"))
    pkgutil.resolve_name(estimator)(inputCol="words", **json.loads(params)).fit(rows).save(out)
