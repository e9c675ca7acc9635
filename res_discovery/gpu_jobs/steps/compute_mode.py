"""Sets and restores compute modes through NVML, in a helper process under the deadline."""

import time
from typing import Any, Callable, Dict, List, Tuple

from ...config.schema import Settings
from ...model.resources import COMPUTE_MODES
from ...probes.gpu import nvml as library
from ...system.errors import JobError, NotNow, ProbeError
from ...system.locks import ProbeLock
from .. import driver
from ..records import Record, Records

_DEFAULT = COMPUTE_MODES["shared"]
# NVML's errors that a later try would get too: a bad argument, not supported, and no permission.
_LASTING_ERRORS = (2, 3, 4)


def apply(mode: str, record: Record, records: Records, settings: Settings) -> None:
    """What was there is on record before any changes, so `restore` undoes a partial change."""
    if mode not in COMPUTE_MODES:
        raise JobError(f"gpu_cmode takes one of: {', '.join(COMPUTE_MODES)}")
    if any(gpu.startswith("MIG-") for gpu in record.gpus):
        raise JobError("a MIG slice has no compute mode of its own")
    wanted = COMPUTE_MODES[mode]

    def change(nvml: Any) -> None:
        cards = library.handles_by_uuid(nvml)
        handles = {gpu: _handle(cards, gpu) for gpu in record.gpus}
        if any(library.is_in_mig_mode(nvml, handle) for handle in handles.values()):
            raise JobError("a GPU in MIG mode has no compute mode")
        stored = records.get(record.job)  # An earlier job may just have handed it a duty.
        if stored is None:
            stored = record
            records.put(record)
        if stored.is_suspended:  # That happened while the driver started.
            return
        now = {gpu: nvml.nvmlDeviceGetComputeMode(handle) for gpu, handle in handles.items()}
        # Without persistence mode, the driver drops a compute mode as soon as this process ends.
        changing = handles if wanted != _DEFAULT else {}
        fleeting = [k for k in changing if not nvml.nvmlDeviceGetPersistenceMode(handles[k])]
        records.change(
            record.job,
            earlier_modes={**now, **stored.earlier_modes},
            made_persistent=sorted({*stored.made_persistent, *fleeting}),
        )
        for gpu in fleeting:
            try:
                nvml.nvmlDeviceSetPersistenceMode(handles[gpu], 1)
            except nvml.NVMLError as error:
                cause = f"persistence mode is off on {gpu}, and cannot be turned on"
                raise _failure(f"it would not hold: {cause}", error) from None
        _refuse(_set(nvml, cards, dict.fromkeys(record.gpus, wanted), []))

    _with_nvml(change, f"set compute mode {mode}", records, settings)


def restore(record: Record, records: Records, settings: Settings) -> None:
    """Each card that is done leaves the record, so one that is lost holds up no other."""

    def put_back(nvml: Any) -> None:
        left = _hand_over(records.get(record.job) or record, records)
        cards = library.handles_by_uuid(nvml)
        problems = _set(nvml, cards, left.earlier_modes, left.made_persistent)
        _keep_only(problems, left, records)
        _refuse(problems)

    if record.earlier_modes:
        _with_nvml(put_back, "restore the compute mode", records, settings)


def _hand_over(record: Record, records: Records) -> Record:
    """A later job may have a GPU already. It keeps its mode, and takes over the duty to restore."""
    for later in records.all():
        shared = record.earlier_modes.keys() & later.earlier_modes.keys()
        if shared and later.boot == record.boot and later.started > record.started:
            inherited = {gpu: record.earlier_modes[gpu] for gpu in shared}
            persistent = {*later.made_persistent, *(shared & set(record.made_persistent))}
            records.change(
                later.job,
                earlier_modes={**later.earlier_modes, **inherited},
                made_persistent=sorted(persistent),
            )
            record = _keep_only(record.earlier_modes.keys() - shared, record, records)
    return record


def _keep_only(gpus: Any, record: Record, records: Records) -> Record:
    modes = {gpu: mode for gpu, mode in record.earlier_modes.items() if gpu in gpus}
    persistent = [gpu for gpu in record.made_persistent if gpu in gpus]
    records.change(record.job, earlier_modes=modes, made_persistent=persistent)
    return record._replace(earlier_modes=modes, made_persistent=persistent)


def _failure(what: str, error: Any) -> JobError:
    kind = JobError if error.value in _LASTING_ERRORS else NotNow
    return kind(f"{what}: {library.explain(error)}")


def _handle(cards: Dict[str, Any], gpu: str) -> Any:
    if gpu not in cards:
        raise NotNow(f"{gpu} does not answer")
    return cards[gpu]


def _set(
    nvml: Any, cards: Dict[str, Any], modes: Dict[str, int], unpersist: List[str]
) -> Dict[str, JobError]:
    """One GPU's failure does not stop the others. Gives the cause of each."""
    problems = {}
    for gpu, mode in modes.items():
        try:
            handle = _handle(cards, gpu)
            if nvml.nvmlDeviceGetComputeMode(handle) != mode:
                nvml.nvmlDeviceSetComputeMode(handle, mode)
            if gpu in unpersist and nvml.nvmlDeviceGetPersistenceMode(handle):
                nvml.nvmlDeviceSetPersistenceMode(handle, 0)
        except nvml.NVMLError as error:
            problems[gpu] = _failure(gpu, error)
        except JobError as error:
            problems[gpu] = error
    return problems


def _refuse(problems: Dict[str, JobError]) -> None:
    if problems:
        may_pass = all(isinstance(each, NotNow) for each in problems.values())
        raise (NotNow if may_pass else JobError)("; ".join(map(str, problems.values())))


def _with_nvml(work: Callable[[Any], None], aim: str, records: Records, settings: Settings) -> None:
    deadline = time.monotonic() + settings.timeout

    def work_alone(nvml: Any) -> None:
        """No two helpers may change a card's mode or its record at once."""
        try:
            with ProbeLock(records.folder, "modes", deadline):
                work(nvml)
        except nvml.NVMLError as error:
            raise _failure("NVML", error) from None

    def task() -> Tuple[bool, str]:
        """Whether a later try would fail too, and what went wrong."""
        try:
            work_alone(library.start(settings.gpu.nvml_library))
        except (JobError, ProbeError) as error:
            is_lasting = isinstance(error, (JobError, library.Unavailable))
            return is_lasting and not isinstance(error, NotNow), str(error)
        return True, ""

    is_lasting, problem = driver.ask(task, records.folder, settings.timeout)
    if problem:
        raise (JobError if is_lasting else NotNow)(f"cannot {aim}: {problem}")
