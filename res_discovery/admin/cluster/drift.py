"""Drift is a value in which a host differs from those that were bought with it."""

from collections import Counter
from typing import Iterable, Iterator, List, NamedTuple

from . import batches
from .batches import Batch
from .model import Profile, amount, grouped, headline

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
# These amounts depend on how a host is set up, as with ECC.
_SETTINGS = ("gpu_mem", "ncpus")
# More hosts than this share of the usual ones differ on purpose, unless they have less.
_SMALL_SHARE = 1 / 3


class Drift(NamedTuple):
    hosts: List[str]
    resource: str
    value: str
    usual: str
    usual_hosts: int


def find(hosts: Iterable[Profile]) -> List[Drift]:
    found: List[Drift] = []
    for batch in batches.find(hosts):
        for name in _WATCHED:
            found += _drifts(batch, name)
    return found


def _drifts(batch: Batch, name: str) -> Iterator[Drift]:
    members = batch.hosts
    for source, followers in _FOLLOW_FROM.items():
        if name in followers:
            members = [host for host in members if host.get(source) or source not in host.facts]
    hosts = grouped((host.get(name), host.name) for host in members)
    if len(hosts) < 2:
        return
    judges = batch.whole if name in batches.AMOUNTS else members
    usual = Counter(host.get(name) for host in judges).most_common(1)[0][0]
    usual_hosts = len(hosts.get(usual, ()))
    is_most = 2 * usual_hosts > len(members)
    for value, names in hosts.items():
        is_rare = len(names) <= max(1, usual_hosts * _SMALL_SHARE)
        is_less = name in _SETTINGS and amount(value) < amount(usual)
        is_odd = name in batches.AMOUNTS or (is_most and (is_rare or is_less))
        if value != usual and is_odd:
            odd, common = (headline(name, text) or "none" for text in (value, usual))
            yield Drift(names, name, odd, common, usual_hosts)
