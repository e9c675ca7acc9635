"""Drift is a value in which some hosts differ from most of their family, such as an old driver."""

import re
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional

from .profiles import Profile, amount, grouped, headline

_AMOUNTS = (
    *("gpu_count", "gpu_mem", "infiniband_speed", "infiniband_ports", "ethernet_speed"),
    *("ncpus", "mem"),
)
_WATCHED = (
    *("gpu_count", "gpu_model", "gpu_mem", "gpu_driver", "cuda_version"),
    *("infiniband_speed", "infiniband_ports", "ethernet_speed", "ncpus", "mem", "cpu_arch"),
    *("os", "os_kernel", "cgroups", "container_runtime"),
)
# A host that lacks the key is reported once, and not again for each of these.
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
    """Gathers the hosts that have one CPU model, and names that differ only in their digits."""
    return list(grouped(((name_form(h.name), h.get("cpu_model")), h) for h in hosts).values())


def find(hosts: Iterable[Profile]) -> List[Drift]:
    return [d for family in families(hosts) for name in _WATCHED for d in _drifts(family, name)]


def _drifts(family: List[Profile], name: str) -> Iterator[Drift]:
    for source in (source for source, followers in _FOLLOW_FROM.items() if name in followers):
        family = [host for host in family if host.get(source) or source not in host.facts]
    hosts = grouped((host.get(name), host.name) for host in family)
    counts = {value: len(names) for value, names in hosts.items()}
    for value in hosts:
        usual = _usual_instead_of(value, counts, name in _AMOUNTS)
        if usual is not None:
            odd, common = (headline(name, text) or "none" for text in (value, usual))
            yield Drift(hosts[value], name, odd, common, counts[usual])


def _usual_instead_of(value: str, counts: Dict[str, int], is_amount: bool) -> Optional[str]:
    """Gives the usual value if this one is rare, or is less than most hosts have."""
    half, usual = sum(counts.values()) / 2, max(counts, key=counts.__getitem__)
    is_rare = counts[value] <= max(1, counts[usual] * _SMALL_SHARE)
    if value != usual and counts[usual] > half and is_rare:
        return usual
    greater = {k: n for k, n in counts.items() if is_amount and amount(k) > amount(value)}
    return max(greater, key=counts.__getitem__) if sum(greater.values()) > half else None
