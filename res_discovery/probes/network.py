"""Finds in sysfs the Ethernet and RDMA links that are up, and their speeds."""

from ..model.values import ARRAY, LONG
from ..system.hints import List
from . import Finding, Host, Probe, Resource, Settings
from .links import ADAPTERS, Port, rdma_ports, slingshot_adapters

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
