"""A trouble is a fault that some hosts report, or that their values on the server suggest."""

import json
import re
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ...health.words import Cause, explain
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.minimums import gpu_memories
from ...model.values import GIB, LONG
from ...probes.gpu.models import PROFILE, model_names
from .model import Profile, amount, grouped

NGPUS_ABOVE_COUNT, HIDDEN_GPUS = "ngpus_above_gpu_count", "hidden_gpus"
_EXCLUDE = "if jobs should not get it, put its model or address in gpu.exclude"
_NO_CAUSE = Cause("it gives no cause", "it has an override, or node_faults is disabled")
_NAME_LIMIT = 64
# A card that is cut into equal slices of 1/N of its memory has one of these numbers of them.
_EVEN_CUTS = {8: (7, 8), 4: (3, 4), 2: (2,)}


class Trouble(NamedTuple):
    hosts: List[str]
    fault: str
    degraded: bool
    cause: str
    advice: str
    # For hidden GPUs: the config's `gpu.pools` that would set the smallest apart on these hosts.
    pools: Dict[str, Dict[str, Any]] = {}


def is_degraded(host: Profile) -> bool:
    """Says whether the gate would keep all jobs, or GPU jobs, off it."""
    return "True" in (host.get(DEGRADED), host.get(GPU_DEGRADED))


def faults_of(host: Profile) -> List[str]:
    return host.elements(FAULTS)


def reported(hosts: List[Profile]) -> List[Trouble]:
    """Gives the faults that the hosts publish, with those of degraded hosts first."""
    found = []
    for host in hosts:
        found += [(host, fault, explain(fault)) for fault in faults_of(host)]
        if is_degraded(host) and not faults_of(host):
            found.append((host, "", _NO_CAUSE))
    return sorted(_troubles(found), key=lambda each: not each.degraded)


def suspected(hosts: List[Profile]) -> List[Trouble]:
    """Gives the faults that need no `expect`, because a host's own values do not fit together."""
    sizes = grouped((host.headline("gpu_model"), amount(host.get("gpu_mem"))) for host in hosts)
    largest = {model: max(found) for model, found in sizes.items()}
    found = []
    for host in (host for host in hosts if "gpu_count" in host.facts):
        causes = {NGPUS_ABOVE_COUNT: _too_many(host), HIDDEN_GPUS: _hiding(host, largest)}
        found += [(host, fault, cause) for fault, cause in causes.items() if cause]
    named = {host.name: host for host in hosts}
    return [
        each._replace(pools=_pools([named[k] for k in each.hosts]))
        if each.fault == HIDDEN_GPUS
        else each
        for each in _troubles(found)
    ]


def _pools(hosts: List[Profile]) -> Dict[str, Dict[str, Any]]:
    """Gives a pool for the least of each host's GPUs. The server knows little of the others."""
    pools: Dict[str, Dict[str, Any]] = {}
    for host in hosts:
        name, condition = _least(host)
        if name:
            pool = pools.setdefault(name, {**condition, "hostname": []})
            pool["hostname"].append(host.name.replace(".", r"\."))
    for pool in pools.values():
        pool["hostname"] = "^({})$".format("|".join(pool["hostname"]))
    return pools


def _least(host: Profile) -> Tuple[str, Dict[str, Any]]:
    """Gives a name and a condition for the host's oldest or smallest GPUs, if it can be told."""
    kind, _, target = host.headline("gpu_cap").partition("_")
    if kind == "compute":  # No binary runs on all of them.
        return f"gpu_sm_{target}", {"gpu_cap": f"sm_{target}"}
    models, is_sliced = host.elements("gpu_mix"), host.get("gpu_sliced")
    if models and not is_sliced:  # Two models can have one size.
        return f"gpu_{models[0]}"[:_NAME_LIMIT], {"gpu_model": models[0]}
    size = len(gpu_memories(int(amount(host.get("gpu_mem")))))
    if not size:
        return "", {}
    bounds = {"gpu_mem_min": f"{size}gb", "unless": {"gpu_mem_min": f"{size + 1}gb"}}
    return f"{'slice' if is_sliced else 'gpu'}_{size}gb", bounds


def advice_on_pools(troubles: List[Trouble], has_pools: bool) -> List[str]:
    """Gives a sentence and a line for the config, or nothing if no pool would help."""
    pools = grouped(pair for each in troubles for pair in each.pools.items())
    line = json.dumps({name: each if each[1:] else each[0] for name, each in pools.items()})
    where = '"pools" under "gpu"' if has_pools else '"gpu"'
    advice = f"To let jobs ask for each size or model, add this to {where} in the config:"
    line = line[1:-1] if has_pools else f'"assign": true, "pools": {line}'
    return [advice, line] if pools else []


def _troubles(found: List[Tuple[Profile, str, Cause]]) -> List[Trouble]:
    groups = grouped(((fault, is_degraded(h), cause), h.name) for h, fault, cause in found)
    return [Trouble(hosts, fault, held, *cause) for (fault, held, cause), hosts in groups.items()]


def _count(host: Profile, name: str = "gpu_count") -> int:
    return int(amount(host.get(name), LONG))


def _unpooled(host: Profile) -> int:
    return _count(host) - sum(host.pools.values())


def _too_many(host: Profile) -> Optional[Cause]:
    if _count(host, "ngpus") <= _unpooled(host):
        return None
    what = f"ngpus is {host.get('ngpus')}, but it has {_unpooled(host)} that can be used"
    return Cause(what, "jobs can be given GPUs that are not there; mend the host or lower ngpus")


def _hiding(host: Profile, largest: Dict[str, float]) -> Optional[Cause]:
    """Looks for a small GPU that hides better ones, since a host advertises only what all have."""
    model, size, count = host.headline("gpu_model"), host.get("gpu_mem"), _unpooled(host)
    count = min(count, _count(host, "ngpus")) if host.pools else count
    if count < 2 or PROFILE.search(host.get("gpu_model")):
        return None
    if "gpu_model" in host.facts and not model:
        what = f"its {count} GPUs are not of one model, and it advertises the least: {size or '0b'}"
        guess = "" if host.get("gpu_sliced") else "one may be a display card; "
        return Cause(what, guess + _EXCLUDE)
    if host.get("gpu_mix"):
        what = f"its {count} GPUs are not of one size, and it advertises the least: {size}"
        return Cause(what, _EXCLUDE)
    named = re.search(r"_([0-9]{1,4})gb", model)
    card = int(named.group(1)) * GIB if named else largest[model]
    parts = card / amount(size) if model and amount(size) else 1
    nearest = min((1, *_EVEN_CUTS), key=lambda cut: abs(cut - parts))
    # MIG slices that are all alike would have their profile among these names.
    has_all_names = host.get("gpu_vendor") == "nvidia" and host.elements(
        "gpu_model"
    ) == model_names(model)
    is_uneven = nearest > 1 and all(count % slices for slices in _EVEN_CUTS[nearest])
    if not (is_uneven or (has_all_names and host.get("gpu_sliced"))):
        return None
    what = f"a slice of {size} seems to hide larger GPUs among its {count}"
    return Cause(what, f"give all its cards the same slices, or {_EXCLUDE}")
