"""Drafts the config's `expect` section from what most of each family has now."""

import re
import statistics
from collections import Counter, defaultdict
from typing import Any, Dict, List, NamedTuple, Set

from ...health.judge import shortfall
from ...model import patterns
from ...model.faults import CPUS, MEMORY
from ...model.values import BOOLEAN, GIB, LONG, SIZE
from ..pbs.nodes import Node
from ..ui import ranges
from .drift import families, name_form
from .profiles import Profile, SiteNames, amount, total

_KINDS = {
    "gpu_count": LONG,
    MEMORY: SIZE,
    CPUS: LONG,
    "infiniband_ports": LONG,
    "infiniband_speed": LONG,
}


class Draft(NamedTuple):
    pattern: str
    hosts: List[str]
    expected: Dict[str, Any]
    # For each fault that a host would have, those hosts.
    failing: Dict[str, List[str]]


def draft(
    nodes: List[Node], hosts: List[Profile], names: SiteNames, booleans: List[str]
) -> List[Draft]:
    """`booleans` are resources of the site's own that are worth expecting, such as mounts."""
    by_name = {node.name: node for node in nodes}
    groups = [
        g for family in families(h for h in hosts if h.reports) for g in _by_gpu_model(family)
    ]
    forms = Counter(form for group in groups for form in _forms(group, by_name))
    drafts = []
    for group in groups:
        have = {host.name: _measured(host, by_name[host.name], booleans) for host in group}
        wanted = _usual(list(have.values()))
        failing: Dict[str, List[str]] = defaultdict(list)
        for host, values in have.items():
            for key in (key for key in wanted if key in values):
                detail = shortfall(key, _KINDS.get(key, BOOLEAN), values[key], wanted[key])
                if detail:
                    failing[f"{names.outward(key)}.{detail}"].append(host)
        is_alone = all(forms[form] == 1 for form in _forms(group, by_name))
        pattern = _pattern([by_name[host].natural().name for host in have], is_alone)
        written = {
            names.outward(k): f"{v // GIB}gb" if k == MEMORY else v for k, v in wanted.items()
        }
        drafts.append(Draft(pattern, list(have), written, dict(failing)))
    return [each for each in drafts if each.expected]


def _by_gpu_model(family: List[Profile]) -> List[List[Profile]]:
    """Hosts with no GPUs among more that have some are taken to have lost them."""
    groups: Dict[str, List[Profile]] = defaultdict(list)
    for host in family:
        groups[host.get("gpu_model").split(",")[0]].append(host)
    largest = max(groups, key=lambda model: (len(groups[model]), not model))
    if largest:
        groups[largest] += groups.pop("", [])
    return list(groups.values())


def _forms(group: List[Profile], nodes: Dict[str, Node]) -> Set[str]:
    """A pattern is tried on the short name too."""
    return {name_form(nodes[host.name].natural().name.split(".")[0]) for host in group}


def _measured(host: Profile, node: Node, booleans: List[str]) -> Dict[str, int]:
    found = {key: int(amount(host.facts[key])) for key in _KINDS if key in host.facts}
    found.update((key, host.facts[key] == "True") for key in booleans if key in host.facts)
    if MEMORY in found:
        found[MEMORY] = total(node.current(), MEMORY) // GIB * GIB
    # ncpus is often set by hand, and may be more than the host has.
    cpus = node.natural().physical_cpus or int(amount(host.get("ncpus")))
    return dict(found, **{CPUS: cpus})


def _usual(hosts: List[Dict[str, int]]) -> Dict[str, Any]:
    """For each key, the most that at least half of them have."""
    keys = dict.fromkeys([*_KINDS, *(key for values in hosts for key in values)])
    known = {key: [values[key] for values in hosts if key in values] for key in keys}
    usual = {key: statistics.median_high(values) for key, values in known.items() if values}
    return {key: value for key, value in usual.items() if value}


def _pattern(names: List[str], is_alone: bool) -> str:
    """Where no other family has such names, it takes in the hosts that will join this one."""

    def escaped(text: str) -> str:
        return re.sub(r"[^\w#-]", lambda odd: "\\" + odd.group(), text)

    if is_alone:
        forms = sorted({name_form(name.split(".")[0]) for name in names})
        choices = [escaped(form).replace("#", "[0-9]+") for form in forms]
    else:
        numbers: Dict[Any, List[str]] = defaultdict(list)
        for prefix, digits, suffix in map(ranges.split, sorted(names, key=ranges.natural_order)):
            numbers[prefix, suffix] += [digits] if digits else []
        choices = [
            escaped(prefix) + (patterns.any_of(digits) if digits else "") + escaped(suffix)
            for (prefix, suffix), digits in numbers.items()
        ]
    return f"^{choices[0]}$" if len(choices) == 1 else f"^({'|'.join(choices)})$"
