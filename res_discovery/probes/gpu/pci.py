"""Finds GPUs on the PCI bus, which tells a host with no GPU from one with no driver."""

from ...host.live import Host
from ...system.hints import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional, Tuple
from .. import Settings
from .vendors import ACCELERATOR, DISPLAY, VENDORS, Vendor

DEVICES = "/sys/bus/pci/devices"
# A card that no table lists is named with this and its PCI id.
UNLISTED = "device "
BY_PCI_ID = {vendor.pci_id: vendor for vendor in VENDORS}
_COMPUTE_ONLY_DISPLAY = "0x0302"
# VFIO has a driver for each of several devices, such as nvgrace_gpu_vfio_pci.
_IN_A_GUEST_DRIVERS_NAME = ("vfio", "pci-stub", "pciback")


class Device(NamedTuple):
    vendor: str
    address: str
    name: Optional[str]
    driver: Optional[str]


def scan(host: Host) -> List[Device]:
    devices = []
    for address, kind in _displays_and_accelerators(host):
        folder = f"{DEVICES}/{address}"
        kind = kind or _class(host, address)  # It may have been read as the device went or came.
        vendor = BY_PCI_ID.get(host.read(folder + "/vendor") or "")
        if not vendor:
            continue
        name = listed_name(host, folder, vendor, device_id(host, folder))
        is_integrated = address.partition(":")[2] == vendor.integrated_at
        has_gpu_class = kind.startswith(tuple(vendor.classes)) and not is_integrated
        if kind.startswith((DISPLAY, ACCELERATOR)) and (name or has_gpu_class):
            driver = _driver(host, folder)
            # No CUDA runs on nouveau, but the console does.
            is_console = driver == "nouveau" and host.read(folder + "/boot_vga") == "1"
            if not (is_console or is_passed_to_guest(host, address)):
                devices.append(Device(vendor.name, address, name, driver))
    return devices


def other_accelerators(host: Host) -> List[str]:
    """Describes each compute device that is no GPU of a known vendor, such as a Gaudi."""
    found = []
    for address, kind in _displays_and_accelerators(host):
        if not kind.startswith((ACCELERATOR, _COMPUTE_ONLY_DISPLAY)):
            continue
        folder = f"{DEVICES}/{address}"
        vendor_id = host.read(folder + "/vendor") or ""
        vendor = BY_PCI_ID.get(vendor_id)
        if vendor and kind.startswith(tuple(vendor.classes)):
            continue
        found.append(f"{address} (PCI id {vendor_id[2:6]}:{device_id(host, folder):04x})")
    return found


def _displays_and_accelerators(host: Host) -> List[Tuple[str, str]]:
    """Lists the address and the class of each."""
    # A server has hundreds of devices, and one's class does not change while it is on the bus.
    addresses = host.list(DEVICES)
    inputs = (host.boot_id(), " ".join(addresses))
    found: List[Tuple[str, str]] = host.remember(
        "pci", inputs, lambda: _candidates(host, addresses)
    )
    return found


def _candidates(host: Host, addresses: List[str]) -> List[Tuple[str, str]]:
    kinds = ((each, _class(host, each)) for each in addresses)
    return [(address, kind) for address, kind in kinds if kind[:4] in (DISPLAY, ACCELERATOR, "")]


def is_passed_to_guest(host: Host, address: str) -> bool:
    """Says whether a guest has the device, or it is a virtual function of a card that is here."""
    folder = f"{DEVICES}/{address}"
    driver = _driver(host, folder) or ""
    return any(k in driver for k in _IN_A_GUEST_DRIVERS_NAME) or host.exists(folder + "/physfn")


def _class(host: Host, address: str) -> str:
    return (host.read(f"{DEVICES}/{address}/class") or "")[:6]


def device_id(host: Host, folder: str) -> int:
    return _hex_number(host, folder + "/device")


def listed_name(host: Host, folder: str, vendor: Vendor, device: int) -> Optional[str]:
    """Returns the name that the vendor's tables have for the device, or None."""
    name = vendor.models.get(device)
    if name and vendor.revisions:
        revision = _hex_number(host, folder + "/revision")
        return vendor.revisions.get((device, revision), name)
    return name


def _hex_number(host: Host, path: str) -> int:
    try:
        return int((host.read(path) or "")[:6], 16)
    except ValueError:
        return 0


def _driver(host: Host, folder: str) -> Optional[str]:
    for line in (host.read(folder + "/uevent") or "").split():
        if line.startswith("DRIVER="):
            return line[len("DRIVER=") :]
    return host.link_name(folder + "/driver")


def sysfs_address(bus_id: str) -> str:
    """Respells NVIDIA's 00000000:3B:00.0 as the kernel's 0000:3b:00.0."""
    domain, colon, rest = bus_id.strip().lower().partition(":")
    return domain.lstrip("0").rjust(4, "0") + colon + rest if colon else ""


# A host's expected cards are those on its bus, and those that it had earlier in this boot.

if TYPE_CHECKING:
    from ...model.gpus import Gpu

# A key of `Host.memory`. It outlasts an upgrade, because a lost card cannot be found again.
SEEN = "gpus_seen"
# Nor can the width that a link had, so this outlasts one too.
WIDEST = "gpus_widest_link"


def _of_this_boot(host: Host, key: str) -> Dict[str, Any]:
    def recall() -> Dict[str, Any]:
        boot, cards = host.memory.get(key, (None, {}))
        return dict(cards) if cards and boot == host.boot_id() else {}

    return host.ask(key, recall) or {}


def seen_earlier(host: Host) -> List[Device]:
    cards = _of_this_boot(host, SEEN)
    return [Device(vendor, address, name, None) for address, (vendor, name) in cards.items()]


def remember(host: Host, cards: List[Device]) -> None:
    """Keeps the cards until the next boot. Of two names for one address, the later is kept."""
    names = {card.address: card.name for card in cards if card.name}
    known = {card.address: [card.vendor, names.get(card.address)] for card in cards if card.address}
    host.memory[SEEN] = (host.boot_id(), known)


def with_widest_link(host: Host, gpus: List["Gpu"]) -> List["Gpu"]:
    """Adds to each card's health the most PCIe lanes that it has had in this boot."""
    widest, found = _of_this_boot(host, WIDEST), []
    for gpu in gpus:
        if gpu.address and "link_width" in gpu.health:
            widest[gpu.address] = max(gpu.health["link_width"], widest.get(gpu.address, 0))
            gpu = gpu._replace(health={**gpu.health, "widest_link": widest[gpu.address]})
        found.append(gpu)
    host.memory[WIDEST] = (host.boot_id(), widest)
    return found


def expected(host: Host, on_bus: List[Device]) -> List[Device]:
    """Lists the expected cards, without any that has since been passed to a virtual machine."""
    cards = {card.address: card for card in seen_earlier(host)}
    cards = {k: card for k, card in cards.items() if not is_passed_to_guest(host, k)}
    for device in on_bus:
        earlier = cards.get(device.address, device)
        cards[device.address] = device._replace(name=earlier.name or device.name)
    return list(cards.values())


def not_excluded(cards: List[Device], settings: Settings) -> List[Device]:
    if not cards or not settings.gpu.exclude:
        return cards
    from .models import is_excluded

    return [
        card for card in cards if not is_excluded(settings.gpu.exclude, card.address, card.name)
    ]


def has_cards(host: Host, settings: Settings) -> bool:
    return bool(not_excluded(expected(host, scan(host)), settings))
