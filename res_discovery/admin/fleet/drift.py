"""The hosts of a family that differ from the rest."""

import re
from collections import Counter, defaultdict
from typing import Dict, Iterable, List, NamedTuple, Tuple

from .profiles import Profile, amount, headline

_AMOUNTS = (
    *("gpu_count", "gpu_mem", "infiniband_speed", "infiniband_ports", "ethernet_speed"),
    *("ncpus", "mem"),
)
_WATCHED = (
    *("gpu_count", "gpu_model", "gpu_mem", "gpu_driver", "cuda_version"),
    *("infiniband_speed", "infiniband_ports", "ethernet_speed", "ncpus", "mem", "cpu_arch"),
    *("os", "os_kernel", "cgroups", "container_runtime"),
)
# A host without the first needs no more lines about the others.
_FOLLOW_FROM = {
    "gpu_count": ("gpu_model", "gpu_mem", "gpu_driver", "cuda_version"),
    "infiniband_speed": ("infiniband_ports",),
}
# More hosts than this share of the usual ones are a kind of their own, unless they have less.
_SMALL_SHARE = 1 / 3


class Drift(NamedTuple):
    hosts: List[str]
    resource: str
    value: str
    usual: str
    usual_hosts: int


def name_form(name: str) -> str:
    return re.sub(r"[0-9]+", "#", name)


def families(hosts: Iterable[Profile]) -> List[List[Profile]]:
    """A family is the hosts with one CPU model whose names differ only in their digits."""
    found: Dict[Tuple[str, str], List[Profile]] = defaultdict(list)
    for host in hosts:
        found[name_form(host.name), host.get("cpu_model")].append(host)
    return list(found.values())


def find(hosts: Iterable[Profile]) -> List[Drift]:
    return [drift for family in families(hosts) for name in _WATCHED for drift in _in(family, name)]


def _in(family: List[Profile], name: str) -> List[Drift]:
    sources = [source for source, followers in _FOLLOW_FROM.items() if name in followers]
    by_value: Dict[str, List[str]] = defaultdict(list)
    for host in family:
        if all(host.get(source) or source not in host.facts for source in sources):
            by_value[host.get(name)].append(host.name)
    counts = Counter({value: len(names) for value, names in by_value.items()})
    found = []
    for value, names in by_value.items():
        for usual, hosts in _usual_beside(value, counts, name in _AMOUNTS):
            odd, common = (headline(name, text) or "none" for text in (value, usual))
            found.append(Drift(names, name, odd, common, hosts))
    return found


def _usual_beside(value: str, counts: "Counter[str]", is_amount: bool) -> List[Tuple[str, int]]:
    """The value that makes this one odd, with its number of hosts, if there is one."""
    total = sum(counts.values())
    usual, majority = counts.most_common(1)[0]
    if value != usual and majority * 2 > total and counts[value] <= max(1, majority * _SMALL_SHARE):
        return [(usual, majority)]
    greater = Counter({k: n for k, n in counts.items() if is_amount and amount(k) > amount(value)})
    return greater.most_common(1) if sum(greater.values()) * 2 > total else []
