"""`install`: define the resources, tell the schedulers, and start the hook."""

import argparse
from collections import defaultdict
from typing import Any, Dict, Iterator, List, Optional

from ...base.errors import CommandError
from ...bundle import builder
from ...config.file import Config, default_config
from ...model.resources import JOB_RESOURCES, Resource
from ...model.site_facts import SiteFacts
from ...probes.gpu.keys import ASSIGN
from ...rules import definitions
from ..change import (
    absent_hosts,
    deletion,
    forecast,
    gate,
    gpu_assign,
    indirect,
    job_hooks,
    leftovers,
    ownership,
)
from ..change.backup import Backup
from ..change.preview import Preview
from ..change.site import Site
from ..pbs import (
    cgroups_hook,
    hooks,
    node_values,
    sched_config,
    server,
    server_files,
    workload,
)
from ..pbs.hooks import DISCOVERY, Hook
from ..pbs.plan import Plan
from ..ui import terminal
from ..ui.command import FINDING, Result, add_dry_run, load_config, parse_config, say_unless_json
from ..ui.terminal import count, few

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
        nargs="?",
        const=job_hooks.ALL,
        choices=(job_hooks.ALL, job_hooks.SUBMIT_ONLY),
        help="add the job hooks, or with =submit only that one; upgrades keep them",
    )
    add("--no-job-hooks", action="store_false", dest="job_hooks", default=None, help="remove them")
    add(
        "--gate",
        action="store_true",
        default=None,
        help="keep new jobs off degraded hosts; upgrades keep it",
    )
    add(
        "--no-gate",
        action="store_false",
        dest="gate",
        default=None,
        help="stop that, also for waiting jobs",
    )
    add_dry_run(parser)


