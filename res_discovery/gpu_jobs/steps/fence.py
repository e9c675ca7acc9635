"""A job's fence: a cgroup whose filter lets it open no GPU but its own.

The group lies below the one that the job would be in anyway, and has no controller, so the
site's limits stay as they are. Whoever makes or removes one holds the job's lock.
"""

import os
import stat

from ...host.live import Host
from ...model.gpus import DeviceFile
from ...system import control_groups, processes
from ...system.errors import JobError, NotNow
from ...system.files import is_trusted, load, save
from ...system.hints import Callable, Dict, Iterable, List, Optional, Tuple
from .. import host_state
from ..job_run import CannotKill, Step, Task
from ..records import FENCE_SUFFIX, Record, fence_file, jobs_with_a_file

_PREFIX = "res_discovery."
_SWEEPS = 10
# /dev/nvidiactl and /dev/nvidia-modeset come after it, and every job may have those.
_LAST_CARD = 253
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"
# What that file says on every driver so far.
_USUAL_MIG_MINORS = "config 1\ngpu0/gi0/access 3\ngpu31/gi14/ci7/access 4322"

# A device is a major and a minor number. A span is a major with its first and last minor.
Device = Tuple[int, int]
Span = Tuple[int, int, int]


def _admit_all(pid: int) -> bool:
    return True


class FenceIn(Step):
    def launch(self, task: Task) -> None:
        task.is_fenced = self._enclose(task.record, task.pid(), _admit_all)

    def attach(self, record: Record, pid: int, admits: Callable[[int], bool]) -> None:
        self._enclose(record, pid, admits)

    def _enclose(self, record: Record, pid: int, admits: Callable[[int], bool]) -> bool:
        """Return whether the process is fenced in. Raises NotNow if it must be, and cannot."""
        if record.assignment is None:
            return False
        folder = self.run.folder
        try:
            return Fence(folder, record.job).enclose(pid, record.assignment.devices, admits)
        except (ImportError, JobError, OSError) as error:
            if record.gpus and host_state.fences_have_worked(folder):
                host_state.withdraw_gpus(folder, f"jobs cannot be fenced in: {error}")
                raise NotNow(f"it cannot be fenced in: {error}") from None
            self.run.log(record.job, f"not kept from other jobs' GPUs: {error}")
            return False

    def end(self, record: Record, may_wait_for_driver: bool) -> None:
        Fence(self.run.folder, record.job).remove(is_this_boot=record.boot == self.run.boot)


class Fence:
    """One job's fence. Its file in `folder` names its cgroups, so that they can be removed."""

    def __init__(self, folder: str, job: str) -> None:
        self.folder = folder
        self.job = job
        self.path = fence_file(folder, job)
        self.own_group_name = f"{_PREFIX}{os.path.basename(folder)}.{job}"

    def _groups(self) -> Dict[str, bool]:
        """Return the job's cgroups, and for each whether its filter is attached."""
        stored = load(self.path)
        return stored if isinstance(stored, dict) else {}

    def _note(self, group: str, is_attached: bool) -> None:
        if not save(self.path, {**self._groups(), group: is_attached}):
            raise OSError(f"cannot write {self.path}")

    def has_a_rival(self, open_files: List[str]) -> bool:
        """Say whether another filter keeps this process from GPU files that were open at the begin.

        PBS Professional fences GPUs itself. Two fences could leave the job no GPU at all.
        """
        if os.path.exists(self.path):  # The filter may be ours.
            return False
        return any(Host().exists(path) and not os.access(path, os.R_OK) for path in open_files)

    def admits(self, pid: int, uid: int, mom_pid: int) -> bool:
        """Say whether `pbs_attach` may bring in this process: the owner's, and of no other job.

        The hook runs before PBS looks at the process, and the job's owner can name any.
        """
        try:
            ancestry = _ancestry(pid)
            owner = _owner(pid)
            session = os.getsid(pid)
            group = control_groups.of_process(pid)
        except OSError:
            return False
        if owner != uid or session <= 1 or mom_pid in ancestry:
            return False
        return not any(_is_within(group, taken) for taken in self._groups_of_other_jobs())

    def _groups_of_other_jobs(self) -> List[str]:
        groups: List[str] = []
        for job in jobs_with_a_file(self.folder, FENCE_SUFFIX):
            if job != self.job:
                groups += Fence(self.folder, job)._groups()
        return groups

    def enclose(
        self, pid: int, allowed: List[Device], admits: Callable[[int], bool] = _admit_all
    ) -> bool:
        """Move `pid` into the job's cgroup, with each descendant that `admits` takes.

        Return False if the host has no GPU device files. Raises OSError.
        """
        denied = all_gpu_devices()
        if not denied:
            return False
        present_group = control_groups.of_process(pid)
        jobs_group = self._jobs_group_around(present_group)
        if jobs_group:
            # It may have the job's limits, so the process stays where it is. And a cgroups hook
            # could not remove its group with one of ours inside.
            self._attach_filter(jobs_group, allowed, denied)
            _move_family(pid, present_group, admits)
        else:
            own_group = self._own_group()
            self._attach_filter(own_group, allowed, denied)
            _move_family(pid, own_group, admits)
        return True

    def _attach_filter(self, group: str, allowed: List[Device], denied: List[Span]) -> None:
        """Make the group and put the filter on it, unless an earlier task has."""
        if self._groups().get(group) and os.path.isdir(group):
            return
        from ...system import device_filter

        self._note(group, is_attached=False)
        os.makedirs(group, exist_ok=True)
        device_filter.attach(group, allowed, denied)
        self._note(group, is_attached=True)

    def _jobs_group_around(self, group: str) -> Optional[str]:
        """Return the group at or above this one that has been made for the job, if any has."""
        while group != "/":
            if self._is_named_for_the_job(group) and is_trusted(group):  # Users name groups too.
                return group
            group = os.path.dirname(group)
        return None

    def _is_named_for_the_job(self, group: str) -> bool:
        above, name = os.path.split(group)
        number = self.job.split(".")[0]
        stem, _, suffix = name.partition(".")
        # PBS Professional calls that of job 9025, or of a subjob of it, `jobs/9025.1`.
        if above.endswith("/jobs") and suffix.isdigit():
            return stem in (number, number.partition("[")[0])
        if name in (self.own_group_name, self.job, number):
            return True
        return name.endswith(("-" + self.job, "_" + self.job))

    def _own_group(self) -> str:
        # The hook is where the MoM puts a job. A process that is attached comes from elsewhere.
        parent = control_groups.of_process(os.getpid())
        while os.path.basename(parent).startswith(_PREFIX):
            parent = os.path.dirname(parent)
        return f"{parent}/{self.own_group_name}"

    def is_empty(self) -> bool:
        return all(control_groups.is_empty(group) for group in self._groups())

    def remove(self, is_this_boot: bool) -> None:
        """Remove the fence, and kill what is left in it, which could still use the job's GPUs."""
        if is_this_boot:
            try:
                self._remove_own_groups()
            except OSError as error:
                raise CannotKill(f"cannot remove its fence: {error}") from None
        if os.path.exists(self.path):
            os.unlink(self.path)

    def _remove_own_groups(self) -> None:
        for group in self._groups():
            if os.path.basename(group) != self.own_group_name:
                continue  # It is a cgroups hook's.
            if _is_within(control_groups.of_process(os.getpid()), group):
                raise OSError("this hook is inside it")
            control_groups.remove(group)


