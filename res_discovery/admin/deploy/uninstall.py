"""`uninstall`: remove the hooks, and on request everything else that `install` did."""

import argparse
from collections import defaultdict
from typing import Dict, List

from ...model.resources import JOB_RESOURCES
from ...model.values import is_indirect
from ...pbs.paths import SHELL_MOM_PRIV, SHELL_SETUP
from ...system import terminal
from ..cluster.model import group_by
from ..command import FINDING, Result, add_dry_run, say_unless_json
from ..wording import abridge, count
from . import desired, hooks, leftovers, losses, ownership
from .backup import locked
from .diff import RemoveHook, after_deletions, diff
from .hooks import DISCOVERY, GPU_START
from .plan import Plan, steps_of
from .preview import Preview
from .resource_definitions import Delete
from .site import Site
from .suspension import ChangeSuspension

SUMMARY = "remove the hook, or go back to what was there before"
EXAMPLES = ["uninstall", "uninstall --purge --dry-run", "uninstall --restore"]
_LEFT_ON_HOSTS = f"""\
each host keeps some files. Once its GPU jobs have ended, remove them there:
{SHELL_SETUP}; rm -rf {SHELL_MOM_PRIV}/res_discovery /run/res_discovery"""
_REASONS_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--purge", action="store_true", help="also remove the definitions that install added")
    add("--restore", action="store_true", help="purge, and bring back what install replaced")
    add_dry_run(parser)


def run(arguments: argparse.Namespace) -> Result:
    with locked(arguments.dry_run):
        return _Removal(arguments, Site()).run()


