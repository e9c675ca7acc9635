"""The variables that tell a task which GPUs it has.

Inside a fence a program sees only the job's GPUs, and numbers them from 0. Those numbers are right
on each of the job's hosts, which matters because MPICH gives every rank the first host's variables.
"""

from ...model.gpus import Unit
from ...system.hints import Dict, List, Optional, Sequence

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
# Without it, CUDA numbers mixed cards by their speed, and not as `nvidia-smi` does.
CUDA_ORDER = "CUDA_DEVICE_ORDER"

# Changes to a task's environment. None removes a variable.
Variables = Dict[str, Optional[str]]


def without_a_fence(nvidia: List[Unit], amd: List[Unit], vendors_here: Sequence[str]) -> Variables:
    """Only these hide the GPUs of other jobs, so each names its GPUs among all of the host's."""
    has_gpus = bool(nvidia or amd)
    found: Variables = {}
    if "nvidia" in vendors_here or not has_gpus:
        found[CUDA] = ""
    if "amd" in vendors_here or not has_gpus:
        found.update({ROCR: "", HIP: ""})
    if amd:
        found.update(_of_amd(ROCR, _uuids(amd) or ",".join(str(unit.rank) for unit in amd)))
    if nvidia:
        found[CUDA] = _uuids(nvidia)
    return found


def by_index(nvidia: List[Unit], amd: List[Unit]) -> Variables:
    found: Variables = {}
    if amd:
        found.update(_of_amd(HIP, indices(amd)))
    if any(unit.is_slice for unit in nvidia):  # CUDA has no index for a MIG slice.
        found[CUDA] = _uuids(nvidia)
    elif nvidia:
        found.update({CUDA: indices(nvidia), CUDA_ORDER: "PCI_BUS_ID"})
    return found


def by_uuid(nvidia: List[Unit], amd: List[Unit]) -> Variables:
    found = by_index([], amd)
    if _uuids(amd):
        found.update(_of_amd(ROCR, _uuids(amd)))
    if nvidia:
        found[CUDA] = _uuids(nvidia)
    return found


def without_lists(found: Variables) -> Variables:
    """With no list, a program takes all the GPUs inside its fence, however many its host has."""
    return {name: value if name == CUDA_ORDER else None for name, value in found.items()}


def _of_amd(name: str, value: str) -> Variables:
    """HIP reads all three variables, and PyTorch and verl fail where two of them are set."""
    return {CUDA: None, ROCR: None, HIP: None, name: value}


def _uuids(units: List[Unit]) -> str:
    """Return an empty text unless each has a UUID."""
    if not all(unit.uuid for unit in units):
        return ""
    return ",".join(unit.uuid for unit in units)


def indices(units: Sequence[object]) -> str:
    return ",".join(map(str, range(len(units))))


def as_the_job_sees(value: str, is_fenced: bool) -> str:
    """A record of release 1.1.0 has `#` before a list of units that go by number."""
    if not value.startswith("#"):
        return value
    if is_fenced:
        return indices(value.split(","))
    return value[1:]
