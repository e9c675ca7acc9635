"""Finds NVIDIA cards through NVML, or through nvidia-smi where that library cannot be loaded.

NVML can hang or crash, so only a helper process may use it. No query here changes anything.
"""

import os
import stat
import time

from ...model.gpus import Gpu, Survey, Unit, domain_name
from ...model.values import MIB
from ...system.errors import DriverError, ProbeError
from ...system.hints import Any, Callable, Dict, List, Optional, Tuple
from ...system.text import system_path
from .. import Host, Settings, find_program
from .faults import awaits_fabric
from .naming import profile_in
from .pci import Device, sysfs_address

_NO_ANSWERS = "this tree has no answers of NVIDIA's driver, so its cards' health is not known"
# NVML's errors.
_INVALID_ARGUMENT, _NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND = 2, 3, 4, 6
_LIBRARY_NOT_FOUND, _FUNCTION_NOT_FOUND, _GPU_IS_LOST, _RESET_REQUIRED = 12, 13, 15, 16

_MOST_NVLINKS = 36
_RECOVERY_ACTION_FIELD = 230
_GPU_RESET = 1  # a recovery action
_UNCORRECTED, _VOLATILE = 1, 0  # which ECC errors to count
_UNREPAIRABLE_VERSION = 0x1000008
# The driver asks the fabric manager every 5 s, so this allows it three tries.
_FABRIC_SECONDS = 11.0
_POLL_SECONDS = 0.1
# The rest of the time to the deadline is for the probe to finish in.
_SHARE_TO_WAIT = 0.8

Nvml = Any  # the module pynvml, once `start` has returned it
Handle = Any  # NVML's handle of a card or of a MIG device
Slices = List[List[Handle]]  # the MIG devices of each GPU instance
ListUnits = Callable[[Nvml, Handle, Optional[Slices]], List[Unit]]
_Facts = Dict[str, int]


class Unavailable(ProbeError):
    """The library cannot be loaded, which says nothing about the GPUs."""


def survey(
    host: Host, settings: Settings, devices: List[Device], list_units: Optional[ListUnits] = None
) -> Survey:
    def ask_driver() -> Dict[str, Any]:
        """Return the survey in the form that a capture stores."""
        try:
            reply = _ask_nvml(host, settings, list_units)
        except Unavailable as error:
            reply = _without_nvml(host, settings, devices, error)
        faults = list(reply.faults)
        if reply.gpus and devices and _lacks_unified_memory(host):
            faults.append(("gpu_not_ready", "no_uvm"))
        gpus = [gpu._asdict() for gpu in reply.gpus]
        return {"gpus": gpus, "problems": reply.problems, "faults": faults}

    answer = host.ask("nvidia", ask_driver)
    if answer is None and settings.gpu.nvml_library:
        answer = ask_driver()  # A library named in the config is always tried.
    if answer is None:
        return Survey(_listed_by_kernel(host, devices), remark=_NO_ANSWERS)
    faults = [(check, detail) for check, detail in answer["faults"]]
    return Survey([Gpu(**fields) for fields in answer["gpus"]], answer["problems"], faults)


def _without_nvml(
    host: Host, settings: Settings, devices: List[Device], why: Unavailable
) -> Survey:
    program = find_program(host, settings, "nvidia-smi")
    if program and host.live:
        from . import nvidia_smi

        return nvidia_smi.survey(host, program)
    if devices:
        raise DriverError("no_library", f"an NVIDIA GPU has no driver: {why}; no nvidia-smi")
    return Survey()


def _lacks_unified_memory(host: Host) -> bool:
    """Say whether nvidia-uvm is missing, which CUDA needs and NVML does not."""
    if not host.exists("/sys/module/nvidia") or host.exists("/dev/nvidia-uvm"):
        return False
    # If this is setuid, it sets the module up on demand.
    return not host.mode("/usr/bin/nvidia-modprobe") & stat.S_ISUID


def _listed_by_kernel(host: Host, devices: List[Device]) -> List[Gpu]:
    """List the cards that the driver is bound to, for a tree that lacks the driver's answers."""
    bound = [device.address for device in devices if device.driver == "nvidia"]
    gpus = []
    for address in host.list("/proc/driver/nvidia/gpus") or bound:
        information = host.read_fields(f"/proc/driver/nvidia/gpus/{address}/information", ":")
        gpus.append(Gpu("nvidia", address, information.get("Model")))
    return gpus


