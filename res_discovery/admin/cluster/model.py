"""A profile is a host's values as one row. A kind is the hosts that describe the same machine."""

import re
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple, TypeVar

from ...config.schema import Settings
from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import values
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import ERRORS, STAMP
from ...pbs.nodes import Node, Vnode
from ...pbs.server import Listing
from . import pool_guess

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
_SITE_PREFIX = "site:"  # No resource's name has a colon.


class SiteNames:
    """Translates between the names on the server, which `rename` sets, and the catalogue's."""

    def __init__(
        self,
        settings: Optional[Settings] = None,
        nodes: Sequence[Node] = (),
        defined: Optional[Listing] = None,
    ) -> None:
        settings = settings or Settings()
        self._outward = {
            key: settings.names.name_of(key) or "hook:" + key for key in (*CATALOGUE, "ngpus")
        }
        self._ruled = {name for name, each in settings.published().items() if each.rule_words}
        self._ruled_by_gpus = {
            k for k, each in settings.names.by_name.items() if each.rules_read_gpus
        }
        self._custom = list(settings.custom)
        self._inward = {
            **{name: _SITE_PREFIX + name for name in CATALOGUE},
            **{name: origin for origin, name in self._outward.items()},
        }
        self.pools = list(settings.gpu.pools) or pool_guess.among(
            nodes, self.to_server("gpu_count"), self._is_sites_own, defined or {}
        )

    def _is_sites_own(self, name: str) -> bool:
        return self.to_catalogue(name) not in (*CATALOGUE, *TOTALS, *_PBS_OWN)

    def is_published(self, name: str) -> bool:
        """Says whether it is a resource of ours that jobs do not use up."""
        return self.to_catalogue(name) in CATALOGUE or name in self._custom

    def to_catalogue(self, name: str) -> str:
        """Gives the catalogue's name. A site's own resource of such a name gets a prefix."""
        return self._inward.get(name, name)

    def to_server(self, key: str) -> str:
        return self._outward.get(key) or key.rpartition(":")[2]

    def tells_hardware(self, name: str) -> bool:
        """Says whether it is the site's own word for hardware, as a rack or an owner is not.

        A user cannot read the config, so a name such as gpu_type counts even without rules.
        """
        is_own = self._is_sites_own(name) and name not in self.pools
        return name in self._ruled or (is_own and bool(_NAMES_HARDWARE.search(name)))

    def tells_gpus(self, name: str) -> bool:
        """Says whether it is the site's own word for a host's GPUs."""
        return name in self._ruled_by_gpus or (self.tells_hardware(name) and "gpu" in name.lower())

    def translate(self, values: Dict[str, str]) -> Dict[str, str]:
        return {self.to_catalogue(name): text for name, text in values.items()}


TOTALS = ("ncpus", "mem", "ngpus")
# The `_min` arrays say nothing that their sources do not.
FACTS = [*TOTALS, *(name for name in CATALOGUE if name not in (*DERIVED, GPU_DEGRADED))]
_PLACES = [name for name, resource in CATALOGUE.items() if resource.is_place]
_NOT_OF_THE_MACHINE = ("spec", "pbs_server", ERRORS, FAULTS, DEGRADED, *_PLACES)
_OF_THE_MACHINE = [name for name in FACTS if name not in _NOT_OF_THE_MACHINE]
_PBS_OWN = ("host", "vnode", "arch", "vmem", "hpmem", STAMP.name)
_NAMES_HARDWARE = re.compile("gpu|cpu|model|type|arch", re.IGNORECASE)
# The texts that advertise nothing.
BLANK = {"", "0kb", *values.NEUTRAL.values()}
# Identical machines report slightly different totals.
_MEMORY_TOLERANCE = 1.02


