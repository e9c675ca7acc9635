"""`uninstall`: remove the hooks, and on request everything else that `install` did."""

import argparse
from typing import Dict, List

from . import hooks, nodes, sched_config, server, takeover
from .backup import Backup
from .command import CommandError, Result
from .hooks import Hook
from .plan import Plan
from .terminal import count

SUMMARY = "remove the hook, or go back to what was there before"
EXAMPLES = ["uninstall", "uninstall --purge --dry-run", "uninstall --restore"]
# For the hosts to learn that the hook is off. A late update would undo what follows, and a host
# can miss a deletion that comes right after another change.
SETTLING_TIME = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--purge", action="store_true", help="also remove the definitions that install added")
    add("--restore", action="store_true", help="purge, and bring back what install replaced")
    add("--dry-run", action="store_true", help="print the changes, and make none")


def run(arguments: argparse.Namespace) -> Result:
    live, backup, plan = hooks.read_all(), Backup(), Plan()
    thorough = arguments.purge or arguments.restore
    # An interrupted `install` can leave a hook that has no script yet.
    ours = {
        name: hook
        for name, hook in live.items()
        if name in hooks.NAMES and (hook.is_ours() or (backup.exists and not hook.script))
    }
    if thorough and ours and not backup.exists:
        raise CommandError(f"there is no record of what was added or replaced: {backup.path}")
    for name in set(hooks.NAMES).intersection(live).difference(ours, backup.hooks):
        plan.warnings.append(f"hook {name} is not from res-discovery, and is left alone")
    for name in [name for name, hook in ours.items() if hook.is_enabled()]:
        plan.qmgr(f"set hook {name} enabled=false")
        live[name] = ours[name]._replace(attributes={**ours[name].attributes, "enabled": "false"})
    if plan.steps:
        plan.pause(SETTLING_TIME)
    schedulers = sched_config.schedulers() if thorough else []
    cluster = nodes.fold(server.read_vnodes())
    backup.left_behind = takeover.own_values(cluster, ours.get(hooks.DISCOVERY), backup)
    if arguments.restore:
        _plan_values(plan, backup, cluster)
    _plan_hooks(plan, live, list(ours), backup.hooks if arguments.restore else {})
    if thorough:
        _plan_purge(plan, backup, schedulers)
    if ours and not arguments.restore:
        plan.warnings.append(
            "the values left on the nodes are no longer updated, and will go stale"
        )
    if thorough and plan.steps:
        plan.warnings.append(
            "restart the MoMs before the server's next restart, or they will send it the hook's "
            "values again, and PBS will define those resources again"
        )
    if not arguments.dry_run:
        if backup.exists:
            backup.save()
        plan.apply()
        if thorough and backup.exists:
            _close_the_record(plan, backup, schedulers, arguments.restore)
    return plan.result(arguments.dry_run)


def _plan_hooks(plan: Plan, live: Dict[str, Hook], ours: List[str], saved: Dict[str, Hook]) -> None:
    for name in ours:
        # PBS cannot take a config or a period off a hook, so a saved one without is made anew.
        if not (name in saved and saved[name].config and saved[name].number("freq")):
            hooks.plan_removal(plan, name)
            del live[name]
    for name, hook in saved.items():
        hooks.plan_hook(plan, name, live.get(name), hook)


def _plan_values(plan: Plan, backup: Backup, cluster: List[nodes.Node]) -> None:
    """A value that someone has changed since the hook last wrote it stays."""
    before = len(plan.steps)
    for vnode in (vnode for node in cluster for vnode in node.vnodes):
        left, saved = (
            each.get(vnode.name, {}) for each in (backup.left_behind, backup.node_values)
        )
        ours = [name for name, text in left.items() if vnode.available.get(name) == text]
        lost = [name for name in saved if name not in vnode.available]
        _plan_vnode(plan, vnode, sorted({*ours, *lost}), saved)
    if len(plan.steps) > before:
        plan.summary.append("put back the nodes' values")


def _plan_vnode(plan: Plan, vnode: nodes.Vnode, names: List[str], saved: Dict[str, str]) -> None:
    stale = [name for name in names if vnode.available.get(name) != saved.get(name)]
    if stale and not server.is_plain_name(vnode.name):
        plan.manual.append(f"qmgr cannot name vnode {vnode.name!a}; its old values were {saved!a}")
        return
    unset = [f"resources_available.{name}" for name in stale if name not in saved]
    if unset:
        plan.qmgr(f"unset node {vnode.name} {','.join(unset)}")
    for name in filter(saved.__contains__, stale):
        value = server.quote(saved[name])
        if value:
            plan.qmgr(f"set node {vnode.name} resources_available.{name}={value}")
        else:
            plan.manual.append(f"qmgr cannot set {name} on {vnode.name} back to {saved[name]!a}")


def _plan_purge(plan: Plan, backup: Backup, schedulers: List[sched_config.Scheduler]) -> None:
    for scheduler in schedulers:
        saved = backup.sched_configs.get(scheduler.path)
        if saved and scheduler.text is None:
            names = ", ".join(saved["added"])
            plan.manual.append(f"Take these off `resources:` in {scheduler.path}: {names}")
        elif saved and scheduler.text == saved["after"]:
            plan.edit(scheduler, saved["before"])
        elif saved:
            plan.edit(scheduler, sched_config.remove(scheduler.text or "", saved["added"]))
    defined = server.listing("resource")
    added = [name for name in backup.added_resources if name in defined]
    for name in filter(server.is_plain_name, added):
        # PBS refuses while any job asks for it, finished jobs in the history included.
        plan.attempt(f"delete resource {name}")
    if added:
        plan.summary.append(f"delete the definitions of {count(len(added), 'resource')}")


def _close_the_record(
    plan: Plan, backup: Backup, schedulers: List[sched_config.Scheduler], restored: bool
) -> None:
    for scheduler in schedulers:  # An interrupted run may have edited the file and got no further.
        if scheduler.path in backup.sched_configs:
            plan.reload(scheduler)
    defined = server.listing("resource")
    backup.added_resources = [name for name in backup.added_resources if name in defined]
    if not plan.manual:
        backup.sched_configs = {}
    if restored and not plan.manual:
        backup.retire()
        return
    if restored:  # A second run finishes the rest, and must not undo what the old hook has set.
        backup.hooks, backup.node_values, backup.left_behind = {}, {}, {}
    backup.save()
