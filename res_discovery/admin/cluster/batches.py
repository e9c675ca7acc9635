"""A batch is the hosts that were bought alike, even if some have since lost a part.

A listing does not say what was bought, so this goes by three signs. Faults are rare, they strike
one part of a host at a time, and they are scattered. Hosts of one purchase have adjacent names.

Drift is a value in which a host differs from the rest of its batch.
"""

import re
from collections import Counter
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from ...model.faults import FAULTS
from ...model.resources import ERRORS, NGPUS
from ...pbs.node_sets import natural_order
from .model import Host, group_by, headline, lost_cards
from .site_resources import amount

_GPUS, _MEMORY, _CPUS, _NETWORK = "GPUs", "memory", "CPUs", "network"
# A failed PCIe switch takes GPUs and some of the network's adapters with it.
_BEHIND_A_SWITCH = {_GPUS, _NETWORK}
# The amounts that tell purchases apart, and the part of the host that each belongs to.
_PARTS = {
    "gpu_count": _GPUS,
    "mem": _MEMORY,
    "infiniband_speed": _NETWORK,
    "infiniband_ports": _NETWORK,
    "ethernet_speed": _NETWORK,
}

# The values that can drift.
_WATCHED = (
    *("gpu_count", "gpu_model", "gpu_mem", "gpu_driver", "cuda_version"),
    *("infiniband_speed", "infiniband_ports", "ethernet_speed", "ncpus", "mem", "cpu_arch"),
    *("os", "os_kernel", "cgroups", "container_runtime"),
)
# A host that has no GPUs or no InfiniBand is reported once, and not again for each of these.
_DEPENDS_ON = {
    "gpu_model": "gpu_count",
    "gpu_mem": "gpu_count",
    "gpu_driver": "gpu_count",
    "cuda_version": "gpu_count",
    "infiniband_ports": "infiniband_speed",
}
# These amounts depend on how a host is set up, as with ECC.
_SETTINGS = ("gpu_mem", "ncpus")
# More hosts than this share of the usual ones differ on purpose, unless they have less.
_SMALL_SHARE = 1 / 3


class Batch(NamedTuple):
    hosts: List[Host]
    # Those of them that still have all that was bought.
    whole: List[Host]


class Drift(NamedTuple):
    hosts: List[str]
    resource: str  # Its id.
    value: str
    usual: str
    usual_hosts: int


def find(hosts: Iterable[Host]) -> List[Batch]:
    """Sort hosts into batches, each of one CPU model and with names that differ only in digits."""
    families = group_by(hosts, lambda host: (name_form(host.name), host.get("cpu_model")))
    return [batch for members in families.values() for batch in _Family(members).batches()]


def name_form(name: str) -> str:
    return re.sub(r"[0-9]+", "#", name)


class _Hardware(NamedTuple):
    gpu_model: str
    threads: int
    amounts: Tuple[float, ...]  # In the order of `_PARTS`.
    # What the host itself shows of a lost card. The first is 0 unless it is above `gpu_count`.
    ngpus_above_count: float = 0
    has_gpu_fault: bool = False

    def amount(self, resource_id: str) -> float:
        return self.amounts[list(_PARTS).index(resource_id)]

    def lost_parts(self, bought: "_Hardware") -> Optional[Set[str]]:
        """Name the parts that the host would have lost, or return None if it has more than that."""
        if self.amount("gpu_count") and self.gpu_model != bought.gpu_model:
            return None
        parts = set()
        for part, present, original in zip(_PARTS.values(), self.amounts, bought.amounts):
            if present > original:
                return None
            if present < original:
                parts.add(part)
        # A firmware setting can double them, as well as halve them.
        if self.threads != bought.threads:
            parts.add(_CPUS)
        return parts

    def shows_lost_gpus(self, bought: "_Hardware") -> bool:
        if self.amount("gpu_count") >= bought.amount("gpu_count"):
            return False
        ngpus_as_bought = bought.ngpus_above_count or bought.amount("gpu_count")
        return self.has_gpu_fault or self.ngpus_above_count == ngpus_as_bought

    def without_signs_of_loss(self) -> "_Hardware":
        return _Hardware(self.gpu_model, self.threads, self.amounts)


def _hardware_of(host: Host) -> _Hardware:
    ngpus = host.amount(NGPUS)
    return _Hardware(
        gpu_model=host.headline("gpu_model"),
        threads=host.threads,
        amounts=tuple(map(host.amount, _PARTS)),
        ngpus_above_count=ngpus if ngpus > host.amount("gpu_count") else 0,
        has_gpu_fault=lost_cards(host.get(FAULTS)) > 0 or "gpu" in host.elements(ERRORS),
    )


