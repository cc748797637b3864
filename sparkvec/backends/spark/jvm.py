"""Starting a JVM for a session that sparkvec owns."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import resources
from typing import IO

lazy import pyspark
lazy from pyspark.errors import PySparkRuntimeError

from sparkvec.errors import SparkvecError
from sparkvec.storage.uris import redact_secrets
lazy from sparkvec.backends.spark.private_api import launch_jvm

_JAVA_INSTALLATION_HELP = (
    "Spark needs Java 17 or later. Install it (Debian, Ubuntu: `sudo apt install default-jre-headless`; "
    "macOS: `brew install --cask temurin@21`; conda: `conda install -c conda-forge openjdk=21`), "
    "or point JAVA_HOME at it."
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
def start_jvm(settings: Mapping[str, str]) -> Iterator[None]:
    """Start a JVM that prints nothing to the terminal, and whose `settings` do not affect a later session."""
    require_java()
    with ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile())
        log_config = stack.enter_context(resources.as_file(resources.files(__package__) / "log4j2.properties"))
        options = f"-Dlog4j2.configurationFile={log_config.as_uri()}"
        if settings.get("spark.master", "").startswith("local"):
            options += " -XX:TieredStopAtLevel=1 -Xms256m"  # it only schedules tasks, so a fast start matters most
        conf = pyspark.SparkConf().setAll([*settings.items(), ("spark.driver.defaultJavaOptions", options)])
        try:
            stack.enter_context(launch_jvm(conf, output))
        except PySparkRuntimeError:
            raise _build_launch_error(output) from None
        yield
