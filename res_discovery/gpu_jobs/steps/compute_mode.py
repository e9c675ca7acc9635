"""For `gpu_cmode`: sets the compute mode of a job's GPUs, and restores it.

That takes NVML, so it is done in a helper process under the deadline.
"""

import time

from ...config.schema import Settings
from ...model.resources import COMPUTE_MODES
from ...system.errors import JobError, NotNow, ProbeError
from ...system.hints import Any, Callable, Dict, Iterable, List, NamedTuple, Optional
from ...system.locks import ProbeLock
from .. import host_state
from ..host_state import Offered
from ..job_run import Job, Postponed, Step, Task
from ..records import AT_LAUNCH, AT_PERIOD, SUSPENDED, ModeChange, Record, Records

_DEFAULT = COMPUTE_MODES["shared"]
# NVML's errors that a later try would get too: a bad argument, not supported, and no permission.
_LASTING_ERRORS = (2, 3, 4)


class SetComputeMode(Step):
    def plan(self, job: Job, record: Record, offered: List[Offered]) -> Record:
        if record.gpus and job.asked("gpu_cmode"):
            return record._replace(mode=str(job.asked("gpu_cmode")))
        return record

    def begin(self, job: Job, record: Record) -> None:
        timeout = self.run.settings.timeout
        seconds = timeout
        if job.is_led_here():  # The MoM waits for this hook, but not for the first task's launch.
            seconds = min(timeout, host_state.BRIEF_SECONDS)
        try:
            self._set(record, seconds)
        except host_state.DriverTimeout as silence:
            if silence.waited >= timeout:
                raise
            self.run.records.set_fields(job.id, set_mode_at=AT_LAUNCH)
        except NotNow:
            host_state.forget_listing(self.run.folder)  # The card may have been lost since.
            raise

    def launch(self, task: Task) -> None:
        if task.record.set_mode_at == AT_LAUNCH:
            self._set(task.record, self.run.settings.timeout)
            self.run.records.set_fields(task.job.id, set_mode_at=None)

    def suspend(self, record: Record) -> None:
        if record.set_mode_at == AT_PERIOD:
            self.run.records.set_fields(record.job, set_mode_at=None)
        try:
            restore(record, self.run.records, self.run.settings)
        except JobError as error:
            self.run.log_retry(record.job, error)

    def resume(self, record: Record) -> None:
        try:
            self._set(record, self.run.settings.timeout)
        except JobError as error:  # It has its GPUs, and had better run.
            self.run.log_retry(record.job, error)
            if record.set_mode_at is None:
                self.run.records.set_fields(record.job, set_mode_at=AT_PERIOD)

    def period(self, record: Record) -> None:
        """Try again where the driver failed when the job was suspended, or when it was resumed."""
        if not _has_wrong_mode(record):
            return
        try:
            with self.run.records.lock(record.job, 0):
                self._correct(record.job)
        except JobError as error:
            self.run.log_retry(record.job, error)

    def _correct(self, job_id: str) -> None:
        records = self.run.records
        record = records.get(job_id)  # It may have changed before the lock was ours.
        if not (record and _has_wrong_mode(record)):
            return
        if record.phase == SUSPENDED:
            restore(record, records, self.run.settings)
        elif record.mode:
            apply(record.mode, record, records, self.run.settings)
            records.set_fields(job_id, set_mode_at=None)

    def end(self, record: Record, may_wait_for_driver: bool) -> None:
        if not record.mode_changes() or record.boot != self.run.boot:  # A reboot resets modes.
            return
        if not may_wait_for_driver:
            raise Postponed("its mode is not restored yet")
        restore(record, self.run.records, self.run.settings)

    def _set(self, record: Record, seconds: float) -> None:
        if record.mode:
            settings = self.run.settings.with_value(Settings.timeout, seconds)
            apply(record.mode, record, self.run.records, settings)
            self.run.log(record.job, f"compute mode {record.mode} on {', '.join(record.gpus)}")


def _has_wrong_mode(record: Record) -> bool:
    if record.phase == SUSPENDED:
        return bool(record.mode_changes())
    return record.set_mode_at == AT_PERIOD


def apply(mode: str, record: Record, records: Records, settings: Settings) -> None:
    """Set the mode on the job's GPUs. Their earlier modes go on record before any is changed."""
    if mode not in COMPUTE_MODES:
        raise JobError(f"gpu_cmode takes one of: {', '.join(COMPUTE_MODES)}")
    if any(gpu.startswith("MIG-") for gpu in record.gpus):
        raise JobError("a MIG slice has no compute mode of its own")

    def work(nvml: Any) -> None:
        _change_modes(_Cards(nvml), COMPUTE_MODES[mode], record, records)

    _with_nvml(work, f"set compute mode {mode}", records.folder, settings)


def restore(record: Record, records: Records, settings: Settings) -> None:
    """Undo the job's modes. Each GPU that is done leaves the record, so a lost one blocks none."""

    def work(nvml: Any) -> None:
        changes = _leave_to_later_jobs(records.get(record.job) or record, records)
        cards = _Cards(nvml)
        problems = {}
        for gpu, change in changes.items():
            try:
                cards.set_mode(gpu, change.earlier_mode, end_persistence=change.made_persistent)
            except JobError as error:
                problems[gpu] = error
        _store_changes(records, record.job, {gpu: changes[gpu] for gpu in problems})
        _raise_together(list(problems.values()))

    if record.mode_changes():
        _with_nvml(work, "restore the compute mode", records.folder, settings)


class _Failure(NamedTuple):
    cause: str
    is_lasting: bool  # Whether a later try would fail too.


