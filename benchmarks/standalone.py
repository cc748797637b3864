"""Train by spark-submit on a real standalone cluster, with the run directory on S3, all on loopback.

    python benchmarks/standalone.py CORPUS --analogies questions-words.txt --weed path/to/weed

It starts a master, two single-core workers and SeaweedFS, runs the storage tests and a job, and stops the servers.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import click
import pyspark
from loopback import HOST, REPOSITORY, run_storage_tests, wait_for_port
from pyarrow.fs import S3FileSystem

from sparkvec.evaluation import analogy_accuracy
from sparkvec.storage.paths import StoragePath

ACCESS_KEY, SECRET_KEY = "check-key", "check-secret"
MASTER_PORT, S3_PORT = 17077, 18333


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, resolve_path=True))
@click.option("--analogies", required=True)
@click.option("--weed", default="weed", help="SeaweedFS's binary, as from conda-forge.")
def main(corpus, analogies, weed):
    spark_home, master_url = Path(pyspark.__file__).parent, f"spark://{HOST}:{MASTER_PORT}"
    os.environ.update(SPARK_HOME=str(spark_home), SPARK_LOCAL_IP=HOST, PYSPARK_PYTHON=sys.executable)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context(open(directory / "servers.log", "w"))

        def start_server(*command):
            server = subprocess.Popen(list(map(str, command)), cwd=directory, stdout=log, stderr=log)
            stack.callback(stack.enter_context(server).terminate)
            return server

        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "check", "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ["-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-volume.port=18380", "-volume.preStopSeconds=0"]
        options += ["-master.telemetry=false", "-s3", f"-s3.port={S3_PORT}", "-s3.config=s3.json"]
        s3_server = start_server(weed, "server", *options)

        spark_class = spark_home / "bin/spark-class"
        options = ["-Dspark.master.rest.enabled=false", "org.apache.spark.deploy.master.Master"]
        wait_for_port(MASTER_PORT, start_server(spark_class, *options, "--host", HOST, "--port", MASTER_PORT))
        for name in ("first", "second"):
            options = ["--host", HOST, "--cores", 1, "--memory", "1g", "--work-dir", directory / name]
            start_server(spark_class, "org.apache.spark.deploy.worker.Worker", *options, master_url)
        wait_for_port(S3_PORT, s3_server)
        endpoint = {"endpoint_override": f"{HOST}:{S3_PORT}", "scheme": "http", "region": "us-east-1"}
        client = S3FileSystem(access_key=ACCESS_KEY, secret_key=SECRET_KEY, allow_bucket_creation=True, **endpoint)
        client.create_dir("runs")
        bucket_uri, query = f"s3://{ACCESS_KEY}:{SECRET_KEY}@runs", urlencode(endpoint, safe=":")
        run_storage_tests(f"{bucket_uri}/tests?{query}")

        out = f"{bucket_uri}/check?{query}"
        command = [spark_home / "bin/spark-submit", "--master", master_url, f"--conf=spark.driver.host={HOST}"]
        command += ["--conf=spark.ui.enabled=false", REPOSITORY / "jobs/train.py", corpus, "--out", out, "--replicas=2"]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        print(result.stdout)
        result.check_returncode()
        root = StoragePath.from_uri(out)
        assert SECRET_KEY not in result.stdout + (root / "manifest.json").read_bytes().decode()
        print((root / "metrics.json").read_bytes().decode())
        print(f"Accuracy {analogy_accuracy(out, analogies):.1%}; no credential in the log or the manifest.")


if __name__ == "__main__":
    main()
