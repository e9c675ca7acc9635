"""NVML is NVIDIA's management library. It can hang or crash, so only a helper may use it."""

import functools
import os

from ...model.gpus import Gpu, Survey
from ...model.values import MIB
from ...system.errors import DriverError, ProbeError
from ...system.hints import Any, Callable, Dict, List, Optional
from ...system.text import system_path
from .models import profile_in
from .pci import sysfs_address

# These cost one field. Any other error means that the card is not fit for a job.
_NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND, _FUNCTION_NOT_FOUND = 3, 4, 6, 13
_LIBRARY_NOT_FOUND = 12


class Unavailable(ProbeError):
    """The library cannot be loaded, which says nothing about the GPUs."""


def start(library: Optional[str]) -> Any:
    """Returns pynvml, ready for use. It needs no shutdown, because the helper process exits."""
    try:
        import ctypes

        import pynvml

        if library and library.startswith("/"):
            from ...system.programs import require_trusted

            require_trusted(library)
        path = os.fsdecode(system_path(library or ""))
        pynvml.nvmlLib = ctypes.CDLL(path) if path else _from_the_library_path(ctypes)
    except (ImportError, OSError) as error:
        raise Unavailable(f"cannot load NVML: {error}") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        unusable = error.value in (_LIBRARY_NOT_FOUND, _FUNCTION_NOT_FOUND)
        raise (Unavailable(explain(error)) if unusable else _failure(error)) from None
    return pynvml


def _from_the_library_path(ctypes: Any) -> Any:
    """Tries LD_LIBRARY_PATH as it is now. The linker reads it only when a process starts."""
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if folder.startswith("/"):
            try:
                return ctypes.CDLL(f"{folder}/libnvidia-ml.so.1")
            except OSError:
                continue
    return None


def explain(error: Any) -> str:
    return f"{error} (NVML error {error.value})"


def _failure(error: Any) -> DriverError:
    return DriverError(f"nvml_error_{error.value}", explain(error))


def survey(library: Optional[str], identify: bool, deadline: float = 0.0) -> Survey:
    nvml = start(library)
    from . import nvml_health  # It needs ctypes, which `start` has shown to be there.

    try:
        count = nvml.nvmlDeviceGetCount()
        driver = optional(nvml, nvml.nvmlSystemGetDriverVersion)
        cuda = optional(nvml, nvml.nvmlSystemGetCudaDriverVersion)
    except nvml.NVMLError as error:
        raise _failure(error) from None
    cuda_version = f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None
    cards, problems, faults = [], [], []
    for index in range(count):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            card = _card(nvml, handle, identify)
            cards.append((handle, card._replace(driver=driver, cuda=cuda_version)))
        except nvml.NVMLError as error:
            problems.append(f"GPU {index}: {explain(error)}")
            faults.append(("gpu_missing", f"index_{index}"))
    return Survey(nvml_health.once_registered(nvml, cards, deadline), problems, faults)


def optional(nvml: Any, query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        answer = query(*arguments)
    except UnicodeDecodeError as error:
        answer = error.object
    except nvml.NVMLError as error:
        if error.value not in (_NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND, _FUNCTION_NOT_FOUND):
            raise
        return None
    except Exception:  # pynvml has other errors too, such as for a driver that is older than it.
        return None
    return answer.decode("utf-8", "replace") if isinstance(answer, bytes) else answer


def handles_by_uuid(nvml: Any) -> Dict[str, Any]:
    """Returns the cards that answer. NVML's own look-up can fail for all when one is lost."""
    handles = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            handles[nvml.nvmlDeviceGetUUID(handle)] = handle
        except nvml.NVMLError:
            continue
    return handles


def _card(nvml: Any, handle: Any, identify: bool) -> Gpu:
    from . import nvml_health

    ask = functools.partial(optional, nvml)
    bus_id = ask(lambda: nvml.nvmlDeviceGetPciInfo(handle).busId)
    capability = ask(nvml.nvmlDeviceGetCudaComputeCapability, handle)
    slices = slices_of(nvml, handle) if is_in_mig_mode(nvml, handle) else None
    has_minor = ask(nvml.nvmlDeviceGetMinorNumber, handle) is not None
    units = []
    if identify:
        from . import nvml_units

        units = nvml_units.units(nvml, ask, handle, slices)
    return Gpu(
        vendor="nvidia",
        address=sysfs_address(bus_id or ""),
        name=ask(nvml.nvmlDeviceGetName, handle),
        capability="{}.{}".format(*capability) if capability else None,
        memory_mib=_memory_mib(nvml, handle) or None,
        slices_mib=None if slices is None else [_memory_mib(nvml, each[0]) for each in slices],
        profiles=[profile_in(ask(nvml.nvmlDeviceGetName, each[0])) for each in slices or ()],
        can_be_given=has_minor and bool(ask(nvml.nvmlDeviceGetUUID, handle)),
        units=units,
        nvlink_domain=nvml_health.domain(nvml, handle),
        health=nvml_health.facts(nvml, handle),
    )


def is_in_mig_mode(nvml: Any, handle: Any) -> bool:
    modes = optional(nvml, nvml.nvmlDeviceGetMigMode, handle)
    return bool(modes and modes[0] == nvml.NVML_DEVICE_MIG_ENABLE)


def _memory_mib(nvml: Any, handle: Any) -> int:
    memory = optional(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
    return int(memory.total) // MIB if memory else 0


def slices_of(nvml: Any, handle: Any) -> List[List[Any]]:
    """Groups the MIG devices by GPU instance, since those of one instance share its memory."""
    instances: Dict[Any, List[Any]] = {}
    for index in range(optional(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        device = optional(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index)
        if device is not None:
            instance = optional(nvml, nvml.nvmlDeviceGetGpuInstanceId, device)
            key = ("index", index) if instance is None else ("instance", instance)
            instances.setdefault(key, []).append(device)
    return list(instances.values())
