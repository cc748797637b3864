"""Timing a command as a whole process, with the peak memory of everything that it starts."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

SPARKVEC = [sys.executable, "-m", "sparkvec"]


class Measurement(NamedTuple):
    seconds: float
    peak_rss_mib: dict[str, int]  # MiB resident in the largest process of each role


def _get_process_role(process: psutil.Process) -> str:
    command = " ".join(process.cmdline())
    if process.name() == "java":
        return "executor JVM" if "CoarseGrainedExecutorBackend" in command else "JVM"
    return "Python worker" if "spark.daemon" in command else "main"


def _read_peak_rss_mib(process: psutil.Process) -> int:
    with open(f"/proc/{process.pid}/status") as status:
        return next((int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM")), 0)


def measure_command(command: list[object], **options: object) -> Measurement:
    """Linux keeps each process's high-water mark, so polling twice a second is enough, and costs little."""
    peak_rss_mib: Counter[str] = Counter()
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options) as child:
            while child.poll() is None:
                root = psutil.Process(child.pid)
                for process in [root, *root.children(recursive=True)]:
                    with suppress(psutil.Error, OSError):  # it may have exited
                        peak_rss_mib |= {_get_process_role(process): _read_peak_rss_mib(process)}
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.5)
        if child.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    return Measurement(time.perf_counter() - start_time, dict(peak_rss_mib))
