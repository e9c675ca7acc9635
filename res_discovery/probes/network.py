"""Finds in sysfs the Ethernet, RDMA and Slingshot links that are up, and their speeds."""

from ..model.values import ARRAY, LONG, Value
from ..system.hints import Dict, List, NamedTuple, Optional
from ..system.text import whole_number
from . import Finding, Host, Probe, Resource, Settings

ETHERNET_GBITS = (1, 10, 25, 40, 50, 100, 200, 400, 800)
INFINIBAND_GBITS = (10, 20, 40, 56, 100, 200, 400, 800)
FABRICS = ("infiniband", "omnipath", "roce", "efa", "slingshot")
ADAPTERS = "/sys/class/infiniband"
_ARPHRD_ETHER = 1
_UNKNOWN_SPEEDS = (2**16 - 1, 2**32 - 1)  # -1, as old drivers print it
# In a port's `cap_mask`: it cannot send the packets that manage a subnet.
_SM_DISABLED = 0x400


class Port(NamedTuple):
    """An RDMA port that is active."""

    adapter: str
    number: str
    fabric: str
    speed: int  # in Mb/s
    is_physical: bool  # False for a virtual function of one of the host's own adapters.


def discover(host: Host, settings: Settings) -> Finding:
    interfaces = host.paths_in("/sys/class/net")
    ethernet_speed = max((_ethernet_speed(host, interface) for interface in interfaces), default=0)
    ports = rdma_ports(host)
    infiniband_ports = [port for port in ports if port.fabric in ("infiniband", "omnipath")]
    infiniband_speed = max((port.speed for port in infiniband_ports), default=0)

    fabrics = {port.fabric for port in ports}
    if slingshot_adapters(host):
        fabrics.add("slingshot")
    words = [fabric for fabric in FABRICS if fabric in fabrics]
    words += [f"ib_{gbits}g" for gbits in INFINIBAND_GBITS if gbits * 1000 <= infiniband_speed]
    words += [f"eth_{gbits}g" for gbits in ETHERNET_GBITS if gbits * 1000 <= ethernet_speed]

    values: Dict[str, Value] = {
        "ethernet_speed": ethernet_speed or None,
        "infiniband_speed": infiniband_speed or None,
        "interconnect": words,
        "infiniband_ports": sum(port.is_physical for port in infiniband_ports) or None,
    }
    slow_ports = _slow_ports(host, ports)
    faults = [("link_speed", f"{port.adapter}_port_{port.number}") for port in slow_ports]
    return Finding(values, faults=faults)


def _ethernet_speed(host: Host, interface: str) -> int:
    """Return the speed in Mb/s, or 0 unless this is a physical Ethernet link that is up."""
    if not host.exists(interface + "/device"):  # a bond, bridge, VLAN or veth
        return 0
    if host.read_number(interface + "/type") != _ARPHRD_ETHER:  # such as IPoIB
        return 0
    state = host.read(interface + "/operstate")
    is_up = state == "up"
    if state in ("unknown", None):
        is_up = host.read(interface + "/carrier") == "1"
    if not is_up:
        return 0
    speed = host.read_number(interface + "/speed") or 0
    return 0 if speed in _UNKNOWN_SPEEDS else speed


def _slow_ports(host: Host, ports: List[Port]) -> List[Port]:
    """List each port that is slower than one on the same fabric, of the same model of adapter."""
    kinds = {}
    for port in ports:
        if port.speed and port.is_physical and port.fabric != "efa":
            # One chip is on several boards, and a host may have a slower board for its storage.
            chip = host.read(f"{ADAPTERS}/{port.adapter}/hca_type")
            board = host.read(f"{ADAPTERS}/{port.adapter}/board_id")
            kinds[port] = (port.fabric, chip, board)
    slow_ports = []
    for port, kind in kinds.items():
        if any(kinds[other] == kind and other.speed > port.speed for other in kinds):
            slow_ports.append(port)
    return slow_ports


def rdma_ports(host: Host) -> List[Port]:
    """List the active ports that reach a fabric."""
    adapters = host.list(ADAPTERS)
    if not adapters:
        return []
    planes = host.deduce("planes", lambda: [planes_of(host, adapter) for adapter in adapters])
    ports = []
    for adapter in adapters:
        if adapter not in planes:
            ports += _active_ports(host, adapter)
    return ports


