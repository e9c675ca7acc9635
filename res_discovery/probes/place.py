"""Finds the switch that a host is cabled to, and on Slingshot the group of switches too."""

from ..model.values import STRING, Value
from ..system.hints import Dict, Optional, Tuple
from . import Finding, Host, Probe, Resource, Settings
from .network import ADAPTERS, Port, planes_of, rdma_ports, slingshot_adapters

# A Slingshot address on a dragonfly, from the low end: port, switch, group.
_PORT_BITS, _SWITCH_BITS, _GROUP_BITS = 6, 5, 9
_LEAF = "infiniband leaf"  # a key of `Host.memory`


def discover(host: Host, settings: Settings) -> Finding:
    for adapter in slingshot_adapters(host):
        place = _on_slingshot(host, adapter)
        if place:
            return Finding(place)
    ports = []
    if settings.topology.infiniband:
        ports = [port for port in rdma_ports(host) if port.fabric == "infiniband"]
    if not ports:
        if _LEAF in host.memory:  # It may come back on another switch.
            host.memory[_LEAF] = (None, None)
        return Finding()
    port = min(ports, key=_rail_order)
    guid = host.ask("infiniband_leaf", lambda: _leaf_guid(host, settings, port))
    return Finding({"fabric_switch": f"ib_{guid}" if guid else None})


def _on_slingshot(host: Host, adapter: str) -> Optional[Dict[str, Value]]:
    text = host.read(adapter + "/device/properties/nic_addr") or ""
    try:
        address = int(text[:20], 0)
    except ValueError:
        return None
    switch = (address >> _PORT_BITS) % 2**_SWITCH_BITS
    group = (address >> (_PORT_BITS + _SWITCH_BITS)) % 2**_GROUP_BITS
    return {"fabric_switch": f"g{group}_s{switch}", "fabric_group": f"g{group}"}


def _rail_order(port: Port) -> Tuple[bool, int, int, str, str]:
    """Sort the ports so that every host goes by the same rail: its first among the fastest."""
    return not port.is_physical, -port.speed, len(port.adapter), port.adapter, port.number


def _leaf_guid(host: Host, settings: Settings, port: Port) -> Optional[str]:
    """Return the switch's GUID. Ask again only if the link was down or has a new address."""

    def query() -> Optional[str]:
        from . import ib_switch

        sender = planes_of(host, port.adapter) or port.adapter
        return ib_switch.switch_guid(host, settings, port._replace(adapter=sender))

    adapter = f"{ADAPTERS}/{port.adapter}"
    names = ("lid", "sm_lid", "counters/link_downed")
    signs = [host.read(f"{adapter}/ports/{port.number}/{name}") for name in names]
    for interface in host.paths_in(adapter + "/device/net"):
        signs.append(host.read(interface + "/carrier_changes"))
    return host.remember(_LEAF, (host.boot_id(), tuple(port), signs), query)


PROBE = Probe(
    "place",
    discover,
    [
        Resource("fabric_switch", STRING, meaning="the leaf switch", is_new=True, is_place=True),
        Resource("fabric_group", STRING, meaning="the dragonfly group", is_new=True, is_place=True),
    ],
)
