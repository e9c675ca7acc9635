"""What only the GPU job hooks need of NVIDIA cards: UUIDs, device files, links, and their use."""

from ...model.gpus import DeviceFile, Gpu, Reading, Survey, Unit
from ...system.hints import Any, Callable, Dict, List, Optional
from .. import Host, Settings
from . import faults, nvidia, pci
from .nvidia import Handle, Nvml, Slices, optional

# A function like `nvidia.optional`.
_Ask = Callable[..., Any]


def survey(host: Host, settings: Settings, devices: List[pci.Device]) -> Survey:
    """Return the cards, each with its units."""
    return nvidia.survey(host, settings, devices, _units)


def _units(nvml: Nvml, handle: Handle, slices: Optional[Slices]) -> List[Unit]:
    uuid = optional(nvml, nvml.nvmlDeviceGetUUID, handle)
    minor = optional(nvml, nvml.nvmlDeviceGetMinorNumber, handle)  # It is not the card's index.
    if not uuid or minor is None:
        return []
    if slices is not None:
        return [_slice(nvml, uuid, minor, devices) for devices in slices]
    processes = _processes(nvml, handle) or []
    return [Unit(uuid, [_card_file(minor)], _peers(nvml, handle), processes=processes)]


def _card_file(minor: int) -> DeviceFile:
    return f"/dev/nvidia{minor}", "nvidia", minor


def _slice(nvml: Nvml, card_uuid: str, minor: int, devices: List[Handle]) -> Unit:
    """Describe a GPU instance. `devices` are its compute instances."""
    uuids = []
    files = [_card_file(minor)]
    processes = []
    for device in devices:
        uuids.append(_slice_names(nvml, optional, card_uuid, device)[0])
        gpu_instance = optional(nvml, nvml.nvmlDeviceGetGpuInstanceId, device)
        compute_instance = optional(nvml, nvml.nvmlDeviceGetComputeInstanceId, device)
        folder = f"/proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{gpu_instance}"
        files += _capability_files(folder)
        files += _capability_files(f"{folder}/ci{compute_instance}")
        processes += _processes(nvml, device) or []
    return Unit(",".join(uuids), files, is_slice=True, processes=processes)


def _slice_names(nvml: Nvml, ask: _Ask, card_uuid: str, device: Handle) -> List[str]:
    """List a MIG device's UUID, and then its name by position, which is all that R450 has."""
    gpu_instance = ask(nvml, nvml.nvmlDeviceGetGpuInstanceId, device)
    compute_instance = ask(nvml, nvml.nvmlDeviceGetComputeInstanceId, device)
    by_position = f"MIG-{card_uuid}/{gpu_instance}/{compute_instance}"
    uuid = ask(nvml, nvml.nvmlDeviceGetUUID, device)
    if uuid and uuid.startswith("MIG-"):
        return [uuid, by_position]
    return [by_position]


def _capability_files(folder: str) -> List[DeviceFile]:
    """List the device file that opens an instance, if the driver names one."""
    minor = Host().read_fields(folder + "/access", ":").get("DeviceFileMinor")
    if minor is None:
        return []
    return [(f"/dev/nvidia-caps/nvidia-cap{minor}", "nvidia-caps", int(minor))]


def _peers(nvml: Nvml, handle: Handle) -> List[str]:
    try:
        states = nvidia.nvlink_states(nvml, handle)
        links = [link for link, is_active in states.items() if is_active]
        peers = [nvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link) for link in links]
    except Exception:  # The driver cannot tell.
        return []
    return list(dict.fromkeys(pci.sysfs_address(peer.busId) for peer in peers))


def _processes(nvml: Nvml, handle: Handle) -> Optional[List[int]]:
    """List the pids that use the device. Drivers before R510 have only version 2 of the query."""
    for version in ("v3", "v2"):
        try:
            query = getattr(nvml, "nvmlDeviceGetComputeRunningProcesses_" + version)
            return [process.pid for process in query(handle)]
        except Exception:
            continue
    return None