def _with_nvml(work: Callable[[Any], None], aim: str, folder: str, settings: Settings) -> None:
    """Call `work` with pynvml in a helper process. Raises JobError, or NotNow if that may pass."""
    from ...probes.gpu import nvidia

    deadline = time.monotonic() + settings.timeout

    def work_alone(nvml: Any) -> None:
        try:
            # No two helpers may change a card's mode or its record at once.
            with ProbeLock(folder, "modes", deadline):
                work(nvml)
        except nvml.NVMLError as error:
            raise _job_error("NVML", error) from None

    def task() -> Optional[_Failure]:
        try:
            work_alone(nvidia.start(settings.gpu.nvml_library))
        except NotNow as error:
            return _Failure(str(error), is_lasting=False)
        except (JobError, nvidia.Unavailable) as error:
            return _Failure(str(error), is_lasting=True)
        except ProbeError as error:
            return _Failure(str(error), is_lasting=False)
        return None

    failure = host_state.ask_driver(task, folder, settings.timeout)
    if failure is None:
        return
    if failure.is_lasting:
        raise JobError(f"cannot {aim}: {failure.cause}")
    raise NotNow(f"cannot {aim}: {failure.cause}")


# The rest runs in that helper.


class _Cards:
    """The NVIDIA cards that answer, by UUID."""

    def __init__(self, nvml: Any) -> None:
        from ...probes.gpu.nvidia_jobs import handles_by_uuid

        self.nvml = nvml
        self.handles = handles_by_uuid(nvml)

    def handle(self, gpu: str) -> Any:
        if gpu not in self.handles:
            raise NotNow(f"{gpu} does not answer")
        return self.handles[gpu]

    def require_whole(self, gpus: Iterable[str]) -> None:
        from ...probes.gpu.nvidia import is_in_mig_mode

        handles = [self.handle(gpu) for gpu in gpus]
        if any(is_in_mig_mode(self.nvml, handle) for handle in handles):
            raise JobError("a GPU in MIG mode has no compute mode")

    def mode(self, gpu: str) -> int:
        return int(self.nvml.nvmlDeviceGetComputeMode(self.handle(gpu)))

    def is_persistent(self, gpu: str) -> bool:
        return bool(self.nvml.nvmlDeviceGetPersistenceMode(self.handle(gpu)))

    def make_persistent(self, gpu: str) -> None:
        try:
            self.nvml.nvmlDeviceSetPersistenceMode(self.handle(gpu), 1)
        except self.nvml.NVMLError as error:
            cause = f"persistence mode is off on {gpu}, and cannot be turned on"
            raise _job_error(f"it would not hold: {cause}", error) from None

    def set_mode(self, gpu: str, mode: int, end_persistence: bool = False) -> None:
        try:
            if self.mode(gpu) != mode:
                self.nvml.nvmlDeviceSetComputeMode(self.handle(gpu), mode)
            if end_persistence and self.is_persistent(gpu):
                self.nvml.nvmlDeviceSetPersistenceMode(self.handle(gpu), 0)
        except self.nvml.NVMLError as error:
            raise _job_error(gpu, error) from None


def _change_modes(cards: _Cards, mode: int, record: Record, records: Records) -> None:
    cards.require_whole(record.gpus)
    stored = records.get(record.job)  # An earlier job may just have left it a mode to restore.
    if stored is None:
        stored = record
        records.put(record)
    if stored.phase == SUSPENDED:  # That happened while the driver started.
        return

    changes = {gpu: ModeChange(gpu, cards.mode(gpu)) for gpu in record.gpus}
    changes.update(stored.mode_changes())
    # Without persistence mode, the driver drops a compute mode as soon as this process ends.
    not_persistent = []
    if mode != _DEFAULT:
        not_persistent = [gpu for gpu in record.gpus if not cards.is_persistent(gpu)]
    for gpu in not_persistent:
        changes[gpu] = changes[gpu]._replace(made_persistent=True)
    _store_changes(records, record.job, changes)

    for gpu in not_persistent:
        cards.make_persistent(gpu)
    problems = []
    for gpu in record.gpus:
        try:
            cards.set_mode(gpu, mode)
        except JobError as error:
            problems.append(error)
    _raise_together(problems)


def _leave_to_later_jobs(record: Record, records: Records) -> Dict[str, ModeChange]:
    """Return the changes that this job is to undo itself.

    A later job may have one of its GPUs already. That keeps its mode, and restores the first one.
    """
    own = record.mode_changes()
    for later in records.others(record):
        theirs = later.mode_changes()
        shared = own.keys() & theirs.keys()
        if not shared or later.started <= record.started:
            continue
        for gpu in shared:
            change = own.pop(gpu)
            made_persistent = change.made_persistent or theirs[gpu].made_persistent
            theirs[gpu] = change._replace(made_persistent=made_persistent)
        _store_changes(records, later.job, theirs)
        _store_changes(records, record.job, own)
    return own


def _store_changes(records: Records, job_id: str, changes: Dict[str, ModeChange]) -> None:
    records.update(job_id, lambda stored: stored.with_mode_changes(changes))


def _job_error(subject: str, nvml_error: Any) -> JobError:
    from ...probes.gpu.nvidia import explain

    message = f"{subject}: {explain(nvml_error)}"
    if nvml_error.value in _LASTING_ERRORS:
        return JobError(message)
    return NotNow(message)


def _raise_together(problems: List[JobError]) -> None:
    """Raise one error for the GPUs that have failed, if any have."""
    if not problems:
        return
    message = "; ".join(str(problem) for problem in problems)
    if all(isinstance(problem, NotNow) for problem in problems):
        raise NotNow(message)
    raise JobError(message)
