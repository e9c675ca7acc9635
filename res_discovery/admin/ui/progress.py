"""Tells on standard error of a step that takes long. A quick one says nothing."""

import sys
import threading
import time

INTERVAL = 3.0


class Progress:
    """A context around the step. Its `detail` can be changed as the step goes on."""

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
