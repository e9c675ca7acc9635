"""`doctor`'s checks of the hook, the definitions, the schedulers and the hosts."""

import copy
import re
import shlex
from collections import defaultdict
from typing import Dict, Iterator, List

from ... import __version__
from ...bundle import builder
from ...config.schema import Settings
from ...config.warnings import hidden_patterns, warnings_of
from ...model.faults import FAULTS
from ...model.resources import ERRORS, INSTALLATION, JOB_RESOURCES, USAGE_RESOURCES, Resource
from ...pbs import sched_config
from ...pbs.node_sets import compact, few
from ...pbs.paths import SHELL_MOM_PRIV, SHELL_SETUP
from ..wording import abridge, count
from . import (
    gpu_usage,
    hooks,
    installation,
    ownership,
    server_hook,
)
from . import our_hooks as job_hooks
from . import resource_definitions as resource_types
from .hooks import DISCOVERY, Hook
from .situation import FAIL, INSTALL, OK, WARN, Check, Situation, export_config, qmgr, verdict

# Disabling and enabling the hook makes every host publish everything.
_REPUBLISH = [qmgr(f"set hook {DISCOVERY} enabled={state}") for state in ("false", "true")]
_REPUBLISH.insert(1, f"sleep {hooks.SCRIPT_DELAY}")


def discovery_hook(now: Situation) -> Iterator[Check]:
    if now.hook is None or not now.hook.is_ours():
        found = "is another program's" if now.hook else "does not exist"
        install = INSTALL
        if now.backup.config and now.last_config:
            install += f" --config {shlex.quote(now.last_config)}"
        look_first = [f"{install} --adopt --dry-run", "# if that looks right, drop --dry-run"]
        fix = look_first if now.hook or now.backup.config else [install]
        yield Check("hook", FAIL, f"hook {DISCOVERY} {found}", fix)
        return
    yield from hook_checks("hook", now.hook, hooks.discovery_hook(now.config, now.hook), INSTALL)
    fix = now.edit_config("mend that")
    if now.last_config:
        path, export = export_config(DISCOVERY, now.hook.config)
        again = f"{INSTALL} --config {shlex.quote(now.last_config)}  # the last one installed"
        fix = [export, again, f"# then mend {path}, and install that"]
    yield verdict("config", now.config_error, "valid", now.config_error, fix)
    for warning in warnings_of(now.config):
        yield Check("config", WARN, warning, now.edit_config("mend that"))
    for hidden in hidden_patterns(now.config, [node.natural().name for node in now.nodes]):
        yield Check("config", FAIL, hidden, now.edit_config("mend that"))
    name = builder.read_site(now.hook.script).installation
    if name and installation.on_server()[:1] != [name]:
        detail = f"the server's {INSTALLATION.name} does not name this hook, so hosts send little"
        yield Check("installation", FAIL, detail, [INSTALL])
    if now.config.shared.log_only:
        yield Check("log_only", WARN, _trial(now), now.edit_config("remove log_only"))
    for name, shared in hooks.rivals(now.hooks, now.config.published()).items():
        detail = f"{name} seems to set {abridge(shared)} too"
        yield Check("other hooks", FAIL, detail, _part_rivals(name, now.hooks[name], shared))


def _trial(now: Situation) -> str:
    """What the end of the trial would overwrite."""
    ended = copy.copy(now.config)
    ended.shared = ended.shared.with_value(Settings.log_only, False)
    found = ownership.without(ownership.written_values(now.nodes, ended), now.backup.left_behind)
    places = [
        f"{name} on {few([vnode for vnodes in texts.values() for vnode in vnodes])}"
        for name, texts in ownership.conflicts(found).items()
    ]
    if not places:
        return "nothing is published"
    return "nothing is published; without it the hook would overwrite " + ", ".join(places)


