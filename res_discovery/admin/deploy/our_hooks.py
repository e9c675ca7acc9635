"""Our hooks as `install` wants them: their attributes and their scripts."""

import math
from typing import Dict, List, Optional, Set

from ...bundle import builder
from ...config.file import Config
from ...config.schema import Settings
from ...model.resources import (
    EPILOGUE_SECONDS,
    INSTALLATION,
    JOB_RESOURCES,
    MATCH,
    OUTLINE,
    STAMP,
    UNSAVED,
    USAGE_RESOURCES,
    ByName,
    Resource,
)
from ...model.site_facts import SiteFacts
from ...pbs.cgroups_config import USUAL_NAME
from ...system.text import decode_saved
from .hooks import (
    DISCOVERY,
    GPU_END,
    GPU_START,
    NO_HOOK,
    PREVIOUS,
    PREVIOUS_MARK,
    SERVER,
    SUBMIT,
    Hook,
    assigned,
    of_others,
)
from .site import ALL_JOB_HOOKS, NO_JOB_HOOKS, Site

_DEFAULT_FREQ = 120
# The discovery hook returns within `timeout` + 1 s. The rest is for a host that is short of CPU.
_ALARM_MARGIN = 15
_LEAST_ALARM_MARGIN = 2
_ALARM_OF_THE_SERVERS_HOOK = 300
# In the worst case, a GPU hook waits for a lock and for the driver three times.
_TIMEOUTS_OF_A_GPU_HOOK = 4
# To assign GPUs, it asks the driver once more, and may first clean up after other jobs.
_TIMEOUTS_TO_ASSIGN = 3
_TIMEOUTS_FOR_USAGE = 1
_SPARE_SECONDS = 20
_FIRST_ORDER, _LAST_ORDER = 1, 1000
_USUAL_CGROUPS_ORDER = 100
_OF_JOB_HOOKS = {"user": "pbsadmin", "fail_action": "none", "enabled": "true"}
_PREVIOUS_SCRIPT = """\
import pbs
if pbs.get_local_nodename().lower().split(".")[0] in {taken_over!a}:
    pbs.event().accept()
exec(compile({script!a}, "{name}", "exec"))
"""


def build(
    site: Site,
    config: Config,
    facts: SiteFacts,
    job_hooks: str,
    has_gate: bool,
    consumables: Optional[List[str]],
    freq: Optional[int] = None,
) -> Dict[str, Hook]:
    """Return our hooks by name. `facts` are for the discovery hook, and the others' follow."""
    discovery = _discovery_hook(site, config, facts, freq)
    heeded = sorted(host_resources(site, config, job_hooks))
    facts_for_the_server = SiteFacts(
        health_names=config.shared.health_names() if has_gate else {},
        installation=facts.installation,
        host_resources=heeded,
        schedulers=[(scheduler.name, scheduler.folder) for scheduler in site.schedulers],
        consumables=consumables,
        kept=facts.kept,
        has_gate=facts.has_gate,
        # Never less often than the hosts, which count on it to save a change within their period.
        period=min(discovery.number("freq"), _DEFAULT_FREQ),
    )
    hooks = {DISCOVERY: discovery, SERVER: _server_hook(facts_for_the_server)}
    if job_hooks != NO_JOB_HOOKS:
        submit_facts = SiteFacts(facts.kept, has_gate=facts.has_gate, host_resources=heeded)
        hooks[SUBMIT] = _submit_hook(submit_facts)
    if job_hooks == ALL_JOB_HOOKS:
        hooks.update(_gpu_hooks(site, config, discovery))
    return hooks


def importable(config: Config) -> bytes:
    """Return the config for qmgr, which cuts a line at a NUL byte. UTF-16 goes in as UTF-8."""
    if b"\0" in config.data:
        return decode_saved(config.data).encode()
    return config.data


def for_requests(config: Config, job_hooks: str) -> List[Resource]:
    """Return what no host publishes, and the submit hook needs defined.

    PBS refuses a name that is not defined before any hook can see it.
    """
    if job_hooks == NO_JOB_HOOKS:
        return []
    return [MATCH, *config.shared.packed_with_names()]


def names_for_jobs(config: Config, job_hooks: str) -> List[str]:
    """Name the resources of hosts that a job can ask for under this config."""
    return [*config.published(), *(each.name for each in for_requests(config, job_hooks))]


def host_resources(site: Site, config: Config, job_hooks: str) -> List[str]:
    """Return those that a scheduler must heed. A job that asks for a withdrawn one must wait."""
    published = names_for_jobs(config, job_hooks)
    others = {*published, *JOB_RESOURCES, *USAGE_RESOURCES}
    others.update((STAMP.name, UNSAVED.name, INSTALLATION.name, OUTLINE.name))
    return published + [name for name in site.backup.added_resources if name not in others]


def _discovery_hook(site: Site, config: Config, facts: SiteFacts, freq: Optional[int]) -> Hook:
    # It keeps the period and the alarm that a site has given it.
    live = site.hooks[DISCOVERY] if site.has_our_hook() else NO_HOOK
    timeout = math.ceil(config.shared.timeout)
    alarm = live.number("alarm")
    if alarm < timeout + _LEAST_ALARM_MARGIN:
        alarm = timeout + _ALARM_MARGIN
    attributes = {
        "event": "exechost_periodic,exechost_startup",
        "user": "pbsadmin",
        "alarm": str(alarm),
        "freq": str(freq or live.number("freq") or _DEFAULT_FREQ),
        "fail_action": "none",
        "enabled": "true",
    }
    return Hook(attributes, builder.script("discovery_hook", "mom", facts), importable(config))


