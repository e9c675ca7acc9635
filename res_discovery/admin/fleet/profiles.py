"""Each host as one row of facts, and the kinds that those rows fall into."""

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional, Tuple

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...discovery.settings import Settings
from ...model import values
from ...model.faults import DEGRADED, FAULTS
from ...model.resources import ERRORS
from ..pbs.nodes import Node, Vnode, is_indirect

# No resource's name has a colon.
_THE_SITES_OWN = "site:"


class SiteNames:
    def __init__(self, settings: Optional[Settings] = None) -> None:
        self._outward = (settings or Settings()).names()
        self._inward = {
            **{name: _THE_SITES_OWN + name for name in CATALOGUE},
            **{name: origin for origin, name in self._outward.items()},
        }
        self._are_ours = all(name == key for name, key in self._inward.items())

    def inward(self, name: str) -> str:
        """The catalogue's name for ours. What the site has under such a name is set apart."""
        return self._inward.get(name, name)

    def outward(self, key: str) -> str:
        return self._outward.get(key) or key.rpartition(":")[2]

    def translate(self, values: Dict[str, str]) -> Dict[str, str]:
        return values if self._are_ours else {self.inward(k): text for k, text in values.items()}


TOTALS = ("ncpus", "mem", "ngpus")
# The `_min` arrays say nothing that their sources do not.
FACTS = [*TOTALS, *(name for name in CATALOGUE if name not in DERIVED)]
_PLACES = [name for name, resource in CATALOGUE.items() if resource.is_place]
_NOT_OF_THE_MACHINE = ("spec", "pbs_server", ERRORS, FAULTS, DEGRADED, *_PLACES)
_OF_THE_MACHINE = [name for name in FACTS if name not in _NOT_OF_THE_MACHINE]
_PBS_OWN = ("host", "vnode", "arch", "vmem", "hpmem")
_NEUTRAL = frozenset(values.NEUTRAL.values()) | {"0kb"}
# Identical machines report slightly different totals.
_MEMORY_TOLERANCE = 1.02
_OUR_NAMES = SiteNames()


class Profile(NamedTuple):
    name: str
    usable: bool
    reports: bool
    facts: Dict[str, str]

    def get(self, name: str) -> str:
        """Empty where the host does not have it."""
        text = self.facts.get(name, "")
        return "" if text in _NEUTRAL else text


def amount(text: str, kind: str = values.SIZE) -> float:
    try:
        return float(str(values.parse(kind, text)))
    except ValueError:
        return 0


def total(vnodes: List[Vnode], name: str) -> int:
    """Adds up a resource over vnodes. An amount that several of them share counts once."""
    holders = {vnode.holder(name) for vnode in vnodes}
    return int(sum(amount(holder.available.get(name, "0")) for holder in holders))


def profile(node: Node, names: SiteNames = _OUR_NAMES) -> Profile:
    facts: Dict[str, str] = {}
    vnodes = node.current() or node.vnodes
    for vnode in reversed(vnodes):
        own = {k: vnode.value(k) if is_indirect(v) else v for k, v in vnode.available.items()}
        facts.update(names.translate(own))
    for name in (*_PBS_OWN, *DERIVED.keys() - TOTALS):
        facts.pop(name, None)
    for name in TOTALS:
        if name in facts:
            added = total(vnodes, name)
            facts[name] = f"{round(added / values.GIB)}gb" if name == "mem" else str(added)
    # A site may have values of its own under a new name.
    reports = any(name in CATALOGUE and not CATALOGUE[name].is_new for name in facts)
    return Profile(node.name, node.is_usable(), reports, facts)


def profiles(nodes: List[Node], names: SiteNames = _OUR_NAMES) -> List[Profile]:
    hosts = [profile(node, names) for node in nodes]
    level, alike = "0gb", {}
    for size in sorted({host.facts["mem"] for host in hosts if "mem" in host.facts}, key=amount):
        level = size if amount(size) > amount(level) * _MEMORY_TOLERANCE else level
        alike[size] = level
    for host in hosts:
        if "mem" in host.facts:
            host.facts["mem"] = alike[host.facts["mem"]]
    return hosts


def kinds(hosts: List[Profile]) -> List[List[Profile]]:
    """The largest first."""
    groups: Dict[Tuple[str, ...], List[Profile]] = defaultdict(list)
    for host in hosts:
        groups[tuple(map(host.get, _OF_THE_MACHINE))].append(host)
    return sorted(groups.values(), key=len, reverse=True)


def groups(hosts: List[Profile], name: str) -> Dict[str, List[str]]:
    """The hosts in each place, the largest first. Those in none are under the empty name."""
    found: Dict[str, List[str]] = defaultdict(list)
    for host in hosts:
        found[host.get(name)].append(host.name)
    return dict(sorted(found.items(), key=lambda pair: (not pair[0], -len(pair[1]), pair[0])))


def machine_facts(host: Profile) -> Dict[str, str]:
    return {name: host.get(name) for name in _OF_THE_MACHINE if host.get(name)}


def headline(name: str, text: str) -> str:
    """The element of an array that says the most."""
    elements = text.split(",")
    if name == "os":
        return next((element for element in elements if "." in element), elements[0])
    return elements[0] if name in ("gpu_cap", "gpu_model", "cpu_arch", "osfamily") else text
