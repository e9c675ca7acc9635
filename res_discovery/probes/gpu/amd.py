"""Finds AMD cards in the kernel's KFD topology and DRM files. ROCm need not be installed."""

from ...host.live import Host
from ...model.gpus import Gpu, Survey, Unit
from ...model.values import GIB, MIB
from ...system.errors import DriverError
from ...system.hints import Dict, List, Optional, Tuple
from ...system.text import whole_number
from .. import Settings
from . import pci
from .models import model_names

_VENDOR_ID = "0x1002"
_NODES = "/sys/class/kfd/kfd/topology/nodes"
_FRAME_BUFFER_HEAPS = (1, 2)
_XGMI = 11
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

Properties = Dict[str, int]


def survey(host: Host, settings: Settings, devices: List[pci.Device]) -> Survey:
    if host.exists(_NODES):
        gpus = _from_kfd(host, devices)
    elif any(device.driver for device in devices):
        raise DriverError("no_kfd", "amdgpu runs without KFD, so no program can use the AMD GPUs")
    else:
        # Only a partial copy of sysfs has a card that is not on the bus, and it may lack KFD too.
        gpus = [gpu for gpu in _drm_cards(host) if not host.exists(f"{pci.DEVICES}/{gpu.address}")]
    driver = host.read("/sys/module/amdgpu/version")  # Only AMD's own builds have one.
    dead = [gpu.address for gpu in gpus if _is_dead(host, gpu.address)]
    working = [gpu._replace(driver=driver) for gpu in gpus if gpu.address not in dead]
    return Survey(working, dead=dead, remark=_remark_on_display_cards(host, devices))


def _remark_on_display_cards(host: Host, devices: List[pci.Device]) -> str:
    """A Radeon that KFD has skipped may only drive a screen, so it is no fault."""
    accounted_for = {device.address for device in devices}
    for number in host.list(_NODES):
        accounted_for.add(_address(_properties(host, f"{_NODES}/{number}")))
    skipped = []
    for gpu in _drm_cards(host):
        if gpu.address not in accounted_for and host.exists(f"{pci.DEVICES}/{gpu.address}"):
            skipped.append(gpu.address)
    return f"left out, as KFD does not list the card: {', '.join(skipped)}" if skipped else ""


def _is_dead(host: Host, address: str) -> bool:
    """Asks the PCI bus whether the card has gone, since KFD keeps the node of one that has."""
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


def _health(host: Host, device: str) -> Dict[str, int]:
    """Reads memory errors. Link width is left out, as sysfs does not give the slot's width."""
    facts: Dict[str, int] = {}
    for name in host.list(device + "/ras"):
        lines = (host.read(f"{device}/ras/{name}") or "") if name.endswith("_err_count") else ""
        counts = [whole_number(line[3:].strip()) for line in lines.split("\n") if line[:3] == "ue:"]
        if counts:  # Only `umc` is the card's memory. The other blocks are its links and engines.
            fact = "ras_uncorrectable" if name == "umc_err_count" else "volatile_uncorrectable"
            facts[fact] = facts.get(fact, 0) + (counts[0] or 0)
    pages = host.read(device + "/ras/gpu_vram_bad_pages")
    if pages is not None:  # Each is Reserved, Pending, or has Failed to be reserved.
        flags = [line.rpartition(":")[2].strip() for line in pages.split("\n")]
        # Older kernels, such as 6.1, also print F for a page that they have reserved.
        facts["retirement_pending"] = flags.count("P") + flags.count("F")
    return facts


