"""Fixtures for all tests.

A process holds one Spark session at a time, and sparkvec uses any active one. So tests are ordered by backend:
first those without Spark, which run in-process, then those of each Spark mode.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sparkvec import synthetic_corpus
from sparkvec.backends.spark.session import create_session
from tests.backends.polling import wait_until

SPARK_MODES = ("local", "local-cluster", "connect")
# The JVMs of the tests are short-lived, so the optimizing compiler, a parallel collector and the verification of
# Spark's classes would only take CPU time.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["SPARK_SUBMIT_OPTS"] = f'{JVM_OPTIONS} "-Dspark.executor.defaultJavaOptions={JVM_OPTIONS}"'
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def get_spark_mode(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    default_mode = "local" if "spark" in item.fixturenames else None
    return parameters.get("parametrized_spark") or parameters.get("optional_spark") or default_mode


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(get_spark_mode, items):
        item.add_marker("spark")
    items.sort(key=lambda item: (None, *SPARK_MODES).index(get_spark_mode(item)))


@contextmanager
def create_connect_session(directory):
    """A client of a real Connect server in another process."""
    conf = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": 0,  # the server binds a free port, and logs it
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 4,
    }
    command = ["spark-submit", "--master", "local[2]"]
    command += [f"--conf={name}={value}" for name, value in conf.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable}
    log_file = directory / "server.log"
    with (
        log_file.open("w") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as server,
    ):

        def read_port():
            assert server.poll() is None, log_file.read_text()
            match = re.search(r"Spark Connect server started at: \S+:(\d+)\s", log_file.read_text())
            return match and match[1]

        try:
            with create_session(f"sc://127.0.0.1:{wait_until(read_port)}") as spark:
                yield spark
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def get_spark_session(tmp_path_factory):
    sessions = {}
    with ExitStack() as stack:

        def get_session(mode):
            if mode not in sessions:
                stack.close()
                sessions.clear()
                if mode == "connect":
                    context = create_connect_session(tmp_path_factory.mktemp("connect"))
                else:
                    context = create_session("local[2]" if mode == "local" else "local-cluster[2,2,1024]")
                sessions[mode] = stack.enter_context(context)
                sessions[mode].conf.set("spark.sql.shuffle.partitions", 4)
                # Generating code for a query on a few rows takes longer than interpreting it.
                sessions[mode].conf.set("spark.sql.codegen.wholeStage", "false")
                sessions[mode].conf.set("spark.sql.codegen.factoryMode", "NO_CODEGEN")
            return sessions[mode]

        yield get_session


@pytest.fixture
def spark(get_spark_session):
    return get_spark_session("local")


@pytest.fixture(params=SPARK_MODES)
def parametrized_spark(request, get_spark_session):
    return get_spark_session(request.param)


@pytest.fixture(params=[None, "local"], ids=["in-process", "local"])
def optional_spark(request, get_spark_session):
    """None for the in-process backend, then a local session."""
    return request.param and get_spark_session(request.param)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SPARKVEC_DATA"):
        pytest.skip("SPARKVEC_DATA does not name the directory of real data")
    return Path(os.environ["SPARKVEC_DATA"])


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    return synthetic_corpus.write_dataset(tmp_path_factory.mktemp("synthetic"))
