"""The checks of the installation. Most report a step that `install` would have to take."""

import copy
import os
import re
import shlex
from typing import Iterator, List

from .... import __version__
from ....bundle import builder
from ....config.schema import Settings
from ....model.resources import INSTALLATION, JOB_RESOURCES, Resource
from ....pbs.node_sets import few
from ....pbs.server import as_shell
from ...local.config_warnings import hidden_patterns, warnings_of
from ...wording import abridge, count
from .. import hooks, leftovers, ownership
from ..backup import last_config_path
from ..diff import AddToScheduler, ChangeHook, SetInstallation
from ..hooks import DISCOVERY, GPU_END, GPU_START, SERVER, SUBMIT, Hook
from ..node_values import SetPendingValues
from ..resource_definitions import RESTART, WIDENINGS, CompareDefinition, Define
from ..site import ALL_JOB_HOOKS
from .examination import FAIL, INSTALL, OK, WARN, Examination, Finding

# Hooks.


def discovery_hook(exam: Examination) -> Iterator[Finding]:
    site = exam.site
    if site.has_our_hook():
        (step,) = [step for step in exam.steps(ChangeHook) if step.name == DISCOVERY]
        yield from _compare_hook("hook", site.hooks[DISCOVERY], step, INSTALL)
        return
    install = INSTALL
    if site.backup.config and os.path.exists(last_config_path()):
        install += f" --config {shlex.quote(last_config_path())}"
    fix = [install]
    if site.hook or site.backup.config:
        fix = [f"{install} --adopt --dry-run", "# if that looks right, drop --dry-run"]
    problem = "is another program's" if site.hook else "does not exist"
    yield Finding("hook", FAIL, f"hook {DISCOVERY} {problem}", fix)


def other_hooks_of_ours(exam: Examination) -> Iterator[Finding]:
    if not exam.site.has_our_hook():
        return
    steps = {step.name: step for step in exam.steps(ChangeHook)}
    for name in (SERVER, SUBMIT, GPU_END, GPU_START):
        if name not in steps:
            continue
        title = name[len(DISCOVERY) + 1 :] + " hook"
        install = INSTALL
        if name != SERVER and exam.site.job_hooks() == ALL_JOB_HOOKS:
            install += " --job-hooks"
        if name not in exam.site.hooks:
            yield Finding(title, FAIL, f"{name} does not exist", [install])
            continue
        findings = _compare_hook(title, exam.site.hooks[name], steps[name], install)
        problems = [finding for finding in findings if finding.status != OK]
        yield from problems or [Finding(title, OK, "enabled and current")]


def _compare_hook(title: str, live: Hook, step: ChangeHook, install: str) -> Iterator[Finding]:
    if live.is_newer():
        yield Finding(f"{title} version", WARN, _how_the_script_differs(live, step), [install])
    elif step.has_another_script:
        yield Finding(f"{title} version", FAIL, _how_the_script_differs(live, step), [install])
    else:
        yield Finding(f"{title} version", OK, live.version() or "unknown")

    if live.is_enabled():
        yield Finding(f"{title} state", OK, "enabled")
    else:
        yield Finding(f"{title} state", FAIL, "disabled", [install])

    for attribute, wanted in step.wanted.attributes.items():
        name = f"{title} events" if attribute == "event" else f"{title} {attribute}"
        present = live.attributes.get(attribute, "unset")
        if attribute in step.differing:
            yield Finding(name, FAIL, f"{present}, and should be {wanted}", [install])
        elif attribute in ("event", "alarm"):
            yield Finding(name, OK, present)


def _how_the_script_differs(live: Hook, step: ChangeHook) -> str:
    version = live.version() or "unknown"
    this_version = f"{__version__}, build {builder.build_name()}"
    if version != this_version:
        return f"{version}, but this command is {this_version}"
    if builder.same_code(live.script, step.wanted.script):
        return f"{version}, but installed for another config or other hooks"
    return f"its script has been edited since install ({version})"


def name_on_the_server(exam: Examination) -> Iterator[Finding]:
    if any(step.has_work() for step in exam.steps(SetInstallation)):
        detail = f"the server's {INSTALLATION.name} does not name this hook, so hosts send little"
        yield Finding("installation", FAIL, detail, [INSTALL])


def rival_hooks(exam: Examination) -> Iterator[Finding]:
    if not exam.site.has_our_hook():
        return
    for name, shared in hooks.rivals(exam.site.hooks, exam.config.published()).items():
        rival = exam.site.hooks[name]
        has_job_events = not all(
            event.startswith("exechost") for event in rival.events().split(",")
        )
        sets_states = re.search(rb"\.state\b|\.comment\b|offline", rival.script, re.IGNORECASE)
        if has_job_events or sets_states:
            fix = [f"# {name} does other work too, so take only those values out of it"]
        else:
            fix = [as_shell(f"set hook {name} enabled=false")]
        fix.append(f'# or leave them to it: list {abridge(shared)} under "disable" in the config')
        yield Finding("other hooks", FAIL, f"{name} seems to set {abridge(shared)} too", fix)


# The config.


