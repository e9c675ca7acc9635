"""Makes a deadline mean "until the helpers have nothing left to do", whatever the machine's load.

A test of a hang has a short `timeout`. On a busy machine, the other probes could miss it too.
"""

import select
import time
from pathlib import Path

from res_discovery.system import processes, supervisor

from . import measure

EXTRA_SECONDS = 120
# A helper that has used so much is in an endless loop, and not short of CPU.
SPINNING_TICKS = 200


def _family(pids):
    everyone, found = processes.running(), set(pids)
    for _ in range(3):
        found.update(each.pid for each in everyone if each.parent in found)
    return found


def _wants_cpu(pid):
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return False
    return fields[0] in "RD" and int(fields[11]) + int(fields[12]) < SPINNING_TICKS


class PatientPool(supervisor._Pool):
    def __init__(self, tasks, deadline):
        super().__init__([self._measured(task) for task in tasks], deadline + EXTRA_SECONDS)

    def _measured(self, task):
        """A helper is killed, so it saves its coverage before its last answer."""

        def run():
            result, more = task(), select.poll()
            more.register(self.queue, select.POLLIN)
            if not any(events & select.POLLIN for _, events in more.poll(0)):
                measure.save_in_helper()
            return result

        return run

    def collect(self, until):
        super().collect(until)
        idle_looks = 0
        while idle_looks < 3 and self.listening and len(self.results) < len(self.tasks):
            super().collect(time.monotonic() + 0.02)
            # The helpers come first, because finding their children reads all of /proc.
            is_busy = any(map(_wants_cpu, self.pids)) or any(map(_wants_cpu, _family(self.pids)))
            idle_looks = 0 if is_busy else idle_looks + 1


def install():
    supervisor._Pool = PatientPool
