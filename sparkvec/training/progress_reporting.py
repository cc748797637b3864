"""What a training task sends the driver: a small progress file that it rewrites as it runs, then its result."""

import json
import time
from contextlib import suppress
from typing import NamedTuple

from sparkvec.backends.cancellation import get_cancellation_event, raise_if_cancelled
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

type EpochLosses = dict[int, tuple[float, int]]  # by epoch: the summed loss, and the number of its terms


def add_losses(totals: EpochLosses, losses: EpochLosses) -> None:
    for epoch, (loss_sum, term_count) in losses.items():
        previous_sum, previous_count = totals.get(epoch, (0.0, 0))
        totals[epoch] = (previous_sum + loss_sum, previous_count + term_count)


class ReplicaResult(NamedTuple):
    files: list[StoragePath]
    losses: EpochLosses


def get_report_interval(job_directory: StoragePath) -> float:
    return 0.5 if job_directory.is_local else 5.0


class ProgressReporter:
    """Create it on the task's own thread. Any thread may then report."""

    def __init__(self, job_directory: StoragePath, task_index: int) -> None:
        self._file = job_directory / "progress" / str(task_index)
        self._last_report_time = time.monotonic()
        self._cancellation_event = get_cancellation_event()

    def report_progress(self, fraction: float, loss: float) -> None:
        """Report the completed fraction of this task, or raise if it was cancelled. A lost report is harmless."""
        raise_if_cancelled(self._cancellation_event)
        if fraction > 0.9999 or time.monotonic() - self._last_report_time >= get_report_interval(self._file):
            self._last_report_time = time.monotonic()
            with suppress(OSError, SparkvecError):
                self._file.write_bytes(json.dumps([fraction, loss]).encode())


def read_progress_reports(job_directory: StoragePath) -> list[tuple[float, float]]:
    """Each task's completed fraction and loss."""
    reports = []
    with suppress(OSError):
        for file, _ in (job_directory / "progress").list_entries():
            with suppress(OSError, ValueError):
                reports.append(tuple(json.loads(file.read_bytes())))
    return reports
