"""Intel data-centre cards, from the PCI bus."""

from ...base.hints import List, Optional
from ...host.live import Host
from ...model.gpus import Gpu, Survey
from ...model.key import Options
from ...model.values import MIB
from . import pci


def survey(host: Host, settings: Options, devices: List[pci.Device]) -> Survey:
    return Survey(
        [
            Gpu(
                vendor="intel",
                address=device.address,
                name=device.name or _unlisted(host, device),
                memory_mib=_memory_mib(host, f"{pci.DEVICES}/{device.address}"),
                driver=host.read(f"/sys/module/{device.driver}/version"),
            )
            for device in devices
            if device.driver
        ]
    )


def _unlisted(host: Host, device: pci.Device) -> str:
    number = pci.device_id(host, f"{pci.DEVICES}/{device.address}")
    return f"device {number:04x}"


def _memory_mib(host: Host, folder: str) -> Optional[int]:
    """Only Intel's own build of i915 gives the size."""
    cards = host.list(folder + "/drm")
    sizes = (host.read_number(f"{folder}/drm/{card}/lmem_total_bytes") or 0 for card in cards)
    return max(sizes, default=0) // MIB or None
