"""Finding the caller's Spark session, or starting and stopping Spark. This module imports PySpark lazily."""

import atexit
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import PathFinder

lazy from pyspark import SparkConf, SparkContext
lazy from pyspark.errors import PySparkRuntimeError
lazy from pyspark.sql import SparkSession

from sparkvec.errors import SparkvecError
lazy from sparkvec.backends.spark import jobs, private_api
lazy from sparkvec.backends.spark.jvm import build_start_error, start_jvm
lazy from sparkvec.backends.spark.resources import ClusterConfig

type SparkSessionType = SparkSession

MIN_SPARK_VERSION = (4, 3)
_DEFAULT_SETTINGS = frozendict({"spark.app.name": "sparkvec", "spark.ui.showConsoleProgress": "false"})
_LOOPBACK_SETTINGS = frozendict(
    {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
)
_DAEMON_SETTINGS = frozendict({"spark.python.daemon.module": "sparkvec.backends.spark.daemon"})


def check_spark_version(version: str, source: str) -> None:
    """Raise `SparkvecError` if `version`, which `source` has, is below `MIN_SPARK_VERSION`."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_SPARK_VERSION:
        min_version = ".".join(map(str, MIN_SPARK_VERSION))
        raise SparkvecError(
            f"sparkvec needs Spark {min_version} or later, but {source} is version {version}. "
            "Use the spark-submit of sparkvec's own environment, with SPARK_HOME unset, or a newer cluster."
        )


def _check_pyspark_version() -> None:
    """spark-submit puts its own PySpark first on the path. An old one may fail to import, so it is not imported."""
    package = importlib.util.find_spec("pyspark")
    if package and (spec := PathFinder.find_spec("version", package.submodule_search_locations)) and spec.loader:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        check_spark_version(module.__version__, f"the PySpark at {package.origin}")


def _has_submitted_jvm() -> bool:
    """Spark's PythonRunner starts the script in every deploy mode and on every cluster manager, and sets this."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def is_spark_submit() -> bool:
    """Whether spark-submit started this process, in client or cluster mode or with `--remote`."""
    return _has_submitted_jvm() or "SPARK_REMOTE" in os.environ


def get_active_session() -> SparkSession | None:
    """The session that the caller has created, if any."""
    if "pyspark" in sys.modules:
        _check_pyspark_version()
        with suppress(PySparkRuntimeError):
            return SparkSession.active()
        if private_api.has_active_context():
            return SparkSession.builder.getOrCreate()
    return None


@contextmanager
def _set_default_variables(defaults: Mapping[str, str]) -> Iterator[None]:
    added_names = defaults.keys() - os.environ.keys()
    os.environ.update({name: defaults[name] for name in added_names})
    try:
        yield
    finally:
        for name in added_names:
            os.environ.pop(name, None)


def _configure_submitted_jvm(stack: ExitStack) -> dict[str, str]:
    """Return the settings to add to those of spark-submit, which take precedence."""
    conf = private_api.read_submitted_conf()
    defaults = {**_DEFAULT_SETTINGS, "spark.log.level": "ERROR"}
    if conf.get("spark.master", "").startswith("local"):
        defaults |= _LOOPBACK_SETTINGS
        if not conf.get("spark.submit.pyFiles"):  # the worker daemon starts before those are on its path
            defaults |= _DAEMON_SETTINGS
        stack.enter_context(_set_default_variables({"PYSPARK_PYTHON": sys.executable}))
    return {name: value for name, value in defaults.items() if not conf.contains(name)}


def _configure_own_jvm(master: str, stack: ExitStack) -> dict[str, str]:
    """Start a JVM unless this process has one, and return the settings for `master`."""
    settings = {**_DEFAULT_SETTINGS, "spark.master": master}
    variables = {"PYSPARK_PYTHON": sys.executable}
    if master.startswith("local"):
        settings |= _LOOPBACK_SETTINGS | _DAEMON_SETTINGS
        variables["SPARK_LOCAL_IP"] = "127.0.0.1"
    stack.enter_context(_set_default_variables(variables))
    if not private_api.has_jvm():
        stack.enter_context(start_jvm(settings))
    return settings


@contextmanager
def _translate_start_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise build_start_error(getattr(error, "java_exception", None) or error) from None


def _start_job_runner(master: str | None, stack: ExitStack) -> jobs.JobRunner:
    if (master or "").startswith("sc://") or "SPARK_REMOTE" in os.environ:
        with _translate_start_errors():
            return jobs.DataFrameJobRunner.start_session({"spark.remote": master} if master else {})
    settings = _configure_submitted_jvm(stack) if is_spark_submit() else _configure_own_jvm(master or "local[*]", stack)
    with _translate_start_errors():
        conf = SparkConf().setAll(list(settings.items()))
        if ClusterConfig(conf.get).has_local_master:
            return jobs.RddJobRunner(SparkContext.getOrCreate(conf))
        return jobs.DataFrameJobRunner.start_session(settings)


@contextmanager
def start_spark(master: str | None) -> Iterator[jobs.JobRunner]:
    """Start a session, or with a local master only a context, and stop it on exit.

    Args:
        master: A master URL or an sc:// address. Default: local[*]. Under spark-submit, its own master applies.
    """
    _check_pyspark_version()
    with ExitStack() as stack:
        job_runner = _start_job_runner(master, stack)
        stack.callback(job_runner.stop_spark)
        yield job_runner


@contextmanager
def create_session(master: str | None) -> Iterator[SparkSession]:
    """Like `start_spark`, but always with a session."""
    with start_spark(master) as job_runner:
        yield job_runner.get_session()


def start_cluster_mode_session() -> None:
    """Under `spark-submit --deploy-mode cluster`, start a session now and keep it until this process exits.

    YARN fails an application that has no Spark context within spark.yarn.am.waitTime, even one that needs no job, and
    supports only one context in each. Elsewhere, or if a session is active, this does nothing.
    """
    if not _has_submitted_jvm() or "SPARK_REMOTE" in os.environ:
        return
    _check_pyspark_version()
    if not get_active_session() and private_api.read_submitted_conf().get("spark.submit.deployMode") == "cluster":
        stack = ExitStack()
        stack.enter_context(create_session(None))
        atexit.register(stack.close)
