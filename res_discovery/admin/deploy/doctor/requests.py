"""The checks of what defaults, jobs and placement sets ask of the hosts."""

import json
import re
from typing import Iterator, List, Optional, Set, Tuple

from ....config.outline import outline_of
from ....config.schema import Settings
from ....model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ....model.resources import ERRORS, FACTS, JOB_RESOURCES, MATCH, NGPUS, ByName
from ....pbs import sched_config, server, workload
from ....pbs.jobs import MOST_JOBS_TO_READ
from ....pbs.node_sets import few, natural_order
from ....pbs.select_spec import term
from ....pbs.workload import Demand
from ....probes.gpu.naming import model_names
from ....requests import spelling
from ...cluster.model import BLANK, Cluster, group_by, packed_by_key, withholds_gpus
from ...cluster.placement import VnodeSet
from ...cluster.terms import Plain
from ...wording import abridge, count
from ..preview import owners
from .examination import FAIL, OK, WARN, Examination, Finding

_VALUES_SHOWN = 12
_RUNNING = ("R", "S", "U")
# Until this many jobs have asked for our resources, nothing shows which of them users want.
_FEWEST_JOBS_TO_JUDGE = 100
# Commands and hooks of ours read these, and PBS gives jobs `ngpus`.
_ALWAYS_USED = (ERRORS, FACTS, FAULTS, DEGRADED, GPU_DEGRADED, NGPUS)
# Other keys of the config than `publish` decide on these.
_NEVER_LISTED = (ERRORS, FACTS, GPU_DEGRADED, NGPUS)


# Defaults and waiting jobs.


def defaults(exam: Examination) -> Iterator[Finding]:
    if not exam.hosts:
        return
    published = ByName(exam.config.published())
    has_gpu_faults = any("gpu_" in host.get(FAULTS) for host in exam.hosts)
    findings = []
    inherited: List[Demand] = []
    for (kind, owner), attributes in workload.defaults().items():
        title = "the server" if kind == workload.SERVER else f"queue {owner}"
        demands = workload.of_defaults(kind, owner, attributes)
        demands_on_hosts = [demand for demand in demands if _is_a_default_to_check(exam, demand)]
        for demand in list(demands_on_hosts):
            finding = _needs_the_submit_hook(exam, demand, title)
            if finding:
                findings.append(finding)
                demands_on_hosts.remove(demand)
        for demand, problem, fix in _unmet_defaults(exam.cluster, demands_on_hosts, inherited):
            status = FAIL if demand.resource in published else WARN
            if has_gpu_faults and "gpu" in demand.resource:
                status = WARN
                fix = ["# first mend the hosts whose GPUs have a fault"]
            findings.append(Finding("defaults", status, f"{title}: {problem}", fix))
        for demand in demands_on_hosts:
            is_outside_chunks = demand.attribute == f"resources_default.{demand.resource}"
            if is_outside_chunks and demand.resource in published:
                problem = f"{title}: PBS ignores {demand} for a job that has a select"
                fix = [f"# set default_chunk.{demand.resource} in its place"]
                findings.append(Finding("defaults", WARN, problem, fix))
        # If no host meets the server's, that is said once, and not again for each queue.
        if kind == workload.SERVER and _are_met(exam.cluster, _of_chunks(demands_on_hosts)):
            inherited = _of_chunks(demands_on_hosts)
    yield from findings or [Finding("defaults", OK, "some host satisfies each")]


def _is_a_default_to_check(exam: Examination, demand: Demand) -> bool:
    if demand.kind == workload.SERVER and demand.resource == (exam.site.gate or "").lower():
        return False  # The gate has checks of its own.
    return bool(demand.value) and "h" in (exam.cluster.resources.flags(demand.resource) or "")


def _needs_the_submit_hook(exam: Examination, demand: Demand, title: str) -> Optional[Finding]:
    """Find a default that only a job could ask for. PBS adds defaults after the hook has run."""
    name = exam.cluster.resources.spelling(demand.resource)
    text = demand.value or ""
    if name in packed_by_key(exam.config.shared):
        detail = f"{title}: PBS has no value for {demand}, as {name} is only in {FACTS}"
        return Finding("defaults", WARN, detail, [f'# add {name} to "publish", or else unset it'])
    if not exam.cluster.can_be_asked(name) or _are_met(exam.cluster, [demand]):
        return None
    if not exam.cluster.translator(outline_of(exam.config)).is_an_expression(name, text):
        return None
    detail = f"{title}: no hook sees defaults, so PBS takes {demand} for one value, which none has"
    return Finding("defaults", WARN, detail, ["# set it to one value, or else unset it"])


