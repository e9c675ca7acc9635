"""A vnode is the unit that PBS schedules, and a node is a host with all of its vnodes."""

from typing import Dict, Iterable, List, Mapping, NamedTuple

from ..model.values import is_indirect
from .host_name import find_natural_vnode
from .node_sets import natural_order

_UNUSABLE_STATES = ("down", "offline", "state-unknown", "stale", "unresolvable", "maintenance")


class Vnode:
    """One vnode, as `pbsnodes` lists it."""

    queue = ""
    partition = ""
    comment = ""
    has_jobs = False
    _listed: Mapping[str, "Vnode"] = {}  # Every vnode of its listing, which `fold` sets.

    def __init__(self, name: str) -> None:
        self.name = name
        self.state = ""
        self.physical_cpus = 0
        self.available: Dict[str, str] = {}
        self.assigned: Dict[str, str] = {}  # Only what is not 0.

    def holder(self, resource: str) -> "Vnode":
        """Return the vnode that an indirect value points at, on any host, or else this vnode."""
        text = self.available.get(resource, "")
        if is_indirect(text):
            return self._listed.get(text[1:], self)
        return self

    def value(self, resource: str) -> str:
        """Return the value as the scheduler sees it, which is empty if it is not set."""
        text = self.holder(resource).available.get(resource, "")
        if " " in text:  # The scheduler takes the spaces off each element of a list.
            return ",".join(element.strip() for element in text.split(","))
        return text

    def host_name(self) -> str:
        return self.available.get("host") or self.name.split("[")[0]

    def is_down(self) -> bool:
        return "down" in self.state or "state-unknown" in self.state

    def is_stale(self) -> bool:
        """Say whether its MoM has stopped reporting it, so that its values are out of date."""
        return "stale" in self.state

    def is_usable(self) -> bool:
        """Say whether it can run jobs, at once or when its present ones have ended."""
        return self.state == "free" or not any(word in self.state for word in _UNUSABLE_STATES)

    def is_free(self) -> bool:
        """Say whether its state lets it take more jobs."""
        return self.state in ("free", "")


class Node(NamedTuple):
    """A host. Its natural vnode, which is named after it, comes first in `vnodes`."""

    name: str
    vnodes: List[Vnode]

    def natural(self) -> Vnode:
        return self.vnodes[0]

    def current(self) -> List[Vnode]:
        """Return the vnodes that are not stale."""
        return [vnode for vnode in self.vnodes if not vnode.is_stale()]

    def is_usable(self) -> bool:
        return any(vnode.is_usable() for vnode in self.vnodes)


def fold(vnodes: Iterable[Vnode]) -> List[Node]:
    """Gather vnodes into their hosts, in name order, and let them resolve indirect values."""
    listed = {vnode.name: vnode for vnode in vnodes}
    hosts: Dict[str, List[Vnode]] = {}
    for vnode in listed.values():
        vnode._listed = listed
        hosts.setdefault(vnode.host_name(), []).append(vnode)

    names = sorted(hosts, key=natural_order)
    return [Node(name, _natural_first(name, hosts[name])) for name in names]


def _natural_first(host: str, vnodes: List[Vnode]) -> List[Vnode]:
    """Put the natural vnode first, and those that are named like `host[0]` last."""
    if len(vnodes) == 1:
        return vnodes
    natural = find_natural_vnode(host, [vnode.name for vnode in vnodes])
    return sorted(vnodes, key=lambda vnode: (vnode.name != natural, "[" in vnode.name))
