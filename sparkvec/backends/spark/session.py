"""Finding the caller's Spark session, or starting and stopping Spark. This module imports PySpark lazily."""

import atexit
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

lazy from pyspark import SparkConf, SparkContext
lazy from pyspark.errors import PySparkRuntimeError
lazy from pyspark.sql import SparkSession

lazy from sparkvec.backends.spark import private_api
lazy from sparkvec.backends.spark.jvm import build_start_error, start_jvm
lazy from sparkvec.backends.spark.resources import ClusterConfig
lazy from sparkvec.backends.spark.versions import check_pyspark_version

type SparkSessionType = SparkSession
type EntryPoint = SparkSession | SparkContext

_DEFAULT_SETTINGS = frozendict({"spark.app.name": "sparkvec", "spark.ui.showConsoleProgress": "false"})
_LOOPBACK_SETTINGS = frozendict(
    {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
)


def _has_submitted_jvm() -> bool:
    """Spark's PythonRunner starts the script in every deploy mode and on every cluster manager, and sets this."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def is_spark_submit() -> bool:
    """Whether spark-submit started this process, in client or cluster mode or with `--remote`."""
    return _has_submitted_jvm() or "SPARK_REMOTE" in os.environ


def is_connect_session(spark: EntryPoint) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def get_or_create_session(spark: EntryPoint) -> SparkSession:
    return SparkSession(spark) if isinstance(spark, SparkContext) else spark


def get_active_session() -> SparkSession | None:
    """The session that the caller has created, if any."""
    if "pyspark" in sys.modules:
        check_pyspark_version()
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


def _select_submitted_defaults(conf: SparkConf) -> dict[str, str]:
    """The settings to add to those of spark-submit, which take precedence."""
    defaults = {**_DEFAULT_SETTINGS, "spark.log.level": "ERROR"}
    if conf.get("spark.master", "").startswith("local"):
        defaults |= _LOOPBACK_SETTINGS
    return {name: value for name, value in defaults.items() if not conf.contains(name)}


def _stop_spark(spark: EntryPoint) -> None:
    private_api.detach_accumulator_server()
    if isinstance(spark, SparkContext):
        spark = private_api.get_instantiated_session() or spark  # which would otherwise stay the active session
    spark.stop()


@contextmanager
def start_spark(master: str | None) -> Iterator[EntryPoint]:
    """Start a session, or with a local master only a context, and stop it on exit.

    A session and its first query take longer to start than a small corpus takes to train. A cluster needs one to sort
    events, and its executors would keep two sets of Python workers if its other jobs used RDDs.

    Args:
        master: A master URL or an sc:// address. Default: local[*]. Under spark-submit, its own master applies.
    """
    check_pyspark_version()
    ignore_pandas_warning()
    with ExitStack() as stack:
        if is_connect := (master or "").startswith("sc://") or "SPARK_REMOTE" in os.environ:
            settings = {"spark.remote": master} if master else {}
        elif is_spark_submit():
            conf = private_api.read_submitted_conf()
            settings = _select_submitted_defaults(conf)
            if conf.get("spark.master", "").startswith("local"):
                stack.enter_context(_set_default_variables({"PYSPARK_PYTHON": sys.executable}))
        else:
            settings = {**_DEFAULT_SETTINGS, "spark.master": master or "local[*]"}
            variables = {"PYSPARK_PYTHON": sys.executable}
            if settings["spark.master"].startswith("local"):
                settings |= _LOOPBACK_SETTINGS
                variables["SPARK_LOCAL_IP"] = "127.0.0.1"
            stack.enter_context(_set_default_variables(variables))
            if not private_api.has_jvm():
                stack.enter_context(start_jvm(settings))
        try:
            spark: EntryPoint
            if not is_connect and ClusterConfig((conf := SparkConf().setAll([*settings.items()])).get).has_local_master:
                spark = SparkContext.getOrCreate(conf)
            else:
                spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
        except Exception as error:
            raise build_start_error(getattr(error, "java_exception", None) or error) from None
        stack.callback(_stop_spark, spark)
        yield spark


@contextmanager
def create_session(master: str | None) -> Iterator[SparkSession]:
    """Like `start_spark`, but always with a session."""
    with start_spark(master) as spark:
        yield get_or_create_session(spark)


def start_cluster_mode_session() -> None:
    """Under `spark-submit --deploy-mode cluster`, start a session now and keep it until this process exits.

    YARN fails an application that has no Spark context within spark.yarn.am.waitTime, even one that needs no job, and
    supports only one context in each. Elsewhere, or if a session is active, this does nothing.
    """
    if not _has_submitted_jvm() or "SPARK_REMOTE" in os.environ:
        return
    check_pyspark_version()
    ignore_pandas_warning()
    if not get_active_session() and private_api.read_submitted_conf().get("spark.submit.deployMode") == "cluster":
        stack = ExitStack()
        stack.enter_context(create_session(None))
        atexit.register(stack.close)


def ignore_pandas_warning() -> None:
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
