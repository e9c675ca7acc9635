"""Lists and kills the machine's processes, and lets a child process give up root."""

import os

from .hints import List, NamedTuple, Optional

SIGKILL = 9


class Process(NamedTuple):
    pid: int
    parent: int
    started: int  # in clock ticks since boot


def describe(pid: int) -> Optional[Process]:
    """Return the process, or None if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return Process(pid, parent=int(fields[1]), started=int(fields[19]))
    except (OSError, IndexError):
        return None


def running() -> List[Process]:
    described = (describe(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in described if process]


def kill(pid: int) -> None:
    """Kill a process, or a group if `pid` is negative. One that has gone already is no error."""
    try:
        os.kill(pid, SIGKILL)
    except ProcessLookupError:
        pass


def become_user(name: str, uid: int, gid: int) -> None:
    """Make this process that user's for good. It is for a child that is about to run a program."""
    if uid != os.geteuid():
        os.initgroups(name, gid)
        os.setgid(gid)
        os.setuid(uid)  # This is last, because it gives up the right to do the others.
