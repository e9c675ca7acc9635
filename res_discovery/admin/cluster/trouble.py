"""What is wrong with hosts, for `inventory` and `doctor`.

A trouble is a fault that some hosts report, or that their values on the server suggest.
"""

import json
import re
import shlex
from collections import defaultdict
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

from ...config.schema import Settings
from ...health.words import Cause, explain
from ...model.conditions import RuleSet
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.minimums import gpu_memories
from ...model.resources import CUSTOM, NGPUS
from ...model.values import ARRAY, GIB, LONG, STRING
from ...pbs import exec_vnode, server
from ...pbs.node_sets import few
from ...probes.gpu.naming import PROFILE, model_names
from ..wording import one_or_list
from .model import BLANK, Cluster, Host, group_by
from .site_resources import amount

# The names of the faults that are only suspected.
NGPUS_ABOVE_COUNT, HIDDEN_GPUS, NO_WORD = "ngpus_above_gpu_count", "hidden_gpus", "no_word"
_EXCLUDE = "if jobs should not get it, put its model or address in gpu.exclude"
_NO_CAUSE = Cause("it gives no cause", "it has an override, or node_faults is disabled")
_NAME_LIMIT = 64
# A card that is cut into equal slices of 1/N of its memory has one of these numbers of them.
_EVEN_CUTS = {8: (7, 8), 4: (3, 4), 2: (2,)}

# As the config has it.
_Condition = Dict[str, Any]


class Trouble(NamedTuple):
    """Its fields are the keys of the JSON."""

    hosts: List[str]
    fault: str
    degraded: bool
    cause: str
    advice: str
    # For hidden GPUs: the config's `gpu.pools` that would set the smallest apart on these hosts.
    pools: Dict[str, _Condition] = {}


class _Finding(NamedTuple):
    host: Host
    fault: str
    cause: Cause


def reported(hosts: List[Host]) -> List[Trouble]:
    """Return the faults that the hosts publish, with those of degraded hosts first."""
    findings = []
    for host in hosts:
        faults = host.elements(FAULTS)
        findings += [_Finding(host, fault, explain(fault)) for fault in faults]
        if host.is_degraded() and not faults:
            findings.append(_Finding(host, "", _NO_CAUSE))
    return sorted(_as_troubles(findings), key=lambda trouble: not trouble.degraded)


def suspected(hosts: List[Host]) -> List[Trouble]:
    """Return the faults that need no `expect`, because a host's own values do not fit together."""
    card_sizes: Dict[str, float] = defaultdict(float)
    for host in hosts:
        model = host.headline("gpu_model")
        card_sizes[model] = max(card_sizes[model], host.amount("gpu_mem"))
    findings = []
    for host in hosts:
        if "gpu_count" not in host.values:
            continue
        too_many = _ngpus_above_count(host)
        if too_many:
            findings.append(_Finding(host, NGPUS_ABOVE_COUNT, too_many))
        hidden = _hidden_gpus(host, card_sizes)
        if hidden:
            findings.append(_Finding(host, HIDDEN_GPUS, hidden))
    return _as_troubles(findings)


def _as_troubles(findings: List[_Finding]) -> List[Trouble]:
    """Gather the hosts of which the same is to be said."""
    hosts_by_trouble = defaultdict(list)
    for host, fault, cause in findings:
        hosts_by_trouble[fault, host.is_degraded(), cause].append(host)
    troubles = []
    for (fault, is_degraded, cause), hosts in hosts_by_trouble.items():
        names = [host.name for host in hosts]
        pools = _pools_for(hosts) if fault == HIDDEN_GPUS else {}
        troubles.append(Trouble(names, fault, is_degraded, cause.what, cause.advice, pools))
    return troubles


def _count(host: Host, resource_id: str) -> int:
    return int(amount(host.get(resource_id), LONG))


def _gpus_in_no_pool(host: Host) -> int:
    return _count(host, "gpu_count") - sum(host.pools().values())


def _ngpus_above_count(host: Host) -> Optional[Cause]:
    usable = _gpus_in_no_pool(host)
    if _count(host, NGPUS) <= usable:
        return None
    what = f"ngpus is {host.get(NGPUS)}, but it has {usable} that can be used"
    return Cause(what, "jobs can be given GPUs that are not there; mend the host or lower ngpus")


# A host advertises only what all its GPUs have, so a small one can hide better ones.


