"""Finds Intel's data-centre cards on the PCI bus."""

from ...base.hints import List
from ...host.live import Host
from ...model.gpus import Gpu, Survey
from ...model.key import Options
from ...model.values import MIB
from . import pci


def survey(host: Host, settings: Options, devices: List[pci.Device]) -> Survey:
    return Survey([_card(host, device) for device in devices if device.driver])


def _card(host: Host, device: pci.Device) -> Gpu:
    folder = f"{pci.DEVICES}/{device.address}"
    # Only Intel's own build of i915 gives the size of the memory.
    cards = host.list(folder + "/drm")
    sizes = (host.read_number(f"{folder}/drm/{card}/lmem_total_bytes") or 0 for card in cards)
    return Gpu(
        vendor="intel",
        address=device.address,
        name=device.name or f"{pci.UNLISTED}{pci.device_id(host, folder):04x}",
        memory_mib=max(sizes, default=0) // MIB or None,
        driver=host.read(f"/sys/module/{device.driver}/version"),
    )
