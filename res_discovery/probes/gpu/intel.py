"""Finds Intel's data-centre cards on the PCI bus."""

from ...model.gpus import Gpu, Survey
from ...model.values import MIB
from ...system.hints import List
from .. import Host, Settings
from . import pci

_MOST_TILES = 4


def survey(host: Host, settings: Settings, devices: List[pci.Device]) -> Survey:
    return Survey([_card(host, device) for device in devices if _works(host, device)])


def _works(host: Host, device: pci.Device) -> bool:
    # xe stays bound to a card whose firmware has failed, only so that it can be flashed.
    is_in_recovery = host.exists(f"{pci.DEVICES}/{device.address}/survivability_mode")
    return bool(device.driver) and not is_in_recovery


def _card(host: Host, device: pci.Device) -> Gpu:
    folder = f"{pci.DEVICES}/{device.address}"
    sizes = [_memory_of_a_tile(host, card) for card in host.paths_in(folder + "/drm")]
    return Gpu(
        vendor="intel",
        address=device.address,
        name=device.name or f"{pci.UNLISTED}{pci.device_id(host, folder):04x}",
        memory_mib=max(sizes, default=0) // MIB or None,
        driver=host.read(f"/sys/module/{device.driver}/version"),
    )


def _memory_of_a_tile(host: Host, card: str) -> int:
    """Return one tile's share of the memory, since a program sees each tile as a device."""
    total = host.read_number(card + "/lmem_total_bytes")  # Only Intel's own build of i915 has it.
    if not total:
        return 0
    tiles = [number for number in range(_MOST_TILES) if host.exists(f"{card}/gt/gt{number}")]
    return total // max(len(tiles), 1)
