"""Finds GPUs on the PCI bus, which tells a host with no GPU from one with no driver."""

from ...host.live import Host
from ...system.hints import List, NamedTuple, Optional, Tuple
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
