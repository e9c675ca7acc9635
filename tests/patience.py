"""Gives the tests a clock that stands still while this process or a child is short of CPU.

A test of a hang has a short `timeout`. On a busy machine, the other probes could miss it too.
"""

import _signal
import os
import select
import time
from pathlib import Path

from res_discovery.system import processes

# A child's own alarm goes by the kernel's clock, so it is set this much later.
EXTRA_SECONDS = 120
# A process that has used so much is in an endless loop, and not short of CPU.
SPINNING_TICKS = 200
# A shorter wait is not worth a look at the processes.
LONG_WAIT = 0.02
LOOK_EVERY_MS = 30
_monotonic, _setitimer, _poll = time.monotonic, _signal.setitimer, select.poll


def _descendants():
    everyone, family = processes.running(), {os.getpid()}
    for _ in range(4):
        family.update(process.pid for process in everyone if process.parent in family)
    return family - {os.getpid()}


def _wants_cpu(pid):
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return False
    return fields[0] in "RD" and int(fields[11]) + int(fields[12]) < SPINNING_TICKS


def _some_child_wants_cpu():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    for _ in range(3):  # One that has work can be asleep for a moment.
        if any(map(_wants_cpu, _descendants())):
            return True
        time.sleep(0.01)
    return False


def _kept_waiting():
    """The seconds for which this process has been ready to run, and has had no CPU."""
    try:
        with open("/proc/self/schedstat", "rb") as file:
            return int(file.read().split()[1]) / 1e9
    except OSError:
        return 0.0


class Clock:
    def __init__(self):
        self.now = self.last_look = _monotonic()
        self.kept_waiting = _kept_waiting()

    def __call__(self):
        is_long = _monotonic() - self.last_look > LONG_WAIT
        stands_still = is_long and _some_child_wants_cpu()
        look, kept_waiting = _monotonic(), _kept_waiting()
        if not stands_still:  # A fork counts its own waiting from 0.
            self.now += max(look - self.last_look - max(kept_waiting - self.kept_waiting, 0), 0)
        self.last_look, self.kept_waiting = look, kept_waiting
        return self.now


class Poll:
    """Returns early, so that the clock looks at the children all through a wait."""

    def __init__(self):
        self.real = _poll()
        self.register, self.unregister = self.real.register, self.real.unregister

    def poll(self, milliseconds=None):
        return self.real.poll(milliseconds and min(milliseconds, LOOK_EVERY_MS))


def _later_alarm(which, seconds, *interval):
    if which == _signal.ITIMER_REAL and seconds:
        seconds += EXTRA_SECONDS
    return _setitimer(which, seconds, *interval)


def install(monkeypatch):
    monkeypatch.setattr(time, "monotonic", Clock())
    monkeypatch.setattr(_signal, "setitimer", _later_alarm)
    monkeypatch.setattr(select, "poll", Poll)
