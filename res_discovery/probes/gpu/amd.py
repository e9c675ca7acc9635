"""AMD cards, from the kernel's KFD topology and DRM files. ROCm need not be installed."""

from ...base.hints import Dict, List, Optional
from ...base.text import whole_number
from ...host.live import Host
from ...model.key import Options
from ...model.values import GIB, MIB
from . import pci
from .records import Gpu, Survey

_NODES = "/sys/class/kfd/kfd/topology/nodes"
_FRAME_BUFFER_HEAPS = (1, 2)
_INTEGRATED_TARGETS = {
    *("gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035"),
    *("gfx1036", "gfx1037", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
}
# Without KFD, only its memory tells a card from an integrated adapter.
_INTEGRATED_MEMORY = 2 * GIB

Properties = Dict[str, int]


def survey(host: Host, settings: Options, devices: List[pci.Device]) -> Survey:
    gpus = (
        _from_kfd(host, [each.address for each in devices])
        if host.exists(_NODES)
        else _from_drm(host)
    )
    driver = host.read("/sys/module/amdgpu/version")  # Only AMD's own builds have one.
    return Survey([gpu._replace(driver=driver) for gpu in gpus])


def gfx_name(version: int) -> Optional[str]:
    """gfx90a for 90010."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _properties(host: Host, folder: str) -> Properties:
    lines = (line.partition(" ") for line in (host.read(folder + "/properties") or "").split("\n"))
    return {key: whole_number(value.strip()) or 0 for key, _, value in lines}


def _from_kfd(host: Host, on_bus: List[str]) -> List[Gpu]:
    cards: Dict[str, Dict[str, Properties]] = {}
    for number in sorted(host.list(_NODES), key=lambda name: (len(name), name)):
        node = _properties(host, f"{_NODES}/{number}")
        target = gfx_name(node.get("gfx_target_version", 0))
        integrated = target in _INTEGRATED_TARGETS or (node.get("cpu_cores_count") and not target)
        if node.get("simd_count") and not integrated:
            bus, rest = divmod(node.get("location_id", 0), 256)
            address = f"{node.get('domain', 0):04x}:{bus:02x}:{rest >> 3:02x}.{rest & 7}"
            if address not in on_bus:  # A partition's number stands in its card's function bits.
                address = address[:-1] + "0"
            cards.setdefault(address, {})[f"{_NODES}/{number}"] = node
    return [_card(host, address, nodes) for address, nodes in cards.items()]


def _card(host: Host, address: str, nodes: Dict[str, Properties]) -> Gpu:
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
        capability=gfx_name(first.get("gfx_target_version", 0)),
        memory_mib=sum(sizes) // MIB or None,
        slices_mib=[size // MIB for size in sizes] if len(nodes) > 1 else None,
    )


def _memory(host: Host, folder: str, node: Properties) -> int:
    banks = (_properties(host, f"{folder}/mem_banks/{n}") for n in host.list(folder + "/mem_banks"))
    sizes = [b.get("size_in_bytes", 0) for b in banks if b.get("heap_type") in _FRAME_BUFFER_HEAPS]
    return sum(sizes) or node.get("local_mem_size", 0)


def _name(host: Host, device: str, device_id: int) -> Optional[str]:
    product, listed = host.read(device + "/product_name"), pci.MODELS["amd"].get(device_id)
    # MI250X boards give only their series, MI200.
    vague = not product or "MI200" in product or not any(map(str.isdigit, product))
    return (listed or product or f"device {device_id:04x}") if vague else product


def _from_drm(host: Host) -> List[Gpu]:
    gpus = []
    for card in host.list("/sys/class/drm"):
        device = f"/sys/class/drm/{card}/device"
        if not card.startswith("card") or host.read(device + "/vendor") != "0x1002":
            continue
        vram = host.read_number(device + "/mem_info_vram_total") or 0
        if vram > _INTEGRATED_MEMORY:
            name = _name(host, device, pci.device_id(host, device))
            gpus.append(Gpu("amd", host.link_name(device) or card, name, memory_mib=vram // MIB))
    return gpus
