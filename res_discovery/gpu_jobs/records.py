"""A job's record on this host: its phase, its GPUs, and the things to undo when it ends.

Each change is written down before it is made, so that a later run can undo it after a crash.
"""

import os
import time

from ..model.resources import NGPUS
from ..system.errors import JobError, NotNow
from ..system.files import load, private_folder, save
from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional, Tuple, Union
from ..system.locks import Lock

FORMAT = 1
LOCK_SECONDS = 2
FENCE_SUFFIX = ".fence"
_SUFFIX = ".job"

# A job's phases. It is RUNNING from its begin for as long as it may have a process. Once it has
# ENDED, only what is still to be undone keeps its record.
RUNNING = "running"
SUSPENDED = "suspended"
ENDED = "ended"

# When a compute mode is still to be set.
AT_LAUNCH = "at launch"  # The driver was slow at the job's begin.
AT_PERIOD = "at a period"  # The driver failed when the job resumed.

# Changes to a task's environment. None removes a variable.
Variables = Dict[str, Optional[str]]


class Assignment(NamedTuple):
    """What a job's tasks get, where this hook has chosen its GPUs. A job with none has one too."""

    # The major and minor number of each GPU file that its fence lets it open.
    devices: List[Tuple[int, int]] = []
    fenced_variables: Variables = {}
    unfenced_variables: Variables = {}
    # For each GPU: the address of its card, and the counter by which the job asked for it.
    cards: Dict[str, str] = {}
    counters: Dict[str, str] = {}
    # The files of the host's GPUs that could be opened at its begin, outside any job's cgroup.
    open_files: List[str] = []
    cpus: List[int] = []  # Those that its tasks are bound to, if any.


class ModeChange(NamedTuple):
    """To undo: a GPU's compute mode, and the persistence mode that was turned on for it to hold."""

    gpu: str
    earlier_mode: int
    made_persistent: bool = False


class MpsDaemon(NamedTuple):
    """To undo: an MPS daemon, its folder, and the link to that, which release 1 did not make."""

    program: str
    folder: str
    link: Optional[str]


Undo = Union[ModeChange, MpsDaemon]


class Leftover(NamedTuple):
    """Why a job could not be cleaned up after, and the GPUs that no job can have for that."""

    cause: str
    withheld: List[str]


class Record(NamedTuple):
    job: str
    boot: Optional[str]
    started: int  # When the hook started that began or resumed the job, in clock ticks since boot.
    gpus: List[str] = []
    run: int = 0  # PBS's `run_version`, which grows with each try of the job. 0 if it is not known.
    user: str = ""
    group: str = ""
    phase: str = RUNNING
    undo: List[Undo] = []  # Its fence is not among them, since that has a file of its own.
    assignment: Optional[Assignment] = None  # None where a cgroups hook has given the GPUs.
    mode: Optional[str] = None  # The compute mode that it has asked for.
    set_mode_at: Optional[str] = None
    refusal: Optional[str] = None  # Why the job must not start.
    leftover: Optional[Leftover] = None

    def in_phase(self, phase: str) -> "Record":
        """Return the record after a suspension or a resume. A job that has ended stays ended."""
        if self.phase == ENDED:
            return self
        return self._replace(phase=phase)

    def with_undo(self, entry: Undo) -> "Record":
        return self._replace(undo=[*self.undo, entry])

    def mode_changes(self) -> Dict[str, ModeChange]:
        """Return the compute modes that are to be undone, by GPU."""
        return {entry.gpu: entry for entry in self.undo if isinstance(entry, ModeChange)}

    def with_mode_changes(self, changes: Dict[str, ModeChange]) -> "Record":
        others = [entry for entry in self.undo if not isinstance(entry, ModeChange)]
        return self._replace(undo=[*changes.values(), *others])

    def mps_daemon(self) -> Optional[MpsDaemon]:
        for entry in self.undo:
            if isinstance(entry, MpsDaemon):
                return entry
        return None

    def changed_gpus(self) -> List[str]:
        """List the GPUs that are not as they were before the job."""
        return list(self.mode_changes())

    def held_gpus(self) -> List[str]:
        """List the GPUs that no other job can have. A changed one is held even after the end."""
        if self.phase == ENDED:
            return self.changed_gpus()
        return self.gpus + self.changed_gpus()

    def counter_of(self, gpu: str) -> str:
        """Return the counter in which PBS has charged the job for this GPU."""
        if self.assignment is None:
            return NGPUS
        return self.assignment.counters.get(gpu, NGPUS)

    def resliced_gpus(self, card_of: Dict[str, str]) -> List[str]:
        """List the GPUs of each card whose slices have changed since the job got a part of it.

        They have new names, but the same hardware. `card_of` has the address of each present GPU.
        """
        if self.phase == ENDED:
            return []
        card_at_begin = self.assignment.cards if self.assignment else {}
        changed_cards = {card_at_begin.get(gpu) for gpu in self.gpus if gpu not in card_of}
        if None in changed_cards:  # A record of an older release has no cards, so any may be meant.
            return list(card_of)
        return [gpu for gpu, card in card_of.items() if card in changed_cards]


