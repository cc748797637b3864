"""Cooperative cancellation of in-process tasks. Spark kills its workers instead, so there the event is never set."""

import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar

CANCELLATION_EVENT: ContextVar[threading.Event] = ContextVar("CANCELLATION_EVENT")


def get_cancellation_event() -> threading.Event:
    """The event of the task on this thread. A task that starts threads passes it to them."""
    return CANCELLATION_EVENT.get(threading.Event())


def raise_if_cancelled(event: threading.Event | None = None) -> None:
    """A task that may run for more than a second calls this between its steps."""
    if (event or get_cancellation_event()).is_set():
        raise CancelledError
