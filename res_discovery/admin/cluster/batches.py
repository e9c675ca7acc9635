"""A batch is the hosts that were bought alike, even if some have since lost a part.

A listing does not say what was bought, so this goes by three signs. Faults are rare, they strike
one part of a host at a time, and they are scattered. Hosts of one purchase have adjacent names.
"""

import re
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

from ...model.faults import FAULTS
from ...model.resources import ERRORS
from ...pbs.node_sets import natural_order
from .model import Profile, amount, grouped

LOSES_CARDS = re.compile(r"\bgpu_(missing|driver|memory|reset|count)\b")
_GPUS, _MEMORY, _CPUS, _NETWORK = "GPUs", "memory", "CPUs", "network"
# A failed PCIe switch takes GPUs and some of the network's adapters with it.
_BEHIND_A_SWITCH = {_GPUS, _NETWORK}
# The amounts that tell purchases apart, and the part of the host that each belongs to.
AMOUNTS = {
    "gpu_count": _GPUS,
    "mem": _MEMORY,
    "infiniband_speed": _NETWORK,
    "infiniband_ports": _NETWORK,
    "ethernet_speed": _NETWORK,
}


class Batch(NamedTuple):
    hosts: List[Profile]
    # Those of them that still have all that was bought.
    whole: List[Profile]


class _Hardware(NamedTuple):
    gpu_model: str
    gpu_count: float
    mem: float
    infiniband_speed: float
    infiniband_ports: float
    ethernet_speed: float
    threads: int
    # What the host itself shows of a lost card. The first is 0 unless it is above `gpu_count`.
    ngpus_above_count: float
    has_gpu_fault: bool


def name_form(name: str) -> str:
    return re.sub(r"[0-9]+", "#", name)


def find(hosts: Iterable[Profile]) -> List[Batch]:
    """Only hosts with one CPU model, and names that differ only in digits, can share a batch."""
    families = grouped(((name_form(host.name), host.get("cpu_model")), host) for host in hosts)
    return [batch for members in families.values() for batch in _Family(members).batches()]


def _hardware(host: Profile) -> _Hardware:
    amounts = {name: amount(host.get(name)) for name in AMOUNTS}
    ngpus = amount(host.get("ngpus"))
    has_gpu_fault = bool(LOSES_CARDS.search(host.get(FAULTS))) or "gpu" in host.elements(ERRORS)
    return _Hardware(
        gpu_model=host.headline("gpu_model"),
        threads=host.threads,
        ngpus_above_count=ngpus if ngpus > amounts["gpu_count"] else 0,
        has_gpu_fault=has_gpu_fault,
        **amounts,
    )


def _lost_parts(now: _Hardware, bought: _Hardware) -> Optional[Set[str]]:
    """Names the parts that a host would have lost, or gives None if it has more than that."""
    if now.gpu_count and now.gpu_model != bought.gpu_model:
        return None
    parts = set()
    for name, part in AMOUNTS.items():
        if getattr(now, name) > getattr(bought, name):
            return None
        if getattr(now, name) < getattr(bought, name):
            parts.add(part)
    if now.threads != bought.threads:  # A firmware setting can double them, as well as halve them.
        parts.add(_CPUS)
    return parts


def _shows_lost_gpus(now: _Hardware, bought: _Hardware) -> bool:
    if now.gpu_count >= bought.gpu_count:
        return False
    ngpus_as_bought = bought.ngpus_above_count or bought.gpu_count
    return now.has_gpu_fault or now.ngpus_above_count == ngpus_as_bought


class _Family:
    def __init__(self, hosts: List[Profile]) -> None:
        self.hosts = sorted(hosts, key=lambda host: natural_order(host.name))
        self.hardware = [_hardware(host) for host in self.hosts]
        # For each kind of hardware, where its hosts are, and those with no like neighbour.
        self.positions = grouped(zip(self.hardware, range(len(hosts))))
        self.scattered: Dict[_Hardware, List[int]] = {}
        for hardware, positions in self.positions.items():
            alone = [each for each in positions if hardware not in self._neighbours(each)]
            self.scattered[hardware] = alone

    def _neighbours(self, position: int) -> List[_Hardware]:
        before = self.hardware[max(position - 1, 0) : position]
        return before + self.hardware[position + 1 : position + 2]

    def batches(self) -> List[Batch]:
        found: Dict[_Hardware, Batch] = {}
        for position, host in enumerate(self.hosts):
            bought = self._as_bought(position)
            batch = found.setdefault(_without_signs(bought), Batch([], []))
            batch.hosts.append(host)
            if bought == self.hardware[position]:
                batch.whole.append(host)
        return [batch._replace(whole=batch.whole or batch.hosts) for batch in found.values()]

    def _as_bought(self, position: int) -> _Hardware:
        now = self.hardware[position]
        if not (now.has_gpu_fault or now.ngpus_above_count or position in self.scattered[now]):
            return now
        candidates = [each for each in self.positions if self._was_bought_as(position, each)]
        neighbours = self._neighbours(position)

        def likelihood(bought: _Hardware) -> List[int]:
            is_shown = _shows_lost_gpus(now, bought)
            lost = len(_lost_parts(now, bought) or ())
            return [is_shown, -lost, neighbours.count(bought), len(self.positions[bought])]

        return max(candidates, key=likelihood, default=now)

    def _was_bought_as(self, position: int, bought: _Hardware) -> bool:
        now = self.hardware[position]
        parts = _lost_parts(now, bought)
        if not parts:
            return False
        if _shows_lost_gpus(now, bought):
            return parts <= _BEHIND_A_SWITCH
        is_one_switch = parts == _BEHIND_A_SWITCH and bool(now.infiniband_speed)
        is_lone = len(self.positions[now]) == 1
        is_one_fault = len(parts) == 1 or (is_one_switch and is_lone)
        return is_one_fault and self._is_a_stray_among(position, bought)

    def _is_a_stray_among(self, position: int, bought: _Hardware) -> bool:
        now = self.hardware[position]
        strays, usual = self.scattered[now], len(self.positions[bought])
        if position not in strays or len(strays) > _most_faults_among(usual):
            return False
        alike = len(self.positions[now])
        if len(strays) == alike:
            return True
        # Other hosts were bought as this one is now, so only its place can tell it from them.
        return 4 * len(strays) <= alike and self._neighbours(position) == [bought, bought]


def _most_faults_among(hosts: int) -> int:
    """More hosts than this that lack the same thing were bought that way."""
    if hosts < 2:
        return 0
    if hosts < 6:
        return 1
    return max(2, hosts // 10)


def _without_signs(hardware: _Hardware) -> _Hardware:
    return hardware._replace(ngpus_above_count=0, has_gpu_fault=False)