def _part_rivals(name: str, rival: Hook, shared: List[str]) -> List[str]:
    leave = f'# or leave them to it: list {abridge(shared)} under "disable" in the config'
    on_jobs = any(not e.startswith("exechost") for e in rival.attributes["event"].split(","))
    if on_jobs or re.search(rb"\.state\b|\.comment\b|offline", rival.script, re.IGNORECASE):
        return [f"# {name} has other duties too, so take only those values out of it", leave]
    return [qmgr(f"set hook {name} enabled=false"), leave]


def other_hooks(now: Situation) -> Iterator[Check]:
    if now.hook is None or not now.hook.is_ours():
        return
    discovery = hooks.discovery_hook(now.config, now.hook)
    consumables = server_hook.known_consumables(now.hooks)
    periodic = server_hook.wanted(
        now.config, discovery, now.backup, now.schedulers, bool(now.gate), consumables
    )
    yield from _checks_of_hooks(now, {hooks.SERVER: periodic}, INSTALL)
    which = job_hooks.chosen(now.hooks, now.backup)
    if which:
        install = INSTALL + " --job-hooks" if which == job_hooks.ALL else INSTALL
        heeded = server_hook.host_resources(now.config, now.backup)
        wanted = job_hooks.wanted(now.config, now.hooks, discovery, which, now.definitions, heeded)
        yield from _checks_of_hooks(now, wanted, install)


def _checks_of_hooks(now: Situation, expected: Dict[str, Hook], install: str) -> Iterator[Check]:
    for name, wanted in expected.items():
        title = name[len(DISCOVERY) + 1 :] + " hook"
        if name not in now.hooks:
            yield Check(title, FAIL, f"{name} does not exist", [install])
            continue
        faults = [c for c in hook_checks(title, now.hooks[name], wanted, install) if c.status != OK]
        yield from faults or [Check(title, OK, "enabled and current")]


def hook_checks(title: str, live: Hook, wanted: Hook, install: str) -> Iterator[Check]:
    stamp = builder.read_stamp(live.script)
    version = f"{stamp.version}, build {stamp.build}" if stamp else "unknown"
    mine = f"{version}, but this command is {__version__}, build {builder.build_name()}"
    outdated = not hooks.same_script(live.script, wanted.script)
    if outdated and stamp and (stamp.version, stamp.build) == (__version__, builder.build_name()):
        is_intact = builder.same_code(live.script, wanted.script)
        mine = f"its script has been edited since install ({version})"
        mine = f"{version}, but installed for another config or other hooks" if is_intact else mine
    if live.is_newer():
        yield Check(f"{title} version", WARN, mine, [install])
    else:
        yield verdict(f"{title} version", outdated, version, mine, [install])
    yield verdict(f"{title} state", not live.is_enabled(), "enabled", "disabled", [install])
    differing = hooks.differing_attributes(live, wanted)
    for name in wanted.attributes:
        if name in differing or name in ("event", "alarm"):
            found = live.attributes.get(name, "unset")
            bad = f"{found}, and should be {wanted.attributes[name]}"
            label = "events" if name == "event" else name
            yield verdict(f"{title} {label}", name in differing, found, bad, [install])


def resources(now: Situation) -> Iterator[Check]:
    wanted = [*now.config.published().values(), INSTALLATION]
    if job_hooks.installed(now.hooks) == job_hooks.ALL:
        wanted += JOB_RESOURCES.values()
        usage = gpu_usage.names(now.config, now.hooks, now.definitions)
        wanted += [USAGE_RESOURCES[name] for name in usage if name not in now.definitions]
    missing = [each.name for each in wanted if each.name.lower() not in now.definitions]
    good = f"{count(len(wanted), 'resource')} defined"
    yield verdict("definitions", missing, good, f"not defined: {abridge(missing)}", [INSTALL])
    defined = [each for each in wanted if each.name not in missing]
    for title, check in (("types", _type), ("flags", _flags)):
        faults = [fault for each in defined for fault in check(now, each)]
        yield from faults or [Check(title, OK, "as the hook needs them")]


