"""Sets and restores compute modes through NVML, in a helper process under the deadline."""

import time
from typing import Any, Callable, Dict

from ..base import supervisor
from ..base.errors import ProbeError
from ..discovery.settings import Settings
from ..host.locks import ProbeLock
from ..model.resources import COMPUTE_MODES
from ..probes.gpu import nvml as library
from ..probes.gpu.keys import NVML_LIBRARY
from . import JobError
from .records import Record, Records


def apply(mode: str, record: Record, records: Records, settings: Settings) -> None:
    """The earlier modes are on record before any changes, so `restore` undoes a partial change."""
    if mode not in COMPUTE_MODES:
        raise JobError(f"gpu_cmode takes one of: {', '.join(COMPUTE_MODES)}")
    if any(gpu.startswith("MIG-") for gpu in record.gpus):
        raise JobError("a MIG slice has no compute mode of its own")

    def change(nvml: Any) -> None:
        handles = {gpu: nvml.nvmlDeviceGetHandleByUUID(gpu) for gpu in record.gpus}
        if any(library.is_in_mig_mode(nvml, handle) for handle in handles.values()):
            raise JobError("a GPU in MIG mode has no compute mode")
        now = {gpu: nvml.nvmlDeviceGetComputeMode(handle) for gpu, handle in handles.items()}
        records.put(record._replace(earlier_modes={**now, **record.earlier_modes}))
        _set(nvml, dict.fromkeys(record.gpus, COMPUTE_MODES[mode]))

    _with_nvml(change, f"set compute mode {mode}", records, settings)


def restore(record: Record, records: Records, settings: Settings) -> None:
    modes = dict(record.earlier_modes)
    # A later job has this GPU already. It keeps its mode, and takes over the duty to restore.
    for later in records.all():
        shared = modes.keys() & later.earlier_modes.keys()
        if shared and later.boot == record.boot and later.started > record.started:
            inherited = {gpu: modes.pop(gpu) for gpu in shared}
            records.put(later._replace(earlier_modes={**later.earlier_modes, **inherited}))
            records.put(record._replace(earlier_modes=modes))
    if modes:
        _with_nvml(lambda nvml: _set(nvml, modes), "restore the compute mode", records, settings)


def _set(nvml: Any, modes: Dict[str, int]) -> None:
    """One GPU's failure does not stop the others."""
    problems = []
    for gpu, mode in modes.items():
        try:
            handle = nvml.nvmlDeviceGetHandleByUUID(gpu)
            if nvml.nvmlDeviceGetComputeMode(handle) != mode:
                nvml.nvmlDeviceSetComputeMode(handle, mode)
        except nvml.NVMLError as error:
            problems.append(f"{gpu}: {library.explain(error)}")
    if problems:
        raise JobError("; ".join(problems))


def _with_nvml(work: Callable[[Any], None], aim: str, records: Records, settings: Settings) -> None:
    deadline = time.monotonic() + settings.timeout

    def task() -> str:
        try:
            with ProbeLock(records.folder, "nvml", deadline):
                nvml = library.start(settings[NVML_LIBRARY])
                try:
                    work(nvml)
                except nvml.NVMLError as error:
                    return library.explain(error)
        except (JobError, ProbeError) as error:
            return str(error)
        return ""

    (problem,) = supervisor.run_tasks([task], deadline)
    if isinstance(problem, supervisor.Unfinished):
        problem = "NVML crashed" if problem.crashed else "the driver did not answer in time"
    if problem:
        raise JobError(f"cannot {aim}: {problem}")
