"""Ethernet and RDMA links that are up, from sysfs."""

from ..base.hints import List, NamedTuple, Optional
from ..base.text import whole_number
from ..host.live import Host
from ..model.key import Options
from ..model.resources import Resource
from ..model.values import ARRAY, LONG
from . import Finding, Probe

ETHERNET_GBITS = (1, 10, 25, 40, 50, 100, 200, 400, 800)
INFINIBAND_GBITS = (10, 20, 40, 56, 100, 200, 400, 800)
FABRICS = ("infiniband", "omnipath", "roce")
_ARPHRD_ETHER = 1
_UNKNOWN_SPEEDS = (2**16 - 1, 2**32 - 1)  # -1, as old drivers print it


class Port(NamedTuple):
    fabric: str
    speed: int
    is_physical: bool = True


def discover(host: Host, settings: Options) -> Finding:
    links = (f"/sys/class/net/{name}" for name in host.list("/sys/class/net"))
    ethernet = max((_ethernet_speed(host, link) for link in links), default=0)
    ports = _rdma_ports(host)
    infiniband = max((port.speed for port in ports if port.fabric != "roce"), default=0)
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
            "infiniband_ports": sum(p.fabric != "roce" and p.is_physical for p in ports) or None,
        }
    )


def _ethernet_speed(host: Host, link: str) -> int:
    # Bonds, bridges, VLANs and veths have no device. IPoIB has another type.
    if not host.exists(link + "/device") or host.read_number(link + "/type") != _ARPHRD_ETHER:
        return 0
    state = host.read(link + "/operstate")
    if state != "up" and (state not in ("unknown", None) or host.read(link + "/carrier") != "1"):
        return 0
    speed = host.read_number(link + "/speed") or 0
    return 0 if speed in _UNKNOWN_SPEEDS else speed


def _rdma_ports(host: Host) -> List[Port]:
    ports = []
    for adapter in host.list("/sys/class/infiniband"):
        folder = f"/sys/class/infiniband/{adapter}"
        for number in host.list(folder + "/ports"):
            port = f"{folder}/ports/{number}"
            if (host.read(port + "/state") or "").split()[-1:] != ["ACTIVE"]:
                continue
            node_type, layer = host.read(folder + "/node_type"), host.read(port + "/link_layer")
            fabric = _fabric(adapter, node_type or "", layer)
            if fabric and not (fabric == "infiniband" and _manages_nvswitches(host, adapter)):
                speed = _megabits(host.read(port + "/rate") or "")
                ports.append(Port(fabric, speed, not host.exists(folder + "/device/physfn")))
    return ports


def _manages_nvswitches(host: Host, adapter: str) -> bool:
    """An HGX board's own adapter, which reaches no other host."""

    def read() -> bool:
        return b"SW_MNG" in (host.read_bytes(f"/sys/class/infiniband/{adapter}/device/vpd") or b"")

    def once_a_boot() -> bool:
        """Reading VPD is slow. It holds a serial number, so a capture has only the answer."""
        place = host.link_name(f"/sys/class/infiniband/{adapter}/device")
        return bool(host.remember(f"vpd {adapter}", (host.boot_id(), place), read))

    answer = host.ask(f"nvswitch_bridge.{adapter}", once_a_boot)
    return read() if answer is None else bool(answer)


def _fabric(adapter: str, node_type: str, link_layer: Optional[str]) -> Optional[str]:
    if "RNIC" in node_type or adapter.startswith(("i40iw", "siw", "rxe")):
        return None  # iWARP, and RDMA emulated in software
    if adapter.startswith(("hfi1", "opa")):
        return "omnipath"
    return {"InfiniBand": "infiniband", "Ethernet": "roce"}.get(link_layer or "")


def _megabits(rate: str) -> int:
    """2500 for `2.5 Gb/sec (1X SDR)`."""
    gigabits, _, fraction = rate.partition(" Gb/sec")[0].partition(".")
    return whole_number(gigabits + (fraction + "000")[:3]) or 0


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
