"""A host's place is the switch, and on Slingshot the group of switches, that it is cabled to."""

from ..model.values import STRING, Value
from ..system.hints import Dict, Optional
from . import Finding, Host, Probe, Resource, Settings
from .network import ADAPTERS, Port, planes_of, rdma_ports, slingshot_adapters

# A Slingshot address on a dragonfly, from the low end: port, switch, group.
_PORT_BITS, _SWITCH_BITS, _GROUP_BITS = 6, 5, 9
_LEAF = "infiniband leaf"


def discover(host: Host, settings: Settings) -> Finding:
    for folder in slingshot_adapters(host):
        place = _on_slingshot(host.read(folder + "/device/properties/nic_addr") or "")
        if place:
            return Finding(place)
    ports = rdma_ports(host) if settings.topology.infiniband else []
    ports = [port for port in ports if port.fabric == "infiniband"]
    if not ports:
        if _LEAF in host.memory:  # It may come back on another switch.
            host.memory[_LEAF] = (None, None)
        return Finding()
    # With several rails, every host goes by the same one: its first among the fastest.
    port = min(
        ports, key=lambda p: (not p.is_physical, -p.speed, len(p.adapter), p.adapter, p.number)
    )
    guid = host.ask("infiniband_leaf", lambda: _leaf(host, settings, port))
    return Finding({"fabric_switch": f"ib_{guid}" if guid else None})


def _on_slingshot(text: str) -> Dict[str, Value]:
    try:
        address = int(text[:20], 0)
    except ValueError:
        return {}
    switch = (address >> _PORT_BITS) % 2**_SWITCH_BITS
    group = (address >> (_PORT_BITS + _SWITCH_BITS)) % 2**_GROUP_BITS
    return {"fabric_switch": f"g{group}_s{switch}", "fabric_group": f"g{group}"}


def _leaf(host: Host, settings: Settings, port: Port) -> Optional[str]:
    """Returns the switch's GUID. It asks again only if the link was down or has a new address."""

    def query() -> Optional[str]:
        from . import ib_switch

        sender = planes_of(host, port.adapter) or port.adapter
        return ib_switch.switch_guid(host, settings, port._replace(adapter=sender))

    folder = f"{ADAPTERS}/{port.adapter}"
    signs = [f"ports/{port.number}/{name}" for name in ("lid", "sm_lid", "counters/link_downed")]
    signs += [f"device/net/{name}/carrier_changes" for name in host.list(folder + "/device/net")]
    link = (host.boot_id(), tuple(port), [host.read(f"{folder}/{sign}") for sign in signs])
    guid: Optional[str] = host.remember(_LEAF, link, query)
    return guid


PROBE = Probe(
    "place",
    discover,
    [
        Resource("fabric_switch", STRING, meaning="the leaf switch", is_new=True, is_place=True),
        Resource("fabric_group", STRING, meaning="the dragonfly group", is_new=True, is_place=True),
    ],
)
