"""`doctor`'s checks of a site that groups its hosts by the hook's resources."""

from typing import Iterator, List

from ...pbs import server, workload
from ...pbs.node_sets import few
from .situation import FAIL, OK, WARN, Check, Situation, qmgr

_TITLE = "placement"


def grouping(now: Situation) -> Iterator[Check]:
    places = [name for name in now.config.places() if name in now.config.published()]
    by_lower_case = {name.lower(): name for name in places if name.lower() in now.definitions}
    demands = workload.demands(by_lower_case)
    keys = [d.resource for d in demands if d.attribute.endswith(("place", "node_group_key"))]
    used = sorted({by_lower_case[key] for key in keys})
    if not used:
        return
    schedulers = server.listing("sched")
    explicit_only = _commands_to_turn_on("only_explicit_psets", schedulers)
    no_spanning = _commands_to_turn_on("do_not_span_psets", schedulers)
    faults = [check for name in used for check in _of_one(now, name, explicit_only)]
    if no_spanning:
        fix = ["# a job that is larger than every group would then never run; if that is wanted:"]
        detail = f"a job that fits no group of {' or '.join(used)} runs across several"
        faults.append(Check("spanning", WARN, detail, fix + [f"# {line}" for line in no_spanning]))
    yield from faults or [Check(_TITLE, OK, f"jobs stay in one group of {', '.join(used)}")]


def _commands_to_turn_on(attribute: str, schedulers: server.Listing) -> List[str]:
    lacking = [name for name, found in schedulers.items() if found.get(attribute) != "True"]
    return [qmgr(f"set sched {k} {attribute}=True") for k in lacking if server.is_plain_name(k)]


def _of_one(now: Situation, name: str, explicit_only: List[str]) -> Iterator[Check]:
    key = now.names.id_of(name)
    if not any(host.get(key) for host in now.hosts):
        advice = "# see `res-discovery show` on a host"
        if key == "fabric_switch":
            advice += '; InfiniBand needs "topology": {"infiniband": true}'
        yield Check(_TITLE, FAIL, f"jobs are grouped by {name}, which no host has", [advice])
        return
    vnodes = [v.name for node in now.nodes for v in node.vnodes if v.available.get(name) == "None"]
    if vnodes:
        writable = filter(server.is_plain_name, vnodes)
        fix = [qmgr(f"unset node {vnode} resources_available.{name}") for vnode in writable]
        yield Check(_TITLE, FAIL, f"{name}=None makes one false group of {few(vnodes)}", fix)
    unplaced = [host.name for host in now.hosts if key not in host.values]
    if unplaced and server.is_openpbs_20():
        detail = (
            f"OpenPBS 20 takes all hosts with no {name} for one group, either for node_group_key "
            f"or for a job's place=group=, however only_explicit_psets is set: {few(unplaced)}"
        )
        yield Check(_TITLE, WARN, detail, ["# give each of them a value of its own in `overrides`"])
    elif unplaced and explicit_only:
        detail = f"PBS takes all hosts with no {name} for one group: {few(unplaced)}"
        yield Check(_TITLE, FAIL, detail, explicit_only)
    elif unplaced:
        yield Check(_TITLE, OK, f"with no {name}, and so in no group: {few(unplaced)}")
