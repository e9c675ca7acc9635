"""Tells the user every few seconds that a long step is still running."""

import sys
import threading
import time

INTERVAL = 3.0  # Seconds between two lines of progress.


class Progress:
    """Prints the step and its `detail` every few seconds, for as long as a `with` block runs."""

    def __init__(self, step: str) -> None:
        self.step, self.detail = step, ""
        self._ended = threading.Event()
        self._reporter = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> "Progress":
        self._reporter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._reporter.join()

    def _report(self) -> None:
        started = time.monotonic()
        while not self._ended.wait(INTERVAL):
            seconds = time.monotonic() - started
            print(f"{self.step}{self.detail} ({seconds:.0f} s)", file=sys.stderr, flush=True)