def handles_by_uuid(nvml: Nvml) -> Dict[str, Handle]:
    """Return the cards that answer. NVML's own look-up can fail for all when one is lost."""
    handles = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            handles[nvml.nvmlDeviceGetUUID(handle)] = handle
        except nvml.NVMLError:
            continue
    return handles


def readings(settings: Settings, wanted: List[str]) -> Dict[str, Reading]:
    """Read the cards and slices that have these names. One that is lost is left out."""
    nvml = nvidia.start(settings.gpu.nvml_library)
    by_name = {}
    for uuid, handle in handles_by_uuid(nvml).items():
        try:
            slices = _wanted_slices(nvml, uuid, handle, wanted)
            if not slices and uuid not in wanted:
                continue
            elements = _faults(nvml, handle, settings)
            # NVML has use and energy only for a whole card, which a slice must not be charged for.
            for name, device in slices.items():
                memory = _memory_percent(nvml, device)
                by_name[name] = Reading(memory_percent=memory, faults=elements)
            if uuid in wanted:
                by_name[uuid] = _read_card(nvml, handle)._replace(faults=elements)
        except nvml.NVMLError:  # The card is lost.
            continue
    return by_name


def _unless_lost(nvml: Nvml, query: Callable[..., Any], *arguments: Any) -> Any:
    """Run a query whose error costs only that one reading, unless the card is lost."""
    try:
        return optional(nvml, query, *arguments)
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


def _wanted_slices(nvml: Nvml, uuid: str, handle: Handle, wanted: List[str]) -> Dict[str, Handle]:
    """Return the first MIG device of each wanted slice that is on this card."""
    devices = {}
    for instance in nvidia.slices_of(nvml, handle) or []:
        for device in instance:
            for name in _slice_names(nvml, _unless_lost, uuid, device):
                devices[name] = device
    slices = {}
    for name in wanted:
        first_device = name.split(",")[0]
        if first_device in devices:
            slices[name] = devices[first_device]
    return slices


def _faults(nvml: Nvml, handle: Handle, settings: Settings) -> List[str]:
    bus_id = _unless_lost(nvml, lambda: nvml.nvmlDeviceGetPciInfo(handle).busId)
    card = Gpu("nvidia", pci.sysfs_address(bus_id or ""), health=nvidia.health_facts(nvml, handle))
    if faults.awaits_fabric(card):  # Our own start of the driver may have begun that.
        card = card._replace(health={**card.health, "fabric_state": 0})
    return [fault.element() for fault in faults.of_card(card, settings.health.ignore)]


def _read_card(nvml: Nvml, handle: Handle) -> Reading:
    busy = _unless_lost(nvml, lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    # Without persistence mode, this very process starts the card, and that reads as use.
    if busy and _unless_lost(nvml, nvml.nvmlDeviceGetPersistenceMode, handle) == 0:
        has_graphics = _unless_lost(nvml, nvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
        if _processes(nvml, handle) == [] and not has_graphics:
            busy = 0
    millijoules = _unless_lost(nvml, nvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    milliwatts = _unless_lost(nvml, nvml.nvmlDeviceGetPowerUsage, handle)
    return Reading(
        busy_percent=busy,
        memory_percent=_memory_percent(nvml, handle),
        joules=None if millijoules is None else millijoules * 1e-3,
        watts=None if milliwatts is None else milliwatts * 1e-3,
    )


def _memory_percent(nvml: Nvml, device: Handle) -> Optional[float]:
    # Version 1 counts what the driver has reserved as used.
    query = nvml.nvmlDeviceGetMemoryInfo
    memory = _unless_lost(nvml, query, device, nvml.nvmlMemory_v2) or _unless_lost(
        nvml, query, device
    )
    return 100 * memory.used / memory.total if memory and memory.total else None