class _Removal:
    def __init__(self, arguments: argparse.Namespace, site: Site) -> None:
        self.arguments = arguments
        self.site = site
        self.purge = arguments.purge or arguments.restore
        self.wanted = desired.uninstalled(site, self.purge, arguments.restore)
        self.plan = Plan(diff(site, self.wanted))
        self.ours = site.hooks_to_uninstall()
        self.restored_hooks = self.wanted.hooks
        self.changes = self.wanted.restored_values or self.wanted.released_holds
        self.hosts_behind = leftovers.hosts_behind(site, self.ours.get(DISCOVERY), None)

    def run(self) -> Result:
        dry_run = self.arguments.dry_run
        indirect = self._indirect_values()
        if indirect:
            problem = ownership.warn_of_indirect(indirect)
            lines = terminal.wrap(f"{problem}. The old hook sets it, so use --purge instead.")
            document = Plan().result(dry_run, indirect=indirect).json
            return Result(document, [*lines, "Nothing was changed."], FINDING)

        preview = self._preview()
        (suspension,) = steps_of(ChangeSuspension, self.plan.steps)
        (deletion,) = steps_of(Delete, self.plan.steps)
        report = losses.lines(self.site, preview)
        if dry_run:
            report += preview.lines() + suspension.preview()
        say_unless_json(self.arguments, report)
        if not dry_run:
            self._carry_out()
        staying = deletion.still_defined(self.plan)
        deleted = [name for name in self.wanted.deleted if name not in staying]
        if self.purge:
            self.plan.add(after_deletions(self.site, deleted))
        if self.purge and not dry_run:
            self.plan.apply()
            self._close_the_record(staying)
        self._add_remarks(deleted)
        if dry_run or self.arguments.json:
            self.plan.manual += preview.tasks() + _tasks_for(staying, len(staying))
        else:
            self.plan.summary = _in_one_sentence(self.plan)
            self.plan.manual += losses.tasks(preview) + _tasks_for(staying, _REASONS_SHOWN)
        return self.plan.result(dry_run, definitions_left=staying, **preview.to_json())

    def _indirect_values(self) -> ownership.VnodesByName:
        """Return the indirect values that a restored hook would overwrite."""
        indirect = defaultdict(list)
        for host in self.site.hosts:
            vnode = host.natural
            for name, text in {**vnode.available, **self.changes.get(vnode.name, {})}.items():
                if text and is_indirect(text):
                    indirect[name].append(vnode.name)
        overwritten = {}
        for hook in self.restored_hooks.values():
            if hook.is_enabled():
                overwritten.update({name: indirect[name] for name in hook.seems_to_set(indirect)})
        return overwritten

    def _preview(self) -> Preview:
        also_changed = set(self.wanted.deleted)
        if DISCOVERY in self.ours:
            also_changed.update(leftovers.names_in(self.wanted.leftovers.certain))
        if GPU_START in self.ours:
            also_changed.update(JOB_RESOURCES)
        preview = Preview(self.site, self.changes, {}, also_changed)
        preview.add_hooks(self.ours.get(DISCOVERY), self.restored_hooks.get(DISCOVERY))
        return preview

    def _carry_out(self) -> None:
        backup = self.site.backup
        backup.config = b""
        backup.hosts_behind = self.hosts_behind
        self.wanted.leftovers.note_in(backup)
        self.plan.note_in(backup)
        if backup.exists:
            backup.save()
        self.plan.apply()
        if backup.exists:
            backup.save()

    def _close_the_record(self, staying: Dict[str, str]) -> None:
        """Keep in the backup only what a later run has to finish."""
        backup = self.site.backup
        if not backup.exists:
            return
        for scheduler in self.site.schedulers:  # An interrupted run may have only edited the file.
            if scheduler.path in backup.sched_configs:
                self.plan.reload(scheduler)
        is_finished = not staying and not self.plan.manual
        if is_finished and self.arguments.restore:
            backup.retire()
            return
        backup.added_resources = list(staying)
        if is_finished:
            backup.sched_configs = {}
        if self.arguments.restore:  # A second run must not undo what the old hook has set.
            backup.hooks = {}
            backup.node_values = {}
            leftovers.Leftovers().note_in(backup)
        backup.save()

    def _add_remarks(self, deleted: List[str]) -> None:
        site = self.site
        warnings = self.plan.warnings
        for name in hooks.NAMES:
            if name in site.hooks and name not in self.ours and name not in site.backup.hooks:
                warnings.append(f"hook {name} is not from res-discovery, and is left alone")
        if self.ours:
            self.plan.notes.append(_LEFT_ON_HOSTS)
        if DISCOVERY not in self.ours:
            return
        stale = {}
        for vnode, texts in self.wanted.leftovers.stale(site).items():
            stale[vnode] = {name: text for name, text in texts.items() if name not in deleted}
        if any(stale.values()) and not self.arguments.restore:
            warnings.append("\n".join([leftovers.describe(stale), *leftovers.HOW_TO_CLEAR]))
        behind = leftovers.describe_hosts_behind(site, self.hosts_behind)
        if behind:
            warnings.append("\n".join([behind, *leftovers.HOW_TO_REMOVE_AN_OLD_HOOK]))


def _tasks_for(staying: Dict[str, str], most_reasons: int) -> List[str]:
    """Say which definitions stay and why, if any do."""
    if not staying:
        return []
    number = count(len(staying), "resource")
    lines = [f"Still defined, which does no harm: {number}. Run this again once they are unused."]
    by_reason = list(group_by(staying, staying.__getitem__).items())
    if len(by_reason) == most_reasons + 1:  # The last reason takes no more room than its names.
        most_reasons += 1
    for reason, names in by_reason[:most_reasons]:
        lines.append(f"{', '.join(names)}: {reason}")
    others = [name for _, names in by_reason[most_reasons:] for name in names]
    if others:
        lines.append(f"{abridge(others, 4)}: --json says why")
    if any("your values" in reason for reason in staying.values()):
        lines.append("# to lose your values of one: qmgr -c 'delete resource NAME'")
    return ["\n".join(lines)]


def _in_one_sentence(plan: Plan) -> List[str]:
    """Join what has been done, so that what is lost stays on the screen."""
    removals = []
    for step in steps_of(RemoveHook, plan.steps):
        removals += step.summary
    done = plan.summary
    if len(removals) > 1:
        others = [line for line in done if line not in removals]
        done = [f"remove {count(len(removals), 'hook')}", *others]
    if not done:
        return []
    return ["; ".join(done)]
