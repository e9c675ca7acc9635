"""The few hosts of a family that differ from the rest."""

import re
from collections import Counter, defaultdict
from typing import Dict, Iterable, List, NamedTuple, Tuple

from .profiles import Profile, headline

_WATCHED = (
    *("gpu_count", "gpu_model", "gpu_mem", "gpu_driver", "cuda_version"),
    *("infiniband_speed", "ethernet_speed", "ncpus", "mem", "cpu_arch"),
    *("os", "os_kernel", "cgroups", "container_runtime"),
)
# A host without the first needs no more lines about the others.
_FOLLOW_FROM = {"gpu_count": ("gpu_model", "gpu_mem", "gpu_driver", "cuda_version")}
# More hosts than this share of the usual ones are a kind of their own.
_SMALL_SHARE = 1 / 3


class Drift(NamedTuple):
    hosts: List[str]
    resource: str
    value: str
    usual: str
    usual_hosts: int


def find(hosts: Iterable[Profile]) -> List[Drift]:
    """A family is the hosts with one CPU model whose names differ only in their digits."""
    families: Dict[Tuple[str, str], List[Profile]] = defaultdict(list)
    for host in hosts:
        families[re.sub(r"[0-9]+", "#", host.name), host.get("cpu_model")].append(host)
    return [
        drift for family in families.values() for name in _WATCHED for drift in _in(family, name)
    ]


def _in(family: List[Profile], name: str) -> List[Drift]:
    sources = [source for source, followers in _FOLLOW_FROM.items() if name in followers]
    by_value: Dict[str, List[str]] = defaultdict(list)
    for host in family:
        if all(host.get(source) or source not in host.facts for source in sources):
            by_value[host.get(name)].append(host.name)
    counts = Counter({value: len(names) for value, names in by_value.items()})
    if len(counts) < 2:
        return []
    usual, majority = counts.most_common(1)[0]
    if majority * 2 <= sum(counts.values()):
        return []
    return [
        Drift(
            names, name, headline(name, value) or "none", headline(name, usual) or "none", majority
        )
        for value, names in by_value.items()
        if value != usual and len(names) <= max(1, majority * _SMALL_SHARE)
    ]