def _active_ports(host: Host, adapter: str) -> List[Port]:
    folder = f"{ADAPTERS}/{adapter}"
    ports = []
    for number in host.list(folder + "/ports"):
        state = host.read(f"{folder}/ports/{number}/state") or ""  # such as `4: ACTIVE`
        if "ACTIVE" not in state.split():
            continue
        fabric = _fabric(host, adapter, number)
        if fabric:
            speed = _megabits(host.read(f"{folder}/ports/{number}/rate") or "")
            is_physical = not host.exists(folder + "/device/physfn")
            ports.append(Port(adapter, number, fabric, speed, is_physical))
    return ports


def _megabits(rate: str) -> int:
    """Read a port's rate in Mb/s, such as 2500 for `2.5 Gb/sec (1X SDR)`."""
    gigabits, _, fraction = rate.partition(" Gb/sec")[0].partition(".")
    return whole_number(gigabits + fraction.ljust(3, "0")[:3]) or 0


def planes_of(host: Host, adapter: str) -> Optional[str]:
    """Find the device that has a port for each plane of an XDR adapter's one cable.

    It has the adapter's port GUID, and sends the management packets that the adapter cannot.
    """
    if _can_manage(host, adapter):
        return None
    guid = _port_guid(host, adapter)
    for other in host.list(ADAPTERS):
        if guid and _port_guid(host, other) == guid and _can_manage(host, other):
            return other
    return None


def _can_manage(host: Host, adapter: str) -> bool:
    try:
        return not int(host.read(f"{ADAPTERS}/{adapter}/ports/1/cap_mask") or "", 16) & _SM_DISABLED
    except ValueError:
        return True


def _port_guid(host: Host, adapter: str) -> List[str]:
    """Return the groups of digits in the second half of the first port's GID."""
    return (host.read(f"{ADAPTERS}/{adapter}/ports/1/gids/0") or "").split(":")[4:]


def _fabric(host: Host, adapter: str, number: str) -> Optional[str]:
    folder = f"{ADAPTERS}/{adapter}"
    node_type = host.read(folder + "/node_type") or ""
    if "NIC" in node_type or adapter.startswith(("i40iw", "siw", "rxe", "usnic")):
        return None  # iWARP, Cisco's usNIC, and RDMA emulated in software
    if adapter.startswith("smi"):
        return None  # This is the usual name of an adapter's planes, for a tree that has no GUIDs.
    if adapter.startswith("efa") or "unspecified" in node_type:
        return "efa"
    if adapter.startswith(("hfi1", "opa")):
        return "omnipath"
    layer = host.read(f"{folder}/ports/{number}/link_layer")
    if layer == "InfiniBand" and not _manages_nvswitches(host, adapter):
        return "infiniband"
    if layer == "Ethernet" and _has_a_gid(host, adapter, number):
        return "roce"
    return None


def _has_a_gid(host: Host, adapter: str, number: str) -> bool:
    """Say whether RoCE is on. A cloud's adapter shows a port even where it is switched off."""

    def read() -> bool:
        gid = host.read(f"{ADAPTERS}/{adapter}/ports/{number}/gids/0")
        return gid is None or bool(gid.strip("0:"))

    return host.deduce(f"gid.{adapter}.{number}", read)


def _manages_nvswitches(host: Host, adapter: str) -> bool:
    """Say whether the adapter is an HGX board's own, which reaches no other host."""
    device = f"{ADAPTERS}/{adapter}/device"

    def read() -> bool:
        return b"SW_MNG" in (host.read_bytes(device + "/vpd") or b"")

    def once_a_boot() -> bool:  # Reading VPD is slow.
        return host.remember(f"vpd {adapter}", (host.boot_id(), host.link_name(device)), read)

    return host.deduce(f"nvswitch_bridge.{adapter}", once_a_boot)


def slingshot_adapters(host: Host) -> List[str]:
    """List the folders of the adapters that are up and have an address from the fabric."""
    adapters = host.paths_in("/sys/class/cxi")
    # A capture keeps an adapter that has no interface only because `exists` was asked.
    return [adapter for adapter in adapters if host.exists(adapter) and _is_ready(host, adapter)]


def _is_ready(host: Host, adapter: str) -> bool:
    for interface in host.paths_in(adapter + "/device/net"):
        if host.read(interface + "/operstate") == "down":
            return False
        if host.read(interface + "/addr_assign_type") == "0":  # It has its factory address.
            return False
    return True


PROBE = Probe(
    "network",
    discover,
    [
        Resource("ethernet_speed", LONG, meaning="fastest Ethernet link, in Mb/s"),
        Resource("infiniband_speed", LONG, meaning="fastest InfiniBand link, in Mb/s"),
        Resource("infiniband_ports", LONG, meaning="active ports that reach a fabric", is_new=True),
        Resource("interconnect", ARRAY, meaning="fabrics, and each standard rate reached"),
    ],
)
