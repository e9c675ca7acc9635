"""A lock that one process holds at a time, and that the kernel frees when its holder dies."""

import fcntl
import os
import time

from .errors import ProbeTimeout

# After its deadline, the time that a holder has to end.
_SLACK = 1.0
# The time that a new holder has to write its own deadline.
_MOMENT = 0.05


class Lock:
    """Entering waits for the lock, and raises `busy` at `deadline`, on the monotonic clock."""

    def __init__(self, path: str, deadline: float, busy: Exception) -> None:
        self.path = path
        self.deadline = deadline
        self.busy = busy
        self.descriptor = -1

    def __enter__(self) -> None:
        while True:
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            if self._take():
                return
            is_too_late = time.monotonic() > self._give_up_at()
            os.close(self.descriptor)
            if is_too_late:
                raise self.busy
            time.sleep(0.005)

    def _take(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return os.fstat(self.descriptor).st_nlink > 0  # Its last holder may have just removed it.

    def _give_up_at(self) -> float:
        return self.deadline

    def __exit__(self, *_: object) -> None:
        os.unlink(self.path)
        os.close(self.descriptor)


class ProbeLock(Lock):
    """Keeps a probe from starting again while an earlier run of it is stuck in the kernel.

    The programs that the probe starts hold the lock too. The file has the holder's deadline, which
    tells a stuck run from one that merely overlaps ours. Where no file can be had, the probe runs.
    """

    def __init__(self, folder: "str | None", probe: str, deadline: float) -> None:
        path = f"{folder}/{probe}.lock" if folder else ""
        stuck = ProbeTimeout("not started: an earlier run of it is still stuck")
        super().__init__(path, deadline, stuck)

    def __enter__(self) -> None:
        self.earliest = time.monotonic() + _MOMENT
        try:
            super().__enter__()
            os.set_inheritable(self.descriptor, True)
            os.pwrite(self.descriptor, b"%20.3f" % self.deadline, 0)
        except OSError:
            pass

    def _give_up_at(self) -> float:
        try:
            holders_deadline = float(os.pread(self.descriptor, 20, 0))
        except ValueError:  # It has not written one yet.
            return self.deadline
        return min(max(holders_deadline + _SLACK, self.earliest), self.deadline)

    def __exit__(self, *_: object) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
