"""Vnodes, and the hosts that they belong to."""

from typing import Dict, Iterable, List, NamedTuple

from ..ui.ranges import natural_order

_UNUSABLE_STATES = ("down", "offline", "state-unknown", "stale", "unresolvable", "maintenance")


class Vnode:
    queue = partition = comment = ""
    has_jobs = False

    def __init__(self, name: str) -> None:
        self.name, self.state = name, ""
        self.physical_cpus = 0
        self.available: Dict[str, str] = {}
        self.assigned: Dict[str, str] = {}  # Only what is not 0.

    def host_name(self) -> str:
        return self.available.get("host") or self.name.split("[")[0]

    def is_down(self) -> bool:
        return "down" in self.state or "state-unknown" in self.state

    def is_stale(self) -> bool:
        """Its MoM no longer reports it, so what it shows is not there."""
        return "stale" in self.state

    def is_usable(self) -> bool:
        return self.state == "free" or not any(word in self.state for word in _UNUSABLE_STATES)

    def is_free(self) -> bool:
        """It takes more jobs, if it has room."""
        return self.state in ("free", "")


class Node(NamedTuple):
    """A host, with its natural vnode first."""

    name: str
    vnodes: List[Vnode]
    cgroups_gives_gpus: bool = False

    def natural(self) -> Vnode:
        return self.vnodes[0]

    def current(self) -> List[Vnode]:
        return [vnode for vnode in self.vnodes if not vnode.is_stale()]

    def is_usable(self) -> bool:
        return any(vnode.is_usable() for vnode in self.vnodes)


def fold(vnodes: Iterable[Vnode]) -> List[Node]:
    """Vnodes gathered into their hosts, in name order."""
    hosts: Dict[str, List[Vnode]] = {}
    for vnode in vnodes:
        hosts.setdefault(vnode.host_name(), []).append(vnode)

    def natural_first(vnode: Vnode) -> List[bool]:
        return [vnode.name.split(".")[0] != vnode.host_name().split(".")[0], "[" in vnode.name]

    names = sorted(hosts, key=natural_order)
    return [Node(name, sorted(hosts[name], key=natural_first)) for name in names]
