"""Gives the tests a clock that stands still while a child process is only short of CPU.

A test of a hang has a short `timeout`. On a busy machine, the other probes could miss it too.
"""

import _signal
import os
import time
from pathlib import Path

from res_discovery.system import processes

# A child's own alarm goes by the kernel's clock, so it is set this much later.
EXTRA_SECONDS = 120
# A process that has used so much is in an endless loop, and not short of CPU.
SPINNING_TICKS = 200
# A shorter wait is not worth a look at the processes.
LONG_WAIT = 0.02
_monotonic, _setitimer = time.monotonic, _signal.setitimer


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


class Clock:
    def __init__(self):
        self.last_look = _monotonic()
        self.lost = 0.0

    def __call__(self):
        waited = _monotonic() - self.last_look
        if waited > LONG_WAIT and _some_child_wants_cpu():
            self.lost += _monotonic() - self.last_look
        self.last_look = _monotonic()
        return self.last_look - self.lost


def _later_alarm(which, seconds, *interval):
    if which == _signal.ITIMER_REAL and seconds:
        seconds += EXTRA_SECONDS
    return _setitimer(which, seconds, *interval)


def install(monkeypatch):
    monkeypatch.setattr(time, "monotonic", Clock())
    monkeypatch.setattr(_signal, "setitimer", _later_alarm)
