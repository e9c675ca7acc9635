"""Finds AMD cards in the kernel's KFD topology and DRM files. ROCm need not be installed."""

from ...model.gpus import Gpu, Survey
from ...model.values import GIB, MIB
from ...system.errors import DriverError
from ...system.hints import Dict, List, Optional
from ...system.text import whole_number
from .. import Host, Settings
from . import pci
from .naming import model_names

NODES = "/sys/class/kfd/kfd/topology/nodes"
_VENDOR_ID = "0x1002"
_FRAME_BUFFER_HEAPS = (1, 2)
_INTEGRATED_TARGETS = {
    *("gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035"),
    *("gfx1036", "gfx1037", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
}
# These have no name on their boards. They may only drive a screen, so none is expected to work.
_WORKSTATION_CARDS = {
    0x73A3: "Pro W6800",
    0x7448: "Pro W7900",
    0x744A: "Pro W7900",
    0x744B: "Pro W7900D",
    0x7449: "Pro W7800",
    0x745E: "Pro W7800",
    0x7470: "Pro W7700",
    0x7551: "AI Pro R9700",
}
# Without KFD, only its memory tells a card from an integrated adapter.
_INTEGRATED_MEMORY = 2 * GIB

# The link's width, as it reads from a device that does not answer.
_ALL_BITS_SET = 63
ASLEEP = ("suspending", "suspended", "resuming")

# What KFD says of a node, which is a CPU, a card or a partition, or of a node's memory or link.
Properties = Dict[str, int]
# The properties of some nodes, by their folders.
Nodes = Dict[str, Properties]


def survey(host: Host, settings: Settings, devices: List[pci.Device]) -> Survey:
    nodes = all_nodes(host)
    drm_cards = _drm_cards(host)
    on_bus = [gpu.address for gpu in drm_cards if host.exists(f"{pci.DEVICES}/{gpu.address}")]
    if host.exists(NODES):
        gpus = [_card(host, address, own) for address, own in by_card(nodes, devices).items()]
    elif any(device.driver for device in devices):
        raise DriverError("no_kfd", "amdgpu runs without KFD, so no program can use the AMD GPUs")
    else:
        # Only a partial copy of sysfs has a card that is not on the bus, and it may lack KFD too.
        gpus = [gpu for gpu in drm_cards if gpu.address not in on_bus]
    driver = host.read("/sys/module/amdgpu/version")  # Only AMD's own builds have one.
    dead = [gpu.address for gpu in gpus if _is_dead(host, gpu.address)]
    working = [gpu._replace(driver=driver) for gpu in gpus if gpu.address not in dead]

    # A Radeon that KFD has skipped may only drive a screen, so it is no fault.
    accounted_for = [device.address for device in devices] + list(map(address_of, nodes.values()))
    skipped = ", ".join(address for address in on_bus if address not in accounted_for)
    remark = f"left out, as KFD does not list the card: {skipped}" if skipped else ""
    return Survey(working, dead=dead, remark=remark)


def properties(host: Host, folder: str) -> Properties:
    fields = host.read_fields(folder + "/properties", " ")
    return {key: whole_number(text) or 0 for key, text in fields.items()}


def all_nodes(host: Host) -> Nodes:
    """Read KFD's nodes, in the order of their numbers."""
    folders = sorted(host.paths_in(NODES), key=lambda folder: (len(folder), folder))
    return {folder: properties(host, folder) for folder in folders}


def by_card(nodes: Nodes, devices: List[pci.Device]) -> Dict[str, Nodes]:
    """Group the nodes of discrete GPUs by their card's address. Each partition is a node."""
    on_bus = [device.address for device in devices]
    cards: Dict[str, Nodes] = {}
    for folder, node in nodes.items():
        if is_discrete_gpu(node):
            address = address_of(node)
            if address not in on_bus:  # A partition's number stands in its card's function bits.
                address = address[:-1] + "0"
            cards.setdefault(address, {})[folder] = node
    return cards


def is_discrete_gpu(node: Properties) -> bool:
    target = _target(node)
    is_integrated = target in _INTEGRATED_TARGETS or (node.get("cpu_cores_count") and not target)
    return bool(node.get("simd_count")) and not is_integrated


def address_of(node: Properties) -> str:
    bus, rest = divmod(node.get("location_id", 0), 256)
    return f"{node.get('domain', 0):04x}:{bus:02x}:{rest >> 3:02x}.{rest & 7}"


def _target(node: Properties) -> Optional[str]:
    """Return the node's compiler target, such as gfx90a for the version 90010."""
    version = node.get("gfx_target_version")
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _card(host: Host, address: str, nodes: Nodes) -> Gpu:
    first = next(iter(nodes.values()))
    device = f"/sys/class/drm/renderD{first.get('drm_render_minor')}/device"
    if not host.exists(device):
        device = f"{pci.DEVICES}/{address}"
    vram = host.read_number(device + "/mem_info_vram_total") or 0
    sizes = [_memory(host, folder, node) or vram // len(nodes) for folder, node in nodes.items()]
    return Gpu(
        vendor="amd",
        address=address,
        name=_name(host, device, first.get("device_id", 0)),
        capability=_target(first),
        memory_mib=sum(sizes) // MIB or None,
        slices_mib=[size // MIB for size in sizes] if len(nodes) > 1 else None,
        health=_health(host, device),
        can_be_given=all(node.get("drm_render_minor") for node in nodes.values()),
    )


def _memory(host: Host, folder: str, node: Properties) -> int:
    total = 0
    for bank_folder in host.paths_in(folder + "/mem_banks"):
        bank = properties(host, bank_folder)
        if bank.get("heap_type") in _FRAME_BUFFER_HEAPS:
            total += bank.get("size_in_bytes", 0)
    return total or node.get("local_mem_size", 0)


def _name(host: Host, device: str, device_id: int) -> str:
    """Name a card by its PCI ids. The text on its board can be vague, or another card's."""
    listed = pci.listed_name(host, device, pci.BY_PCI_ID[_VENDOR_ID], device_id)
    listed = listed or _WORKSTATION_CARDS.get(device_id)
    product = host.read(device + "/product_name") or ""
    if listed:
        # The board can add a form, such as OAM, or say which of two cards with one id it is.
        names = model_names(product)
        short_names = names[1:] or names
        agrees = short_names and set(short_names) <= set(model_names(listed))
        return product if agrees else listed
    if any(character.isdigit() for character in product):
        return product
    return f"{pci.UNLISTED}{device_id:04x}"


def _drm_cards(host: Host) -> List[Gpu]:
    """List the discrete cards that the graphics driver shows, whether or not KFD has them."""
    gpus = []
    for card in host.list("/sys/class/drm"):
        device = f"/sys/class/drm/{card}/device"
        if not card.startswith("card") or host.read(device + "/vendor") != _VENDOR_ID:
            continue
        vram = host.read_number(device + "/mem_info_vram_total") or 0
        if vram > _INTEGRATED_MEMORY:
            name = _name(host, device, pci.device_id(host, device))
            address = host.link_name(device) or card
            health = _health(host, device)
            gpus.append(Gpu("amd", address, name, memory_mib=vram // MIB, health=health))
    return gpus


def _health(host: Host, device: str) -> Dict[str, int]:
    """Read memory errors. Link width is left out, as sysfs does not give the slot's width."""
    facts: Dict[str, int] = {}
    for name in host.list(device + "/ras"):
        if not name.endswith("_err_count"):
            continue
        uncorrectable = host.read_fields(f"{device}/ras/{name}", ":").get("ue")
        if uncorrectable is not None:
            # Only `umc` is the card's memory. The other blocks are its links and engines.
            fact = "ras_uncorrectable" if name == "umc_err_count" else "volatile_uncorrectable"
            facts[fact] = facts.get(fact, 0) + (whole_number(uncorrectable) or 0)
    pages = host.read(device + "/ras/gpu_vram_bad_pages")
    if pages is not None:  # Each is Reserved, Pending, or has Failed to be reserved.
        flags = [line.rpartition(":")[2].strip() for line in pages.split("\n")]
        # Older kernels, such as 6.1, also print F for a page that they have reserved.
        facts["retirement_pending"] = flags.count("P") + flags.count("F")
    return facts


def _is_dead(host: Host, address: str) -> bool:
    """Ask the PCI bus whether the card has gone, since KFD keeps the node of one that has."""
    folder = f"{pci.DEVICES}/{address}"
    if host.exists(folder):
        # A sleeping card reads the same. It may wake between two reads, so the width is read again.
        width = folder + "/current_link_width"
        return (
            host.read_number(width) == _ALL_BITS_SET
            and host.read(folder + "/power/runtime_status") not in ASLEEP
            and host.read_number(width) == _ALL_BITS_SET
        )
    # A partial capture may lack the bus, or all of it but a card or two.
    return host.exists(f"{pci.DEVICES}/0000:00:00.0") and ":" in address