# The library.


def start(library: Optional[str]) -> Nvml:
    """Return pynvml, ready for use. It needs no shutdown, because the helper process exits."""
    try:
        import pynvml

        pynvml.nvmlLib = _load(library)
    except (ImportError, OSError) as error:
        raise Unavailable(f"cannot load NVML: {error}") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in (_LIBRARY_NOT_FOUND, _FUNCTION_NOT_FOUND):
            raise Unavailable(explain(error)) from None
        raise _driver_error(error) from None
    return pynvml


def _load(library: Optional[str]) -> Any:
    """Load the config's library, or one on LD_LIBRARY_PATH. With None, pynvml finds its own."""
    import ctypes  # A Python can be built without it.

    if library:
        if library.startswith("/"):
            from ...system.programs import require_trusted

            require_trusted(library)
        return ctypes.CDLL(os.fsdecode(system_path(library)))
    # The linker reads this variable only when a process starts, and it may have changed since.
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if folder.startswith("/"):
            try:
                return ctypes.CDLL(f"{folder}/libnvidia-ml.so.1")
            except OSError:
                continue
    return None


def explain(error: Any) -> str:
    return f"{error} (NVML error {error.value})"


def _driver_error(error: Any) -> DriverError:
    return DriverError(f"nvml_error_{error.value}", explain(error))


def optional(nvml: Nvml, query: Callable[..., Any], *arguments: Any) -> Any:
    """Return a query's answer, or None if the driver has none.

    Raises NVMLError for an error that makes the card unfit for a job.
    """
    try:
        answer = query(*arguments)
    except UnicodeDecodeError as error:
        answer = error.object
    except nvml.NVMLError as error:
        if error.value in (_NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND, _FUNCTION_NOT_FOUND):
            return None
        raise
    except Exception:  # pynvml has other errors too, such as for a driver that is older than it.
        return None
    return answer.decode("utf-8", "replace") if isinstance(answer, bytes) else answer


# The cards.


def _ask_nvml(host: Host, settings: Settings, list_units: Optional[ListUnits]) -> Survey:
    nvml = start(settings.gpu.nvml_library)
    try:
        count = nvml.nvmlDeviceGetCount()
        driver = optional(nvml, nvml.nvmlSystemGetDriverVersion)
        cuda = optional(nvml, nvml.nvmlSystemGetCudaDriverVersion)
    except nvml.NVMLError as error:
        raise _driver_error(error) from None
    cuda_version = f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None
    cards = []
    problems = []
    faults = []
    for index in range(count):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            card = _card(nvml, handle, list_units)
            cards.append((handle, card._replace(driver=driver, cuda=cuda_version)))
        except nvml.NVMLError as error:
            problems.append(f"GPU {index}: {explain(error)}")
            faults.append(("gpu_missing", f"index_{index}"))
    deadline = host.deadline if host.can_wait else 0.0
    return Survey(once_registered(nvml, cards, deadline), problems, faults)


def _card(nvml: Nvml, handle: Handle, list_units: Optional[ListUnits]) -> Gpu:
    bus_id = optional(nvml, lambda: nvml.nvmlDeviceGetPciInfo(handle).busId)
    capability = optional(nvml, nvml.nvmlDeviceGetCudaComputeCapability, handle)
    has_minor = optional(nvml, nvml.nvmlDeviceGetMinorNumber, handle) is not None
    slices = slices_of(nvml, handle)
    gpu = Gpu(
        vendor="nvidia",
        address=sysfs_address(bus_id or ""),
        name=optional(nvml, nvml.nvmlDeviceGetName, handle),
        capability="{}.{}".format(*capability) if capability else None,
        memory_mib=_memory_mib(nvml, handle) or None,
        can_be_given=has_minor and bool(optional(nvml, nvml.nvmlDeviceGetUUID, handle)),
        units=list_units(nvml, handle, slices) if list_units else [],
        nvlink_domain=_domain(nvml, handle),
        health=health_facts(nvml, handle),
    )
    if slices is None:
        return gpu
    sizes = [_memory_mib(nvml, devices[0]) for devices in slices]
    names = [optional(nvml, nvml.nvmlDeviceGetName, devices[0]) for devices in slices]
    return gpu._replace(slices_mib=sizes, profiles=[profile_in(name) for name in names])