def _of_chunks(demands: List[Demand]) -> List[Demand]:
    return [demand for demand in demands if demand.attribute.startswith("default_chunk.")]


def _unmet_defaults(
    cluster: Cluster, demands: List[Demand], inherited: List[Demand]
) -> Iterator[Tuple[Demand, str, List[str]]]:
    """Yield each default that no host meets, with the problem in words and its fix."""
    unmet = [demand for demand in demands if not _are_met(cluster, [demand])]
    for demand in unmet:
        offered = _offered(cluster, demand)
        meant = _probably_meant(cluster, demand)
        if meant:
            fix = workload.commands_to_mend({demand: meant})
        elif offered:
            fix = [f"# set it to one of: {abridge(offered, _VALUES_SHOWN)}"]
        else:
            fix = ["# unset it"]
        yield demand, f"no host satisfies {demand}", fix
    # A queue's default takes the place of the server's.
    by_resource = {demand.resource: demand for demand in inherited + _of_chunks(demands)}
    together = list(by_resource.values())
    if not unmet and not _are_met(cluster, together):
        terms = ":".join(term(demand.resource, demand.text) for demand in together)
        yield together[0], f"no one host satisfies all of default_chunk: {terms}", ["# change one"]


def waiting_jobs(exam: Examination) -> Iterator[Finding]:
    """Find the jobs that wait for a value that the hosts have withdrawn. PBS tells nobody."""
    settings = exam.config.shared
    ours = {*settings.published(), *packed_by_key(settings), *exam.site.backup.added_resources}
    # A host's hold ends by itself, and has checks of its own. A word is judged by its terms.
    ours -= {*settings.health_names().values(), *JOB_RESOURCES, MATCH.name}
    lowered = {name.lower() for name in ours}
    waiting = []
    for demand in exam.site.demands(exam.site.definitions):
        is_waiting = not demand.is_default() and demand.state not in _RUNNING
        if is_waiting and demand.value and (demand.is_in_a_word or demand.resource in lowered):
            waiting.append(demand)
    findings = []
    by_term = group_by(waiting, lambda demand: (demand.resource, demand.value, demand.is_in_a_word))
    for alike in by_term.values():
        if not _are_met(exam.cluster, alike[:1]):
            detail = f"no host satisfies {alike[0]}, for {owners(alike)}"
            findings.append(Finding("waiting jobs", WARN, detail, _fix_for(exam, alike)))
    yield from findings or [
        Finding("waiting jobs", OK, "some host has each value that they ask for")
    ]


def _fix_for(exam: Examination, alike: List[Demand]) -> List[str]:
    cluster = exam.cluster
    name = cluster.resources.spelling(alike[0].resource)
    is_packed = name in packed_by_key(exam.config.shared)
    if is_packed and any(map(exam.site.would_get_a_default, alike)):
        return [f'# first add {name} to "publish", or else unset the default that names it']
    if name in exam.config.shared.counters():
        withholding = [host.name for host in exam.hosts if withholds_gpus(host.get(ERRORS))]
        if withholding:
            return [f"# it may only have to wait: GPUs are held back for now on {few(withholding)}"]
    meant = _probably_meant(cluster, alike[0])
    commands = workload.commands_to_mend(dict.fromkeys(alike, meant)) if meant else []
    if commands:
        return commands
    if cluster.resources.id_of(name) in exam.config.shared.disable:
        return [f'# "disable" has {name}; take it out, or else alter or delete what asks for it']
    offered = _offered(cluster, alike[0])
    hint = "no host has any value"
    if offered:
        hint = f"the hosts have {abridge(offered, _VALUES_SHOWN)}"
    return [f"# {hint}; mend the hosts, or else alter or delete what asks for it"]


