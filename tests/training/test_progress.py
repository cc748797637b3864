import logging
from types import SimpleNamespace

import ipykernel  # noqa: F401  PySpark imports it too, wherever it is installed

from sparkvec.training.progress import ProgressDisplay


def test_progress_display_draws_no_bar_in_log_file_with_ipykernel_imported(capsys):
    with ProgressDisplay(100, "tokens", 1, 0.0) as progress:
        progress.update_progress(1.0, 0.5)
    assert "%|" not in capsys.readouterr().err


def test_progress_display_reports_true_speed_after_late_first_report(caplog, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("sparkvec.training.progress.time", SimpleNamespace(monotonic=lambda: now[0]))
    with caplog.at_level(logging.INFO, "sparkvec"), ProgressDisplay(2_000_000, "entries", 1, 0.0) as progress:
        for now[0], fraction in (1.5, 1 - 1e-9), (2.0, 1.0):
            progress.update_progress(fraction, 0.5)
    assert "1.00M entries/s" in caplog.text