def _type(now: Situation, resource: Resource) -> Iterator[Check]:
    name, found = resource.name, now.definitions[resource.name.lower()]
    problem = resource_types.type_problem(
        resource, found, resource.id in now.config.shared.single_value
    )
    if not problem:
        return
    holders = [v.name for node in now.nodes for v in node.vnodes if name in v.available]
    if holders and (found.get("type"), resource.kind) not in resource_types.WIDENINGS:
        problem += f", and the values on {few(holders)} would not survive a change of type"
        renaming = f'add "rename": {{"{resource.id}": "host_{name}"}}'
        fix = now.edit_config(
            renaming if not resource.is_sites_own() else f"give {name} another name"
        )
    elif name in JOB_RESOURCES:
        fix = [qmgr(f"set resource {name} type={resource.kind}"), f"# {resource_types.RESTART}"]
    else:
        fix = [f"res-discovery retype {name}", f"# {resource_types.RESTART}"]
    yield Check("types", FAIL, problem, fix)


def _flags(now: Situation, resource: Resource) -> Iterator[Check]:
    problem = resource_types.flag_problem(resource, now.definitions[resource.name.lower()])
    if problem:
        fix = [qmgr(f"set resource {resource.name} flag={resource.flag}")]
        fix.append("# PBS refuses that while a job asks for it, even one in the history (qstat -x)")
        yield Check("flags", FAIL, problem, fix)


def schedulers(now: Situation) -> Iterator[Check]:
    for scheduler in now.schedulers:
        title = f"scheduler {scheduler.name}"
        if scheduler.text is None:
            fix = [f"# on {scheduler.host}, check that `resources:` lists the hook's resources"]
            yield Check(title, WARN, f"cannot read {scheduler.path}", fix)
            continue
        if scheduler.running and not scheduler.pid():
            fix = [f"# on {scheduler.host}, check that {scheduler.path} is the same as here"]
            yield Check(title, WARN, "runs on another host; the file here is checked", fix)
        missing = sched_config.missing(scheduler.text, now.config.published())
        bad = f"ignores requests for {abridge(missing)}: not on its `resources:` line"
        yield verdict(title, missing, "heeds every resource", bad, [INSTALL])


def hosts(now: Situation) -> Iterator[Check]:
    errors: Dict[str, List[str]] = defaultdict(list)
    silent = []
    for node, host in zip(now.nodes, now.hosts):
        written = set(map(now.names.id_of, ownership.written_by(now.config, node)))
        # These have checks of their own. What a fault says of the GPUs needs no look at the host.
        explained = {"", "fence"}
        explained.update(["gpu"] if re.search("gpu_(driver|missing)", host.get(FAULTS)) else [])
        unexplained = [probe for probe in host.get(ERRORS).split(",") if probe not in explained]
        if ERRORS in written and unexplained:
            errors[",".join(unexplained)].append(host.name)
        # Values without discovery_errors may be an older hook's.
        proof = {ERRORS} & written or written
        if proof and proof.isdisjoint(host.values) and host.is_usable:
            silent.append(host.name)
    for probes, names in errors.items():
        script = f"{SHELL_SETUP}; cat {SHELL_MOM_PRIV}/res_discovery/hosts/*/report.json"
        fix = ["# the host's report has the cause", f"ssh -- {shlex.quote(names[0])} '{script}'"]
        yield Check("host errors", FAIL, f"{probes} on {compact(names)}", fix)
    if not errors:
        detail = "none but the faults below" if any(h.get(ERRORS) for h in now.hosts) else "none"
        yield Check("host errors", OK, detail)
    fix = [*_REPUBLISH, "# if that does not help, look for res_discovery in the host's MoM log"]
    fix = fix if now.hook and now.hook.is_ours() else ["# first install the hook, as above"]
    bad = f"none on {compact(silent)}"
    yield verdict("host values", silent, "every host that is up reports", bad, fix)
