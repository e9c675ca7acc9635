"""Reads the use, memory, energy and faults of some GPUs. It may hang, so only a helper runs it."""

from ...host.live import Host
from ...model.faults import Fault
from ...model.gpus import Gpu, Reading, Unit
from ...system.errors import DriverError
from ...system.hints import Any, Callable, Dict, Iterable, List, Optional, Tuple
from .. import Settings
from . import amd, pci
from . import faults as gpu_faults

_MILLI, _MICRO = 1e-3, 1e-6
# The MI250X and MI250. Each of a module's two dies is a GPU, and the first has the meter of both.
_TWO_DIES = (0x7408, 0x740C)


def take(host: Host, settings: Settings, gpus: List[str]) -> Dict[str, Reading]:
    """`gpus` are named as in a job's record. Raises ProbeError if NVML cannot be loaded."""
    ignored, absence = settings.health.ignore, Fault("gpu_missing")
    # AMD's ids have one dash, and NVIDIA's several.
    nvidias = [name for name in gpus if name.count("-") > 1]
    found = dict(_of_amd(host, settings)) if gpus != nvidias else {}
    try:
        found.update(_of_nvidia(settings, nvidias) if nvidias else ())
    except DriverError as error:
        absence = Fault("gpu_driver", error.code)
    lost = Reading(faults=[] if absence.is_among(ignored) else [absence.element()])
    return {name: found.get(name, lost) for name in gpus}


def _faults(card: Gpu, settings: Settings) -> List[str]:
    if gpu_faults.awaits_fabric(card):  # Our own start of the driver may have begun that.
        card = card._replace(health={**card.health, "fabric_state": 0})
    return [fault.element() for fault in gpu_faults.faults(card, settings.health.ignore)]


def _scaled(number: Optional[int], factor: float) -> Optional[float]:
    return None if number is None else number * factor


def _of_nvidia(settings: Settings, wanted: List[str]) -> Iterable[Tuple[str, Reading]]:
    from . import nvml as library

    nvml = library.start(settings.gpu.nvml_library)
    for uuid, handle in library.handles_by_uuid(nvml).items():
        try:
            yield from _of_nvidia_card(nvml, settings, uuid, handle, wanted)
        except nvml.NVMLError:  # The card is lost.
            continue


def _of_nvidia_card(
    nvml: Any, settings: Settings, uuid: str, handle: Any, wanted: List[str]
) -> Iterable[Tuple[str, Reading]]:
    from . import nvml as library
    from . import nvml_health, nvml_units

    def ask(query: Callable[..., Any], *arguments: Any) -> Any:
        """An error costs only that one reading, unless the card is lost."""
        try:
            return library.optional(nvml, query, *arguments)
        except nvml.NVMLError as error:
            if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
                raise
            return None

    slices = {}
    if library.is_in_mig_mode(nvml, handle):
        devices = (device for instance in library.slices_of(nvml, handle) for device in instance)
        named = {k: each for each in devices for k in nvml_units.slice_names(nvml, ask, uuid, each)}
        slices = {k: named[k.split(",")[0]] for k in wanted if k.split(",")[0] in named}
    if not (slices or uuid in wanted):
        return

    def memory_percent(device: Any) -> Optional[float]:
        # Version 1 counts what the driver has reserved as used.
        query = nvml.nvmlDeviceGetMemoryInfo
        memory = ask(query, device, nvml.nvmlMemory_v2) or ask(query, device)
        return 100 * memory.used / memory.total if memory and memory.total else None

    address = pci.sysfs_address(ask(lambda: nvml.nvmlDeviceGetPciInfo(handle).busId) or "")
    faults = _faults(Gpu("nvidia", address, health=nvml_health.facts(nvml, handle)), settings)
    # NVML has use and energy only for a whole card, which a slice must not be charged for.
    for name, device in slices.items():
        yield name, Reading(memory_percent=memory_percent(device), faults=faults)
    if uuid in wanted:
        busy = ask(lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu)
        # Without persistence mode, this very process starts the card, and that reads as use.
        if busy and ask(nvml.nvmlDeviceGetPersistenceMode, handle) == 0:
            has_graphics = ask(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
            if nvml_units.processes_of(nvml, handle) == [] and not has_graphics:
                busy = 0
        joules = _scaled(ask(nvml.nvmlDeviceGetTotalEnergyConsumption, handle), _MILLI)
        watts = _scaled(ask(nvml.nvmlDeviceGetPowerUsage, handle), _MILLI)
        yield uuid, Reading(busy, memory_percent(handle), joules, watts, faults)


def _of_amd(host: Host, settings: Settings) -> Iterable[Tuple[str, Reading]]:
    host.identifies = True
    cards = amd.survey(host, settings, pci.scan(host)).gpus
    twins = _twin_dies(host, cards)
    for card in cards:
        for unit in (Unit(*fields) for fields in card.units):
            reading = Reading()
            # The kernel's files describe a whole card, even where they stand under a partition.
            if not unit.is_slice:
                reading = _of_amd_card(host, f"{pci.DEVICES}/{card.address}")
            shared = twins.get(unit.name())
            yield unit.name(), reading._replace(faults=_faults(card, settings), shares_meter=shared)


def _twin_dies(host: Host, cards: List[Gpu]) -> Dict[str, str]:
    """Return for each die of an MI250 the other one. A module's dies are neighbours on the bus."""
    dies = []
    for card in sorted(cards, key=lambda card: card.address):
        if card.units and pci.device_id(host, f"{pci.DEVICES}/{card.address}") in _TWO_DIES:
            dies.append(Unit(*card.units[0]).name())
    if len(dies) % 2:  # One is lost, so the pairs cannot be told.
        return dict.fromkeys(dies, "")
    twins = {}
    for first, second in zip(dies[::2], dies[1::2]):
        twins[first] = second
        twins[second] = first
    return twins


def _of_amd_card(host: Host, folder: str) -> Reading:
    if host.read(folder + "/power/runtime_status") in amd.ASLEEP:  # A read would fail, or wake it.
        return Reading(busy_percent=0)

    def sensor(*names: str) -> Optional[int]:
        paths = (
            f"{folder}/hwmon/{each}/{k}" for each in host.list(folder + "/hwmon") for k in names
        )
        return next((n for n in map(host.read_number, paths) if n is not None), None)

    used, total = (host.read_number(f"{folder}/mem_info_vram_{k}") for k in ("used", "total"))
    return Reading(
        host.read_number(folder + "/gpu_busy_percent"),
        _scaled(used, 100 / total) if total else None,
        _scaled(sensor("energy1_input"), _MICRO),
        _scaled(sensor("power1_average", "power1_input"), _MICRO),
    )
