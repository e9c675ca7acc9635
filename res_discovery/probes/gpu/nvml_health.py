"""Reads a card's health facts from NVML, with queries that change nothing."""

import ctypes
import time

from ...model.gpus import Gpu, domain_name
from ...system.hints import Any, Callable, Dict, List, Optional, Tuple
from .faults import awaits_fabric

_INVALID_ARGUMENT, _NOT_SUPPORTED, _GPU_IS_LOST, _RESET_REQUIRED = 2, 3, 15, 16
_MOST_NVLINKS = 36
_VOLATILE = 0
_UNCORRECTED = 1
_RECOVERY_ACTION_FIELD = 230
_GPU_RESET = 1
_UNREPAIRABLE_VERSION = 0x1000008
# The driver asks the fabric manager every 5 s, so this allows it three tries.
_FABRIC_SECONDS, _POLL_SECONDS = 11.0, 0.1
# The rest of the time to the deadline is for the probe to finish in.
_SHARE_TO_WAIT = 0.8


def facts(nvml: Any, handle: Any) -> Dict[str, int]:
    """Returns the facts by name. A lost card raises NVMLError, and other errors cost one fact."""
    found: Dict[str, int] = {}
    for query in _QUERIES:
        try:
            found.update(query(nvml, handle))
        except Exception as error:
            code = error.value if isinstance(error, nvml.NVMLError) else None
            if code == _GPU_IS_LOST:
                raise
            if code == _RESET_REQUIRED:
                found["recovery_action"] = _GPU_RESET
    return found


def _recovery_action(nvml: Any, handle: Any) -> Dict[str, int]:
    (field,) = nvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])
    if field.nvmlReturn:  # Each field has a status of its own.
        raise nvml.NVMLError(field.nvmlReturn)
    return {"recovery_action": field.value.uiVal}


def _remapped_rows(nvml: Any, handle: Any) -> Dict[str, int]:
    _, _, pending, failed = nvml.nvmlDeviceGetRemappedRows(handle)
    return {"remap_pending": pending, "remap_failed": failed}


def _retired_pages(nvml: Any, handle: Any) -> Dict[str, int]:
    causes = range(nvml.NVML_PAGE_RETIREMENT_CAUSE_COUNT)
    return {"retired_pages": sum(len(nvml.nvmlDeviceGetRetiredPages(handle, n)) for n in causes)}


def _unrepairable(nvml: Any, handle: Any) -> Dict[str, int]:
    """Reads the flag from either struct: nvml.h has it alone, and pynvml puts a version first."""
    words = (ctypes.c_uint * 2)(_UNREPAIRABLE_VERSION, 0)
    query = nvml._nvmlGetFunctionPointer("nvmlDeviceGetUnrepairableMemoryFlag_v1")
    nvml._nvmlCheckReturn(query(handle, words))
    return {"unrepairable": int(1 in words)}


def fabric_info(nvml: Any, handle: Any) -> Any:
    """Reads the state of the NVLink fabric, in the newest form that the driver knows."""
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


def domain(nvml: Any, handle: Any) -> Optional[str]:
    try:
        info = fabric_info(nvml, handle)
    except Exception:
        return None
    is_up = info.state & 0xFF == nvml.NVML_GPU_FABRIC_STATE_COMPLETED and not info.status
    return domain_name(bytes(info.clusterUuid).hex(), info.cliqueId) if is_up else None


def _fabric(nvml: Any, handle: Any) -> Dict[str, int]:
    info = fabric_info(nvml, handle)
    state = info.state & 0xFF  # In C it is one byte, and what follows is padding.
    unhealthy = int(_is_unhealthy(nvml, info))
    return {"fabric_state": state, "fabric_status": info.status, "fabric_unhealthy": unhealthy}


def _is_unhealthy(nvml: Any, fabric: Any) -> bool:
    """Takes the driver's own summary. An older driver has only the bits that it is made from."""
    summary = getattr(fabric, "healthSummary", nvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED)
    if summary != nvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED:
        return bool(summary == nvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY)
    mask = getattr(fabric, "healthMask", 0)
    route = mask >> nvml.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY
    route &= nvml.NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_UNHEALTHY
    return bool(route == nvml.NVML_GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE)


def _confidential_mode(nvml: Any, handle: Any) -> Dict[str, int]:
    """In that mode, the cards take no work until the host has been attested."""
    if not nvml.nvmlSystemGetConfComputeState().ccFeature:
        return {}
    return {"awaits_attestation": int(not nvml.nvmlSystemGetConfComputeGpusReadyState())}


def once_registered(nvml: Any, cards: List[Tuple[Any, Gpu]], deadline: float) -> List[Gpu]:
    """Takes each card with its handle, and waits for those that are registering with the fabric.

    Without persistence mode, our own start of NVML is what makes a card register afresh.
    """
    now = time.monotonic()
    until = now + min(_FABRIC_SECONDS, (deadline - now) * _SHARE_TO_WAIT)
    while now < until and any(awaits_fabric(gpu) for _, gpu in cards):
        time.sleep(min(_POLL_SECONDS, until - now))
        cards = [(handle, _with_fabric_now(nvml, handle, gpu)) for handle, gpu in cards]
        now = time.monotonic()
    return [gpu for _, gpu in cards]


def _with_fabric_now(nvml: Any, handle: Any, gpu: Gpu) -> Gpu:
    try:
        health = {**gpu.health, **_fabric(nvml, handle)}
    except Exception:
        return gpu
    return gpu._replace(health=health, nvlink_domain=domain(nvml, handle))


def nvlink_states(nvml: Any, handle: Any) -> Dict[int, bool]:
    """Says for each NVLink that the card has, by its number, whether it is active."""
    states = {}
    for link in range(_MOST_NVLINKS):
        try:
            states[link] = bool(nvml.nvmlDeviceGetNvLinkState(handle, link))
        except nvml.NVMLError as error:
            if error.value not in (_INVALID_ARGUMENT, _NOT_SUPPORTED):
                raise
    return states


def _nvlinks(nvml: Any, handle: Any) -> Dict[str, int]:
    states = nvlink_states(nvml, handle)
    return {"active_nvlinks": sum(states.values())} if states else {}


def _slowdown(nvml: Any, handle: Any) -> Dict[str, int]:
    try:
        return {"slowdown": nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)}
    except nvml.NVMLError:
        return {"slowdown": nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)}


def _one_fact(name: str, function: str, *arguments: int) -> Callable[[Any, Any], Dict[str, int]]:
    return lambda nvml, handle: {name: int(getattr(nvml, function)(handle, *arguments))}


_QUERIES = (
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
