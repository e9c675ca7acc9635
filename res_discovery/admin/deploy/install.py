"""`install`: define the resources, tell the schedulers, and start the hook."""

import argparse
from collections import defaultdict
from typing import Any, Dict, List, Optional, Set

from ...bundle import builder
from ...config import warnings as order
from ...config.file import Config
from ...config.schema import GPU_JOBS, GpuSettings
from ...config.warnings import warnings_of
from ...config.writing import default_config
from ...model.faults import GPU_DEGRADED
from ...model.resources import (
    INSTALLATION,
    JOB_RESOURCES,
    STAMP,
    USAGE_RESOURCES,
    WITH_SUBMIT_HOOK,
    Resource,
)
from ...model.site_facts import SiteFacts
from ...pbs import definitions, sched_config, server, workload
from ...system import terminal
from ...system.errors import CommandError, ConfigError
from ..cluster.model import BLANK
from ..command import FINDING, Result, add_dry_run, load_config, parse_config, say_unless_json
from ..wording import count
from . import (
    absent_hosts,
    cgroups_hook,
    confirmation,
    cyclecloud,
    deletion,
    forecast,
    gate,
    gate_cover,
    gpu_assign,
    gpu_usage,
    hooks,
    indirect,
    installation,
    leftovers,
    mom_memory,
    node_values,
    ownership,
    previous_hook,
    server_files,
    server_hook,
    suspension,
    withdrawal,
)
from . import our_hooks as job_hooks
from . import resource_definitions as resource_types
from .hold_forecast import HoldForecast
from .hooks import DISCOVERY, Hook
from .plan import Plan
from .preview import Preview
from .site import Site
from .withdrawal import Withdrawal

