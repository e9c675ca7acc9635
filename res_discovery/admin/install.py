"""`install`: define the resources, tell the schedulers, and start the hook."""

import argparse
from typing import Dict, List, Optional

from .. import definitions
from ..config import Config
from ..resources import JOB_RESOURCES, Resource
from . import bundler, hooks, job_hooks, nodes, sched_config, server, takeover
from .backup import Backup
from .command import FINDING, Result, load_config, parse_config
from .hooks import DISCOVERY, Hook
from .plan import Plan
from .terminal import count

SUMMARY = "install or upgrade the hook; run it as root on the PBS server"
EXAMPLES = ["install", "install --config site.json --dry-run", "install --adopt --job-hooks"]
# The server sends hosts new definitions a second late, and the hook skips what is not defined.
DEFINITIONS_DELAY = 2.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", help="default: keep the live config")
    add("--adopt", action="store_true", help="take over values that nodes already have")
    add("--freq", metavar="SECONDS", type=_period, help="time between runs (at first, 120)")
    add(
        "--job-hooks",
        action="store_true",
        default=None,
        help="add the job hooks; upgrades keep them",
    )
    add("--no-job-hooks", action="store_false", dest="job_hooks", default=None, help="remove them")
    add("--dry-run", action="store_true", help="print the changes, and make none")


def _period(text: str) -> int:
    if not text.isdigit() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected whole seconds above 0, not {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> Result:
    given = load_config(arguments.config) if arguments.config else None
    live = hooks.read_all()
    config = given or _live_config(live.get(DISCOVERY))
    backup = Backup()
    cluster = nodes.fold(server.read_vnodes())
    own = takeover.own_values(cluster, live.get(DISCOVERY), backup)
    taken = takeover.written_values(cluster, config)
    foreign = takeover.without(taken, own)
    conflicts = {} if arguments.adopt else takeover.conflicts(foreign)
    if conflicts and not arguments.dry_run:
        document = Plan().result(False, conflicts=conflicts).json
        return Result(document, [*takeover.describe(conflicts), "Nothing was changed."], FINDING)

    plan = Plan()
    resources = list(config.resources().values())
    wanted = {DISCOVERY: hooks.discovery_hook(config, live.get(DISCOVERY), arguments.freq)}
    if job_hooks.are_installed(live) if arguments.job_hooks is None else arguments.job_hooks:
        wanted.update(job_hooks.wanted(config, live, wanted[DISCOVERY]))
        resources += JOB_RESOURCES.values()
    _plan_definitions(plan, resources, backup)
    schedulers = sched_config.schedulers()
    _plan_schedulers(plan, schedulers, list(config.resources()), backup)
    for name in hooks.NAMES:
        if name in wanted:
            hooks.plan_hook(plan, name, live.get(name), wanted[name])
        elif name in live and live[name].is_ours():
            hooks.plan_removal(plan, name)
    for name, shared in hooks.rivals(live, config.resources()).items():
        plan.warnings.append(f"hook {name} also sets {', '.join(shared)}; disable it")

    if not arguments.dry_run and (plan.steps or backup.unfinished):
        _save_what_is_replaced(
            backup, {name: live[name] for name in wanted if name in live}, foreign
        )
        backup.left_behind, backup.config = takeover.without(own, taken), config.data
        _carry_out(plan, backup, schedulers)
    result = plan.result(arguments.dry_run, conflicts=conflicts, backup=backup.path)
    if conflicts:
        return Result(result.json, [*result.lines, "", *takeover.describe(conflicts)], FINDING)
    return result


def _live_config(hook: Optional[Hook]) -> Config:
    data = hook.config if hook and hook.config else bundler.default_config()
    return parse_config(data, "the live config (give a correct one with --config)")


def _plan_definitions(plan: Plan, resources: List[Resource], backup: Backup) -> None:
    defined = {name.lower(): found for name, found in server.listing("resource").items()}
    new = [resource for resource in resources if resource.name.lower() not in defined]
    plan.qmgr(*(f"create resource {each.name} type={each.kind},flag={each.flag}" for each in new))
    if new:
        plan.summary.append(f"define {count(len(new), 'resource')}")
        plan.pause(DEFINITIONS_DELAY)
    backup.added_resources += [each.name for each in new if each.name not in backup.added_resources]
    for resource in resources:
        found = defined.get(resource.name.lower())
        if found is None:
            continue
        if not definitions.is_compatible(resource.kind, found.get("type", "")):
            problem = f"is defined as {found.get('type')}, not {resource.kind}, so it is skipped"
        elif resource.flag[-1] not in found.get("flag", ""):
            problem = f"lacks flag={resource.flag}, so requests for it do not work"
        else:
            continue
        plan.warnings.append(f"{resource.name} {problem}; `res-discovery doctor` has the fix")


def _plan_schedulers(
    plan: Plan, schedulers: List[sched_config.Scheduler], names: List[str], backup: Backup
) -> None:
    for scheduler in {each.path: each for each in schedulers}.values():
        if scheduler.text is None:
            plan.manual.append(
                f"The sched_config of scheduler {scheduler.name} cannot be read from here.\n"
                f"On {scheduler.host}, add these names to the `resources:` line of "
                f"{scheduler.path}, then send pbs_sched SIGHUP:\n{', '.join(names)}"
            )
            continue
        missing = sched_config.missing(scheduler.text, names)
        if missing:
            text = sched_config.add(scheduler.text, missing)
            plan.edit(scheduler, text)
            backup.note_edit(scheduler.path, scheduler.text, text, missing)


def _save_what_is_replaced(backup: Backup, live: Dict[str, Hook], values: takeover.Values) -> None:
    for name, hook in live.items():
        # After an interrupted run, the live hook is half ours, and the backup has the original.
        if not hook.is_ours() and not backup.unfinished:
            backup.hooks[name] = hook
    backup.node_values = takeover.merged(values, backup.node_values)


def _carry_out(plan: Plan, backup: Backup, schedulers: List[sched_config.Scheduler]) -> None:
    interrupted, backup.unfinished = backup.unfinished, True
    backup.save()
    plan.apply()
    for scheduler in schedulers if interrupted else ():
        plan.reload(scheduler)
    backup.unfinished = False
    backup.save()