class CannotRecord(NotNow):
    """The disk is full, or read-only."""


def fence_file(folder: str, job: str) -> str:
    """Return the path of the file that names a job's cgroups. It exists from its first task on."""
    return f"{folder}/{job}{FENCE_SUFFIX}"


def jobs_with_a_file(folder: str, suffix: str) -> List[str]:
    return [name[: -len(suffix)] for name in os.listdir(folder) if name.endswith(suffix)]


class Records:
    """The records of a host's jobs. Raises JobError if their folder cannot be made or trusted."""

    def __init__(self, mom_priv: str, node: str) -> None:
        try:
            self.folder = private_folder(mom_priv, "res_discovery", "jobs", node)
        except OSError:
            raise JobError(f"{mom_priv}/res_discovery is not writable by root alone") from None

    def lock(self, name: str, seconds: float) -> Lock:
        """Return a lock, which raises NotNow unless it can be entered in time.

        A job's lock has its id. It covers all that starts or kills something of that job, so other
        jobs never wait for it.
        """
        busy = NotNow(f"another run of the hook is busy with {name}.lock")
        return Lock(f"{self.folder}/{name}.lock", time.monotonic() + seconds, busy)

    def lock_all(self) -> Lock:
        """Return the lock for reading and then writing records. Do nothing slow under it."""
        return self.lock("records", LOCK_SECONDS)

    def _path(self, job: str) -> str:
        return f"{self.folder}/{job}{_SUFFIX}"

    def jobs(self) -> List[str]:
        return jobs_with_a_file(self.folder, _SUFFIX)

    def get(self, job: str) -> Optional[Record]:
        stored = load(self._path(job))
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            return None
        return _from_stored(stored)

    def all(self) -> List[Record]:
        """Return the records that can be read, oldest first."""
        records = filter(None, map(self.get, self.jobs()))
        return sorted(records, key=lambda record: record.started)

    def others(self, record: Record) -> List[Record]:
        """Return the records of the other jobs of the same boot."""
        return [
            other for other in self.all() if other.job != record.job and other.boot == record.boot
        ]

    def put(self, record: Record) -> None:
        if not save(self._path(record.job), _to_stored(record)):
            raise CannotRecord(f"cannot write to {self.folder}")

    def update(self, job: str, change: Callable[[Record], Record]) -> None:
        """Apply `change` to the job's record as it is stored at this moment, if it has one."""
        with self.lock_all():
            record = self.get(job)
            if record:
                self.put(change(record))

    def set_fields(self, job: str, **fields: object) -> None:
        self.update(job, lambda record: record._replace(**fields))  # type: ignore[arg-type]

    def remove(self, job: str) -> None:
        with self.lock_all():
            if os.path.exists(self._path(job)):
                os.unlink(self._path(job))


# The stored form is the flat dictionary of release 1.0.0, to which later releases have added keys.
# A site upgrades and rolls back under running jobs, so each release cleans up after the others'.


