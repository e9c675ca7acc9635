"""Finds in sysfs the Ethernet and RDMA links that are up, and their speeds."""

from ..model.values import ARRAY, LONG
from ..system.hints import List, NamedTuple, Optional
from ..system.text import whole_number
from . import Finding, Host, Probe, Resource, Settings

# Finds the host's active RDMA ports and Slingshot adapters in sysfs.

ADAPTERS = "/sys/class/infiniband"
_SLINGSHOT = "/sys/class/cxi"
# In a port's `cap_mask`: it cannot send the packets that manage a subnet.
_SM_DISABLED = 0x400


class Port(NamedTuple):
    fabric: str
    speed: int
    # This is false for a virtual function of one of the host's own adapters.
    is_physical: bool = True
    adapter: str = ""
    number: str = ""


def rdma_ports(host: Host) -> List[Port]:
    ports, adapters = [], host.list(ADAPTERS)
    planes = (
        host.deduce("planes", lambda: [planes_of(host, k) for k in adapters]) if adapters else []
    )
    for adapter in (each for each in adapters if each not in planes):
        folder = f"{ADAPTERS}/{adapter}"
        for number in host.list(folder + "/ports"):
            port = f"{folder}/ports/{number}"
            if (host.read(port + "/state") or "").split()[-1:] != ["ACTIVE"]:
                continue
            fabric = _fabric(host, adapter, number)
            if fabric:
                speed = _megabits(host.read(port + "/rate") or "")
                is_physical = not host.exists(folder + "/device/physfn")
                ports.append(Port(fabric, speed, is_physical, adapter, number))
    return ports


def planes_of(host: Host, adapter: str) -> Optional[str]:
    """Finds the device that has a port for each plane of an XDR adapter's one cable.

    It has the adapter's port GUID, and sends the management packets that the adapter cannot.
    """

    def can_manage(name: str) -> bool:
        try:
            return (
                not int(host.read(f"{ADAPTERS}/{name}/ports/1/cap_mask") or "", 16) & _SM_DISABLED
            )
        except ValueError:
            return True

    def guid(name: str) -> List[str]:
        return (host.read(f"{ADAPTERS}/{name}/ports/1/gids/0") or "").split(":")[4:]

    own = [] if can_manage(adapter) else guid(adapter)
    return next((k for k in host.list(ADAPTERS) if own and guid(k) == own and can_manage(k)), None)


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
    if layer == "InfiniBand":
        return None if _manages_nvswitches(host, adapter) else "infiniband"
    return "roce" if layer == "Ethernet" and _has_a_gid(host, adapter, number) else None


def _has_a_gid(host: Host, adapter: str, number: str) -> bool:
    """Says whether RoCE is on. A cloud's adapter shows a port even where it is switched off."""

    def read() -> bool:
        gid = host.read(f"{ADAPTERS}/{adapter}/ports/{number}/gids/0")
        return gid is None or bool(gid.strip("0:"))

    return bool(host.deduce(f"gid.{adapter}.{number}", read))


def _manages_nvswitches(host: Host, adapter: str) -> bool:
    """Says whether the adapter is an HGX board's own, which reaches no other host."""
    device = f"{ADAPTERS}/{adapter}/device"

    def read() -> bool:
        return b"SW_MNG" in (host.read_bytes(device + "/vpd") or b"")

    def once_a_boot() -> bool:  # Reading VPD is slow.
        return bool(host.remember(f"vpd {adapter}", (host.boot_id(), host.link_name(device)), read))

    return bool(host.deduce(f"nvswitch_bridge.{adapter}", once_a_boot))


def _megabits(rate: str) -> int:
    """Reads a port's rate in Mb/s, such as 2500 for `2.5 Gb/sec (1X SDR)`."""
    gigabits, _, fraction = rate.partition(" Gb/sec")[0].partition(".")
    return whole_number(gigabits + (fraction + "000")[:3]) or 0


def slingshot_adapters(host: Host) -> List[str]:
    """Lists the folders of the adapters that are up and have an address from the fabric."""
    folders = (f"{_SLINGSHOT}/{name}" for name in host.list(_SLINGSHOT))
    return [folder for folder in folders if host.exists(folder) and _is_ready(host, folder)]


def _is_ready(host: Host, adapter: str) -> bool:
    links = (f"{adapter}/device/net/{name}" for name in host.list(adapter + "/device/net"))
    return all(
        host.read(link + "/operstate") != "down" and host.read(link + "/addr_assign_type") != "0"
        for link in links
    )


ETHERNET_GBITS = (1, 10, 25, 40, 50, 100, 200, 400, 800)
INFINIBAND_GBITS = (10, 20, 40, 56, 100, 200, 400, 800)
FABRICS = ("infiniband", "omnipath", "roce", "efa", "slingshot")
# One chip is on several boards, and a host may have a slower board for its storage.
_MODEL_FILES = ("hca_type", "board_id")
_ARPHRD_ETHER = 1
_UNKNOWN_SPEEDS = (2**16 - 1, 2**32 - 1)  # -1, as old drivers print it


def discover(host: Host, settings: Settings) -> Finding:
    links = (f"/sys/class/net/{name}" for name in host.list("/sys/class/net"))
    ethernet = max((_ethernet_speed(host, link) for link in links), default=0)
    ports = rdma_ports(host) + [Port("slingshot", 0) for _ in slingshot_adapters(host)]
    counted = [port for port in ports if port.fabric in ("infiniband", "omnipath")]
    infiniband = max((port.speed for port in counted), default=0)
    interconnect = [
        *(fabric for fabric in FABRICS if any(port.fabric == fabric for port in ports)),
        *(f"ib_{gbits}g" for gbits in INFINIBAND_GBITS if gbits * 1000 <= infiniband),
        *(f"eth_{gbits}g" for gbits in ETHERNET_GBITS if gbits * 1000 <= ethernet),
    ]
    return Finding(
        {
            "ethernet_speed": ethernet or None,
            "infiniband_speed": infiniband or None,
            "interconnect": interconnect,
            "infiniband_ports": sum(port.is_physical for port in counted) or None,
        },
        faults=[("link_speed", f"{k.adapter}_port_{k.number}") for k in _slow_ports(host, ports)],
    )


def _slow_ports(host: Host, ports: List[Port]) -> List[Port]:
    """Lists each port that is slower than one on the same fabric, of the same model of adapter."""
    ports = [port for port in ports if port.speed and port.is_physical and port.fabric != "efa"]
    kinds = {
        port: [port.fabric, *(host.read(f"{ADAPTERS}/{port.adapter}/{k}") for k in _MODEL_FILES)]
        for port in ports
    }
    return [a for a in ports if any(kinds[a] == kinds[b] and a.speed < b.speed for b in ports)]


def _ethernet_speed(host: Host, link: str) -> int:
    # Bonds, bridges, VLANs and veths have no device. IPoIB has another type.
    if not host.exists(link + "/device") or host.read_number(link + "/type") != _ARPHRD_ETHER:
        return 0
    state = host.read(link + "/operstate")
    if state != "up" and (state not in ("unknown", None) or host.read(link + "/carrier") != "1"):
        return 0
    speed = host.read_number(link + "/speed") or 0
    return 0 if speed in _UNKNOWN_SPEEDS else speed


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
