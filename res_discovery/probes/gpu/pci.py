"""GPUs on the PCI bus. This tells "no GPU" from "a GPU with no driver"."""

from ...base.hints import List, NamedTuple, Optional
from ...host.live import Host

DEVICES = "/sys/bus/pci/devices"
_DISPLAY, _ACCELERATOR = "0x03", "0x12"
_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}
_PASSED_TO_A_GUEST = ("vfio-pci", "pci-stub")

# AMD and Intel also make integrated and BMC adapters, so their data-centre cards go by id.
MODELS = {
    "amd": {
        0x6860: "MI25",
        0x66A1: "MI50/MI60",
        0x738C: "MI100",
        0x738E: "MI100",
        0x7408: "MI250X",
        0x740C: "MI250X/MI250",
        0x740F: "MI210",
        0x74A0: "MI300A",
        **dict.fromkeys((0x74A1, 0x74A9, 0x74B5, 0x74BD), "MI300X"),
        **dict.fromkeys((0x74A2, 0x74A8, 0x74B6, 0x74BC), "MI308X"),
        0x74A5: "MI325X",
        **dict.fromkeys((0x75A0, 0x75B0), "MI350X"),
        **dict.fromkeys((0x75A3, 0x75B3), "MI355X"),
    },
    "intel": {
        **dict.fromkeys((0x0BD5, 0x0BD6), "Max 1550"),
        **dict.fromkeys((0x0BD7, 0x0BD8), "Max 1350"),
        **dict.fromkeys((0x0BD9, 0x0BDA, 0x0BDB), "Max 1100"),
        0x56C0: "Flex 170",
        0x56C1: "Flex 140",
    },
}


class Device(NamedTuple):
    vendor: str
    address: str
    name: Optional[str]
    driver: Optional[str]


def scan(host: Host) -> List[Device]:
    devices = []
    for address in host.list(DEVICES):
        folder = f"{DEVICES}/{address}"
        kind = (host.read(folder + "/class") or "")[:4]
        if kind not in (_DISPLAY, _ACCELERATOR):
            continue
        vendor = _VENDORS.get(host.read(folder + "/vendor") or "", "")
        name = MODELS.get(vendor, {}).get(device_id(host, folder))
        if name or (vendor, kind) in (("nvidia", _DISPLAY), ("amd", _ACCELERATOR)):
            driver = _driver(host, folder)
            if driver not in _PASSED_TO_A_GUEST:
                devices.append(Device(vendor, address, name, driver))
    return devices


def device_id(host: Host, folder: str) -> int:
    try:
        return int((host.read(folder + "/device") or "")[:6], 16)
    except ValueError:
        return 0


def _driver(host: Host, folder: str) -> Optional[str]:
    for line in (host.read(folder + "/uevent") or "").split():
        if line.startswith("DRIVER="):
            return line[len("DRIVER=") :]
    return host.link_name(folder + "/driver")


def sysfs_address(bus_id: str) -> str:
    """0000:3b:00.0 for NVIDIA's 00000000:3B:00.0."""
    domain, colon, rest = bus_id.strip().lower().partition(":")
    return domain.lstrip("0").rjust(4, "0") + colon + rest if colon else ""