def _hidden_gpus(host: Host, card_sizes: Dict[str, float]) -> Optional[Cause]:
    """`card_sizes` has the most memory that any host shows for each model."""
    count = _gpus_in_no_pool(host)
    if host.pools():
        count = min(count, _count(host, NGPUS))
    if count < 2 or PROFILE.search(host.get("gpu_model")):
        return None
    size = host.get("gpu_mem")
    if "gpu_model" in host.values and not host.headline("gpu_model"):
        what = f"its {count} GPUs are not of one model, and it advertises the least: {size or '0b'}"
        if host.get("gpu_mix"):
            what += f", of {' and '.join(host.elements('gpu_mix'))}"
        if host.get("gpu_sliced"):
            return Cause(what, _EXCLUDE)
        return Cause(what, f"one may be a display card; {_EXCLUDE}")
    if host.get("gpu_mix"):
        what = f"its {count} GPUs are not of one size, and it advertises the least: {size}"
        return Cause(what, _EXCLUDE)
    if _is_cut_unevenly(host, count, card_sizes) or _has_unlike_slices(host):
        what = f"a slice of {size} seems to hide larger GPUs among its {count}"
        return Cause(what, f"give all its cards the same slices, or {_EXCLUDE}")
    return None


def _is_cut_unevenly(host: Host, count: int, card_sizes: Dict[str, float]) -> bool:
    """Say whether whole cards, all cut into slices of its size, could not give that count."""
    model = host.headline("gpu_model")
    size = host.amount("gpu_mem")
    if not model or not size:
        return False
    size_in_name = re.search(r"_([0-9]{1,4})gb", model)
    card = int(size_in_name.group(1)) * GIB if size_in_name else card_sizes[model]
    cut = min((1, *_EVEN_CUTS), key=lambda parts: abs(parts - card / size))
    return cut > 1 and all(count % slices for slices in _EVEN_CUTS[cut])


def _has_unlike_slices(host: Host) -> bool:
    if host.get("gpu_vendor") != "nvidia" or not host.get("gpu_sliced"):
        return False
    # MIG slices that are all alike would have their profile among these names.
    return host.elements("gpu_model") == model_names(host.headline("gpu_model"))


def _pools_for(hosts: List[Host]) -> Dict[str, _Condition]:
    """Draft a pool for the least of each host's GPUs. The server knows little of the others."""
    conditions: Dict[str, _Condition] = {}
    patterns = defaultdict(list)
    for host in hosts:
        pool = _pool_of_least_gpus(host)
        if pool:
            name, condition = pool
            conditions.setdefault(name, condition)
            patterns[name].append(host.name.replace(".", r"\."))
    for name, condition in conditions.items():
        condition["hostname"] = f"^({'|'.join(patterns[name])})$"
    return conditions


def _pool_of_least_gpus(host: Host) -> Optional[Tuple[str, _Condition]]:
    """Return a name and a condition for the host's oldest or smallest GPUs, if it can be told."""
    prefix, _, target = host.headline("gpu_cap").partition("_")
    if prefix == "compute":  # No binary runs on all of them.
        return f"gpu_sm_{target}", {"gpu_cap": f"sm_{target}"}
    models = host.elements("gpu_mix")
    is_sliced = host.get("gpu_sliced")
    if models and not is_sliced:  # Two models can have one size.
        return f"gpu_{models[0]}"[:_NAME_LIMIT], {"gpu_model": models[0]}
    gib = len(gpu_memories(int(host.amount("gpu_mem"))))
    if not gib:
        return None
    name = f"slice_{gib}gb" if is_sliced else f"gpu_{gib}gb"
    return name, {"gpu_mem_min": f"{gib}gb", "unless": {"gpu_mem_min": f"{gib + 1}gb"}}


def advice_on_pools(troubles: List[Trouble], has_pools: bool) -> Optional[Tuple[str, str]]:
    """Return a sentence and a line for the config, or None if no pool would help."""
    conditions = defaultdict(list)
    for trouble in troubles:
        for name, condition in trouble.pools.items():
            conditions[name].append(condition)
    if not conditions:
        return None
    pools = json.dumps(
        {name: one_or_list(alternatives) for name, alternatives in conditions.items()}
    )
    sentence = "To let jobs ask for each size or model, add this to {} in the config:"
    if has_pools:
        return sentence.format('"pools" under "gpu"'), pools[1:-1]
    return sentence.format('"gpu"'), f'"assign": true, "pools": {pools}'