def gfx_name(version: int) -> Optional[str]:
    """Returns the compiler target for KFD's version number, such as gfx90a for 90010."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _properties(host: Host, folder: str) -> Properties:
    lines = (line.partition(" ") for line in (host.read(folder + "/properties") or "").split("\n"))
    return {key: whole_number(value.strip()) or 0 for key, _, value in lines}


def _gpu_nodes(host: Host) -> Dict[str, Properties]:
    """Returns the properties of each KFD node that is a discrete GPU, by its folder."""
    nodes = {}
    for number in sorted(host.list(_NODES), key=lambda name: (len(name), name)):
        node = _properties(host, f"{_NODES}/{number}")
        target = gfx_name(node.get("gfx_target_version", 0))
        integrated = target in _INTEGRATED_TARGETS or (node.get("cpu_cores_count") and not target)
        if node.get("simd_count") and not integrated:
            nodes[f"{_NODES}/{number}"] = node
    return nodes


def _address(node: Properties) -> str:
    bus, rest = divmod(node.get("location_id", 0), 256)
    return f"{node.get('domain', 0):04x}:{bus:02x}:{rest >> 3:02x}.{rest & 7}"


def _from_kfd(host: Host, devices: List[pci.Device]) -> List[Gpu]:
    on_bus = [device.address for device in devices]
    cards: Dict[str, Dict[str, Properties]] = {}
    for folder, node in _gpu_nodes(host).items():
        address = _address(node)
        if address not in on_bus:  # A partition's number stands in its card's function bits.
            address = address[:-1] + "0"
        cards.setdefault(address, {})[folder] = node
    return [_card(host, address, nodes) for address, nodes in cards.items()]


def _card(host: Host, address: str, nodes: Dict[str, Properties]) -> Gpu:
    first = next(iter(nodes.values()))
    device = f"/sys/class/drm/renderD{first.get('drm_render_minor')}/device"
    if not host.exists(device):
        device = f"{pci.DEVICES}/{address}"
    vram = host.read_number(device + "/mem_info_vram_total") or 0
    sizes = [_memory(host, folder, node) or vram // len(nodes) for folder, node in nodes.items()]
    units = [_unit(host, *each) for each in nodes.items()] if host.identifies else []
    return Gpu(
        vendor="amd",
        address=address,
        name=_name(host, device, first.get("device_id", 0)),
        capability=gfx_name(first.get("gfx_target_version", 0)),
        memory_mib=sum(sizes) // MIB or None,
        slices_mib=[size // MIB for size in sizes] if len(nodes) > 1 else None,
        health=_health(host, device),
        can_be_given=all(node.get("drm_render_minor") for node in nodes.values()),
        units=[unit._replace(is_slice=len(units) > 1) for unit in units],
    )


def _unit(host: Host, folder: str, node: Properties) -> Unit:
    """Describes a card or partition. Partitions that share their card's id get no UUID."""
    others = {name: _properties(host, f"{_NODES}/{name}") for name in host.list(_NODES)}
    gpus = sorted(int(name) for name, each in others.items() if each.get("simd_count"))
    ids = [_unique_id(host, f"{_NODES}/{number}") for number in gpus]
    own = _unique_id(host, folder)
    links = (_properties(host, f"{folder}/io_links/{n}") for n in host.list(folder + "/io_links"))
    linked = [str(link.get("node_to")) for link in links if link.get("type") == _XGMI]
    return Unit(
        uuid=f"GPU-{own:016x}" if own and ids.count(own) == 1 else "",
        files=_files(host, node),
        peers=[_address(others.get(name, {})) for name in linked],
        rank=gpus.index(int(folder.rpartition("/")[2])),
    )


def _unique_id(host: Host, folder: str) -> int:
    """Reads the node's id, which has 64 bits and so is too long for `_properties`."""
    lines = (line.split() for line in (host.read(folder + "/properties") or "").split("\n"))
    return next((int(words[1]) for words in lines if words[:1] == ["unique_id"]), 0)


def _files(host: Host, node: Properties) -> List[Tuple[str, str, int]]:
    minor = node.get("drm_render_minor", 0)
    siblings = host.list(f"/sys/class/drm/renderD{minor}/device/drm")
    cards = [whole_number(name[4:]) for name in siblings if name.startswith("card")]
    files = [(f"/dev/dri/card{number}", "drm", number) for number in cards if number is not None]
    return [(f"/dev/dri/renderD{minor}", "drm", minor), *files]


def device_files(host: Host) -> List[Tuple[str, str, int]]:
    """Lists the device files of every card, but not those of an integrated adapter."""
    return [file for node in _gpu_nodes(host).values() for file in _files(host, node)]


def _memory(host: Host, folder: str, node: Properties) -> int:
    banks = (_properties(host, f"{folder}/mem_banks/{n}") for n in host.list(folder + "/mem_banks"))
    sizes = [b.get("size_in_bytes", 0) for b in banks if b.get("heap_type") in _FRAME_BUFFER_HEAPS]
    return sum(sizes) or node.get("local_mem_size", 0)


def _name(host: Host, device: str, device_id: int) -> str:
    """Names a card by its PCI ids. The text on its board can be vague, or another card's."""
    listed = pci.listed_name(host, device, pci.BY_PCI_ID[_VENDOR_ID], device_id)
    listed = listed or _WORKSTATION_CARDS.get(device_id)
    product = host.read(device + "/product_name") or ""
    if listed:
        # The board can add a form, such as OAM, or say which of two cards with one id it is.
        board_names = set(model_names(product)[1:] or model_names(product))
        agrees = board_names and board_names <= set(model_names(listed))
        return product if agrees else listed
    if any(character.isdigit() for character in product):
        return product
    return f"{pci.UNLISTED}{device_id:04x}"


def _drm_cards(host: Host) -> List[Gpu]:
    """Lists the discrete cards that the graphics driver shows, whether or not KFD has them."""
    gpus = []
    for card in host.list("/sys/class/drm"):
        device = f"/sys/class/drm/{card}/device"
        if not card.startswith("card") or host.read(device + "/vendor") != _VENDOR_ID:
            continue
        vram = host.read_number(device + "/mem_info_vram_total") or 0
        if vram > _INTEGRATED_MEMORY:
            name = _name(host, device, pci.device_id(host, device))
            address, health = host.link_name(device) or card, _health(host, device)
            gpus.append(Gpu("amd", address, name, memory_mib=vram // MIB, health=health))
    return gpus
