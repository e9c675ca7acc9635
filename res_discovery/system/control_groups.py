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
    """Return the folder of the cgroup that the process is in. Raises OSError."""
    mount = _widest_mount()
    mount_point = os.fsdecode(system_path(mount.path))
    # The line for v2 has the group's whole path, and the mount shows what is below its root.
    prefix = "0::" + os.fsdecode(system_path(mount.root.rstrip("/")))
    for line in _text(f"/proc/{pid}/cgroup").split("\n"):
        is_below_the_root = (line + "/").startswith(prefix + "/") and "/../" not in line + "/"
        if is_below_the_root:
            return (mount_point + line[len(prefix) :]).rstrip("/")
    raise OSError(errno.ENOENT, f"the cgroup of process {pid} is not under {mount_point}")


def _widest_mount() -> mounts.Mount:
    of_any_version = mounts.of_cgroups(_text(mounts.MOUNTINFO))
    of_v2 = [mount for mount in of_any_version if mount.filesystem == "cgroup2"]
    if not of_v2:
        raise OSError(errno.ENOENT, "cgroup v2 is not mounted")
    return min(of_v2, key=lambda mount: len(mount.root))


def move(pid: int, group: str) -> None:
    with open(group + "/cgroup.procs", "w") as members:
        members.write(str(pid))


def is_empty(group: str) -> bool:
    """Say whether the group and all the groups below it have no process."""
    try:
        return "populated 1" not in _text(group + "/cgroup.events")
    except FileNotFoundError:
        return True


def _members(group: str) -> List[int]:
    """List the processes of the group and of those below it. Raises OSError."""
    pids: List[int] = []
    for folder, _, _ in os.walk(group):
        pids += map(int, _text(folder + "/cgroup.procs").split())
    # One in another PID namespace reads as 0, which in a kill means our own process group.
    return [pid for pid in pids if pid > 1]


def remove(group: str) -> None:
    """Kill the processes of the group and its subgroups, and remove them. Raises OSError."""
    give_up = time.monotonic() + _EMPTYING_SECONDS
    while os.path.isdir(group):
        try:
            for pid in _members(group):
                processes.kill(pid)
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.ENOENT and time.monotonic() > give_up:
                raise
            time.sleep(0.005)
