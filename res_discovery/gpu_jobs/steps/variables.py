"""The variables that tell a task which GPUs it has.

Inside a fence a program sees only the job's GPUs, and numbers them from 0. Those numbers are right
on each of the job's hosts, which matters because MPICH gives every rank the first host's variables.
"""

from ...model.gpus import Unit
from ...system.hints import List, Sequence
from ..job_run import Step, Task
from ..records import Variables

CUDA = "CUDA_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
# Without it, CUDA numbers mixed cards by their speed, and not as `nvidia-smi` does.
CUDA_ORDER = "CUDA_DEVICE_ORDER"


class NameGpus(Step):
    def launch(self, task: Task) -> None:
        assignment = task.record.assignment
        if assignment is None:
            return
        if task.record.gpus and not task.is_fenced:  # Nothing else keeps it to its own GPUs.
            task.require_variables()
        if not task.can_set_variables:
            return
        changes = assignment.fenced_variables if task.is_fenced else assignment.unfenced_variables
        for name, value in changes.items():
            if name == CUDA_ORDER and task.has_variable(name):
                continue  # The job has chosen its own.
            task.set_variable(name, value)


def in_a_fence(
    nvidia: List[Unit], amd: List[Unit], visible_as: str, gpus_per_host: List[int]
) -> Variables:
    """Return the variables for a task that can open only these GPUs.

    `gpus_per_host` has the job's number of GPUs on each host to which the task may pass them on.
    """
    if visible_as == "uuid":
        return _by_uuid(nvidia, amd)
    variables = _by_index(nvidia, amd)
    differs_by_host = _has_slices(nvidia) or len(set(gpus_per_host)) > 1
    if len(gpus_per_host) > 1 and differs_by_host:
        # With no list, a program takes all the GPUs inside its fence, however many its host has.
        for name in variables.keys() - {CUDA_ORDER}:
            variables[name] = None
    return variables


def without_a_fence(nvidia: List[Unit], amd: List[Unit], vendors_here: Sequence[str]) -> Variables:
    """Return variables that name the GPUs among all of the host's, and so hide those of others."""
    has_gpus = bool(nvidia or amd)
    variables: Variables = {}
    if "nvidia" in vendors_here or not has_gpus:
        variables[CUDA] = ""
    if "amd" in vendors_here or not has_gpus:
        variables.update({ROCR: "", HIP: ""})
    if amd and _all_have_uuids(amd):
        variables.update(_only(ROCR, _uuids(amd)))
    elif amd:
        variables.update(_only(ROCR, ",".join(str(unit.rank) for unit in amd)))
    if nvidia:
        variables[CUDA] = _uuids(nvidia)
    return variables


def _by_index(nvidia: List[Unit], amd: List[Unit]) -> Variables:
    variables: Variables = {}
    if amd:
        variables.update(_only(HIP, _indices(amd)))
    if _has_slices(nvidia):  # CUDA has no index for a MIG slice.
        variables[CUDA] = _uuids(nvidia)
    elif nvidia:
        variables.update({CUDA: _indices(nvidia), CUDA_ORDER: "PCI_BUS_ID"})
    return variables


def _by_uuid(nvidia: List[Unit], amd: List[Unit]) -> Variables:
    variables: Variables = {}
    if amd and _all_have_uuids(amd):
        variables.update(_only(ROCR, _uuids(amd)))
    elif amd:
        variables.update(_only(HIP, _indices(amd)))
    if nvidia:
        variables[CUDA] = _uuids(nvidia)
    return variables


def _only(name: str, value: str) -> Variables:
    """Set one variable for AMD's GPUs. HIP reads all three, and PyTorch and verl fail with two."""
    return {CUDA: None, ROCR: None, HIP: None, name: value}


def _has_slices(units: List[Unit]) -> bool:
    return any(unit.is_slice for unit in units)


def _all_have_uuids(units: List[Unit]) -> bool:
    return all(unit.uuid for unit in units)


def _uuids(units: List[Unit]) -> str:
    """List the UUIDs. If one is missing the list is empty, which hides every GPU."""
    if not _all_have_uuids(units):
        return ""
    return ",".join(unit.uuid for unit in units)


def _indices(units: List[Unit]) -> str:
    return ",".join(str(index) for index in range(len(units)))
