"""What has been done for each job on this host, written down before it is done."""

import os
import time

from ..host.live import Host
from ..system import processes
from ..system.errors import JobError, NotNow
from ..system.files import load, save
from ..system.hints import Any, Dict, List, NamedTuple, Optional, Tuple
from ..system.locks import Lock
from .assignable import folder_of
from .steps.variables import Variables

FORMAT = 1
LOCK_SECONDS = 2
_SUFFIX = ".job"


class Record(NamedTuple):
    job: str
    boot: Optional[str]
    started: int  # when its hook started, in clock ticks since boot
    gpus: List[str] = []
    mode: str = ""
    earlier_modes: Dict[str, int] = {}
    user: str = ""
    group: str = ""
    mps_folder: str = ""
    mps_link: str = ""
    mps_program: str = ""
    # Why the job must not start.
    refusal: str = ""
    # Cards on which persistence mode was turned on, for a compute mode to hold.
    made_persistent: List[str] = []
    mps_is_running: bool = False
    # The rest is for GPUs that this hook has chosen.
    is_assigned: bool = False
    variables: Variables = {}
    devices: List[Tuple[int, int]] = []
    is_suspended: bool = False
    # Its processes are gone, and only what is still to be undone keeps the record.
    has_ended: bool = False
    # PBS's `run_version`, which grows with each try of the job. 0 if it is not known.
    run: int = 0
    # Once it has ended: what could not be undone, and the GPUs that no job can have for that.
    left_undone: str = ""
    withheld: List[str] = []
    # What a task gets in place of `variables` once it is inside its fence.
    fenced_variables: Optional[Variables] = None
    # The driver is slow, so the launch of the job's first task is to set `mode`.
    mode_is_pending: bool = False
    # The driver failed when the job resumed, so a period is to set `mode`.
    mode_is_due: bool = False
    # For each of `gpus`: the address of its card, and the counter by which the job asked for it.
    cards: Dict[str, str] = {}
    counters: Dict[str, str] = {}
    # The files of the host's GPUs that could be opened at its begin, outside any job's cgroup.
    open_files: List[str] = []
    cpus: List[int] = []  # Those that its tasks are bound to, if any.

    def held_gpus(self) -> List[str]:
        """A card whose mode could not be put back goes to no other job, even after the end."""
        if self.has_ended:
            return list(self.earlier_modes)
        return [*self.gpus, *self.earlier_modes]


class CannotRecord(NotNow):
    """The disk is full, or read-only."""


def new_record(job: str) -> Record:
    this = processes.describe(os.getpid())
    return Record(job, Host().boot_id(), this.started if this else 0)


def _lock(folder: str, name: str, deadline: float) -> Lock:
    busy = NotNow(f"another run of the hook is busy with {name}.lock")
    return Lock(f"{folder}/{name}.lock", deadline, busy)


class Records:
    def __init__(self, mom_priv: str, node: str) -> None:
        self.folder = folder_of(mom_priv, node)
        if not self.folder:
            raise JobError(f"{mom_priv}/res_discovery is not writable by root alone")

    def locked(self, deadline: float) -> Lock:
        """For reading and then writing records. Nothing slow may be done under it."""
        return _lock(self.folder, "records", deadline)

    def job_locked(self, job: str, seconds: float) -> Lock:
        """For all that starts or kills something of that job. Other jobs never wait for it."""
        return _lock(self.folder, job, time.monotonic() + seconds)

    def _path(self, job: str) -> str:
        return f"{self.folder}/{job}{_SUFFIX}"

    def jobs(self) -> List[str]:
        return [name[: -len(_SUFFIX)] for name in os.listdir(self.folder) if name.endswith(_SUFFIX)]

    def get(self, job: str) -> Optional[Record]:
        stored = load(self._path(job))
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            return None
        return Record(**{key: stored[key] for key in Record._fields if key in stored})

    def all(self) -> List[Record]:
        return sorted(filter(None, map(self.get, self.jobs())), key=lambda record: record.started)

    def put(self, record: Record) -> None:
        if not save(self._path(record.job), dict(record._asdict(), format=FORMAT)):
            raise CannotRecord(f"cannot write to {self.folder}")

    def change(self, job: str, **fields: Any) -> None:
        with self.locked(time.monotonic() + LOCK_SECONDS):
            record = self.get(job)
            if record:
                self.put(record._replace(**fields))

    def remove(self, job: str) -> None:
        with self.locked(time.monotonic() + LOCK_SECONDS):
            if os.path.exists(self._path(job)):
                os.unlink(self._path(job))