def _to_stored(record: Record) -> Dict[str, object]:
    assignment = record.assignment or Assignment()
    changes = record.mode_changes().values()
    daemon = record.mps_daemon() or MpsDaemon("", "", None)
    leftover = record.leftover or Leftover("", [])
    return {
        "format": FORMAT,
        "job": record.job,
        "boot": record.boot,
        "started": record.started,
        "gpus": record.gpus,
        "run": record.run,
        "user": record.user,
        "group": record.group,
        "is_suspended": record.phase == SUSPENDED,
        "has_ended": record.phase == ENDED,
        "earlier_modes": {change.gpu: change.earlier_mode for change in changes},
        "made_persistent": sorted(change.gpu for change in changes if change.made_persistent),
        "mps_program": daemon.program,
        "mps_folder": daemon.folder,
        "mps_link": daemon.link or "",
        "mps_is_running": bool(daemon.folder),  # Or else release 1.1.0 would start another.
        "is_assigned": record.assignment is not None,
        "devices": assignment.devices,
        "fenced_variables": assignment.fenced_variables,
        "variables": assignment.unfenced_variables,
        "cards": assignment.cards,
        "counters": assignment.counters,
        "open_files": assignment.open_files,
        "cpus": assignment.cpus,
        "mode": record.mode or "",
        "mode_is_pending": record.set_mode_at == AT_LAUNCH,
        "mode_is_due": record.set_mode_at == AT_PERIOD,
        "refusal": record.refusal or "",
        "left_undone": leftover.cause,
        "withheld": leftover.withheld,
    }


def _from_stored(stored: Dict[str, Any]) -> Record:
    record = Record(
        stored["job"],
        stored["boot"],
        stored["started"],
        gpus=stored.get("gpus", []),
        run=stored.get("run", 0),
        user=stored.get("user", ""),
        group=stored.get("group", ""),
        undo=_stored_undo(stored),
        assignment=_stored_assignment(stored),
        mode=stored.get("mode") or None,
        refusal=stored.get("refusal") or None,
    )
    if stored.get("has_ended"):
        record = record._replace(phase=ENDED)
    elif stored.get("is_suspended"):
        record = record._replace(phase=SUSPENDED)
    if stored.get("mode_is_pending"):
        record = record._replace(set_mode_at=AT_LAUNCH)
    elif stored.get("mode_is_due"):
        record = record._replace(set_mode_at=AT_PERIOD)
    if stored.get("left_undone"):
        record = record._replace(leftover=Leftover(stored["left_undone"], stored["withheld"]))
    return record


def _stored_undo(stored: Dict[str, Any]) -> List[Undo]:
    undo: List[Undo] = []
    for gpu, mode in stored.get("earlier_modes", {}).items():
        undo.append(ModeChange(gpu, mode, gpu in stored.get("made_persistent", ())))
    if stored.get("mps_folder"):
        link = stored.get("mps_link") or None
        undo.append(MpsDaemon(stored["mps_program"], stored["mps_folder"], link))
    return undo


def _stored_assignment(stored: Dict[str, Any]) -> Optional[Assignment]:
    if not stored.get("is_assigned"):
        return None
    unfenced = stored.get("variables", {})
    fenced = stored.get("fenced_variables")
    if fenced is None:
        fenced, unfenced = _split_variables_of_release_1_1(unfenced)
    return Assignment(
        devices=stored.get("devices", []),
        fenced_variables=fenced,
        unfenced_variables=unfenced,
        cards=stored.get("cards", {}),
        counters=stored.get("counters", {}),
        open_files=stored.get("open_files", []),
        cpus=stored.get("cpus", []),
    )


def _split_variables_of_release_1_1(variables: Variables) -> Tuple[Variables, Variables]:
    """Return those for inside a fence and those for outside, which that release kept as one.

    It wrote `#` before a list of GPUs that go by number. Inside a fence, they count from 0.
    """
    fenced, unfenced = dict(variables), dict(variables)
    for name, value in variables.items():
        if value and value.startswith("#"):
            count = len(value.split(","))
            fenced[name] = ",".join(str(index) for index in range(count))
            unfenced[name] = value[1:]
    return fenced, unfenced
