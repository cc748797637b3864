"""Run the YARN commands of docs/cluster.md on a real HDFS and YARN, on loopback.

    python benchmarks/yarn.py CORPUS --environment env.tar.gz --analogies questions-words.txt

It needs Maven. It runs the storage tests on HDFS. Then, in each deploy mode, it trains two replicas on two executors,
kills one container, and repeats the finished command. It compares the accuracy with that of a local run.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import hdfs_native
import psutil
import pyspark
from hadoop_cluster import RESOURCE_MANAGER_WEB_PORT, start_hadoop, stop_process_tree
from loopback import HOST, REPOSITORY, list_public_listeners, run_storage_tests

import sparkvec
from sparkvec.evaluation import analogy_accuracy
from sparkvec.run_directory.manifest import read_manifest
from sparkvec.storage.paths import StoragePath

SUBMITTING_USER = "alice"  # not the user that containers run as, so that HDFS permissions are checked
OPTION_REPLACEMENTS = {
    r"--num-executors \d+": "--num-executors 2",
    r"memoryOverhead=\w+": "memoryOverhead=1500m",
    # From HDFS, the NodeManager unpacks it once for all jobs. Without libhadoop, that forks `chmod` for each file.
    "--archives env.tar.gz": "--archives hdfs:///env.tar.gz",
}


def read_documented_command(deploy_mode, executor_cores):
    """The command of docs/cluster.md, with executors that fit on one machine."""
    page = (REPOSITORY / "docs/cluster.md").read_text().replace("\\\n", " ")
    [command] = [line for line in page.splitlines() if f"--master yarn --deploy-mode {deploy_mode}" in line]
    command = re.sub(r"--executor-cores \d+", f"--executor-cores {executor_cores}", command)
    for pattern, option in OPTION_REPLACEMENTS.items():
        command = re.sub(pattern, option, command)
    return command


def list_final_statuses():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{RESOURCE_MANAGER_WEB_PORT}/ws/v1/cluster/apps") as response:
        applications = (json.load(response)["apps"] or {}).get("app", [])
    return [application["finalStatus"] for application in sorted(applications, key=lambda item: item["id"])]


def kill_executor():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "java" and "--executor-id" in process.cmdline():
                process.kill()
                return True
    return False


def submit(command, directory, should_kill=False):
    """Run `command`, and describe its outcome. `should_kill` kills an executor after the first checkpoint."""
    root, application_count = StoragePath.from_uri(re.search(r"--out (\S+)", command)[1]), len(list_final_statuses())
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["HADOOP_USER_NAME"], was_killed, public_addresses = SUBMITTING_USER, False, set()
    with open(directory / "submit.log", "a") as log, ExitStack() as stack:
        process = psutil.Popen(command, shell=True, cwd=directory, env=environment, stdout=log, stderr=log)
        stack.callback(stop_process_tree, process)
        while process.poll() is None:
            time.sleep(1)
            public_addresses.update(list_public_listeners())
            manifest = read_manifest(root) if should_kill and not was_killed else None
            if manifest and manifest.pending and manifest.pending.checkpoint:
                was_killed = kill_executor()
    statuses = list_final_statuses()[application_count:]
    if process.returncode or set(statuses) - {"SUCCEEDED"} or was_killed != should_kill or public_addresses:
        print((directory / "submit.log").read_text()[-4000:])
        sys.exit(f"Failed: {process.returncode=}, {statuses=}, {was_killed=}, {public_addresses=}")
    return root, ", ".join(statuses) or "exit status 0, with no application"


def prepare_cluster(directory, corpus, environment, spark_settings):
    """Create what an administrator and a user would: Spark's defaults, HDFS directories, and the corpus."""
    settings = [f"spark.yarn.jars=local:{Path(pyspark.__file__).parent}/jars/*", "spark.ui.enabled=false"]
    settings += [f"spark.driver.bindAddress={HOST}", "spark.yarn.maxAppAttempts=1", *spark_settings]
    (directory / "conf/spark-defaults.conf").write_text("\n".join(settings))
    os.environ["SPARK_CONF_DIR"] = str(directory / "conf")
    (directory / "jobs").symlink_to(REPOSITORY / "jobs")
    client = hdfs_native.Client()
    for path in ("/runs", f"/user/{SUBMITTING_USER}"):
        client.mkdirs(path, create_parent=True)
        client.set_owner(path, SUBMITTING_USER)
    for file, uri in {corpus: "hdfs:///corpus/text", environment: "hdfs:///env.tar.gz"}.items():
        with open(file, "rb") as source, StoragePath.from_uri(uri).open_output_stream() as target:
            shutil.copyfileobj(source, target, 1 << 24)


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, resolve_path=True))
@click.option("--environment", required=True, type=click.Path(exists=True, resolve_path=True), help="From conda-pack.")
@click.option("--analogies", required=True)
@click.option("--deploy-mode", "deploy_modes", multiple=True, default=["client", "cluster"])
@click.option("--executor-cores", default=1)
@click.option("--replicas", default=2)
@click.option("--conf", "spark_settings", multiple=True, help="A further Spark setting, as NAME=VALUE.")
@click.option("--keep", is_flag=True, help="Keep the cluster's directory, with its logs.")
def main(corpus, environment, analogies, deploy_modes, executor_cores, replicas, spark_settings, keep):
    with tempfile.TemporaryDirectory(prefix="yarn-", delete=not keep) as name, start_hadoop(Path(name), 10 << 10):
        directory = Path(name)
        prepare_cluster(directory, corpus, environment, spark_settings)
        run_storage_tests("hdfs:///tests")
        for deploy_mode in deploy_modes:
            command = f"{read_documented_command(deploy_mode, executor_cores)} --replicas {replicas}"
            root, status = submit(command, directory, should_kill=True)
            plan = json.loads((root / "metrics.json").read_bytes())["plan"]
            print(f"{deploy_mode} mode, with a killed container: {status}; {plan}", flush=True)
            print(
                f"  accuracy {analogy_accuracy(root, analogies):.1%}; repeated: {submit(command, directory)[1]}",
                flush=True,
            )
    for replica_count in (1, replicas):
        accuracy = analogy_accuracy(sparkvec.train(corpus, replicas=replica_count), analogies)
        print(f"Local run with {replica_count} replica(s): accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
