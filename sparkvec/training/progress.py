"""Progress on stderr: a bar on a terminal or in a notebook, plain log lines elsewhere."""

import logging
import math
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from tqdm import tqdm

from sparkvec.storage.paths import StoragePath
from sparkvec.training.epochs import EpochResult
from sparkvec.training.progress_reporting import get_report_interval, read_progress_reports

MIN_LOG_INTERVAL_SECONDS = 3.0  # the interval grows with the elapsed time
METRIC_LABELS = frozendict(
    accuracy="accuracy",
    semantic="semantic",
    syntactic="syntactic",
    spearman="Spearman",
    hit_rate="hit rate",
    ndcg="NDCG",
    popularity_hit_rate="popularity",
)

log = logging.getLogger("sparkvec")


def _is_bar_enabled() -> bool:
    is_interactive = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return is_interactive and (log.isEnabledFor(logging.INFO) or not log.handlers)


def _describe_metrics(metrics: Mapping[str, float | None]) -> str:
    values = {label: metrics.get(name) for name, label in METRIC_LABELS.items()}
    return ", ".join(f"{label} {value:.4f}" for label, value in values.items() if value is not None) or "no score"


def print_epoch_scores(result: EpochResult) -> None:
    """Add a line with the scores, if there are any, to the progress output, above any bar."""
    if not result.scores:
        return
    descriptions = (f"{name}: {_describe_metrics(metrics)}" for name, metrics in result.scores.items())
    message = f"Epoch {result.epoch}/{result.epoch_count}: {'; '.join(descriptions)}"
    if _is_bar_enabled():
        tqdm.write(message, sys.stderr)
    else:
        log.info("%s", message)


class ProgressDisplay:
    """Shows training from the fraction `initial_progress` of `total_work` units to the end."""

    def __init__(self, total_work: int, work_unit: str, epoch_count: int, initial_progress: float) -> None:
        self._total_work = total_work
        self._work_unit = work_unit
        self._epoch_count = epoch_count
        self._start_time = self._last_log_time = time.monotonic()
        self._start_progress = self._progress = initial_progress
        self._has_started = False
        self._bar = None
        if _is_bar_enabled():
            columns, rows = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that reports no size
            self._bar = tqdm(total=1.0, bar_format="{percentage:3.0f}%|{bar}| {desc}", ncols=columns - 1, nrows=rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update_progress(self, progress: float, loss: float) -> None:
        now = time.monotonic()
        progress = self._progress = max(progress, self._progress)
        # The time before the first report is loading and compiling. Exclude it, if enough remains to be timed.
        if self._start_progress < progress < (1 + self._start_progress) / 2 and not self._has_started:
            self._has_started = True
            self._start_progress = progress
            self._start_time = now
        elapsed_seconds = now - self._start_time
        if progress <= self._start_progress:
            return
        speed = (progress - self._start_progress) / elapsed_seconds
        text = (
            f"epoch {max(1, math.ceil(progress * self._epoch_count))}/{self._epoch_count}, "
            f"{tqdm.format_sizeof(speed * self._total_work)} {self._work_unit}/s, loss {loss:.4f}, "
            f"{tqdm.format_interval((1 - progress) / speed)} left"
        )
        if self._bar is not None:
            self._bar.n = progress
            self._bar.set_description_str(text)
        elif progress == 1 or now - self._last_log_time >= max(MIN_LOG_INTERVAL_SECONDS, elapsed_seconds / 50):
            self._last_log_time = now
            log.info("Training: %3.0f%%, %s", 100 * progress, text)

    @contextmanager
    def monitor_job(self, job_directory: StoragePath, task_count: int, start: float, stop: float) -> Iterator[None]:
        """Poll the reports of a job that advances training from the fraction `start` to `stop`."""
        job_finished = threading.Event()

        def poll_reports() -> None:
            while not job_finished.wait(get_report_interval(job_directory)):
                if reports := read_progress_reports(job_directory):
                    fraction_sum, loss_sum = map(sum, zip(*reports, strict=True))
                    progress = start + (stop - start) * fraction_sum / task_count
                    self.update_progress(min(progress, 1 - 1e-9), loss_sum / len(reports))

        thread = threading.Thread(target=poll_reports, daemon=True)
        thread.start()
        try:
            yield
        finally:
            job_finished.set()
            thread.join()
