"""`doctor`'s checks of the site's own values and defaults."""

import os
from typing import Iterator, List, Optional, Tuple

from ...bundle import builder
from ...model import values
from ...model.faults import FAULTS
from ...model.resources import JOB_RESOURCES, STAMP
from ...pbs import server, workload
from ...pbs.node_sets import compact, natural_order
from ...pbs.select_spec import term
from ...pbs.workload import Demand
from ...probes.gpu.naming import model_names
from ...requests import spelling
from ..cluster.model import BLANK, Cluster
from ..cluster.placement import VnodeSet
from ..wording import abridge
from . import absent_hosts, confirmation, indirect, leftovers, node_values, preview
from .plan import grouped
from .situation import FAIL, INSTALL, OK, WARN, Check, Situation, qmgr


def node_checks(now: Situation) -> Iterator[Check]:
    if now.indirect:
        detail = f"hosts skip these, and install stops at them: {indirect.places(now.indirect)}"
        yield Check("indirect values", WARN, detail, now.edit_config(indirect.REMEDY))
    else:
        yield Check("indirect values", OK, "none that the hook writes")
    yield from _access_list(now)
    if os.path.exists(node_values.journal_path()):
        detail = "an interrupted command left some of the nodes' values unset"
        yield Check("interrupted", FAIL, detail, ["# run that command again, or:", INSTALL])
    leftovers.record(now.backup, now.nodes, now.hook, now.in_force)
    stale = leftovers.find(now.backup, now.nodes, now.hooks)
    if stale:
        yield Check("stale values", WARN, leftovers.describe(stale), leftovers.COMMANDS)
    behind = absent_hosts.still_down(now.backup, now.nodes)
    if behind:
        detail = absent_hosts.describe(behind, now.nodes)
        yield Check("hosts behind", WARN, detail, absent_hosts.STEP)
    if now.hook and builder.read_site(now.hook.script).stamps and STAMP.name in now.definitions:
        silent = confirmation.roll(now.nodes, now.hook, now.config).silent
        if silent:
            detail = f"{compact(silent)} have not run the present hook and config yet"
            yield Check("hosts behind", WARN, detail, [f"{INSTALL} --wait"])


def _access_list(now: Situation) -> Iterator[Check]:
    for _, attributes in server.qstat("-B"):
        has_a_list = attributes.get("acl_host_enable") == "True"
        if has_a_list and attributes.get("acl_host_moms_enable") != "True":
            detail = (
                "a host that acl_hosts leaves out cannot ask the server before it sends, so it "
                "sends only changes, and cannot see an indirect value"
            )
            yield Check("access list", WARN, detail, [qmgr("set server acl_host_moms_enable=True")])


def defaults(now: Situation) -> Iterator[Check]:
    if not now.nodes:
        return
    cluster = now.cluster
    of_hosts = {k for k, found in now.definitions.items() if "h" in found.get("flag", "")}
    ours = {name.lower() for name in now.config.published()}
    has_lost_gpus = any("gpu_" in host.get(FAULTS) for host in now.hosts)
    faults = []
    inherited: List[Demand] = []
    for (kind, owner), attributes in workload.defaults().items():
        demands = workload.of_defaults(kind, owner, attributes)
        asked = [each for each in demands if each.value and each.resource in of_hosts]
        asked = [each for each in asked if (kind, each.resource) != (workload.SERVER, now.gate)]
        title = "the server" if kind == workload.SERVER else f"queue {owner}"
        for demand, problem, fix in _unmet(cluster, asked, inherited):
            status = FAIL if demand.resource in ours else WARN
            if has_lost_gpus and "gpu" in demand.resource:
                status, fix = WARN, ["# first mend the hosts whose GPUs have a fault"]
            faults.append(Check("defaults", status, f"{title}: {problem}", fix))
        for demand in (each for each in asked if each.resource in ours):
            if demand.attribute == f"resources_default.{demand.resource}":
                problem = f"{title}: PBS ignores {demand} for a job that has a select"
                fix = [f"# set default_chunk.{demand.resource} in its place"]
                faults.append(Check("defaults", WARN, problem, fix))
        if kind == workload.SERVER and _is_met(cluster, _of_chunks(asked)):
            inherited = _of_chunks(asked)
    yield from faults or [Check("defaults", OK, "some host satisfies each")]


