"""`uninstall`: remove the hooks, and on request everything else that `install` did."""

import argparse
from typing import Dict, List

from ...model.resources import JOB_RESOURCES
from ...model.values import is_indirect
from ...pbs import sched_config, server
from ...pbs.paths import SHELL_MOM_PRIV, SHELL_SETUP
from ...system import terminal
from ...system.errors import CommandError
from ..command import FINDING, Result, add_dry_run, say_unless_json
from ..wording import count
from . import (
    absent_hosts,
    deletion,
    gate,
    hooks,
    indirect,
    installation,
    leftovers,
    mom_memory,
    node_values,
    ownership,
    server_files,
    suspension,
)
from .hooks import DISCOVERY
from .node_values import Changes
from .plan import Plan
from .preview import Preview
from .site import Site

SUMMARY = "remove the hook, or go back to what was there before"
EXAMPLES = ["uninstall", "uninstall --purge --dry-run", "uninstall --restore"]
# For the hosts to learn that the hook is off. A late update would undo what follows, and a host
# can miss a deletion that comes right after another change.
SETTLING_TIME = 4
_LEFT_ON_HOSTS = f"""\
each host keeps the hook's cache, state and job records, which nothing reads any more
# to remove them, run this as root on each host, once its GPU jobs have ended:
{SHELL_SETUP}; rm -rf {SHELL_MOM_PRIV}/res_discovery /run/res_discovery"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--purge", action="store_true", help="also remove the definitions that install added")
    add("--restore", action="store_true", help="purge, and bring back what install replaced")
    add_dry_run(parser)


def run(arguments: argparse.Namespace) -> Result:
    with server_files.locked(arguments.dry_run):
        return _Removal(arguments).run()


class _Removal(Site):
    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__()
        self.arguments, self.plan = arguments, Plan()
        self.restore, self.thorough = arguments.restore, arguments.purge or arguments.restore
        # An interrupted `install` can leave a hook that has no script yet.
        self.ours = {
            name: hook
            for name, hook in self.hooks.items()
            if name in hooks.NAMES and (hook.is_ours() or (self.backup.exists and not hook.script))
        }
        if self.thorough and self.ours and not self.backup.exists:
            path = self.backup.path
            raise CommandError(f"there is no record of what was added or replaced: {path}")
        self.hook = self.ours.get(DISCOVERY)
        self.saved_hooks = self.backup.hooks if self.restore else {}
        self.schedulers = server.schedulers() if self.thorough else []
        added = self.backup.added_resources if self.thorough else []
        self.added = [name for name in added if name.lower() in self.definitions]

    def run(self) -> Result:
        plan, backup, dry_run = self.plan, self.backup, self.arguments.dry_run
        absent_hosts.record(backup, self.nodes, self.hook, None)
        leftovers.record(backup, self.nodes, self.hook, None)
        own = ownership.merged(backup.maybe_left, backup.left_behind)
        old_gate, of_gpus = gate.in_force(self.in_force, backup), gate.gpu_name(self.in_force)
        self.gate = gate.Change(old_gate, "", backup, self.nodes, of_gpus)
        if self.restore:
            changes = self.restored_values()
        else:
            changes = gate.releases(self.nodes, backup.left_behind, self.in_force, None)
            gate.note_releases(backup, changes)
        preview = self.preview(changes)
        dangers = self.dangers(changes)
        if dangers:
            text = f"{indirect.describe(dangers)}. The old hook sets it, so use --purge instead."
            lines = [*terminal.wrap(text), "Nothing was changed."]
            return Result(plan.result(dry_run, indirect=dangers).json, lines, FINDING)
        self.suspension = suspension.Change(self, None)
        say_unless_json(self.arguments, [*preview.lines(), *self.suspension.lines()])
        users = [each for each in preview.dependents if not self.gate.ends(each)]
        staying = deletion.obstacles(self.added, users, self.vnodes, own)
        self.plan_removal(changes, [name for name in self.added if name not in staying])
        if not dry_run:
            if backup.exists:
                backup.config = b""
                backup.save()
            plan.apply()
            staying.update(deletion.refusals(plan, self.added))
            if backup.exists:
                backup.save()
        self.plan_schedulers(staying)
        if not dry_run:
            plan.apply()
            if self.thorough and backup.exists:
                self.close_the_record(staying)
        self.report(preview, staying)
        return plan.result(dry_run, definitions_left=staying, **preview.to_json())

    def restored_values(self) -> Changes:
        """A value that someone has changed since the hook last wrote it stays."""
        changes: Changes = {}
        for vnode in self.vnodes:
            left = self.backup.left_behind.get(vnode.name, {})
            saved = self.backup.node_values.get(vnode.name, {})
            ours = [name for name, text in left.items() if vnode.available.get(name) == text]
            lost = [k for k in saved if k not in vnode.available and k.lower() in self.definitions]
            changes[vnode.name] = {name: saved.get(name) for name in sorted({*ours, *lost})}
        return changes

    def preview(self, changes: Changes) -> Preview:
        given_up = self.backup.left_behind if self.hook else {}
        also = {*self.added, *(name for texts in given_up.values() for name in texts)}
        also.update(JOB_RESOURCES if hooks.GPU_START in self.ours else ())
        preview = Preview(self.hook, self.saved_hooks.get(DISCOVERY))
        preview.assess(self.vnodes, changes, also, {}, self.definitions)
        return preview

    def dangers(self, changes: Changes) -> indirect.Dangers:
        """Indirect values that a restored hook would overwrite."""
        found: indirect.Dangers = {}
        for vnode in (node.natural() for node in self.nodes):
            for name, text in {**vnode.available, **changes.get(vnode.name, {})}.items():
                if text and is_indirect(text):
                    found.setdefault(name, []).append(vnode.name)
        enabled = [hook for hook in self.saved_hooks.values() if hook.is_enabled()]
        return {name: found[name] for hook in enabled for name in hook.seems_to_set(found)}

    def plan_removal(self, changes: Changes, deletions: List[str]) -> None:
        plan, live = self.plan, dict(self.hooks)
        for name in [name for name, hook in self.ours.items() if hook.is_enabled()]:
            plan.qmgr(f"set hook {name} enabled=false")
            attributes = {**live[name].attributes, "enabled": "false"}
            live[name] = live[name]._replace(attributes=attributes)
        if plan.steps:
            plan.pause(SETTLING_TIME)
        installation.plan_unsetting(plan)
        self.gate.plan(plan)
        self.suspension.plan(plan)
        node_values.plan_resumption(plan)
        mom_memory.plan_resumption(plan, self.definitions)
        if self.hook and not self.restore:
            node_values.plan_saving(plan, self.vnodes)
        summary = "put back the nodes' values" if self.restore else "clear the hosts' faults"
        node_values.plan_changes(plan, self.vnodes, changes, summary)
        # The server sends definitions to the hosts only while it has some hook for them.
        self.plan_deletions(changes, deletions)
        for name in self.ours:
            # PBS cannot take a config or a period off a hook, so a saved one without is made anew.
            saved = self.saved_hooks.get(name)
            if not (saved and saved.config and saved.number("freq")):
                hooks.plan_removal(plan, name)
                del live[name]
        for name, hook in self.saved_hooks.items():
            hooks.plan_hook(plan, name, live.get(name), hook)

    def plan_deletions(self, changes: Changes, deletions: List[str]) -> None:
        unset = {name for texts in changes.values() for name, text in texts.items() if text is None}
        forgotten = sorted(unset.union(deletions))
        if forgotten:
            mom_memory.plan_forgetting(self.plan, forgotten)
            deletion.plan_deletions(self.plan, deletions)
            mom_memory.plan_ending(self.plan)

    def plan_schedulers(self, staying: Dict[str, str]) -> None:
        """A scheduler ignores a request for a name that is not on its line, so a name stays there
        for as long as it is defined."""
        gone = [name for name in self.added if name not in staying]
        if gone:
            self.plan.summary.append(f"delete the definitions of {count(len(gone), 'resource')}")
        defined = self.definitions.keys() - {name.lower() for name in gone}
        for scheduler in {each.path: each for each in self.schedulers}.values():
            saved = self.backup.sched_configs.get(scheduler.path)
            if not saved:  # It is newer than `install`, and the server's hook has edited it.
                if scheduler.text is not None:
                    self.plan.edit(scheduler, sched_config.remove(scheduler.text, gone))
                continue
            names = [name for name in saved["added"] if name.lower() not in defined]
            if scheduler.text is None:
                if names:
                    task = f"Take these off `resources:` in {scheduler.path}: {', '.join(names)}"
                    self.plan.manual.append(task)
            elif scheduler.text == saved["after"] and names == saved["added"]:
                self.plan.edit(scheduler, saved["before"])
            else:
                self.plan.edit(scheduler, sched_config.remove(scheduler.text, names))

    def close_the_record(self, staying: Dict[str, str]) -> None:
        plan, backup = self.plan, self.backup
        for scheduler in self.schedulers:  # An interrupted run may have only edited the file.
            if scheduler.path in backup.sched_configs:
                plan.reload(scheduler)
        backup.added_resources = list(staying)
        finished = not staying and not plan.manual
        if finished:
            backup.sched_configs = {}
        if self.restore and finished:
            backup.retire()
            return
        if self.restore:  # A second run must not undo what the old hook has set.
            backup.hooks, backup.node_values, backup.left_behind, backup.maybe_left = {}, {}, {}, {}
        backup.save()

    def report(self, preview: Preview, staying: Dict[str, str]) -> None:
        plan = self.plan
        foreign = set(hooks.NAMES).intersection(self.hooks).difference(self.ours, self.backup.hooks)
        for name in foreign:
            plan.warnings.append(f"hook {name} is not from res-discovery, and is left alone")
        gone = set(self.added).difference(staying)
        found = leftovers.find(self.backup, self.nodes, self.hooks) if self.hook else {}
        stale = {v: {k: t for k, t in texts.items() if k not in gone} for v, texts in found.items()}
        if any(stale.values()) and not self.restore:
            plan.warnings.append("\n".join([leftovers.describe(stale), *leftovers.COMMANDS]))
        behind = absent_hosts.still_down(self.backup, self.nodes)
        if self.hook and behind:
            text = absent_hosts.describe(behind, self.nodes)
            plan.warnings.append("\n".join([text, *absent_hosts.STEP]))
        plan.notes += [_LEFT_ON_HOSTS] if self.ours else []
        plan.manual += preview.task()
        if staying:
            title = (
                f"Still defined, and so still on `resources:`: {count(len(staying), 'resource')}. "
                "Run this again when nothing uses them."
            )
            plan.manual.append("\n".join([title, *deletion.describe(staying)]))
