"""A draft is an entry for the config's `expect` section, from what a batch of hosts has now."""

import re
import statistics
from collections import Counter
from typing import Dict, Iterator, List, NamedTuple, Set, Tuple, Union

from ...config import patterns
from ...health.judge import missing_gpus, shortfall
from ...model.resources import CPUS, MEMORY, Resource
from ...model.values import BOOLEAN, GIB, LONG, SIZE
from ...pbs import node_sets
from ...pbs.nodes import Node
from . import batches
from .model import Profile, SiteNames, amount, grouped, total

_AMOUNTS = ("gpu_count", MEMORY, CPUS, "infiniband_ports", "infiniband_speed")
_KINDS = {**dict.fromkeys(_AMOUNTS, LONG), MEMORY: SIZE}


class Draft(NamedTuple):
    pattern: str
    hosts: List[str]
    expected: Dict[str, Union[int, str]]
    failing: Dict[str, List[str]]  # The hosts that would have each fault.


def draft(
    nodes: List[Node], hosts: List[Profile], names: SiteNames, booleans: List[str]
) -> List[Draft]:
    """Drafts an entry for each batch. `booleans` names what else to expect."""
    by_name = {node.name: node for node in nodes}
    natural = {node.name: node.natural().name for node in nodes}
    reporting = [host for host in hosts if host.reports]
    found = batches.find(reporting)
    groups = [batch.hosts for batch in found]
    forms = Counter(form for group in groups for form in _forms([natural[h.name] for h in group]))
    drafts = []
    for group, whole in found:
        have = {host.name: _measured(host, by_name[host.name], booleans) for host in group}
        usual = _usual([_as_bought(have[host.name], host) for host in whole])
        failing = grouped((f, host) for host in have for f in _faults(have[host], usual, names))
        vnodes = [natural[host] for host in have]
        pattern = host_pattern(vnodes, is_alone=all(forms[form] == 1 for form in _forms(vnodes)))
        written = {key: f"{n // GIB}gb" if key == MEMORY else n for key, n in usual.items()}
        wanted = {names.to_server(key): value for key, value in written.items()}
        drafts.append(Draft(pattern, list(have), wanted, failing))
    return [each for each in drafts if each.expected]


def _faults(have: Dict[str, int], wanted: Dict[str, int], names: SiteNames) -> Iterator[str]:
    for key in (key for key in wanted if key in have):
        detail = shortfall(Resource(key, _KINDS.get(key, BOOLEAN), id=key), have[key], wanted[key])
        if detail:
            yield f"{names.to_server(key)}.{detail}"


def _forms(names: List[str]) -> Set[str]:
    # The domain is left out, because the hook tries a pattern on the short name too.
    return {batches.name_form(name.split(".")[0]) for name in names}


def _measured(host: Profile, node: Node, booleans: List[str]) -> Dict[str, int]:
    found = {key: int(amount(host.facts[key])) for key in _KINDS if key in host.facts}
    found.update((key, host.facts[key] == "True") for key in booleans if key in host.facts)
    if MEMORY in found:
        found[MEMORY] = total(node.current(), MEMORY) // GIB * GIB
    return {**found, CPUS: host.threads}


def _as_bought(measured: Dict[str, int], host: Profile) -> Dict[str, int]:
    """The site's own `ngpus` still counts a card that was lost before the host booted."""
    ngpus = int(amount(host.get("ngpus")))
    if "gpu_count" in measured and missing_gpus(measured["gpu_count"], ngpus):
        return {**measured, "gpu_count": ngpus}
    return measured


def _usual(hosts: List[Dict[str, int]]) -> Dict[str, int]:
    """Gives, for each key, the most that at least half of the hosts have."""
    known = grouped(pair for values in hosts for pair in values.items())
    usual = {key: statistics.median_high(known[key]) for key in (*_KINDS, *known) if key in known}
    return {key: value for key, value in usual.items() if value}


def host_pattern(names: List[str], is_alone: bool) -> str:
    """Matches these names, and with any other digits too if no other batch has such names."""
    if is_alone:
        choices = [_escaped(form).replace("#", "[0-9]+") for form in sorted(_forms(names))]
    else:
        series: Dict[Tuple[str, str], List[str]] = {}
        for prefix, digits, suffix in map(
            node_sets.split, sorted(names, key=node_sets.natural_order)
        ):
            series.setdefault((prefix, suffix), []).extend([digits] if digits else [])
        choices = [
            _escaped(prefix) + (patterns.any_of(numbers) if numbers else "") + _escaped(suffix)
            for (prefix, suffix), numbers in series.items()
        ]
    return f"^{choices[0]}$" if len(choices) == 1 else f"^({'|'.join(choices)})$"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w#-]", r"\\\g<0>", text)
