"""A cgroup is the kernel's group of processes. This uses v2, which v1 hosts can also have."""

import errno
import os
import time

from . import mounts, processes
from .hints import List
from .text import system_path

_EMPTYING_SECONDS = 3


def _text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def of_process(pid: int) -> str:
    """Returns the folder of the cgroup that the process is in. Raises OSError."""
    trees = [m for m in mounts.of_cgroups(_text(mounts.MOUNTINFO)) if m.filesystem == "cgroup2"]
    if not trees:
        raise OSError(errno.ENOENT, "cgroup v2 is not mounted")
    widest = min(trees, key=lambda mount: len(mount.root))
    root, place = (os.fsdecode(system_path(k)) for k in (widest.root.rstrip("/"), widest.path))
    for line in _text(f"/proc/{pid}/cgroup").split("\n"):
        if (line + "/").startswith(f"0::{root}/") and "/../" not in line + "/":
            return (place + line[len("0::" + root) :]).rstrip("/")
    raise OSError(errno.ENOENT, f"the cgroup of process {pid} is not under {place}")


def move(pid: int, group: str) -> None:
    with open(group + "/cgroup.procs", "w") as members:
        members.write(str(pid))


def is_empty(group: str) -> bool:
    """Says whether the group and all the groups below it have no process."""
    try:
        return "populated 1" not in _text(group + "/cgroup.events")
    except FileNotFoundError:
        return True


def members(group: str) -> List[int]:
    """Lists the processes of the group and of those below it. Raises OSError."""
    texts = (_text(folder + "/cgroup.procs") for folder, _, _ in os.walk(group))
    # One in another PID namespace reads as 0, which in a kill means our own process group.
    return [pid for text in texts for pid in map(int, text.split()) if pid > 1]


def remove(group: str) -> None:
    """Kills the processes of the group and its subgroups, and removes them. Raises OSError."""
    give_up = time.monotonic() + _EMPTYING_SECONDS
    while os.path.isdir(group):
        try:
            for pid in members(group):
                processes.kill(pid)
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.ENOENT and time.monotonic() > give_up:
                raise
            time.sleep(0.005)
