"""Ends a computation that runs away, such as a pattern with nested repeats."""

import contextlib
import signal
import threading
from typing import Iterator


@contextlib.contextmanager
def cpu_limit(seconds: float, error: Exception) -> Iterator[None]:
    """Raises `error` after that much CPU time. It leaves alone the alarm that PBS uses."""

    def expire(*_: object) -> None:
        raise error

    if threading.current_thread() is not threading.main_thread():  # No other gets signals.
        yield
        return
    earlier = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier or signal.SIG_DFL)
