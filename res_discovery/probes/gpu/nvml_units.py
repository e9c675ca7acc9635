"""Finds the UUIDs, device files and links by which an NVIDIA card is given to a job."""

from ...host.live import Host
from ...model.gpus import Unit
from ...system.hints import Any, Callable, List, Optional, Tuple
from .pci import sysfs_address

CAPS, CAPS_DRIVER = "/dev/nvidia-caps", "nvidia-caps"

# A query that gives None where the driver lacks it.
Ask = Callable[..., Any]
_File = Tuple[str, str, int]  # one of `Unit.files`


def units(nvml: Any, ask: Ask, handle: Any, slices: Optional[List[List[Any]]]) -> List[Unit]:
    """Lists the card or its slices. `slices` has the compute instances of each GPU instance."""
    uuid, minor = ask(nvml.nvmlDeviceGetUUID, handle), ask(nvml.nvmlDeviceGetMinorNumber, handle)
    if not uuid or minor is None:
        return []
    card = (f"/dev/nvidia{minor}", "nvidia", minor)  # Its minor number is not its index.
    if slices is None:
        return [
            Unit(uuid, [card], _peers(nvml, handle), processes=processes_of(nvml, handle) or [])
        ]
    return [_slice(nvml, ask, uuid, card, devices) for devices in slices]


def _slice(nvml: Any, ask: Ask, parent: str, card: _File, devices: List[Any]) -> Unit:
    _, _, minor = card
    uuids, files = [], [card]
    for device in devices:
        outer = ask(nvml.nvmlDeviceGetGpuInstanceId, device)
        inner = ask(nvml.nvmlDeviceGetComputeInstanceId, device)
        uuids.append(slice_names(nvml, ask, parent, device)[0])
        instance = f"/proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{outer}"
        files += [*_capability(instance), *_capability(f"{instance}/ci{inner}")]
    processes = [pid for device in devices for pid in processes_of(nvml, device) or []]
    return Unit(",".join(uuids), files, is_slice=True, processes=processes)


def slice_names(nvml: Any, ask: Ask, parent: str, device: Any) -> List[str]:
    """Gives a MIG device's UUID, and then its name by position, which is all that R450 has."""
    outer = ask(nvml.nvmlDeviceGetGpuInstanceId, device)
    inner = ask(nvml.nvmlDeviceGetComputeInstanceId, device)
    uuid = ask(nvml.nvmlDeviceGetUUID, device) or ""
    return [*([uuid] if uuid.startswith("MIG-") else []), f"MIG-{parent}/{outer}/{inner}"]


def _capability(folder: str) -> List[_File]:
    lines = (line.partition(":") for line in (Host().read(folder + "/access") or "").split("\n"))
    minors = [int(value) for key, _, value in lines if key == "DeviceFileMinor"]
    return [(f"{CAPS}/nvidia-cap{minor}", CAPS_DRIVER, minor) for minor in minors]


def _peers(nvml: Any, handle: Any) -> List[str]:
    from .nvml_health import nvlink_states

    try:
        links = [link for link, is_active in nvlink_states(nvml, handle).items() if is_active]
        peers = [nvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link) for link in links]
    except Exception:  # The driver cannot tell.
        return []
    return list(dict.fromkeys(sysfs_address(peer.busId) for peer in peers))


def processes_of(nvml: Any, handle: Any) -> Optional[List[int]]:
    """Lists the pids that use the device. Drivers before R510 have only version 2 of the query."""
    for version in ("v3", "v2"):
        try:
            query = getattr(nvml, "nvmlDeviceGetComputeRunningProcesses_" + version)
            return [process.pid for process in query(handle)]
        except Exception:
            continue
    return None
