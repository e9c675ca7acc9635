"""`install`: define the resources, tell the schedulers, and start the hook."""

import argparse
from typing import Any, Dict, List, Optional, Set

from ...config.file import Config
from ...config.writing import default_config
from ...model.resources import FACTS, JOB_RESOURCES, NGPUS
from ...pbs import sched_config, server
from ...system import terminal
from ..cluster.model import BLANK
from ..command import FINDING, Result, add_dry_run, load_config, parse_config, say_unless_json
from ..local.config_warnings import warnings_of
from ..wording import abridge, count
from . import desired, gate, hooks, leftovers, our_hooks, ownership
from .backup import locked
from .confirmation import Wait
from .diff import AddToScheduler, RemoveHook, diff
from .forecast import Forecast
from .hooks import DISCOVERY, GPU_START, PREVIOUS, SUBMIT, Hook
from .leftovers import names_in
from .plan import Plan, steps_of
from .preview import Preview, owners
from .site import ALL_JOB_HOOKS, NO_JOB_HOOKS, SUBMIT_ONLY, Site
from .suspension import ChangeSuspension

SUMMARY = "install or upgrade the hook; run it as root on the PBS server"
EXAMPLES = ["install", "install --config site.json --dry-run", "install --adopt --wait"]
_NAMES_SHOWN = 4
_FOR_USERS = """\
to give users this release's `offers` and `match`, write the command into a folder on their PATH:
res-discovery bundle -o /shared/bin/res-discovery"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", help="default: keep the live config")
    add("--adopt", action="store_true", help="take over values that nodes already have")
    add("--freq", metavar="SECONDS", type=_period, help="time between runs (at first, 120)")
    add(
        "--job-hooks",
        nargs="?",
        const=ALL_JOB_HOOKS,
        choices=(ALL_JOB_HOOKS, SUBMIT_ONLY),
        help="add the GPU hooks; with =submit, have only the submit hook, as at first",
    )
    add(
        "--no-job-hooks",
        action="store_const",
        const=NO_JOB_HOOKS,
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
    options = desired.Options(
        job_hooks=arguments.job_hooks,
        freq=arguments.freq,
        keep=arguments.keep,
        wait=arguments.wait is not None,
    )
    with locked(arguments.dry_run):
        site = Site()
        config = desired.config_for_the_site(
            site, given or _live_config(site.hook), arguments.gate, arguments.keep
        )
        wanted = desired.installed(site, config, options)
        return _Installation(arguments, site, config, wanted).run()


def _live_config(hook: Optional[Hook]) -> Config:
    data = hook.config if hook and hook.config else default_config()
    return parse_config(data, "the live config (give a correct one with --config)")


class _Installation:
    """Shows the steps, decides whether to stop, and carries them out."""

    def __init__(
        self, arguments: argparse.Namespace, site: Site, config: Config, wanted: desired.Desired
    ) -> None:
        self.arguments = arguments
        self.site = site
        self.wanted = wanted
        self.plan = Plan(diff(site, wanted))
        self.config = config
        self.hooks = wanted.hooks
        self.withdrawal = wanted.withdrawal
        # Under `log_only` no value changes, unless the hook has published some before.
        self.is_a_trial = self.config.shared.log_only and not self.withdrawal.changes
        self.taken_over = ownership.values_taken_over(site, self.config)
        self.hosts_behind = leftovers.hosts_behind(site, site.hook, self.config)
        self.forecast = Forecast(site, config)
        self.preview = self._preview()

    def run(self) -> Result:
        dry_run = self.arguments.dry_run
        (gate_step,) = steps_of(gate.ChangeGate, self.plan.steps)
        (suspension_step,) = steps_of(ChangeSuspension, self.plan.steps)
        indirect = ownership.indirect_values(self.site, self.config)
        conflicts = {} if self.arguments.adopt else ownership.as_conflicts(self.taken_over)
        document: Dict[str, Any] = {
            "conflicts": conflicts,
            "indirect": indirect,
            **self.preview.to_json(),
            "backup": self.site.backup.path,
            "kept": self.config.shared.kept,
            "gate": {**gate_step.to_json(), **self.forecast.holds_to_json()},
        }
        preview = self.preview.lines() + self.forecast.lines_on_holds()
        refusal = self._refusal(conflicts, indirect)
        # A dry run shows its script beside a refusal that an option would lift.
        if indirect or (refusal and not dry_run):
            lines = [*preview, *refusal, "Nothing was changed."]
            return Result(Plan().result(dry_run, **document).json, lines, FINDING)

        say_unless_json(self.arguments, preview + gate_step.preview() + suspension_step.preview())
        self._add_warnings()
        if self.plan.has_work():
            self._add_notes()
        if not dry_run and (self.plan.has_work() or self.site.backup.unfinished):
            self._carry_out()
        if not dry_run and self.arguments.wait is not None:
            document["wait"] = self._wait()
        if not self.is_a_trial:
            self.plan.manual += self.preview.tasks()
        result = self.plan.result(dry_run, **document)
        if refusal:
            return Result(result.json, [*result.lines, "", *refusal], FINDING)
        return result

    def _preview(self) -> Preview:
        site = self.site
        wanted = self.wanted
        changes = {}
        if not self.config.shared.log_only or (self.is_a_trial and self.plan.has_work()):
            changes = self.forecast.changes()
        for set_by_install in (
            wanted.summed_numbers,
            wanted.released_holds,
            wanted.emptied_pools,
            self.withdrawal.changes,
        ):
            for vnode, texts in set_by_install.items():
                changes.setdefault(vnode, {}).update(texts)

        # A resource also changes if the hook gives it up, or a scheduler begins to heed it.
        published = self.config.published()
        before = site.footprint(site.in_force).present_values()
        also_changed = names_in(
            ownership.without(before, site.footprint(self.config).present_values())
        )
        for step in steps_of(AddToScheduler, self.plan.steps):
            also_changed.update(name for name in step.missing if name in published)
        if any(step.name == GPU_START for step in steps_of(RemoveHook, self.plan.steps)):
            also_changed.update(JOB_RESOURCES)

        preview = Preview(site, changes, published, also_changed)
        preview.add_hooks(site.hook, self.hooks[DISCOVERY])
        if self.is_a_trial:
            preview.title = "Values that would change without log_only"
        return preview

    # Reasons to stop.

    def _refusal(
        self, conflicts: ownership.Conflicts, indirect: ownership.VnodesByName
    ) -> List[str]:
        lines = []
        if indirect:
            remedy = ownership.REMEDY_FOR_INDIRECT
            lines += terminal.wrap(f"{ownership.warn_of_indirect(indirect)}. First {remedy}.")
        elif conflicts:
            lines += terminal.wrap(
                f"Nodes have values already for {', '.join(conflicts)}. To keep one, list it under "
                '"disable" in the config, or under "rename" to have the hook\'s beside it. '
                "To take them over, give --adopt."
            )
        if not self.arguments.force:
            lines += self.forecast.refusal() + self._refusal_to_withdraw()
        return lines

    def _refusal_to_withdraw(self) -> List[str]:
        given_up = names_in(self.withdrawal.changes) | names_in(self.wanted.emptied_pools)
        given_up.update(self._made_by_rules_so_far(), self._packed_so_far())
        lowered = {name.lower() for name in given_up}
        stranded = [demand for demand in self.preview.stranded if demand.resource in lowered]
        sentences = []
        if stranded:
            names = ", ".join(sorted({demand.resource for demand in stranded}))
            who = owners(stranded)
            sentences.append(f"This config withdraws values of {names}, and would strand {who}.")
        of_the_site = sorted(names_in(self.withdrawal.changes) & self._once_set_by_the_site())
        if of_the_site:
            names = ", ".join(of_the_site)
            sentences.append(f"This config drops {names}, which the site has set too.")
        sort_keys = self._withdrawn_sort_keys()
        if sort_keys:
            names = ", ".join(sort_keys)
            sentences.append(f"This config withdraws {names}, by which a scheduler sorts.")
        if not sentences:
            return []
        packed = {resource.name.lower() for resource in self.config.shared.packed_with_names()}
        in_use = [*sort_keys, *(demand.resource for demand in stranded)]
        if not of_the_site and packed.issuperset(in_use):
            # With --keep, every value that is trimmed would go stale.
            names = ", ".join(sorted(set(in_use)))
            sentences.append(f'Leave {names} under "publish" while anything uses that.')
            # No hook sees a default or a sort key.
            if not sort_keys and not any(demand.is_default() for demand in stranded):
                sentences.append("Or give --force, and then run the qalter lines that it prints.")
            return terminal.wrap(" ".join(sentences))
        if self.withdrawal.changes:
            names = abridge(sorted(names_in(self.withdrawal.changes)), _NAMES_SHOWN)
            sentences.append(
                f"To leave the values of {names} as the site's own, which no hook then keeps "
                "true, give --keep."
            )
        sentences.append("To withdraw them all the same, give --force.")
        return terminal.wrap(" ".join(sentences))

    def _made_by_rules_so_far(self) -> List[str]:
        """Name the resources of which a value can go with its rule, though the resource stays."""
        in_force = self.site.in_force
        if in_force is None or in_force.shared.log_only or self.is_a_trial:
            return []
        return [name for name, resource in in_force.published().items() if resource.rule_words]

    def _packed_so_far(self) -> List[str]:
        """Name the packed resources that jobs will no longer be able to ask for."""
        if self.site.in_force is None:
            return []
        before = {resource.name for resource in self.site.in_force.shared.packed_with_names()}
        after = {resource.name for resource in self.config.shared.packed_with_names()}
        return sorted(before - after - set(self.config.published()))

    def _withdrawn_sort_keys(self) -> List[str]:
        """Name in lower case what a scheduler sorts by, and no host will publish any more."""
        sort_keys = set()
        for scheduler in self.site.schedulers:
            sort_keys.update(sched_config.sort_keys(scheduler.text or ""))
        withdrawn = names_in(self.withdrawal.changes) - set(self.config.published())
        return sorted(sort_keys & {name.lower() for name in withdrawn})

    def _once_set_by_the_site(self) -> Set[str]:
        """Name the resources that the hook took over from the site, or that it may have back."""
        names = names_in(self.wanted.leftovers.maybe)
        for texts in self.site.backup.node_values.values():
            names.update(name for name, text in texts.items() if text not in BLANK)
        return names

    # Remarks.

    def _add_warnings(self) -> None:
        site = self.site
        settings = self.config.shared
        warnings = self.plan.warnings
        warnings += warnings_of(self.config)
        if site.hook and site.hook.is_newer():
            warnings.append("this is a downgrade: the hook was from a newer release")
        for name in settings.kept:
            is_wanted = settings.publish is None or name in settings.publish
            if name == FACTS:
                warnings.append(f"the site uses the name {name} already, so nothing is packed")
            elif is_wanted and name not in settings.rename:
                warnings.append(
                    f"the site uses the name {name} already, and keeps it; to get the new resource "
                    f'too, add "rename": {{"{name}": "host_{name}"}} to the config'
                )
        for name, shared in hooks.rivals(site.hooks, self.config.published()).items():
            warnings.append(
                f"hook {name} also sets {', '.join(shared)}; see `res-discovery doctor`"
            )
        cyclecloud = gate.trouble_with_cyclecloud(site, self.config) if self.wanted.gate else None
        if cyclecloud:
            problem, remedy = cyclecloud
            warnings.append("\n".join([problem, *remedy]))
        unfenced_jobs = self._running_jobs_without_a_fence()
        if unfenced_jobs:
            warnings.append(
                f"{count(len(unfenced_jobs), 'running job')} started before gpu.assign, and can "
                "use any GPU. New jobs get idle cards first; to rule out sharing, drain those hosts"
            )
        if unfenced_jobs and settings.gpu.pools:
            warnings.append(
                "a host offers no pool while such jobs have more ngpus than its pools leave. "
                "Until they end, it has discovery_errors=assign"
            )
        behind = leftovers.describe_hosts_behind(site, self.hosts_behind)
        if behind:
            warnings.append("\n".join([behind, *leftovers.HOW_TO_REMOVE_AN_OLD_HOOK]))

    def _running_jobs_without_a_fence(self) -> Set[str]:
        """Return the running GPU jobs, if this hook begins to assign the GPUs on some host."""
        before = ownership.gpu_givers(self.site, self.site.in_force).by_this_hook
        after = ownership.gpu_givers(self.site, self.config).by_this_hook
        if set(after) <= set(before):
            return set()
        return {demand.owner for demand in self.site.demands([NGPUS]) if demand.state == "R"}

    def _add_notes(self) -> None:
        gpu = self.config.shared.gpu
        notes = self.plan.notes
        if not self.site.hook or self.site.hook.version() != self.hooks[DISCOVERY].version():
            notes.append(_FOR_USERS)
        if gpu.assign:
            notes.append(str(ownership.gpu_givers(self.site, self.config)))
        if gpu.assign and server.is_openpbs_20():
            notes.append(
                "OpenPBS 20 does not tell a hook that a job has ended, so a task that starts just "
                "then can open any GPU until PBS kills it"
            )
        if gpu.usage:
            for name, how in our_hooks.usage_names_of_the_site(self.site, self.config).items():
                notes.append(f"gpu.usage leaves {name} alone: {how}")
        if PREVIOUS in self.hooks:
            notes.append(
                f"the earlier hook goes on as {PREVIOUS} wherever this one does not publish, "
                "until the config has neither log_only nor only_hosts"
            )

    # The changes.

    def _carry_out(self) -> None:
        backup = self.site.backup
        was_interrupted = backup.unfinished
        # After an interrupted run, the live hook is half ours, and the backup has the original.
        for name in self.hooks:
            is_the_sites = name in self.site.hooks and not self.site.has_our_hook(name)
            if is_the_sites and not was_interrupted:
                backup.hooks[name] = self.site.hooks[name]
        backup.node_values = ownership.merged(self.taken_over, backup.node_values)
        backup.hosts_behind = self.hosts_behind
        backup.config = self.config.data
        backup.without_job_hooks = SUBMIT not in self.hooks
        backup.places = sorted({*backup.places, *self.config.places()})
        self.wanted.leftovers.note_in(backup)
        self.plan.note_in(backup)

        backup.unfinished = True
        backup.save()
        self.plan.apply()
        if was_interrupted:  # That run may have only edited the file.
            for scheduler in self.site.schedulers:
                self.plan.reload(scheduler)
        backup.unfinished = False
        backup.save()

    def _wait(self) -> Dict[str, Any]:
        wait = Wait(self.site, self.hooks[DISCOVERY], self.config, self.arguments.wait)
        outcome = wait.run()
        say_unless_json(self.arguments, outcome.lines())
        wait.add_remarks(self.plan)
        self.preview.stranded.update(outcome.stranded)
        changes = outcome.to_json()
        return {**wait.to_json(), "values": changes["values"], "stranded": changes["dependents"]}