def _period(text: str) -> int:
    if not text.isdigit() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected whole seconds above 0, not {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> Result:
    given = load_config(arguments.config) if arguments.config else None
    with server_files.locked(arguments.dry_run):
        return _Installation(arguments, given).run()


class _Installation(Site):
    def __init__(self, arguments: argparse.Namespace, given: Optional[Config]) -> None:
        super().__init__()
        self.arguments, self.plan = arguments, Plan()
        config = given or _live_config(self.hook)
        self.schedulers = sched_config.schedulers()
        self.own = ownership.own_values(self.nodes, self.hook, self.backup)
        new_names = [
            k for k in ownership.unpublished_by(self.hook) if k not in config.shared.rename
        ]
        self.kept = ownership.names_in_use(self.nodes, new_names, self.own, self.definitions)
        self.config = ownership.tried_on(self.nodes, Config(config.data, self.kept))
        self.summed = ownership.summed_values(self.nodes, self.config, self.in_force)
        taken = ownership.merged(ownership.written_values(self.nodes, self.config), self.summed)
        self.foreign = ownership.without(taken, self.own)
        self.released = gate.releases(self.nodes, self.own, self.in_force, self.config)
        old_gate = gate.in_force(self.in_force, self.backup)
        wants_gate = getattr(arguments, "gate", None)
        wants_gate = bool(old_gate) if wants_gate is None else wants_gate
        new_gate = gate.name_under(self.config) if wants_gate else ""
        self.gate = gate.Change(old_gate, new_gate, self.backup, self.nodes)

    def run(self) -> Result:
        dry_run, plan = self.arguments.dry_run, self.plan
        wanted = self.wanted_hooks()
        self.plan_changes(wanted)
        preview = self.preview(wanted[DISCOVERY])
        dangers = indirect.within_reach(self.nodes, self.config)
        conflicts = {} if self.arguments.adopt else ownership.conflicts(self.foreign)
        facts: Dict[str, Any] = {"conflicts": conflicts, "indirect": dangers, **preview.to_json()}
        facts.update(
            backup=self.backup.path, kept=self.config.shared.kept, gate=self.gate.to_json()
        )
        refusal = _refusal(conflicts, dangers)
        if dangers or (refusal and not dry_run):
            lines = [*preview.lines(), *refusal, "Nothing was changed."]
            return Result(Plan().result(dry_run, **facts).json, lines, FINDING)
        say_unless_json(self.arguments, [*preview.lines(), *self.gate.lines()])
        self.note_what_is_left_behind()
        self.warn()
        if not self.config.shared.log_only:
            plan.manual += preview.task()
        if not dry_run and (plan.steps or self.backup.unfinished):
            replaced = {name: self.hooks[name] for name in wanted if name in self.hooks}
            _save_what_is_replaced(self.backup, replaced, self.foreign)
            self.backup.config = self.config.data
            self.backup.places = sorted({*self.backup.places, *self.config.places()})
            _carry_out(plan, self.backup, self.schedulers)
        result = plan.result(dry_run, **facts)
        return Result(result.json, [*result.lines, "", *refusal], FINDING) if refusal else result

    def wanted_hooks(self) -> Dict[str, Hook]:
        site = SiteFacts(self.kept, self.hand_set_values() if self.config.shared.log_only else {})
        discovery = hooks.discovery_hook(self.config, self.hook, self.arguments.freq, site)
        which = self.arguments.job_hooks
        which = job_hooks.installed(self.hooks) if which is None else which
        if self.config.shared[ASSIGN] and which != job_hooks.ALL:
            raise CommandError(
                "gpu.assign needs the job hooks: give --job-hooks, or remove that key"
            )
        optional = job_hooks.wanted(self.config, self.hooks, discovery, which) if which else {}
        if self.gate.new:
            optional[hooks.GATE] = gate.keeper(self.gate.new, discovery)
        return {DISCOVERY: discovery, **optional}

    def hand_set_values(self) -> Dict[str, Dict[str, str]]:
        """For the hosts to log what they would overwrite."""
        holders: Dict[str, Dict[str, List[str]]] = defaultdict(lambda: defaultdict(list))
        for vnode in (node.natural() for node in self.nodes):
            for name in sorted(vnode.available.keys() & self.config.resources().keys()):
                holders[name][vnode.available[name]].append(vnode.name)
        return {k: {text: " ".join(v) for text, v in found.items()} for k, found in holders.items()}

    def plan_changes(self, wanted: Dict[str, Hook]) -> None:
        plan, resources = self.plan, list(self.config.resources().values())
        node_values.plan_resumption(plan)
        if hooks.GPU_START in wanted:
            resources += JOB_RESOURCES.values()
        _plan_definitions(plan, resources, self.backup, self.definitions)
        problems = _definition_problems(
            resources, self.definitions, self.config.shared.single_value
        )
        plan.warnings += [f"{k}; `res-discovery doctor` has the fix" for k in problems if k]
        _plan_schedulers(plan, self.schedulers, list(self.config.resources()), self.backup)
        # The job hooks come first, so that no host offers GPUs before it can give them.
        for name in (hooks.SUBMIT, hooks.GPU_END, hooks.GPU_START, DISCOVERY, hooks.GATE):
            if name in wanted:
                hooks.plan_hook(plan, name, self.hooks.get(name), wanted[name])
            elif name in self.hooks and self.hooks[name].is_ours():
                hooks.plan_removal(plan, name)
        if job_hooks.installed(self.hooks) == job_hooks.ALL and hooks.GPU_START not in wanted:
            # With no hook to act on them, PBS had better refuse these than ignore them.
            added = [name for name in JOB_RESOURCES if name in self.backup.added_resources]
            staying = deletion.obstacles(added, workload.demands(added), [], {})
            deletion.plan_deletions(plan, (name for name in added if name not in staying))
        unset: node_values.Changes = {v: dict.fromkeys(texts) for v, texts in self.summed.items()}
        summary = "unset numbers that PBS would add to the hook's"
        node_values.plan_changes(plan, self.vnodes, unset, summary)
        summary = "clear the faults of hosts that the hook no longer judges"
        node_values.plan_changes(plan, self.vnodes, self.released, summary)
        self.gate.plan(plan)

    def preview(self, wanted: Hook) -> Preview:
        changes = forecast.changes(self.nodes, self.in_force, self.config, self.definitions)
        if self.in_force and self.in_force.shared.log_only and not self.plan.steps:
            changes = {}
        for vnode, texts in self.summed.items():
            changes.setdefault(vnode, {}).update(dict.fromkeys(texts))
        for vnode, neutral in self.released.items():
            changes.setdefault(vnode, {}).update(neutral)
        resources = self.config.resources()
        written = ownership.written_values(self.nodes, self.in_force)
        given_up = ownership.without(written, ownership.written_values(self.nodes, self.config))
        also = {name for texts in given_up.values() for name in texts}
        for scheduler in self.schedulers:
            also.update(sched_config.missing(scheduler.text or "", resources))
        if hooks.GPU_START in self.hooks and f"delete hook {hooks.GPU_START}" in self.plan.steps:
            also.update(JOB_RESOURCES)
        preview = Preview(self.hook, wanted, trial=self.config.shared.log_only)
        preview.assess(self.vnodes, changes, also, resources, self.definitions)
        return preview

    def note_what_is_left_behind(self) -> None:
        before = self.backup.left_behind
        leftovers.record(self.backup, self.nodes, self.hook, self.config)
        gate.note_releases(self.backup, self.released)
        absent_hosts.record(self.backup, self.nodes, self.hook, self.config)
        if self.plan.steps and ownership.without(self.backup.left_behind, before):
            node_values.plan_saving(self.plan, self.vnodes)

    def warn(self) -> None:
        warnings, settings = self.plan.warnings, self.config.shared
        warnings += self.config.warnings
        if self.hook and self.hook.is_newer():
            warnings.append("this is a downgrade: the hook was from a newer release")
        for name in (name for name in settings.kept if name not in settings.rename):
            warnings.append(
                f"the site uses the name {name} already, and keeps it; to get the new resource "
                f'too, add "rename": {{"{name}": "host_{name}"}} to the config'
            )
        for name, shared in hooks.rivals(self.hooks, self.config.resources()).items():
            warnings.append(
                f"hook {name} also sets {', '.join(shared)}; see `res-discovery doctor`"
            )
        self.say_who_gives_gpus()
        self.warn_of_logged_environments()
        stale = leftovers.find(self.backup, self.nodes, self.hooks)
        if stale:
            warnings.append("\n".join([leftovers.describe(stale), *leftovers.COMMANDS]))
        if self.backup.hosts_behind:
            text = absent_hosts.describe(self.backup.hosts_behind, self.nodes)
            warnings.append("\n".join([text, *absent_hosts.STEP]))

    def warn_of_logged_environments(self) -> None:
        if not gpu_assign.find(self.nodes, self.config).this_hook:
            return
        hosts = gpu_assign.reported_by(self.nodes)
        stamp = builder.read_stamp(self.hook.script) if self.hook else None
        was_assigning = self.in_force and self.in_force.shared[ASSIGN]
        hosts_tell = was_assigning and stamp and stamp.build == builder.build_name()
        if hosts or not hosts_tell:
            where = few(hosts) if hosts_tell else "each GPU host that has PBS's default $logevent"
            problem = f"{gpu_assign.PROBLEM}, on {where}"
            self.plan.warnings.append("\n".join([problem, *gpu_assign.FIX]))

    def say_who_gives_gpus(self) -> None:
        if not self.config.shared[ASSIGN] or not self.plan.steps:
            return
        givers = gpu_assign.find(self.nodes, self.config)
        self.plan.notes.append(givers.describe(cgroups_hook.names(self.hooks)))
        earlier = gpu_assign.find(self.nodes, self.in_force or Config())
        running = {each.owner for each in workload.demands(["ngpus"]) if each.state == "R"}
        if running and set(givers.this_hook) - set(earlier.this_hook):
            self.plan.warnings.append(
                f"{count(len(running), 'running job')} may use any GPU until they end; new jobs "
                "get idle cards where there are some, so drain those hosts to be sure"
            )


def _refusal(conflicts: Dict[str, Dict[str, List[str]]], dangers: indirect.Dangers) -> List[str]:
    if dangers:
        return terminal.paragraph(f"{indirect.describe(dangers)}. First {indirect.REMEDY}.")
    return ownership.describe(conflicts) if conflicts else []


def _live_config(hook: Optional[Hook]) -> Config:
    data = hook.config if hook and hook.config else default_config()
    return parse_config(data, "the live config (give a correct one with --config)")


def _plan_definitions(
    plan: Plan, resources: List[Resource], backup: Backup, defined: server.Listing
) -> None:
    new = [resource for resource in resources if resource.name.lower() not in defined]
    plan.qmgr(*(f"create resource {each.name} type={each.kind},flag={each.flag}" for each in new))
    if new:
        plan.summary.append(f"define {count(len(new), 'resource')}")
        plan.pause(DEFINITIONS_DELAY)
    backup.added_resources += [each.name for each in new if each.name not in backup.added_resources]


def _definition_problems(
    resources: List[Resource], defined: server.Listing, single: List[str]
) -> Iterator[str]:
    for resource in resources:
        found = defined.get(resource.name.lower())
        if found is not None:
            yield definitions.type_problem(resource, found, resource.name in single)
            yield definitions.flag_problem(resource, found)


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


def _save_what_is_replaced(backup: Backup, live: Dict[str, Hook], values: ownership.Values) -> None:
    for name, hook in live.items():
        # After an interrupted run, the live hook is half ours, and the backup has the original.
        if not hook.is_ours() and not backup.unfinished:
            backup.hooks[name] = hook
    backup.node_values = ownership.merged(values, backup.node_values)


def _carry_out(plan: Plan, backup: Backup, schedulers: List[sched_config.Scheduler]) -> None:
    interrupted, backup.unfinished = backup.unfinished, True
    backup.save()
    plan.apply()
    for scheduler in schedulers if interrupted else ():
        plan.reload(scheduler)
    backup.unfinished = False
    backup.save()
