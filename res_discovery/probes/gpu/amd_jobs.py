"""What only the GPU job hooks need of AMD cards: UUIDs, device files, links, and their use."""

from ...model.gpus import DeviceFile, Gpu, Reading, Survey, Unit
from ...system.hints import Dict, List, Optional
from ...system.text import whole_number
from .. import Host, Settings
from . import amd, faults, pci

_XGMI = 11  # a type of link
# The MI250X and MI250. Each of a module's two dies is a GPU, and the first has the meter of both.
_TWO_DIES = (0x7408, 0x740C)


def survey(host: Host, settings: Settings, devices: List[pci.Device]) -> Survey:
    """Return the cards, each with its units."""
    plain = amd.survey(host, settings, devices)
    nodes = amd.all_nodes(host)
    nodes_by_card = amd.by_card(nodes, devices)
    gpus = []
    for gpu in plain.gpus:
        folders = nodes_by_card.get(gpu.address, {})
        units = [_unit(host, nodes, folder, is_slice=len(folders) > 1) for folder in folders]
        gpus.append(gpu._replace(units=units))
    return plain._replace(gpus=gpus)


def _unit(host: Host, nodes: amd.Nodes, folder: str, is_slice: bool) -> Unit:
    """Describe a card or partition. Partitions that share their card's id get no UUID."""
    gpu_folders = [other for other, node in nodes.items() if node.get("simd_count")]
    ids = [_unique_id(host, other) for other in gpu_folders]
    rank = gpu_folders.index(folder)
    own_id = ids[rank]
    uuid = f"GPU-{own_id:016x}" if own_id and ids.count(own_id) == 1 else ""
    peers = []
    for link_folder in host.paths_in(folder + "/io_links"):
        link = amd.properties(host, link_folder)
        if link.get("type") == _XGMI:
            peer = nodes.get(f"{amd.NODES}/{link.get('node_to')}", {})
            peers.append(amd.address_of(peer))
    return Unit(uuid, _files(host, nodes[folder]), peers, rank=rank, is_slice=is_slice)


def _unique_id(host: Host, folder: str) -> int:
    """Read the node's id, which has 64 bits and so is too long for `amd.properties`."""
    return int(host.read_fields(folder + "/properties", " ").get("unique_id") or 0)


def _files(host: Host, node: amd.Properties) -> List[DeviceFile]:
    minor = node.get("drm_render_minor", 0)
    files = [(f"/dev/dri/renderD{minor}", "drm", minor)]
    for name in host.list(f"/sys/class/drm/renderD{minor}/device/drm"):
        number = whole_number(name[len("card") :])
        if name.startswith("card") and number is not None:
            files.append((f"/dev/dri/card{number}", "drm", number))
    return files


def device_files(host: Host) -> List[DeviceFile]:
    """List the device files of every card, but not those of an integrated adapter."""
    files = []
    for node in amd.all_nodes(host).values():
        if amd.is_discrete_gpu(node):
            files += _files(host, node)
    return files


def readings(host: Host, settings: Settings) -> Dict[str, Reading]:
    """Read every unit, and return the readings by the units' names."""
    cards = survey(host, settings, pci.scan(host)).gpus
    twins = _twin_dies(host, cards)
    by_name = {}
    for card in cards:
        elements = [fault.element() for fault in faults.of_card(card, settings.health.ignore)]
        for unit in card.units:
            # The kernel's files describe a whole card, even where they stand under a partition.
            reading = Reading() if unit.is_slice else _read_card(host, card.address)
            twin = twins.get(unit.name())
            by_name[unit.name()] = reading._replace(faults=elements, shares_meter=twin)
    return by_name


def _twin_dies(host: Host, cards: List[Gpu]) -> Dict[str, str]:
    """Return for each die of an MI250 the other one. A module's dies are neighbours on the bus."""
    dies = []
    for card in sorted(cards, key=lambda card: card.address):
        if card.units and pci.device_id(host, f"{pci.DEVICES}/{card.address}") in _TWO_DIES:
            dies.append(card.units[0].name())
    if len(dies) % 2:  # One is lost, so the pairs cannot be told.
        return dict.fromkeys(dies, "")
    twins = {}
    for first, second in zip(dies[::2], dies[1::2]):
        twins[first] = second
        twins[second] = first
    return twins


def _read_card(host: Host, address: str) -> Reading:
    folder = f"{pci.DEVICES}/{address}"
    if host.read(folder + "/power/runtime_status") in amd.ASLEEP:  # A read would fail, or wake it.
        return Reading(busy_percent=0)
    used = host.read_number(folder + "/mem_info_vram_used")
    total = host.read_number(folder + "/mem_info_vram_total")
    return Reading(
        busy_percent=host.read_number(folder + "/gpu_busy_percent"),
        memory_percent=used * (100 / total) if total and used is not None else None,
        joules=_sensor(host, folder, "energy1_input"),
        watts=_sensor(host, folder, "power1_average", "power1_input"),
    )


def _sensor(host: Host, device: str, *names: str) -> Optional[float]:
    """Read the first of these sensors that the card has. The kernel counts in millionths."""
    for monitor in host.paths_in(device + "/hwmon"):
        for name in names:
            millionths = host.read_number(f"{monitor}/{name}")
            if millionths is not None:
                return millionths * 1e-6
    return None