def _are_met(cluster: Cluster, demands: List[Demand]) -> bool:
    """Say whether one host meets them all. One that is down counts, since it may come back."""
    terms = {}
    for demand in demands:
        text = demand.value or ""
        terms[demand.resource] = text if demand.is_in_a_word else Plain(text)
    return VnodeSet(cluster).satisfies(terms)


def _offered(cluster: Cluster, demand: Demand) -> List[str]:
    words = cluster.words(cluster.resources.spelling(demand.resource))
    return sorted(set(words) - BLANK, key=natural_order)


def _probably_meant(cluster: Cluster, demand: Demand) -> Optional[str]:
    """Return the one value on offer that is the demand's, spelt another way."""
    name = cluster.resources.spelling(demand.resource)
    if demand.is_in_a_word or not cluster.resources.holds_words(name):
        return None
    resource_id = cluster.resources.id_of(name)
    value = demand.value or ""
    mistake = spelling.check(resource_id, value)
    if mistake and mistake.fix:
        value = mistake.fix
    offered = _offered(cluster, demand)
    if value in offered:
        return value
    alike = {word for word in offered if word.lower() == value.lower()}
    if resource_id == "gpu_model":
        alike.update(word for word in offered if value in model_names(word))
    return alike.pop() if len(alike) == 1 else None


# Placement sets that go by the hook's resources.


def grouping(exam: Examination) -> Iterator[Finding]:
    packed = packed_by_key(exam.config.shared)
    places = [name for name in exam.config.places() if name in {*exam.config.published(), *packed}]
    keys = set()
    # The submit hook keeps a job with its own `place=group=` off the hosts with no value.
    unguarded = set()
    for demand in exam.site.demands([name for name in places if name in exam.site.definitions]):
        if demand.attribute.endswith(("place", "node_group_key")):
            keys.add(demand.resource)
            if demand.is_default() or not exam.site.policy.has_submit_hook():
                unguarded.add(demand.resource)
    used = sorted(name for name in places if name.lower() in keys)
    if not used:
        return
    findings = []
    for name in used:
        if name in packed:
            detail = f"jobs are grouped by {name}, which is only in {FACTS}"
            findings.append(Finding("placement", FAIL, detail, [f'# add {name} to "publish"']))
        else:
            findings += _groups_by(exam, name, is_guarded=name.lower() not in unguarded)
    no_spanning = _commands_to_turn_on(exam, "do_not_span_psets")
    if no_spanning:
        detail = f"a job that fits no group of {' or '.join(used)} runs across several"
        fix = ["# a job that is larger than every group would then never run; if that is wanted:"]
        fix += [f"# {command}" for command in no_spanning]
        findings.append(Finding("spanning", WARN, detail, fix))
    yield from findings or [
        Finding("placement", OK, f"jobs stay in one group of {', '.join(used)}")
    ]


def _groups_by(exam: Examination, name: str, is_guarded: bool) -> Iterator[Finding]:
    resource_id = exam.cluster.resources.id_of(name)
    if not any(host.get(resource_id) for host in exam.hosts):
        advice = "# see `res-discovery show` on a host"
        if resource_id == "fabric_switch":
            advice += '; InfiniBand needs "topology": {"infiniband": true}'
        yield Finding("placement", FAIL, f"jobs are grouped by {name}, which no host has", [advice])
        return

    vnodes = [vnode for host in exam.hosts for vnode in host.vnodes]
    neutral = [vnode.name for vnode in vnodes if vnode.available.get(name) == "None"]
    if neutral:
        fix = []
        for vnode_name in filter(server.is_plain_name, neutral):
            fix.append(server.as_shell(f"unset node {vnode_name} resources_available.{name}"))
        yield Finding(
            "placement", FAIL, f"{name}=None makes one false group of {few(neutral)}", fix
        )

    unplaced = [host.name for host in exam.hosts if resource_id not in host.values]
    if not unplaced:
        return
    explicit_only = _commands_to_turn_on(exam, "only_explicit_psets")
    if server.is_openpbs_20() and not is_guarded:
        detail = (
            f"OpenPBS 20 takes all hosts with no {name} for one group, either for node_group_key "
            f"or for a job's place=group=, however only_explicit_psets is set: {few(unplaced)}"
        )
        fix = ["# give each of them a value of its own in `overrides`"]
        yield Finding("placement", WARN, detail, fix)
    elif explicit_only and not is_guarded:
        detail = f"PBS takes all hosts with no {name} for one group: {few(unplaced)}"
        yield Finding("placement", FAIL, detail, explicit_only)
    else:
        yield Finding("placement", OK, f"with no {name}, and so in no group: {few(unplaced)}")


