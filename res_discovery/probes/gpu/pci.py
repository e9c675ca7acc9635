"""Finds the GPUs that a host should have: those on its PCI bus, now or earlier in this boot.

That tells a host with no GPU from one whose driver has failed, or whose card has gone.
"""

from ...system.hints import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional
from .. import Host, Settings
from .vendors import ACCELERATOR, DISPLAY, VENDORS, Vendor

if TYPE_CHECKING:
    from ...model.gpus import Gpu

DEVICES = "/sys/bus/pci/devices"
# A card that no table lists is named with this and its PCI id.
UNLISTED = "device "
BY_PCI_ID = {vendor.pci_id: vendor for vendor in VENDORS}
# A key of `Host.memory`. It outlasts an upgrade, because a lost card cannot be found again.
SEEN = "gpus_seen"
# Nor can the width that a link had, so this outlasts one too.
WIDEST = "gpus_widest_link"
_COMPUTE_ONLY_DISPLAY = "0x0302"
# These are parts of names, as VFIO has drivers such as nvgrace_gpu_vfio_pci.
_GUEST_DRIVERS = ("vfio", "pci-stub", "pciback")


class Device(NamedTuple):
    vendor: str
    address: str
    name: Optional[str] = None
    driver: Optional[str] = None


def scan(host: Host) -> List[Device]:
    """List the GPUs that are on the bus for this host's own use."""
    devices = []
    for address, pci_class in _displays_and_accelerators(host).items():
        folder = f"{DEVICES}/{address}"
        vendor = BY_PCI_ID.get(host.read(folder + "/vendor") or "")
        if not vendor:
            continue
        name = listed_name(host, folder, vendor, device_id(host, folder))
        is_integrated = address.partition(":")[2] == vendor.integrated_at
        has_gpu_class = pci_class.startswith(tuple(vendor.classes)) and not is_integrated
        if not name and not has_gpu_class:
            continue
        driver = _driver(host, folder)
        # No CUDA runs on nouveau, but the console does.
        is_console = driver == "nouveau" and host.read(folder + "/boot_vga") == "1"
        if not is_console and not _is_passed_to_guest(host, address):
            devices.append(Device(vendor.name, address, name, driver))
    return devices


def other_accelerators(host: Host) -> List[str]:
    """Describe each compute device that is no GPU of a known vendor, such as a Gaudi."""
    descriptions = []
    for address, pci_class in _displays_and_accelerators(host).items():
        if not pci_class.startswith((ACCELERATOR, _COMPUTE_ONLY_DISPLAY)):
            continue
        folder = f"{DEVICES}/{address}"
        vendor_id = host.read(folder + "/vendor") or ""
        vendor = BY_PCI_ID.get(vendor_id)
        if not vendor or not pci_class.startswith(tuple(vendor.classes)):
            descriptions.append(
                f"{address} (PCI id {vendor_id[2:6]}:{device_id(host, folder):04x})"
            )
    return descriptions


def _displays_and_accelerators(host: Host) -> Dict[str, str]:
    """Return the class of each by its address."""
    addresses = host.list(DEVICES)

    def read_classes() -> Dict[str, str]:
        classes = {address: _class(host, address) for address in addresses}
        wanted = (DISPLAY, ACCELERATOR, "")
        return {address: text for address, text in classes.items() if text[:4] in wanted}

    # A server has hundreds of devices, and one's class does not change while it is on the bus.
    remembered = host.remember("pci", (host.boot_id(), " ".join(addresses)), read_classes)
    classes = {}
    for address, pci_class in remembered.items():
        if not pci_class:  # It may have been read as the device went or came.
            pci_class = _class(host, address)
        if pci_class.startswith((DISPLAY, ACCELERATOR)):
            classes[address] = pci_class
    return classes


def _class(host: Host, address: str) -> str:
    return (host.read(f"{DEVICES}/{address}/class") or "")[:6]


def _driver(host: Host, folder: str) -> Optional[str]:
    uevent = host.read_fields(folder + "/uevent", "=")
    return uevent.get("DRIVER") or host.link_name(folder + "/driver")


def _is_passed_to_guest(host: Host, address: str) -> bool:
    """Say whether a guest has the device, or it is a virtual function of a card that is here."""
    folder = f"{DEVICES}/{address}"
    driver = _driver(host, folder) or ""
    return any(word in driver for word in _GUEST_DRIVERS) or host.exists(folder + "/physfn")


def device_id(host: Host, folder: str) -> int:
    return _hex_number(host, folder + "/device")


def listed_name(host: Host, folder: str, vendor: Vendor, device: int) -> Optional[str]:
    """Return the name that the vendor's tables have for the device, or None."""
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


def sysfs_address(bus_id: str) -> str:
    """Respell NVIDIA's 00000000:3B:00.0 as the kernel's 0000:3b:00.0."""
    domain, colon, rest = bus_id.strip().lower().partition(":")
    return domain.lstrip("0").rjust(4, "0") + colon + rest if colon else ""


# What the host has had earlier in this boot.


def _of_this_boot(host: Host, key: str) -> Dict[str, Any]:
    """Return what is remembered of each card under that key, by the card's address."""

    def recall() -> Dict[str, Any]:
        boot, cards = host.memory.get(key, (None, {}))
        return dict(cards) if cards and boot == host.boot_id() else {}

    return host.ask(key, recall) or {}


def seen_earlier(host: Host) -> List[Device]:
    cards = _of_this_boot(host, SEEN)
    return [Device(vendor, address, name) for address, (vendor, name) in cards.items()]


def remember_cards(host: Host, expected: List[Device], answered: List["Gpu"]) -> None:
    """Keep the cards until the next boot. The driver's name for a card replaces the table's."""
    cards = expected + [Device(gpu.vendor, gpu.address, gpu.name) for gpu in answered]
    names = {card.address: card.name for card in cards if card.name}
    known = {card.address: [card.vendor, names.get(card.address)] for card in cards if card.address}
    host.memory[SEEN] = (host.boot_id(), known)


def with_widest_link(host: Host, gpus: List["Gpu"]) -> List["Gpu"]:
    """Add to each card's health the most PCIe lanes that it has had in this boot."""
    widest = _of_this_boot(host, WIDEST)
    updated = []
    for gpu in gpus:
        if gpu.address and "link_width" in gpu.health:
            widest[gpu.address] = max(gpu.health["link_width"], widest.get(gpu.address, 0))
            gpu = gpu._replace(health={**gpu.health, "widest_link": widest[gpu.address]})
        updated.append(gpu)
    host.memory[WIDEST] = (host.boot_id(), widest)
    return updated


def expected_cards(host: Host, on_bus: List[Device]) -> List[Device]:
    """List the cards on the bus, and those seen earlier that no guest has taken since."""
    cards = {}
    for card in seen_earlier(host):
        if not _is_passed_to_guest(host, card.address):
            cards[card.address] = card
    for device in on_bus:
        earlier = cards.get(device.address, device)
        cards[device.address] = device._replace(name=earlier.name or device.name)
    return list(cards.values())


def not_excluded(cards: List[Device], settings: Settings) -> List[Device]:
    if not cards or not settings.gpu.exclude:
        return cards
    from .naming import is_excluded

    return [card for card in cards if not is_excluded(settings, card.address, card.name)]


def has_cards(host: Host, settings: Settings) -> bool:
    """Say whether the host should have a GPU that the config does not exclude."""
    return bool(not_excluded(expected_cards(host, scan(host)), settings))