class _Family:
    """Hosts that could be of one batch. Each has a position, in the order of their names."""

    def __init__(self, hosts: List[Host]) -> None:
        self.hosts = sorted(hosts, key=lambda host: natural_order(host.name))
        self.hardware = [_hardware_of(host) for host in self.hosts]
        self.host_counts = Counter(self.hardware)
        # For each kind of hardware, the positions of its hosts that have no like neighbour.
        self.scattered: Dict[_Hardware, Set[int]] = {kind: set() for kind in self.host_counts}
        for position, hardware in enumerate(self.hardware):
            if hardware not in self._neighbours(position):
                self.scattered[hardware].add(position)

    def batches(self) -> List[Batch]:
        batches: Dict[_Hardware, Batch] = {}
        for position, host in enumerate(self.hosts):
            bought = self._as_bought(position)
            batch = batches.setdefault(bought.without_signs_of_loss(), Batch([], []))
            batch.hosts.append(host)
            if bought == self.hardware[position]:
                batch.whole.append(host)
        return [Batch(hosts, whole or hosts) for hosts, whole in batches.values()]

    def _neighbours(self, position: int) -> List[_Hardware]:
        before = self.hardware[max(position - 1, 0) : position]
        after = self.hardware[position + 1 : position + 2]
        return before + after

    def _as_bought(self, position: int) -> _Hardware:
        present = self.hardware[position]
        is_scattered = position in self.scattered[present]
        if not (present.has_gpu_fault or present.ngpus_above_count or is_scattered):
            return present
        neighbours = self._neighbours(position)

        def likelihood(bought: _Hardware) -> Tuple[bool, int, int, int]:
            losses = len(present.lost_parts(bought) or ())
            is_shown = present.shows_lost_gpus(bought)
            return is_shown, -losses, neighbours.count(bought), self.host_counts[bought]

        candidates = [kind for kind in self.host_counts if self._was_bought_as(position, kind)]
        return max(candidates, key=likelihood, default=present)

    def _was_bought_as(self, position: int, bought: _Hardware) -> bool:
        present = self.hardware[position]
        parts = present.lost_parts(bought)
        if not parts:
            return False
        if present.shows_lost_gpus(bought):
            return parts <= _BEHIND_A_SWITCH
        is_one_switch = parts == _BEHIND_A_SWITCH and present.amount("infiniband_speed") > 0
        is_the_only_one = self.host_counts[present] == 1
        is_one_fault = len(parts) == 1 or (is_one_switch and is_the_only_one)
        return is_one_fault and self._is_a_stray_among(position, bought)

    def _is_a_stray_among(self, position: int, bought: _Hardware) -> bool:
        present = self.hardware[position]
        strays = self.scattered[present]
        if position not in strays or len(strays) > _most_faults_among(self.host_counts[bought]):
            return False
        alike = self.host_counts[present]
        if len(strays) == alike:
            return True
        # Other hosts were bought as this one is now, so only its place can tell it from them.
        return 4 * len(strays) <= alike and self._neighbours(position) == [bought, bought]


def _most_faults_among(hosts: int) -> int:
    """Return how many hosts may lack the same thing by chance. More were bought that way."""
    if hosts < 2:
        return 0
    if hosts < 6:
        return 1
    return max(2, hosts // 10)


def find_drift(hosts: Iterable[Host]) -> List[Drift]:
    drift: List[Drift] = []
    for batch in find(hosts):
        for resource_id in _WATCHED:
            drift += _drift_in(batch, resource_id)
    return drift


def _drift_in(batch: Batch, resource_id: str) -> Iterator[Drift]:
    members = batch.hosts
    source = _DEPENDS_ON.get(resource_id)
    if source:
        members = [host for host in members if host.get(source) or source not in host.values]
    by_value = group_by(members, lambda host: host.get(resource_id))
    if len(by_value) < 2:
        return
    is_bought = resource_id in _PARTS
    voters = batch.whole if is_bought else members
    usual = Counter(host.get(resource_id) for host in voters).most_common(1)[0][0]
    usual_hosts = len(by_value.pop(usual, ()))
    has_a_majority = 2 * usual_hosts > len(members)
    for value, hosts in by_value.items():
        is_rare = len(hosts) <= max(1, usual_hosts * _SMALL_SHARE)
        is_less = resource_id in _SETTINGS and amount(value) < amount(usual)
        if is_bought or (has_a_majority and (is_rare or is_less)):
            yield Drift(
                hosts=[host.name for host in hosts],
                resource=resource_id,
                value=headline(resource_id, value) or "none",
                usual=headline(resource_id, usual) or "none",
                usual_hosts=usual_hosts,
            )