def is_in_mig_mode(nvml: Nvml, handle: Handle) -> bool:
    modes = optional(nvml, nvml.nvmlDeviceGetMigMode, handle)
    return bool(modes and modes[0] == nvml.NVML_DEVICE_MIG_ENABLE)


def _memory_mib(nvml: Nvml, handle: Handle) -> int:
    memory = optional(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
    return int(memory.total) // MIB if memory else 0


def slices_of(nvml: Nvml, handle: Handle) -> Optional[Slices]:
    """Group the MIG devices by GPU instance, whose memory they share. None for a whole card."""
    if not is_in_mig_mode(nvml, handle):
        return None
    instances: Dict[Tuple[str, int], List[Handle]] = {}
    for index in range(optional(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        device = optional(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index)
        if device is not None:
            instance = optional(nvml, nvml.nvmlDeviceGetGpuInstanceId, device)
            key = ("index", index) if instance is None else ("instance", instance)
            instances.setdefault(key, []).append(device)
    return list(instances.values())


# The NVLink fabric.


def once_registered(nvml: Nvml, cards: List[Tuple[Handle, Gpu]], deadline: float) -> List[Gpu]:
    """Wait for the cards that are registering with the fabric, and return them all.

    Without persistence mode, our own start of NVML is what makes a card register afresh.
    """
    now = time.monotonic()
    until = now + min(_FABRIC_SECONDS, (deadline - now) * _SHARE_TO_WAIT)
    while now < until and any(awaits_fabric(gpu) for _, gpu in cards):
        time.sleep(min(_POLL_SECONDS, until - now))
        cards = [(handle, _with_fabric_now(nvml, handle, gpu)) for handle, gpu in cards]
        now = time.monotonic()
    return [gpu for _, gpu in cards]


def _with_fabric_now(nvml: Nvml, handle: Handle, gpu: Gpu) -> Gpu:
    try:
        health = {**gpu.health, **_fabric(nvml, handle)}
    except Exception:
        return gpu
    return gpu._replace(health=health, nvlink_domain=_domain(nvml, handle))


def _fabric_info(nvml: Nvml, handle: Handle) -> Any:
    """Read the state of the NVLink fabric, in the newest form that the driver knows."""
    import ctypes

    for form in (nvml.c_nvmlGpuFabricInfo_v3_t, nvml.c_nvmlGpuFabricInfo_v2_t):
        info = form()
        try:
            nvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
            return info
        except nvml.NVMLError:
            continue
    info = nvml.c_nvmlGpuFabricInfo_t()  # Drivers before R550 have only this query.
    nvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
    return info


def _domain(nvml: Nvml, handle: Handle) -> Optional[str]:
    try:
        info = _fabric_info(nvml, handle)
    except Exception:
        return None
    is_up = info.state & 0xFF == nvml.NVML_GPU_FABRIC_STATE_COMPLETED and not info.status
    return domain_name(bytes(info.clusterUuid).hex(), info.cliqueId) if is_up else None


def _fabric(nvml: Nvml, handle: Handle) -> _Facts:
    info = _fabric_info(nvml, handle)
    state = info.state & 0xFF  # In C it is one byte, and what follows is padding.
    unhealthy = int(_is_unhealthy(nvml, info))
    return {"fabric_state": state, "fabric_status": info.status, "fabric_unhealthy": unhealthy}


def _is_unhealthy(nvml: Nvml, fabric: Any) -> bool:
    """Take the driver's own summary. An older driver has only the bits that it is made from."""
    summary = getattr(fabric, "healthSummary", nvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED)
    if summary != nvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED:
        return bool(summary == nvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY)
    mask = getattr(fabric, "healthMask", 0)
    route = mask >> nvml.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY
    route &= nvml.NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_UNHEALTHY
    return bool(route == nvml.NVML_GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE)


# A card's other health facts, which `faults.of_card` reads.


def health_facts(nvml: Nvml, handle: Handle) -> _Facts:
    """Return the facts by name. A lost card raises NVMLError, and other errors cost one fact."""
    facts = {}
    for query in _HEALTH_QUERIES:
        try:
            facts.update(query(nvml, handle))
        except nvml.NVMLError as error:
            if error.value == _GPU_IS_LOST:
                raise
            if error.value == _RESET_REQUIRED:
                facts["recovery_action"] = _GPU_RESET
        except Exception:  # as in `optional`
            continue
    return facts


def _recovery_action(nvml: Nvml, handle: Handle) -> _Facts:
    (field,) = nvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])
    if field.nvmlReturn:  # Each field has a status of its own.
        raise nvml.NVMLError(field.nvmlReturn)
    return {"recovery_action": field.value.uiVal}


def _remapped_rows(nvml: Nvml, handle: Handle) -> _Facts:
    _, _, pending, failed = nvml.nvmlDeviceGetRemappedRows(handle)
    return {"remap_pending": pending, "remap_failed": failed}


def _retired_pages(nvml: Nvml, handle: Handle) -> _Facts:
    causes = range(nvml.NVML_PAGE_RETIREMENT_CAUSE_COUNT)
    counts = [len(nvml.nvmlDeviceGetRetiredPages(handle, cause)) for cause in causes]
    return {"retired_pages": sum(counts)}


def _unrepairable(nvml: Nvml, handle: Handle) -> _Facts:
    """Read the flag from either struct: nvml.h has it alone, and pynvml puts a version first."""
    import ctypes

    words = (ctypes.c_uint * 2)(_UNREPAIRABLE_VERSION, 0)
    status = nvml.nvmlLib.nvmlDeviceGetUnrepairableMemoryFlag_v1(handle, words)
    if status:
        raise nvml.NVMLError(status)
    return {"unrepairable": int(1 in words)}


def _confidential_mode(nvml: Nvml, handle: Handle) -> _Facts:
    """Read whether the cards take no work until the host has been attested."""
    if not nvml.nvmlSystemGetConfComputeState().ccFeature:
        return {}
    return {"awaits_attestation": int(not nvml.nvmlSystemGetConfComputeGpusReadyState())}


def nvlink_states(nvml: Nvml, handle: Handle) -> Dict[int, bool]:
    """Say for each NVLink that the card has, by its number, whether it is active."""
    states = {}
    for link in range(_MOST_NVLINKS):
        try:
            states[link] = bool(nvml.nvmlDeviceGetNvLinkState(handle, link))
        except nvml.NVMLError as error:
            if error.value not in (_INVALID_ARGUMENT, _NOT_SUPPORTED):
                raise
    return states


def _nvlinks(nvml: Nvml, handle: Handle) -> _Facts:
    states = nvlink_states(nvml, handle)
    return {"active_nvlinks": sum(states.values())} if states else {}


def _slowdown(nvml: Nvml, handle: Handle) -> _Facts:
    try:
        return {"slowdown": nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)}
    except nvml.NVMLError:
        return {"slowdown": nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)}


def _one_fact(name: str, function: str, *arguments: int) -> Callable[[Nvml, Handle], _Facts]:
    return lambda nvml, handle: {name: int(getattr(nvml, function)(handle, *arguments))}


_HEALTH_QUERIES = (
    _recovery_action,
    _remapped_rows,
    _retired_pages,
    _one_fact("retirement_pending", "nvmlDeviceGetRetiredPagesPendingStatus"),
    _unrepairable,
    _one_fact("volatile_uncorrectable", "nvmlDeviceGetTotalEccErrors", _UNCORRECTED, _VOLATILE),
    _fabric,
    _nvlinks,
    # Not the generation, which falls when a card is idle.
    _one_fact("link_width", "nvmlDeviceGetCurrPcieLinkWidth"),
    _one_fact("slot_width", "nvmlDeviceGetMaxPcieLinkWidth"),
    _slowdown,
    _confidential_mode,
    _one_fact("compute_mode", "nvmlDeviceGetComputeMode"),
    _one_fact("virtualization", "nvmlDeviceGetVirtualizationMode"),
)