SUMMARY = "install or upgrade the hook; run it as root on the PBS server"
EXAMPLES = ["install", "install --config site.json --dry-run", "install --adopt --wait"]
# The server sends hosts new definitions a second late, and the hook skips what is not defined.
DEFINITIONS_DELAY = 2.5
_PATTERNS_SHOWN = 10
# The job hooks come first, so that no host offers GPUs before it can give them.
_ORDER_OF_HOOKS = (
    hooks.SUBMIT,
    hooks.GPU_END,
    hooks.GPU_START,
    hooks.PREVIOUS,
    DISCOVERY,
    hooks.GATE,
    hooks.SERVER,
)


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
        help="add the GPU hooks; with =submit, have only the submit hook, as at first",
    )
    add(
        "--no-job-hooks",
        action="store_false",
        dest="job_hooks",
        help="leave out the submit hook too; upgrades keep that",
    )
    add("--gate", action="store_true", help="keep new jobs off degraded hosts; upgrades keep it")
    add("--no-gate", action="store_false", dest="gate", help="stop that, also for waiting jobs")
    add("--keep", action="store_true", help="leave the values that the hook gives up, as yours")
    add("--force", action="store_true", help="go on though it strands jobs or holds many hosts")
    add(
        "--wait",
        nargs="?",
        const=0,
        metavar="SECONDS",
        type=_period,
        help="wait until each host that is up has run the hook, and say what has really changed",
    )
    parser.set_defaults(job_hooks=None, gate=None)  # None keeps what is installed.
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
        self.seconds_to_wait: Optional[int] = arguments.wait
        config = given or _live_config(self.hook)
        self.schedulers = server.schedulers()
        own = ownership.own_values(self.nodes, self.hook, self.backup)
        unpublished = ownership.unpublished_by(self.hook)
        new_names = [name for name in unpublished if name not in config.shared.rename]
        self.kept = ownership.names_in_use(self.nodes, new_names, own, self.definitions)
        old_gate = gate.in_force(self.in_force, self.backup)
        wants_gate = bool(old_gate) if arguments.gate is None else arguments.gate
        self.config = ownership.tried_on(self.nodes, Config(config.data, self.kept, wants_gate))
        self.require_an_effective_order()
        installation.require_the_name(self.definitions)
        summed = ownership.summed_values(self.nodes, self.config, self.in_force)
        self.unset: node_values.Changes = {v: dict.fromkeys(texts) for v, texts in summed.items()}
        self.written = ownership.written_values(self.nodes, self.config)
        self.foreign = ownership.without(ownership.merged(self.written, summed), own)
        self.released = gate.releases(self.nodes, own, self.in_force, self.config)
        gpu_assign.require_own_gpus_for_pools(self.nodes, self.config, self.hooks)
        self.emptied = gpu_assign.emptied_pools(self.nodes, self.in_force, self.config)
        new_gate = gate.name_under(self.config) if wants_gate else ""
        self.gate = gate.Change(
            old_gate, new_gate, self.backup, self.nodes, gate.gpu_name(self.in_force)
        )
        self.holds = HoldForecast(
            self.nodes, self.in_force, self.config, bool(old_gate), wants_gate
        )
        self.withdrawal = self.find_withdrawal()
        self.suspension = suspension.Change(self, self.config)

    def require_an_effective_order(self) -> None:
        hosts = [node.natural().name for node in self.nodes]
        hidden = order.hidden_patterns(self.config, hosts)
        if hidden:
            raise ConfigError("\n".join(hidden[:_PATTERNS_SHOWN]))

    def find_withdrawal(self) -> Withdrawal:
        """Notes in the backup what the new config leaves behind, and picks what would go stale."""
        leftovers.record(self.backup, self.nodes, self.hook, self.config)
        gate.note_releases(self.backup, self.released)
        gate.note_releases(self.backup, self.emptied)
        stale = leftovers.find(self.backup, self.nodes, self.hooks)
        # A neutral value would put all those hosts in one place.
        places = {*self.backup.places, *(self.in_force or Config()).places()}
        return Withdrawal(self, stale, self.arguments.keep, unset=places)

    def run(self) -> Result:
        dry_run, plan = self.arguments.dry_run, self.plan
        wanted = self.wanted_hooks()
        self.plan_changes(wanted)
        preview = self.preview(wanted[DISCOVERY])
        dangers = indirect.within_reach(self.nodes, self.config)
        conflicts = {} if self.arguments.adopt else ownership.conflicts(self.foreign)
        facts: Dict[str, Any] = {"conflicts": conflicts, "indirect": dangers, **preview.to_json()}
        settings = self.config.shared
        facts.update(backup=self.backup.path, kept=settings.kept)
        facts.update(gate={**self.gate.to_json(), **self.holds.to_json()})
        refusal, lines = _refusal(conflicts, dangers), [*preview.lines(), *self.holds.lines()]
        if not self.arguments.force:
            refusal += self.holds.refusal() if self.holds.is_alarming() else []
            refusal += self.refusal_to_withdraw(preview)
        if dangers or (refusal and not dry_run):
            lines += [*refusal, "Nothing was changed."]
            return Result(Plan().result(dry_run, **facts).json, lines, FINDING)
        say_unless_json(self.arguments, [*lines, *self.gate.lines(), *self.suspension.lines()])
        absent_hosts.record(self.backup, self.nodes, self.hook, self.config)
        self.warn()
        if hooks.PREVIOUS in wanted and plan.steps:
            plan.notes.append(
                f"the earlier hook goes on as {hooks.PREVIOUS} wherever this one does not publish, "
                "until the config has neither log_only nor only_hosts"
            )
        if not dry_run and (plan.steps or self.backup.unfinished):
            self.note_in_backup(wanted)
            self.carry_out()
        if self.seconds_to_wait is not None and not dry_run:
            facts["wait"] = self.wait(wanted[DISCOVERY], preview)
        if not self.is_only_a_trial():
            plan.manual += preview.task()
        result = plan.result(dry_run, **facts)
        return Result(result.json, [*result.lines, "", *refusal], FINDING) if refusal else result

    def refusal_to_withdraw(self, preview: Preview) -> List[str]:
        pools = {name.lower() for texts in self.emptied.values() for name in texts}
        names = {name.lower() for texts in self.withdrawal.changes.values() for name in texts}
        given_up = names | pools | self.made_by_rules_so_far()
        stranded = [demand for demand in preview.stranded if demand.resource in given_up]
        of_the_site = [] if self.withdrawal.keeps else self.withdrawal.of_the_site()
        return withdrawal.refusal(stranded, of_the_site, can_keep=bool(names))

    def made_by_rules_so_far(self) -> Set[str]:
        """A value of these goes with its rule, though the resource stays."""
        if not self.in_force or self.in_force.shared.log_only or self.is_only_a_trial():
            return set()
        return {name.lower() for name, each in self.in_force.published().items() if each.rule_words}

    def is_only_a_trial(self) -> bool:
        """Under `log_only` no value changes, unless the hook has published some before."""
        return self.config.shared.log_only and not self.withdrawal.changes

    def wait(self, hook: Hook, preview: Preview) -> Dict[str, Any]:
        wait = confirmation.Wait(self.hook or hook, hook, self.config, self.seconds_to_wait or 0)
        wait.run()
        outcome = wait.outcome(self.vnodes, self.definitions)
        say_unless_json(self.arguments, outcome.lines())
        preview.stranded.update(outcome.stranded)
        found = outcome.to_json()
        return {
            **wait.report(self.plan),
            "values": found["values"],
            "stranded": found["dependents"],
        }

    def wants_stamps(self) -> bool:
        """From the first `--wait` on, for as long as the resource stays defined."""
        is_defined, is_ours = (
            STAMP.name in self.definitions,
            STAMP.name in self.backup.added_resources,
        )
        if self.seconds_to_wait is not None and is_defined and not is_ours:
            raise CommandError(f"--wait needs the name {STAMP.name}, which the site has defined")
        return self.seconds_to_wait is not None or (is_defined and is_ours)

    def wanted_hooks(self) -> Dict[str, Hook]:
        settings = self.config.shared
        hand_set = self.hand_set_values() if settings.log_only else {}
        holds_gpu_jobs = bool(self.gate.new) and settings.health.gpu_faults_hold == GPU_JOBS
        has_gate = bool(self.gate.new)
        site = SiteFacts(self.kept, hand_set, has_gate=has_gate, stamps=self.wants_stamps())
        name = site.stamp(builder.build_name(), hooks.importable(self.config))
        which = self.chosen_job_hooks()
        site = site._replace(installation=name + WITH_SUBMIT_HOOK if which else name)
        discovery = hooks.discovery_hook(self.config, self.hook, self.arguments.freq, site)
        for key in (
            key
            for key in (GpuSettings.assign, GpuSettings.usage)
            if settings[key] and which != job_hooks.ALL
        ):
            raise CommandError(f"{key.path} needs the job hooks: give --job-hooks, or remove it")
        if holds_gpu_jobs and not which:
            raise CommandError("to hold only GPU jobs, the gate needs --job-hooks=submit")
        optional = {}
        if which:
            heeded = server_hook.host_resources(self.config, self.backup)
            optional = job_hooks.wanted(
                self.config, self.hooks, discovery, which, self.definitions, heeded
            )
        previous = previous_hook.wanted(self, self.config)
        if previous:
            optional[hooks.PREVIOUS] = previous
        periodic = server_hook.wanted(
            self.config,
            discovery,
            self.backup,
            self.schedulers,
            bool(self.gate.new),
            self.suspension.known,
        )
        return {DISCOVERY: discovery, hooks.SERVER: periodic, **optional}

    def chosen_job_hooks(self) -> str:
        given = self.arguments.job_hooks
        if given is None:
            return job_hooks.chosen(self.hooks, self.backup)
        return given or ""

    def hand_set_values(self) -> Dict[str, Dict[str, str]]:
        """For the hosts to log what they would overwrite."""
        holders: Dict[str, Dict[str, List[str]]] = defaultdict(lambda: defaultdict(list))
        for vnode in (node.natural() for node in self.nodes):
            for name in sorted(vnode.available.keys() & self.config.published().keys()):
                text = self.withdrawal.changes.get(vnode.name, {}).get(name, vnode.available[name])
                if text and text not in BLANK:
                    holders[name][text].append(vnode.name)
        return {k: {text: " ".join(v) for text, v in found.items()} for k, found in holders.items()}

    def plan_changes(self, wanted: Dict[str, Hook]) -> None:
        plan, resources = self.plan, list(self.config.published().values())
        node_values.plan_resumption(plan)
        mom_memory.plan_resumption(plan, self.definitions)
        resources.append(INSTALLATION)
        resources += [STAMP] if self.wants_stamps() else []
        if hooks.GPU_START in wanted:
            resources += JOB_RESOURCES.values()
            usage = gpu_usage.names(self.config, self.hooks, self.definitions)
            resources += [USAGE_RESOURCES[name] for name in usage if name not in self.definitions]
        self.plan_definitions(resources)
        self.plan_schedulers()
        if self.suspension.keeps_gpus:
            self.suspension.plan(plan)
        name = builder.read_site(wanted[DISCOVERY].script).installation
        installation.plan_setting(plan, self, self.config, name)
        confirmation.plan_removal_of_old_proofs(plan, self, wanted[DISCOVERY])
        # A job that asked for such a pool would start with no GPU once hosts have the new config.
        node_values.plan_changes(
            plan, self.vnodes, self.emptied, "empty the pools that are removed"
        )
        for name in _ORDER_OF_HOOKS:
            if name == DISCOVERY:
                self.plan_gpu_terms()
            if name in wanted:
                hooks.plan_hook(plan, name, self.hooks.get(name), wanted[name])
            elif name in self.hooks and self.hooks[name].is_ours():
                hooks.plan_removal(plan, name)
        if not self.suspension.keeps_gpus:  # Only now, when the server's hook adds to it no more.
            self.suspension.plan(plan)
        if job_hooks.installed(self.hooks) == job_hooks.ALL and hooks.GPU_START not in wanted:
            # With no hook to act on them, PBS had better refuse these than ignore them.
            added = [name for name in JOB_RESOURCES if name in self.backup.added_resources]
            staying = deletion.obstacles(added, workload.demands(added), [], {})
            deletion.plan_deletions(plan, (name for name in added if name not in staying))
        summary = "unset numbers on other vnodes, which PBS would add to the host's value"
        node_values.plan_changes(plan, self.vnodes, self.unset, summary)
        summary = "clear the faults of hosts whose health the hook no longer checks"
        node_values.plan_changes(plan, self.vnodes, self.released, summary)
        self.withdrawal.plan(plan)
        self.gate.plan(plan)

    def plan_gpu_terms(self) -> None:
        """The hosts get their config next, and `degraded` then no longer covers bad GPUs."""
        name = self.config.shared.health_names().get(GPU_DEGRADED)
        if not (self.gate.new and name):
            return
        counters, queues = self.config.shared.counters(), dict(server.qstat("-Q"))
        for queue in gate_cover.queues_that_give_gpus(counters):
            if f"default_chunk.{name}" not in queues[queue]:
                self.plan.qmgr(f"set queue {queue} default_chunk.{name}=False")
                self.plan.summary.append(f"keep queue {queue}, which gives GPUs, off bad ones")
        gate_cover.plan_for_gpu_jobs(self.plan, name, counters)

    def plan_definitions(self, resources: List[Resource]) -> None:
        plan, added = self.plan, self.backup.added_resources
        new = [each for each in resources if each.name.lower() not in self.definitions]
        for resource in new:
            plan.qmgr(definitions.creation(resource))
        if new:
            plan.summary.append(f"define {count(len(new), 'resource')}")
            plan.pause(DEFINITIONS_DELAY)
        added += [each.name for each in new if each.name not in added]
        for resource in (each for each in resources if each not in new):
            found = self.definitions[resource.name.lower()]
            is_single = resource.id in self.config.shared.single_value
            of_type = resource_types.type_problem(resource, found, is_single)
            for problem in filter(None, [of_type, resource_types.flag_problem(resource, found)]):
                plan.warnings.append(f"{problem}; `res-discovery doctor` has the fix")

    def plan_schedulers(self) -> None:
        defined = {*self.definitions, *map(str.lower, self.config.published())}
        heeded = server_hook.host_resources(self.config, self.backup)
        names = [name for name in heeded if name.lower() in defined]
        for scheduler in {each.path: each for each in self.schedulers}.values():
            if scheduler.text is None:
                self.plan.manual.append(
                    f"The sched_config of scheduler {scheduler.name} cannot be read from here.\n"
                    f"On {scheduler.host}, add these names to the `resources:` line of "
                    f"{scheduler.path}, then send pbs_sched SIGHUP:\n{', '.join(names)}"
                )
                continue
            missing = sched_config.missing(scheduler.text, names)
            if missing:
                text = sched_config.add(scheduler.text, missing)
                self.plan.edit(scheduler, text)
                self.backup.note_edit(scheduler.path, scheduler.text, text, missing)

    def preview(self, wanted: Hook) -> Preview:
        changes = forecast.changes(self.nodes, self.in_force, self.config, self.definitions)
        if self.config.shared.log_only and (self.withdrawal.changes or not self.plan.steps):
            changes = {}
        for certain in (self.unset, self.released, self.emptied, self.withdrawal.changes):
            for vnode, texts in certain.items():
                changes.setdefault(vnode, {}).update(texts)
        resources = self.config.published()
        written_before = ownership.written_values(self.nodes, self.in_force)
        given_up = ownership.without(written_before, self.written)
        also = {name for texts in given_up.values() for name in texts}
        for scheduler in self.schedulers:
            also.update(sched_config.missing(scheduler.text or "", resources))
        if f"delete hook {hooks.GPU_START}" in self.plan.steps:
            also.update(JOB_RESOURCES)
        preview = Preview(self.hook, wanted, trial=self.is_only_a_trial())
        preview.assess(self.vnodes, changes, also, resources, self.definitions)
        return preview

    def note_in_backup(self, wanted: Dict[str, Hook]) -> None:
        """Notes the new config, and the hooks and values that are about to be replaced."""
        backup = self.backup
        for name in wanted:
            # After an interrupted run, the live hook is half ours, and the backup has the original.
            if name in self.hooks and not self.hooks[name].is_ours() and not backup.unfinished:
                backup.hooks[name] = self.hooks[name]
        backup.node_values = ownership.merged(self.foreign, backup.node_values)
        backup.config = self.config.data
        backup.without_job_hooks = hooks.SUBMIT not in wanted
        backup.places = sorted({*backup.places, *self.config.places()})

    def carry_out(self) -> None:
        interrupted, self.backup.unfinished = self.backup.unfinished, True
        self.backup.save()
        self.plan.apply()
        for scheduler in self.schedulers if interrupted else ():
            self.plan.reload(scheduler)
        self.backup.unfinished = False
        self.backup.save()

    def warn(self) -> None:
        warnings, settings = self.plan.warnings, self.config.shared
        warnings += warnings_of(self.config)
        if self.hook and self.hook.is_newer():
            warnings.append("this is a downgrade: the hook was from a newer release")
        wanted = settings.kept if settings.publish is None else settings.publish
        for name in (k for k in settings.kept if k in wanted and k not in settings.rename):
            warnings.append(
                f"the site uses the name {name} already, and keeps it; to get the new resource "
                f'too, add "rename": {{"{name}": "host_{name}"}} to the config'
            )
        for name, shared in hooks.rivals(self.hooks, self.config.published()).items():
            names = ", ".join(shared)
            warnings.append(f"hook {name} also sets {names}; see `res-discovery doctor`")
        unknown = cyclecloud.lacking(self.hooks, self.config) if self.gate.new else []
        if unknown:
            warnings.append("\n".join([cyclecloud.problem(unknown), *cyclecloud.advice(unknown)]))
        self.say_who_gives_gpus()
        if self.plan.steps:
            self.plan.notes += gpu_usage.notes(self.config, self.hooks, self.definitions)
        behind = absent_hosts.still_down(self.backup, self.nodes)
        if behind:
            text = absent_hosts.describe(behind, self.nodes)
            warnings.append("\n".join([text, *absent_hosts.STEP]))

    def say_who_gives_gpus(self) -> None:
        if not self.config.shared.gpu.assign or not self.plan.steps:
            return
        givers = gpu_assign.find(self.nodes, self.config)
        self.plan.notes.append(givers.describe(cgroups_hook.names(self.hooks, self.nodes)))
        self.plan.notes += gpu_assign.limits_of_this_pbs()
        earlier = gpu_assign.find(self.nodes, self.in_force or Config())
        running = {each.owner for each in workload.demands(["ngpus"]) if each.state == "R"}
        if running and set(givers.this_hook) - set(earlier.this_hook):
            self.plan.warnings.append(
                f"{count(len(running), 'running job')} started before gpu.assign, and can use any "
                "GPU. New jobs get idle cards first; to rule out sharing, drain those hosts"
            )


def _refusal(conflicts: Dict[str, Dict[str, List[str]]], dangers: indirect.Dangers) -> List[str]:
    if dangers:
        return terminal.wrap(f"{indirect.describe(dangers)}. First {indirect.REMEDY}.")
    return ownership.describe(conflicts) if conflicts else []


def _live_config(hook: Optional[Hook]) -> Config:
    data = hook.config if hook and hook.config else default_config()
    return parse_config(data, "the live config (give a correct one with --config)")