def waiting_jobs(now: Situation) -> Iterator[Check]:
    """A value that the hosts have withdrawn leaves a job waiting, and PBS tells nobody."""
    cluster = now.cluster
    ours = {*now.config.published(), *now.backup.added_resources}
    # A host's hold ends by itself, and has checks of its own.
    ours -= {*now.config.shared.health_names().values(), *JOB_RESOURCES}
    demands = workload.demands({name.lower() for name in ours} & now.definitions.keys())
    waiting = (
        k for k in demands if k.value and not k.is_default() and k.state not in ("R", "S", "U")
    )
    found = []
    for asking in grouped(((each.resource, each.value), each) for each in waiting).values():
        if not _is_met(cluster, asking[:1]):
            offered = _offered(cluster, asking[0].resource)
            meant = _meant(cluster, asking[0], offered)
            fix = workload.commands_to_mend(dict.fromkeys(asking, meant)) if meant else []
            hint = f"the hosts have {abridge(offered, 12)}" if offered else "no host has any value"
            fix = fix or [f"# {hint}; mend the hosts, or else alter or delete what asks for it"]
            detail = f"no host satisfies {asking[0]}, for {', '.join(preview.owners(asking))}"
            found.append(Check("waiting jobs", WARN, detail, fix))
    yield from found or [Check("waiting jobs", OK, "some host has each value that they ask for")]


def _of_chunks(demands: List[Demand]) -> List[Demand]:
    return [each for each in demands if each.attribute.startswith("default_chunk.")]


def _unmet(
    cluster: Cluster, demands: List[Demand], inherited: List[Demand]
) -> Iterator[Tuple[Demand, str, List[str]]]:
    unmet = [each for each in demands if not _is_met(cluster, [each])]
    for demand in unmet:
        offered = _offered(cluster, demand.resource)
        meant = _meant(cluster, demand, offered)
        by_hand = [f"# set it to one of: {abridge(offered, 12)}" if offered else "# unset it"]
        fix = workload.commands_to_mend({demand: meant}) if meant else by_hand
        yield demand, f"no host satisfies {demand}", fix
    together = list({each.resource: each for each in inherited + _of_chunks(demands)}.values())
    if not unmet and not _is_met(cluster, together):
        terms = ":".join(term(each.resource, each.text) for each in together)
        yield together[0], f"no one host satisfies all of default_chunk: {terms}", ["# change one"]


def _is_met(cluster: Cluster, demands: List[Demand]) -> bool:
    """A host that is down counts, since it may come back."""
    return VnodeSet(cluster).satisfies({d.resource: d.value or "" for d in demands})


def _offered(cluster: Cluster, name: str) -> List[str]:
    elements = {
        element
        for text in cluster.offered(cluster.resources.spelling(name))
        for element in text.split(",")
    }
    return sorted(elements - BLANK, key=natural_order)


def _meant(cluster: Cluster, demand: Demand, offered: List[str]) -> Optional[str]:
    """The one value on offer that is this one spelt another way."""
    origin, value = (
        cluster.resources.id_of(cluster.resources.spelling(demand.resource)),
        demand.value or "",
    )
    if cluster.resources.kind(demand.resource) not in (values.STRING, values.ARRAY):
        return None
    mistake = spelling.check(origin, value)
    right = mistake.fix if mistake and mistake.fix else value
    if right in offered:
        return right
    alike = [each for each in offered if each.lower() == right.lower()]
    if origin == "gpu_model":
        alike += [each for each in offered if right in model_names(each)]
    return alike[0] if len(set(alike)) == 1 else None