def _server_hook(facts: SiteFacts) -> Hook:
    attributes = {
        "event": "periodic",
        "alarm": str(_ALARM_OF_THE_SERVERS_HOOK),
        "freq": str(facts.period),
        "enabled": "true",
    }
    return Hook(attributes, builder.script("server_hook", "server", facts), b"")


def _submit_hook(facts: SiteFacts) -> Hook:
    attributes = {
        **_OF_JOB_HOOKS,
        "event": "queuejob,modifyjob,movejob,resvsub",
        "order": str(_LAST_ORDER),  # After the site's own, so that it sees the GPUs that those add.
    }
    return Hook(attributes, builder.script("submit_hook", "server", facts), b"")


def _gpu_hooks(site: Site, config: Config, discovery: Hook) -> Dict[str, Hook]:
    gpu = config.shared.gpu
    timeouts = _TIMEOUTS_OF_A_GPU_HOOK
    if gpu.assign:
        timeouts += _TIMEOUTS_TO_ASSIGN
    if gpu.usage:
        timeouts += _TIMEOUTS_FOR_USAGE
    alarm = timeouts * math.ceil(config.shared.timeout) + _SPARE_SECONDS

    # GPUs are prepared after pbs_cgroups has chosen them, and released before it kills the job.
    enabled_cgroups = [cgroups.hook for cgroups in site.cgroups_hooks]
    cgroups_hooks = enabled_cgroups or [site.hooks.get(USUAL_NAME, NO_HOOK)]
    orders = [hook.number("order") or _USUAL_CGROUPS_ORDER for hook in cgroups_hooks]
    start = {
        **_OF_JOB_HOOKS,
        "alarm": str(alarm),
        "event": "execjob_begin,execjob_launch,execjob_preresume",
        "order": str(min(max(orders) + 10, _LAST_ORDER)),
    }
    if gpu.assign:
        start["event"] += ",execjob_attach"
    end = {
        **_OF_JOB_HOOKS,
        "alarm": str(alarm),
        "event": "execjob_end,execjob_abort,execjob_postsuspend,exechost_startup,exechost_periodic",
        "order": str(max(min(orders) - 10, _FIRST_ORDER)),
        "freq": discovery.attributes["freq"],
    }
    # pbs_cgroups kills a job at its epilogue, and PBS takes a job's last figures there.
    if gpu.usage or any("execjob_epilogue" in hook.events() for hook in enabled_cgroups):
        end["event"] = "execjob_epilogue," + end["event"]
        end["alarm"] = str(alarm + EPILOGUE_SECONDS)

    pools = [name.lower() for name in gpu.pools]
    facts = SiteFacts(assigns_gpus=gpu.assign, pools=pools, usage=usage_names(site, config))
    script = builder.script("job_gpus_hook", "mom", facts)
    return {GPU_END: Hook(end, script, b""), GPU_START: Hook(start, script, b"")}


def usage_names(site: Site, config: Config) -> List[str]:
    """Return the resources of `gpu.usage` that the job hooks are to set."""
    if not config.shared.gpu.usage:
        return []
    of_the_site = usage_names_of_the_site(site, config)
    return [name for name in USAGE_RESOURCES if name not in of_the_site]


def usage_names_of_the_site(site: Site, config: Config) -> Dict[str, str]:
    """Return each name of `gpu.usage` that the site uses in its own way, with how."""
    in_the_config = ByName(config.shared.names.by_name)
    uses = {}
    for name, resource in USAGE_RESOURCES.items():
        defined = site.types.get(name, resource.kind)
        if name in in_the_config:
            uses[name] = "the config has a resource of that name"
        elif defined != resource.kind:
            uses[name] = f"it is defined as a {defined}, not a {resource.kind}"
    for hook_name, hook in of_others(site.hooks).items():
        for name in assigned(hook.script, hook.config, USAGE_RESOURCES, "resources_used"):
            uses[name] = f"hook {hook_name} sets it"
    return uses


def previous_hook(site: Site, config: Config) -> Optional[Hook]:
    """Return the hook that `install` replaces, made to run only where ours does not publish yet.

    Under `log_only` or `only_hosts`, that hook's values would otherwise go stale.
    """
    is_rolling_out = config.shared.log_only or config.by_host(Settings.is_included)
    earlier = _running_earlier_hook(site)
    if earlier is None or not is_rolling_out:
        return None
    taken_over: Set[str] = set()
    for host in site.hosts:
        if site.footprint(config).on(host).settings.is_active():
            taken_over.update(name.lower().split(".")[0] for name in (host.name, host.natural.name))
    script = _PREVIOUS_SCRIPT.format(
        taken_over=sorted(taken_over), script=earlier.script, name=DISCOVERY
    )
    return earlier._replace(script=PREVIOUS_MARK + script.encode())


def _running_earlier_hook(site: Site) -> Optional[Hook]:
    if PREVIOUS in site.hooks:
        return site.backup.hooks.get(DISCOVERY)
    live = site.hook or NO_HOOK
    if live.script and live.is_enabled() and not live.is_ours():
        return live
    return None
