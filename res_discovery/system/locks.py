"""Keeps a probe from starting again while an earlier run of it is stuck in the kernel."""

import fcntl
import os
import time

from .errors import ProbeTimeout

# After its deadline, the time that a run has to end, and a new holder to write its own deadline.
_SLACK = 1.0
_MOMENT = 0.05


class ProbeLock:
    """The kernel holds the lock for as long as any process of that run exists.

    The file holds that run's deadline, which tells a stuck run from one that merely overlaps ours.
    With no folder, or none that works, there is no lock.
    """

    def __init__(self, folder: str, probe: str, deadline: float) -> None:
        self.path = f"{folder}/{probe}.lock" if folder else ""
        self.deadline = deadline
        self.descriptor = -1

    def __enter__(self) -> None:
        try:
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            os.set_inheritable(self.descriptor, True)
            self._wait_for_our_turn()
            os.pwrite(self.descriptor, b"%20.3f" % self.deadline, 0)
        except OSError:
            pass

    def _wait_for_our_turn(self) -> None:
        """Waits for a run that overlaps ours, so that one process at most can get stuck."""
        soonest = time.monotonic() + _MOMENT
        while not self._acquire():
            give_up = min(max(self._holders_deadline() + _SLACK, soonest), self.deadline)
            if time.monotonic() > give_up:
                self.__exit__()
                raise ProbeTimeout("not started: an earlier run of it is still stuck")
            time.sleep(0.01)

    def _holders_deadline(self) -> float:
        try:
            return float(os.pread(self.descriptor, 20, 0))
        except ValueError:  # It has not written one yet.
            return self.deadline

    def _acquire(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def __exit__(self, *_: object) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
