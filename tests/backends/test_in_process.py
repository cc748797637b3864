import threading
from concurrent.futures import CancelledError

import pytest

from sparkvec.backends import in_process
from sparkvec.backends.cancellation import get_cancellation_event, raise_if_cancelled
from sparkvec.backends.in_process import InProcessBackend


def test_map_tasks_returns_results_in_argument_order():
    assert InProcessBackend().map_tasks(pow, [(base, 2) for base in range(50)]) == [base**2 for base in range(50)]


def test_map_tasks_cancels_running_tasks_after_a_failure(monkeypatch):
    monkeypatch.setattr(in_process, "get_core_count", lambda: 2)
    barrier, cancelled_indices = threading.Barrier(2), []

    def run_task(index):
        barrier.wait(30)
        if index:
            raise ValueError("invalid task")
        get_cancellation_event().wait(30)
        with pytest.raises(CancelledError):
            raise_if_cancelled()
        cancelled_indices.append(index)

    with pytest.raises(ValueError, match="invalid task"):
        InProcessBackend().map_tasks(run_task, [(0,), (1,)])
    assert cancelled_indices == [0]


@pytest.mark.parametrize(("max_memory_bytes", "expected"), [(None, 16), (1 << 40, 16), (2 << 30, 5), (1, 1)])
def test_limit_memory_reduces_concurrency(monkeypatch, max_memory_bytes, expected):
    monkeypatch.setattr(in_process, "get_core_count", lambda: 16)
    monkeypatch.setattr(in_process, "get_memory_bytes", lambda: 64 << 30)
    backend = InProcessBackend()
    assert backend.limit_memory(max_memory_bytes).resources.slot_count == expected
    assert backend.resources.slot_count == 16