class Profile(NamedTuple):
    name: str
    usable: bool
    reports: bool  # Whether it has values from the hook.
    facts: Dict[str, str]
    pools: Dict[str, int] = {}  # How many GPUs it has in each pool, if any.
    threads: int = 0  # Its real CPUs, since `ncpus` is often set by hand.

    def get(self, name: str) -> str:
        """Gives a value, or an empty text if it is unset or neutral."""
        text = self.facts.get(name, "")
        return "" if text in BLANK else text

    def elements(self, name: str) -> List[str]:
        return [element for element in self.get(name).split(",") if element]

    def headline(self, name: str) -> str:
        return headline(name, self.get(name))


def grouped(pairs: Iterable[Tuple[_Key, _Item]]) -> Dict[_Key, List[_Item]]:
    """Gathers the items of (key, item) pairs under their keys, in the order in which they come."""
    found: Dict[_Key, List[_Item]] = {}
    for key, item in pairs:
        found.setdefault(key, []).append(item)
    return found


def amount(text: str, kind: str = values.SIZE) -> float:
    try:
        return float(str(values.parse(kind, text)))
    except ValueError:
        return 0


def total(vnodes: List[Vnode], name: str) -> int:
    """Adds up a resource over vnodes. An amount that several of them share counts once."""
    holders = {vnode.holder(name) for vnode in vnodes}
    return int(sum(amount(holder.available.get(name, "0")) for holder in holders))


def profile(node: Node, names: SiteNames) -> Profile:
    facts: Dict[str, str] = {}
    vnodes = node.current() or node.vnodes
    for vnode in reversed(vnodes):
        facts.update({names.to_catalogue(name): vnode.value(name) for name in vnode.available})
    for name in (*_PBS_OWN, *DERIVED.keys() - TOTALS):
        facts.pop(name, None)
    for name in facts.keys() & TOTALS:
        added = total(vnodes, name)
        facts[name] = f"{round(added / values.GIB)}gb" if name == "mem" else str(added)
    # A site may have values of its own under a new name.
    reports = any(name in CATALOGUE and not CATALOGUE[name].is_new for name in facts)
    pools = {name: total(vnodes, name) for name in names.pools if total(vnodes, name)}
    threads = node.natural().physical_cpus or int(amount(facts.get("ncpus", "0")))
    return Profile(node.name, node.is_usable(), reports, facts, pools, threads)


def profiles(nodes: List[Node], names: SiteNames) -> List[Profile]:
    """Gives each host's profile, with nearly equal memory sizes made equal."""
    hosts, level = [profile(node, names) for node in nodes], "0gb"
    by_size = grouped((host.facts["mem"], host) for host in hosts if "mem" in host.facts)
    for size in sorted(by_size, key=amount):
        level = size if amount(size) > amount(level) * _MEMORY_TOLERANCE else level
        for host in by_size[size]:
            host.facts["mem"] = level
    return hosts


def kinds(hosts: List[Profile], own: Sequence[str] = ()) -> List[List[Profile]]:
    """Sorts hosts into kinds of the same hardware, software and `own` words, the largest first."""
    found = grouped((tuple(map(host.get, (*_OF_THE_MACHINE, *own))), host) for host in hosts)
    return sorted(found.values(), key=len, reverse=True)


def groups(hosts: List[Profile], name: str) -> Dict[str, List[str]]:
    """Gives the hosts with each value, the largest group first. An empty key means no value."""
    found = grouped((host.get(name), host.name) for host in hosts)
    return dict(sorted(found.items(), key=lambda pair: (not pair[0], -len(pair[1]), pair[0])))


def machine_facts(host: Profile, own: Sequence[str]) -> Dict[str, str]:
    return {name: host.get(name) for name in (*_OF_THE_MACHINE, *own) if host.get(name)}


def headline(name: str, text: str) -> str:
    """Picks the most specific element of an array, such as rocky9.4 from rocky9,rocky9.4,el9."""
    elements = text.split(",")
    if name == "os":
        return next((element for element in elements if "." in element), elements[0])
    return elements[0] if name in ("gpu_cap", "gpu_model", "cpu_arch", "osfamily") else text
