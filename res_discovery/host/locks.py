"""Keeps a probe from starting again while an earlier run of it is stuck in the kernel."""

import fcntl
import os
import time

from ..base.errors import ProbeTimeout


class ProbeLock:
    """The kernel holds the lock for as long as any process of that run exists.

    The file's date is the holder's deadline, which tells a stuck run from one that merely
    overlaps ours. With no folder, or none that works, there is no lock.
    """

    def __init__(self, folder: str, probe: str, deadline: float) -> None:
        self.path = folder and f"{folder}/{probe}.lock"
        self.deadline = deadline
        self.descriptor = -1

    def __enter__(self) -> None:
        try:
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            os.set_inheritable(self.descriptor, True)
            # A run that overlaps ours is waited for, so that one process at most can get stuck.
            while not self._acquire():
                if time.monotonic() > min(os.fstat(self.descriptor).st_mtime + 1, self.deadline):
                    self.__exit__()
                    raise ProbeTimeout("not started: an earlier run of it is still stuck")
                time.sleep(0.01)
            os.utime(self.descriptor, (self.deadline, self.deadline))
        except OSError:
            pass

    def _acquire(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def __exit__(self, *_: object) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
