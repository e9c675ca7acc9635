"""A job's fence: a cgroup whose filter lets it open no GPU but its own.

The group lies below the one that the job would be in anyway, and has no controller, so the
site's limits stay as they are. Whoever makes or removes one holds the job's lock.
"""

import os

from ...system import control_groups, processes
from ...system.errors import JobError
from ...system.files import is_trusted, load, save
from ...system.hints import Callable, Dict, Iterable, List
from .. import gpu_files
from ..records import Record

_PREFIX = "res_discovery."
_SWEEPS = 10


class Fence:
    def __init__(self, folder: str, job: str) -> None:
        self.job, self.path = job, f"{folder}/{job}.fence"
        self.name = f"{_PREFIX}{os.path.basename(folder)}.{job}"

    def _groups(self) -> Dict[str, bool]:
        """For each, whether its filter is attached."""
        stored = load(self.path)
        return stored if isinstance(stored, dict) else {}

    def _note(self, group: str, is_attached: bool) -> None:
        if not save(self.path, {**self._groups(), group: is_attached}):
            raise OSError(f"cannot write {self.path}")

    def admits(self, pid: int, uid: int, mom: int) -> bool:
        """For `pbs_attach`. Its hook runs before PBS looks at the process, and the job's owner
        can name any: one of another user, or of another job."""
        try:
            family = list(_ancestry(pid))
            owner, session = _owner(pid), os.getsid(pid)
            group = control_groups.of_process(pid) + "/"
        except OSError:
            return False
        folder = os.path.dirname(self.path)
        jobs = {name[: -len(".fence")] for name in os.listdir(folder) if name.endswith(".fence")}
        taken = [each for job in jobs - {self.job} for each in Fence(folder, job)._groups()]
        is_free = mom not in family and not any(group.startswith(each + "/") for each in taken)
        return owner == uid and session > 1 and is_free

    def enclose(self, pid: int, record: Record, admits: Callable[[int], bool] = bool) -> bool:
        """With all that it has started. False if the host has no GPU files. Raises OSError."""
        denied = gpu_files.of_all_gpus()
        if not denied:
            return False
        from ...system import device_filter

        present = control_groups.of_process(pid)
        theirs = self._made_for_the_job(present)
        group = theirs or self._own_group()
        if not (self._groups().get(group) and os.path.isdir(group)):
            self._note(group, False)
            os.makedirs(group, exist_ok=True)
            device_filter.attach(group, record.devices, denied)
            self._note(group, True)
        _move_family(pid, present if theirs else group, admits)
        return True

    def _made_for_the_job(self, group: str) -> str:
        """The job's group at or above this one. It may have the job's limits, so a process stays
        in it. And a cgroups hook could not remove it with a group of ours inside."""
        while group != "/":
            if self._is_named_for_the_job(group) and is_trusted(group):  # Users name groups too.
                return group
            group = os.path.dirname(group)
        return ""

    def _own_group(self) -> str:
        # The hook is where the MoM puts a job. A process that is attached comes from elsewhere.
        parent = control_groups.of_process(os.getpid())
        while os.path.basename(parent).startswith(_PREFIX):
            parent = os.path.dirname(parent)
        return f"{parent}/{self.name}"

    def _is_named_for_the_job(self, group: str) -> bool:
        """PBS Professional calls that of job 9025, or of a subjob of it, `jobs/9025.1`."""
        above, name = os.path.split(group)
        number, (stem, _, suffix) = self.job.split(".")[0], name.partition(".")
        if above.endswith("/jobs") and suffix.isdigit():
            return stem in (number, number.partition("[")[0])
        endings = ("-" + self.job, "_" + self.job)
        return name in (self.name, self.job, number) or name.endswith(endings)

    def is_empty(self) -> bool:
        return all(map(control_groups.is_empty, self._groups()))

    def remove(self, is_this_boot: bool) -> None:
        """What the job has left running could still use its GPUs, so that is killed."""
        ours = [group for group in self._groups() if os.path.basename(group) == self.name]
        try:
            for group in ours if is_this_boot else ():
                if (control_groups.of_process(os.getpid()) + "/").startswith(group + "/"):
                    raise OSError("this hook is inside it")
                control_groups.remove(group)
        except OSError as error:
            raise JobError(f"cannot remove its fence: {error}") from None
        if os.path.exists(self.path):
            os.unlink(self.path)


def _ancestry(pid: int) -> Iterable[int]:
    process = processes.describe(pid)
    while process:
        yield process.pid
        process = processes.describe(process.parent)


def _owner(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(b"Uid:"))


def _move_family(pid: int, group: str, admits: Callable[[int], bool]) -> None:
    """A process can fork while it is being moved, so this looks until it finds no new one."""
    control_groups.move(pid, group)
    moved = {pid}
    for _ in range(_SWEEPS):
        new = [child for parent in moved for child in _children(parent) if child not in moved]
        if not new:
            return
        while new:
            child = new.pop()
            moved.add(child)
            if not admits(child):
                continue
            try:
                control_groups.move(child, group)
            except ProcessLookupError:
                continue
            new += _children(child)


def _children(pid: int) -> List[int]:
    try:
        found: List[int] = []
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as children:
                found += map(int, children.read().split())
        return found
    except OSError:  # It has gone, or the kernel has no such lists.
        return [each.pid for each in processes.running() if each.parent == pid]