def _is_within(group: str, outer: str) -> bool:
    return (group + "/").startswith(outer + "/")


# Processes.


def _ancestry(pid: int) -> List[int]:
    """List the process, its parent, and so on."""
    pids = []
    process = processes.describe(pid)
    while process:
        pids.append(process.pid)
        process = processes.describe(process.parent)
    return pids


def _owner(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(b"Uid:"))


def _move_family(pid: int, group: str, admits: Callable[[int], bool]) -> None:
    """Move a process and its descendants. One can fork meanwhile, so look until none is new."""
    control_groups.move(pid, group)
    seen = {pid}
    for _ in range(_SWEEPS):
        waiting = []
        for parent in seen:
            waiting += [child for child in _children(parent) if child not in seen]
        if not waiting:
            return
        while waiting:
            child = waiting.pop()
            seen.add(child)
            if not admits(child):
                continue
            try:
                control_groups.move(child, group)
            except ProcessLookupError:
                continue
            waiting += _children(child)


def _children(pid: int) -> List[int]:
    children: List[int] = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as listed:
                children += map(int, listed.read().split())
    except OSError:  # It has gone, or the kernel has no such lists.
        return [process.pid for process in processes.running() if process.parent == pid]
    return children


# The device numbers of the host's GPUs.


def device_numbers(files: Iterable[DeviceFile]) -> List[Device]:
    """Return the devices of these files, in order and each once."""
    host = Host()
    majors = _majors(host)
    devices = set()
    for path, driver, minor in files:
        try:
            status = os.stat(host.locate(path))
        except OSError:  # It is made on first use, with its driver's major number.
            if driver in majors:
                devices.add((majors[driver], minor))
            continue
        if stat.S_ISCHR(status.st_mode):
            devices.add((os.major(status.st_rdev), os.minor(status.st_rdev)))
    return sorted(devices)


def all_gpu_devices() -> List[Span]:
    """Return what a fence denies. No driver is asked, so a job without GPUs never waits for one."""
    host = Host()
    majors = _majors(host)
    spans = []
    if "nvidia" in majors:
        spans.append((majors["nvidia"], 0, _LAST_CARD))
    if "nvidia-caps" in majors:
        spans += _mig_devices(host, majors["nvidia-caps"])
    for major, minor in device_numbers(_card_files(host)):
        if major != majors.get("nvidia"):
            spans.append((major, minor, minor))
    return spans


def _card_files(host: Host) -> List[DeviceFile]:
    files = []
    for name in host.list("/dev"):
        if name.startswith("nvidia") and name[len("nvidia") :].isdigit():
            files.append((f"/dev/{name}", "", 0))
    if host.exists("/sys/class/kfd"):
        from ...probes.gpu import amd_jobs

        files += amd_jobs.device_files(host)
    return files


def _mig_devices(host: Host, major: int) -> List[Span]:
    """Return those that change slices or open one. The rest, such as for monitoring, stay open."""
    words = (host.read(_MIG_MINORS) or _USUAL_MIG_MINORS).split()
    minors = {name: int(minor) for name, minor in zip(words[::2], words[1::2])}
    of_slices = [minor for name, minor in minors.items() if name.startswith("gpu")]
    return [(major, minors["config"], minors["config"]), (major, min(of_slices), max(of_slices))]


def _majors(host: Host) -> Dict[str, int]:
    """Return the major number of each character driver, by its name."""
    table = (host.read("/proc/devices") or "").partition("Block devices")[0]
    majors = {}
    for line in table.replace("nvidia-frontend", "nvidia").split("\n"):
        words = line.split()
        if len(words) == 2 and words[0].isdigit():
            majors[words[1]] = int(words[0])
    return majors