# GPU hosts to which a site's rules give no word, as when a new model has been bought.


def without_a_word(hosts: List[Host], settings: Settings) -> List[Trouble]:
    if settings.log_only:
        return []
    troubles = []
    for name, source in settings.custom.items():
        if not source.rules:
            continue
        resource_id = CUSTOM + name
        judged = [host for host in hosts if resource_id in host.values and not host.is_degraded()]
        models = {host.name: host.get("gpu_model") for host in judged}
        with_a_word = {host.name for host in judged if host.elements(resource_id)}
        for model, lacking in unnamed_models(settings, name, models, with_a_word).items():
            advice = f"add a rule such as {_rule_for(model, source.rules)} to {name}"
            troubles.append(Trouble(lacking, NO_WORD, False, no_word_for(name, model), advice))
    return troubles


def no_word_for(name: str, model: str) -> str:
    return f"no rule gives {name} a value for gpu_model={model}"


def unnamed_models(
    settings: Settings, name: str, models: Dict[str, str], with_a_word: Set[str]
) -> Dict[str, List[str]]:
    """Return the hosts of each model that the resource's rules pass over.

    `models` has each host's `gpu_model`, and `with_a_word` the hosts that the rules give a value.
    """
    rules = settings.custom[name].rules
    if rules is None or rules.kind not in (STRING, ARRAY):
        return {}
    if not any(settings.names.by_id[resource_id].probe == "gpu" for resource_id in rules.inputs):
        return {}
    gpu_hosts = [host for host, text in models.items() if text not in BLANK]
    by_model = group_by(gpu_hosts, models.__getitem__)
    served = [text for text, hosts in by_model.items() if with_a_word.intersection(hosts)]
    # An array's word may be meant for only a few of the models.
    if rules.kind == ARRAY and 2 * len(served) < len(by_model):
        return {}
    # A model that some rule names has been thought of, even if it gets no word.
    mentioned: Set[str] = set()
    for rule in rules.rules:
        for condition in rule.when + rule.unless:
            mentioned.update(*condition.values())
    unnamed = defaultdict(list)
    for text, hosts in by_model.items():
        names_of_model = text.split(",")
        if text not in served and mentioned.isdisjoint(names_of_model):
            unnamed[names_of_model[-1]].extend(hosts)
    return dict(unnamed)


def _rule_for(model: str, rules: RuleSet) -> str:
    is_upper_case = any(word.isupper() for word in rules.words)
    word = model.upper() if is_upper_case else model
    return json.dumps({"if": {"gpu_model": model}, "then": word})


# A confirmed reservation stays on its hosts, even when one of them becomes degraded.


class StuckReservation(NamedTuple):
    reservation: str
    hosts: List[str]
    fix: List[str]

    def __str__(self) -> str:
        return f"reservation {self.reservation} stands on {few(self.hosts)}, which is degraded"


def stuck_reservations(cluster: Cluster) -> List[StuckReservation]:
    """Ask the server which reservations have a degraded host."""
    degraded = [host for host in cluster.hosts if host.get(DEGRADED) == "True"]
    gpus_degraded = [host for host in cluster.hosts if host.get(GPU_DEGRADED) == "True"]
    if not degraded and not gpus_degraded:
        return []
    stuck = []
    for name, attributes in server.reservations().items():
        parts = attributes.get("resv_nodes", "").split("+")
        with_gpus = [
            part for part in parts if exec_vnode.gpus_in_all(part, cluster.resources.pools)
        ]
        hosts = _hosts_among(degraded, parts)
        hosts += [host for host in _hosts_among(gpus_degraded, with_gpus) if host not in hosts]
        if hosts:
            words = " ".join(shlex.quote(host.natural.name) for host in hosts)
            fix = [
                f"pbsnodes -o {words}",
                f"# PBS moves it if other hosts suit it. Once it has: pbsnodes -r {words}",
            ]
            stuck.append(StuckReservation(name, [host.name for host in hosts], fix))
    return stuck


def _hosts_among(hosts: List[Host], parts: List[str]) -> List[Host]:
    """Keep the hosts that have a vnode in these parts of a reservation's `resv_nodes`."""
    reserved = set(exec_vnode.vnode_names("+".join(parts)))
    return [host for host in hosts if any(vnode.name in reserved for vnode in host.vnodes)]
