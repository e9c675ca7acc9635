"""What is wrong with the hosts, as far as the server's values tell."""

import re
from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional, Tuple

from ...health.words import Cause, explain
from ...model.faults import DEGRADED, FAULTS
from ...model.values import GIB, LONG
from .profiles import Profile, amount

NGPUS_ABOVE_COUNT, HIDDEN_GPUS = "ngpus_above_gpu_count", "hidden_gpus"
_EXCLUDE = "if jobs should not get it, put its model or address in gpu.exclude"
# For a slice that is this part of a card: how many such slices a card can be cut into.
_EVEN_CUTS = {8: (7, 8), 4: (3, 4), 2: (2,)}


class Trouble(NamedTuple):
    hosts: List[str]
    fault: str
    degraded: bool
    cause: str
    advice: str


def is_degraded(host: Profile) -> bool:
    return host.get(DEGRADED) == "True"


def faults_of(host: Profile) -> List[str]:
    return [element for element in host.get(FAULTS).split(",") if element]


def reported(hosts: List[Profile]) -> List[Trouble]:
    """What the hosts say of themselves. Those that are degraded come first."""
    groups: Dict[Tuple[str, bool, Cause], List[str]] = defaultdict(list)
    for host in hosts:
        for element in faults_of(host):
            groups[element, is_degraded(host), explain(element)].append(host.name)
        if is_degraded(host) and not faults_of(host):
            cause = Cause("it gives no cause", "it has an override, or node_faults is disabled")
            groups["", True, cause].append(host.name)
    return sorted(_troubles(groups), key=lambda each: not each.degraded)


def suspected(hosts: List[Profile]) -> List[Trouble]:
    """What shows with no `expect`, from values that do not fit together."""
    whole: Dict[str, float] = defaultdict(float)
    for host in hosts:
        whole[_model(host)] = max(whole[_model(host)], amount(host.get("gpu_mem") or "0"))
    groups: Dict[Tuple[str, bool, Cause], List[str]] = defaultdict(list)
    for host in (host for host in hosts if "gpu_count" in host.facts):
        for name, cause in (
            (NGPUS_ABOVE_COUNT, _too_many(host)),
            (HIDDEN_GPUS, _hiding(host, whole)),
        ):
            if cause:
                groups[name, is_degraded(host), cause].append(host.name)
    return _troubles(groups)


def _troubles(groups: Dict[Tuple[str, bool, Cause], List[str]]) -> List[Trouble]:
    return [Trouble(hosts, name, held, *cause) for (name, held, cause), hosts in groups.items()]


def _count(host: Profile, name: str = "gpu_count") -> int:
    return int(amount(host.get(name) or "0", LONG))


def _model(host: Profile) -> str:
    return host.get("gpu_model").split(",")[0]


def _too_many(host: Profile) -> Optional[Cause]:
    if _count(host, "ngpus") <= _count(host):
        return None
    return Cause(
        f"ngpus is {host.get('ngpus')}, but it has {_count(host)} that can be used",
        "jobs can be given GPUs that are not there; mend the host or lower ngpus",
    )


def _hiding(host: Profile, whole: Dict[str, float]) -> Optional[Cause]:
    """A host advertises only what all its GPUs have."""
    size, count = host.get("gpu_mem"), _count(host)
    if count < 2:
        return None
    if "gpu_model" in host.facts and not _model(host):
        what = f"its {count} GPUs are not of one model, and it advertises the least: {size or '0b'}"
        return Cause(what, f"one may be a display card; {_EXCLUDE}")
    named = re.search(r"_([0-9]{1,4})gb", _model(host))
    card = int(named.group(1)) * GIB if named else whole[_model(host)]
    parts = card / amount(size) if _model(host) and amount(size) else 1
    nearest = min((1, *_EVEN_CUTS), key=lambda cut: abs(cut - parts))
    if nearest == 1 or any(count % slices == 0 for slices in _EVEN_CUTS[nearest]):
        return None
    what = f"a slice of {size} seems to hide larger GPUs among its {count}"
    return Cause(what, f"cut its cards alike, or {_EXCLUDE}")
