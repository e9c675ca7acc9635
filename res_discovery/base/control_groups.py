"""The cgroup v2 tree, which a host with v1 controllers can have too."""

import errno
import os
import time

from . import processes
from .hints import List, Tuple

_EMPTYING_SECONDS = 3


def _text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _mount() -> Tuple[str, str]:
    """The group that is mounted, and where."""
    lines = _text("/proc/self/mountinfo").split("\n")
    mounts = [line.split()[3:5] for line in lines if " - cgroup2 " in line]
    if not mounts:
        raise OSError(errno.ENOENT, "cgroup v2 is not mounted")
    # The whole tree if it is there, at the usual place if it is there.
    root, place = min(mounts, key=lambda m: (len(m[0]), not m[1].startswith("/sys/fs/cgroup")))
    return root.rstrip("/"), place.replace("\\040", " ")


def of_process(pid: int) -> str:
    """Its group's folder. Raises OSError."""
    root, place = _mount()
    for line in _text(f"/proc/{pid}/cgroup").split("\n"):
        if (line + "/").startswith(f"0::{root}/") and "/../" not in line + "/":
            return (place + line[len("0::" + root) :]).rstrip("/")
    raise OSError(errno.ENOENT, f"the cgroup of process {pid} is not under {place}")


def move(pid: int, group: str) -> None:
    with open(group + "/cgroup.procs", "w") as members:
        members.write(str(pid))


def is_empty(group: str) -> bool:
    """Whether no process is in it or below it."""
    try:
        return "populated 1" not in _text(group + "/cgroup.events")
    except FileNotFoundError:
        return True


def remove(group: str) -> None:
    """Kills what is left in it and in the groups below it. Raises OSError if some of that stays."""
    give_up = time.monotonic() + _EMPTYING_SECONDS
    while os.path.isdir(group):
        try:
            for folder, _, _ in os.walk(group, topdown=False):
                for pid in _members(folder):
                    processes.kill(pid)
                os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.ENOENT and time.monotonic() > give_up:
                raise
            time.sleep(0.005)


def _members(group: str) -> List[int]:
    """One in another PID namespace reads as 0, which `kill` would take for our own group."""
    return [pid for pid in map(int, _text(group + "/cgroup.procs").split()) if pid > 1]
