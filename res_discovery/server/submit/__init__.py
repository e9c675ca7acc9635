"""The submit hook's dealings with PBS. It runs inside the server, for every job."""

import functools
import os
from typing import Any, Dict, List, Optional, Sequence, Tuple

from ...base import pbs_paths
from ...base.errors import JobError
from ...config.file import Config
from ...discovery.settings import read_config_file
from ...model.site_facts import SiteFacts
from ...model.values import STRING
from ...rules import definitions, routing
from ...rules.select_advice import Defaults
from .checks import Rewrite, Rules


def _stamp(path: str) -> Optional[Tuple[int, int]]:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size


@functools.lru_cache(maxsize=1)
def _rules(
    config: str, defined: str, kept: Tuple[str, ...], has_gate: bool, *stamps: object
) -> Rules:
    flags = definitions.read(defined, "flag")
    of_hosts = {name for name, flag in flags.items() if "h" in flag}
    types = definitions.read(defined)
    strings = {name for name, kind in types.items() if kind == STRING}
    data = read_config_file(config) if stamps[0] else b"{}"
    return Rules(Config(data, kept, has_gate), types.keys() - of_hosts, of_hosts, strings)


def _texts(resources: Any, rules: Rules) -> Dict[str, str]:
    found = {name: each for name, each in values_of(resources).items() if rules.concerns(name)}
    return {k: str(bool(each) if rules.is_boolean(k) else each) for k, each in found.items()}


def _text_at_risk(job: Any, private: str) -> str:
    """PBS gives a hook None for text that it cannot decode, and then takes that from the job."""
    has_lost_some = job.Variable_List is None or (job.executable and job.Submit_arguments is None)
    if has_lost_some and job.Checkpoint is not None:  # qsub sets that, and always sends the others.
        return "a variable, an argument or the folder's name is not UTF-8, so PBS would drop it"
    launch_hook = pbs_paths.hook_file(private, "HK", "res_discovery_gpu_start")
    is_cut = "\n" in str(job.argument_list) and os.path.exists(launch_hook)
    return "PBS would cut an argument at its line break; put it in a script" if is_cut else ""


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    event, private = pbs.event(), pbs_paths.server_priv(pbs.pbs_conf)
    if event.type == pbs.QUEUEJOB and _text_at_risk(event.job, private):
        event.reject(_text_at_risk(event.job, private))
    config, defined = pbs_paths.hook_file(private, "CF"), pbs_paths.server_definitions(private)
    facts = SiteFacts(**(site or {}))
    rules = _rules(
        config, defined, tuple(facts.kept), facts.has_gate, _stamp(config), _stamp(defined)
    )
    resources = (event.resv if event.type == pbs.RESVSUB else event.job).Resource_List
    asked = _texts(resources, rules)
    try:
        rewrite = _judge(pbs, rules, asked) if asked else None
        if rewrite:
            resources["select"] = pbs.select(rewrite.select)
            for name in rewrite.moved:
                resources[name] = None
        if rules.gpu_gate and event.type != pbs.MOVEJOB:
            _add_the_gate(pbs, rules, resources)
    except JobError as error:
        event.reject(str(error))


def _add_the_gate(pbs: Any, rules: Rules, resources: Any) -> None:
    event, asked, destinations = (
        pbs.event(),
        _texts(resources, rules),
        _destinations(pbs, rules.pools),
    )
    if event.type == pbs.MODIFYJOB:  # Only these change its GPUs, and it has a select already.
        if not asked.keys() & {"select", "nodes", "ngpus", *rules.pools}:
            return
        destinations = [each._replace(select=None) for each in destinations]
    for name, text in rules.gate_terms(asked, destinations).items():
        resources[name] = pbs.select(text) if name == "select" else False


def _destinations(pbs: Any, pools: Sequence[str]) -> List[Defaults]:
    event = pbs.event()
    if event.type == pbs.RESVSUB:
        return [defaults(pbs.server(), pools=pools)]
    job = event.job_o if event.type == pbs.MODIFYJOB else event.job
    queue = str(job.queue or "")
    # Unless it is being moved, it is at this server, by whatever name its owner has called that.
    queue = queue if event.type == pbs.MOVEJOB else queue.split("@")[0]
    return defaults_ahead(pbs.server(), queue, pools)


def _judge(pbs: Any, rules: Rules, asked: Dict[str, str]) -> Optional[Rewrite]:
    event = pbs.event()
    if event.type != pbs.MOVEJOB:
        rules.check(asked)
    earlier = _texts(event.job_o.Resource_List, rules) if event.type == pbs.MODIFYJOB else {}
    if not rules.terms({**earlier, **asked}):
        return None  # Most jobs end here, before the server is asked anything.
    if event.type == pbs.MOVEJOB:
        rules.check_move(asked, _destinations(pbs, rules.pools))
        return None
    if event.type == pbs.MODIFYJOB:
        return rules.alteration(asked, earlier, _destinations(pbs, rules.pools))
    return rules.rewrite(asked, destinations=_destinations(pbs, rules.pools))


def defaults_ahead(server: Any, queue: str, pools: Sequence[str] = ()) -> List[Defaults]:
    """Lists the defaults of each queue that a job sent to `queue` can end up in."""

    def onward(name: str) -> Optional[str]:
        here = server.queue(name) if name else None
        return None if here is None else str(here.route_destinations or "") or None

    routes = routing.routes(queue or str(server.default_queue or ""), onward, str(server.name))
    ends = [name for name in dict.fromkeys(route[-1] for route in routes) if name]
    local = (server.queue(name) for name in ends if "@" not in name)
    found = [defaults(each, server, pools=pools) for each in local if each is not None]
    # What another server adds to a job cannot be known here.
    return found + [Defaults() for k in ends if "@" in k]


def defaults(*owners: Any, pools: Sequence[str] = ()) -> Defaults:
    """The first owner that has a default wins."""

    def first(attribute: str, name: str) -> Any:
        found = (values_of(getattr(owner, attribute)).get(name) for owner in owners)
        return next((each for each in found if each is not None), None)

    def without_select(counter: str) -> Any:
        count = first("resources_default", counter)
        return first("resources_max", counter) if count is None else count  # It is a default too.

    select, counters = first("resources_default", "select"), ["ngpus", *pools]
    return Defaults(
        select and str(select),
        any(int(first("default_chunk", counter) or 0) for counter in counters),
        any(int(without_select(counter) or 0) for counter in counters),
        [name for owner in owners for name in values_of(owner.default_chunk)],
    )


def values_of(resources: Any) -> Dict[str, Any]:
    """Gives the resources that are set, even to 0 or False."""
    resources["ncpus"]  # PBS fills a stored list in at the first look, and has no keys before.
    found = {name: resources[name] for name in resources.keys()}  # noqa: SIM118
    return {name: value for name, value in found.items() if value is not None and str(value)}
