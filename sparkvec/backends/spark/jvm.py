"""Starting a JVM for a session that sparkvec owns."""

import importlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import resources
from pathlib import Path
from typing import IO

lazy import pyspark
lazy from pyspark.errors import PySparkRuntimeError

from sparkvec.backends.spark.archive import configure_cds_archive
from sparkvec.errors import SparkvecError
from sparkvec.storage.uris import redact_secrets
lazy from sparkvec.backends.spark.private_api import launch_jvm

_JAVA_INSTALLATION_HELP = (
    "Spark needs Java 17 or later. Install it (Debian, Ubuntu: `sudo apt install default-jre-headless`; "
    "macOS: `brew install --cask temurin@21`; conda: `conda install -c conda-forge openjdk=21`), "
    "or point JAVA_HOME at it."
)
# A local JVM only schedules tasks, so it is tuned to start fast and to leave the cores to the kernels.
_LOCAL_JVM_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xms256m")
# Through these, or Spark's conf directory, a user may select a collector. The JVM does not start with two.
_JVM_OPTION_VARIABLES = frozenset(
    {"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"}
    | {"SPARK_SUBMIT_OPTS", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME"}
)


def require_java() -> str:
    """The path of the `java` that Spark would run. Raises `SparkvecError` if there is none."""
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None)
    if java is None:
        location = f" in JAVA_HOME ({java_home})" if java_home else ""
        raise SparkvecError(f"Java was not found{location}. {_JAVA_INSTALLATION_HELP}")
    return java


def build_start_error(cause: object) -> SparkvecError:
    return SparkvecError(redact_secrets(f"Spark did not start. Check --master. Its error was: {cause}"))


def _build_launch_error(output: IO[bytes]) -> SparkvecError:
    output.seek(0)
    text = output.read().decode(errors="replace")
    if re.search("UnsupportedClassVersionError|Unable to locate a Java", text):
        return SparkvecError(f"This machine's Java is missing or too old. {_JAVA_INSTALLATION_HELP}")
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("\t", "WARNING"))]
    return build_start_error(" ".join(lines[:3]))


@contextmanager
def start_jvm(settings: Mapping[str, str], is_local: bool) -> Iterator[None]:
    """A JVM that prints nothing to the terminal, and whose settings do not affect a later session."""
    java, spark_home = require_java(), Path(pyspark.__file__).parent
    with ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile())
        log_config = stack.enter_context(resources.as_file(resources.files(__package__) / "log4j2.properties"))
        options = [f"-Dlog4j2.configurationFile={log_config.as_uri()}"]
        if is_local:
            options += [*_LOCAL_JVM_OPTIONS, stack.enter_context(configure_cds_archive(java, spark_home))]
            if _JVM_OPTION_VARIABLES.isdisjoint(os.environ) and not (spark_home / "conf").exists():
                options.append("-XX:+UseSerialGC")
        threading.Thread(target=importlib.import_module, args=["pandas"]).start()  # the first call to the JVM does
        conf = pyspark.SparkConf().setAll([*settings.items(), ("spark.driver.defaultJavaOptions", " ".join(options))])
        try:
            stack.enter_context(launch_jvm(conf, output))
        except PySparkRuntimeError:
            raise _build_launch_error(output) from None
        yield