def _commands_to_turn_on(exam: Examination, attribute: str) -> List[str]:
    commands = []
    for name, scheduler in exam.site.policy.schedulers.items():
        if scheduler.get(attribute) != "True" and server.is_plain_name(name):
            commands.append(server.as_shell(f"set sched {name} {attribute}=True"))
    return commands


def sort_keys(exam: Examination) -> Iterator[Finding]:
    """Find a scheduler that sorts by a resource which the config has given up."""
    published = ByName(exam.config.published())
    given_up = [name.lower() for name in exam.site.backup.added_resources if name not in published]
    for scheduler in exam.site.schedulers:
        for name in sched_config.sort_keys(scheduler.text or ""):
            if name in given_up and not _has_values(exam.cluster, name):
                detail = f"scheduler {scheduler.name} sorts by {name}, which no host publishes"
                fix = [f"# publish it again, or else take that line out of {scheduler.path}"]
                yield Finding("sort keys", WARN, detail, fix)


def _has_values(cluster: Cluster, name: str) -> bool:
    return bool(set(cluster.plain_column(cluster.resources.spelling(name))) - BLANK)


# The resources that the scheduler reads in each cycle, and that nobody asks for.


def unused_resources(exam: Examination) -> Iterator[Finding]:
    if exam.site.in_force is None or exam.config.shared.log_only:
        return
    job_count = workload.job_count()
    if job_count > MOST_JOBS_TO_READ:
        detail = f"not checked, as the server has over {MOST_JOBS_TO_READ:,} jobs"
        yield Finding("unused", OK, detail)
        return
    published = exam.config.published()
    optional = [name for name, resource in published.items() if resource.id not in _ALWAYS_USED]
    demands = workload.with_history()
    lowered = {name.lower() for name in optional}
    finished = {
        demand.owner for demand in demands if demand.state == "F" and demand.resource in lowered
    }
    if len(finished) < _FEWEST_JOBS_TO_JUDGE:
        too_few = f"fewer than {_FEWEST_JOBS_TO_JUDGE} jobs in the history ask for any of them"
        yield Finding("unused", OK, f"not checked, as {too_few}")
        return

    used = {demand.resource for demand in demands} | _used_by_configs(exam)
    unused = [name for name in optional if name.lower() not in used]
    if not unused:
        yield Finding("unused", OK, "some job, default or group uses each resource")
        return
    fix = []
    of_the_site = [name for name in unused if published[name].is_sites_own()]
    if len(of_the_site) < len(unused):
        to_publish = []
        for name, resource in published.items():
            if not (name in unused or resource.is_sites_own() or resource.id in _NEVER_LISTED):
                to_publish.append(resource.id)
        line = f'"publish": {json.dumps(to_publish)}'
        fix.append(f"# to spare the scheduler, put this in the config and install it: {line}")
    if of_the_site:
        fix.append(f'# you can take {", ".join(of_the_site)} out of "custom"')
    users = f"no default or group, and none of the server's {count(job_count, 'job')},"
    yield Finding("unused", OK, f"{users} uses {', '.join(unused)}", fix)


def _used_by_configs(exam: Examination) -> Set[str]:
    """Return in lower case the names that a scheduler's config or our own depends on."""
    names = []
    for scheduler in exam.site.schedulers:  # As in node_sort_key.
        text = sched_config.remove(scheduler.text or "", exam.config.published())
        names += re.findall(r"[\w-]+", re.sub("#.*", "", text))

    # Of the site's own, one that a condition reads must stay in the config.
    settings = exam.config.shared
    read: Set[str] = set()
    for source in settings.custom.values():
        if source.rules:
            read.update(source.rules.inputs)
    for _, expected in exam.config.by_host(Settings.expect):
        read.update(expected)
    resources = [settings.names.by_id[resource_id] for resource_id in read]
    names += [resource.name for resource in resources if resource.is_sites_own()]

    for name in settings.gpu.pools:
        names += [name, settings.names.name_of("gpu_count")]
    return {name.lower() for name in names}