def config(exam: Examination) -> Iterator[Finding]:
    if not exam.site.has_our_hook():
        return
    by_hand = exam.edit_config("mend that")
    if exam.config_error is None:
        yield Finding("config", OK, "valid")
    elif os.path.exists(last_config_path()):
        path, export = exam.export_config()
        go_back = f"{INSTALL} --config {shlex.quote(last_config_path())}  # the last one installed"
        fix = [export, go_back, f"# then mend {path}, and install that"]
        yield Finding("config", FAIL, exam.config_error, fix)
    else:
        yield Finding("config", FAIL, exam.config_error, by_hand)
    for warning in warnings_of(exam.config):
        yield Finding("config", WARN, warning, by_hand)
    for hidden in hidden_patterns(exam.config, exam.site.natural_names):
        yield Finding("config", FAIL, hidden, by_hand)


def log_only(exam: Examination) -> Iterator[Finding]:
    if not exam.site.has_our_hook() or not exam.config.shared.log_only:
        return
    for_real = copy.copy(exam.config)
    for_real.shared = for_real.shared.with_value(Settings.log_only, False)
    reached = exam.site.footprint(for_real).present_values()
    overwritten = ownership.without(reached, exam.site.backup.left_behind)
    places = []
    for name, vnodes_by_text in ownership.as_conflicts(overwritten).items():
        vnodes = [vnode for holders in vnodes_by_text.values() for vnode in holders]
        places.append(f"{name} on {few(vnodes)}")
    detail = "nothing is published"
    if places:
        detail += f"; without it the hook would overwrite {', '.join(places)}"
    yield Finding("log_only", WARN, detail, exam.edit_config("remove log_only"))


# Definitions and schedulers.


def definitions(exam: Examination) -> Iterator[Finding]:
    (define,) = exam.steps(Define)
    if define.names:
        yield Finding("definitions", FAIL, f"not defined: {abridge(define.names)}", [INSTALL])
    else:
        yield Finding("definitions", OK, f"{count(len(exam.desired.defined), 'resource')} defined")

    of_types: List[Finding] = []
    of_flags: List[Finding] = []
    for step in exam.steps(CompareDefinition):
        resource = step.resource
        if step.type_problem:
            of_types.append(_wrong_type(exam, resource, step.type_problem))
        if step.flag_problem:
            fix = [
                as_shell(f"set resource {resource.name} flag={resource.flag}"),
                "# PBS refuses that while a job asks for it, even one in the history (qstat -x)",
            ]
            of_flags.append(Finding("flags", FAIL, step.flag_problem, fix))
    yield from of_types or [Finding("types", OK, "as the hook needs them")]
    yield from of_flags or [Finding("flags", OK, "as the hook needs them")]


def _wrong_type(exam: Examination, resource: Resource, problem: str) -> Finding:
    name = resource.name
    holders = [vnode.name for vnode in exam.site.vnodes if name in vnode.available]
    if holders and (exam.site.types[name], resource.kind) not in WIDENINGS:
        problem += f", and the values on {few(holders)} would not survive a change of type"
        if resource.is_sites_own():
            fix = exam.edit_config(f"give {name} another name")
        else:
            fix = exam.edit_config(f'add "rename": {{"{resource.id}": "host_{name}"}}')
    elif name in JOB_RESOURCES:
        fix = [as_shell(f"set resource {name} type={resource.kind}"), f"# {RESTART}"]
    else:
        fix = [f"res-discovery retype {name}", f"# {RESTART}"]
    return Finding("types", FAIL, problem, fix)


def schedulers(exam: Examination) -> Iterator[Finding]:
    missing_by_path = {step.path: step.missing for step in exam.steps(AddToScheduler)}
    for scheduler in exam.site.schedulers:
        title = f"scheduler {scheduler.name}"
        if scheduler.text is None:
            fix = [f"# on {scheduler.host}, check that `resources:` lists the hook's resources"]
            yield Finding(title, WARN, f"cannot read {scheduler.path}", fix)
            continue
        if scheduler.running and not scheduler.pid():
            fix = [f"# on {scheduler.host}, check that {scheduler.path} is the same as here"]
            yield Finding(title, WARN, "runs on another host; the file here is checked", fix)
        missing = missing_by_path[scheduler.path]
        if missing:
            detail = f"ignores requests for {abridge(missing)}: not on its `resources:` line"
            yield Finding(title, FAIL, detail, [INSTALL])
        else:
            yield Finding(title, OK, "heeds every resource")


# The server and its values.


def access_list(exam: Examination) -> Iterator[Finding]:
    attributes = exam.site.policy.server
    has_a_list = attributes.get("acl_host_enable") == "True"
    if has_a_list and attributes.get("acl_host_moms_enable") != "True":
        detail = (
            "a host that acl_hosts leaves out cannot ask the server before it sends, so it "
            "sends only changes, and cannot see an indirect value"
        )
        fix = [as_shell("set server acl_host_moms_enable=True")]
        yield Finding("access list", WARN, detail, fix)


def interrupted_command(exam: Examination) -> Iterator[Finding]:
    if any(step.has_work() for step in exam.steps(SetPendingValues)):
        detail = "an interrupted command left some of the nodes' values unset"
        yield Finding("interrupted", FAIL, detail, ["# run that command again, or:", INSTALL])


def stale_values(exam: Examination) -> Iterator[Finding]:
    stale = exam.desired.withdrawal.stale
    if stale:
        yield Finding("stale values", WARN, leftovers.describe(stale), leftovers.HOW_TO_CLEAR)
