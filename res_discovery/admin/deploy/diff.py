"""The steps from what the server has to what is desired, in an order that is safe on a live site.

The order is in `_building_up` and `_taking_down`. Each step looks at one part of the site, and has
no actions where that part is as desired already.
"""

from typing import Dict, Iterator, List, Optional

from ...config import public_outline
from ...config.file import Config
from ...model.resources import MATCH
from ...pbs import sched_config, server
from ...pbs.sched_config import Scheduler
from ...server import words
from ..wording import count
from . import gate
from .backup import Backup
from .desired import Desired
from .hooks import (
    DISCOVERY,
    GATE,
    GPU_END,
    GPU_START,
    JOB_HOOKS,
    NO_HOOK,
    PREVIOUS,
    SERVER,
    SUBMIT,
    Hook,
)
from .node_values import SaveValues, SetPendingValues, SetValues, names_unset
from .plan import Call, Edit, Pause, Step
from .resource_definitions import (
    ChangeType,
    CompareDefinition,
    Define,
    Delete,
    EndForgetting,
    forgetting,
)
from .site import INSTALLATION_ATTRIBUTE, Site
from .suspension import ChangeSuspension

# A host gets a hook's attributes before its script and config. Enabled too soon, it would run with
# the old ones once more, and with the new ones only a period later. OpenPBS 20 also loses a change
# that is made while it is still sending an earlier one.
SCRIPT_DELAY = 2
# For the hosts to learn that the hook is off. A late update would undo what follows, and a host
# can miss a deletion that comes right after another change.
_SETTLING_SECONDS = 4
# In an order that PBS accepts: `fail_action` and `freq` each need certain events.
_HOOK_ATTRIBUTES = ("event", "user", "alarm", "freq", "order", "debug", "fail_action")


def diff(site: Site, desired: Desired) -> List[Step]:
    """Return the steps in their order. Nothing changes until a `Plan` applies them."""
    if desired.retyped:
        return [ChangeType(site, desired.retyped)]
    if desired.keeps_the_hooks:
        return [*_interrupted_work(site), *desired.withdrawal.steps(site)]
    if desired.config is None:
        return list(_taking_down(site, desired))
    return list(_building_up(site, desired, desired.config))


def _building_up(site: Site, desired: Desired, config: Config) -> Iterator[Step]:
    yield from _interrupted_work(site)

    # What the hooks count on comes before them.
    yield Define(site, desired.defined)
    for resource in desired.defined:
        if resource.name in site.definitions:
            is_single = resource.id in config.shared.single_value
            yield CompareDefinition(resource, site.definitions[resource.name], is_single)
    for scheduler in _one_for_each_file(site.schedulers):
        yield AddToScheduler(scheduler, desired.heeded)
    keeps_gpus = bool(desired.suspension.counters)
    if keeps_gpus:
        yield ChangeSuspension(site, desired.suspension)
    if desired.installation:
        yield SetInstallation(site, config, desired.installation)
    summary = "forget which hosts have run this config before"
    yield SetValues(site.vnodes, desired.old_stamps, summary)
    # A job that asked for such a pool would start with no GPU once hosts have the new config.
    yield SetValues(site.vnodes, desired.emptied_pools, "empty the pools that are removed")

    # The job hooks come first, so that no host offers GPUs before it can give them.
    yield from _hook_steps(site, desired.hooks, [SUBMIT, GPU_END, GPU_START, PREVIOUS])
    if desired.gate:  # The hosts get their config next, and `degraded` may then not cover bad GPUs.
        yield from gate.steps_for_gpu_jobs(site, config)
    yield from _hook_steps(site, desired.hooks, [DISCOVERY, GATE, SERVER])

    # What the old hooks would undo comes after them.
    if desired.outline and site.server_list(public_outline.ATTRIBUTE) != [desired.outline]:
        command = f"set server {public_outline.ATTRIBUTE}={server.quote(desired.outline)}"
        yield Step([command], "tell users' commands the site's names")
    if not keeps_gpus:  # The server's hook has been adding to that list.
        yield ChangeSuspension(site, desired.suspension)
    yield Delete(site, desired.deleted, site.demands(desired.deleted), desired.own_values)
    summary = "unset numbers on other vnodes, which PBS would add to the host's value"
    yield SetValues(site.vnodes, desired.summed_numbers, summary)
    summary = "clear the faults of hosts whose health the hook no longer checks"
    yield SetValues(site.vnodes, desired.released_holds, summary)
    yield from desired.withdrawal.steps(site)
    yield gate.ChangeGate(site, desired.gate)


def _taking_down(site: Site, desired: Desired) -> Iterator[Step]:
    """Yield all but the last steps, which `after_deletions` gives."""
    ours = site.hooks_to_uninstall()
    enabled = [name for name, hook in ours.items() if hook.is_enabled()]
    if enabled:
        commands = [f"set hook {name} enabled=false" for name in enabled]
        yield Step([*commands, Pause(_SETTLING_SECONDS)])
    for attribute in (INSTALLATION_ATTRIBUTE, public_outline.ATTRIBUTE):
        if site.server_list(attribute):
            yield Step([f"unset server {attribute}"])
    no_gate = gate.ChangeGate(site, None)
    yield no_gate
    yield ChangeSuspension(site, desired.suspension)
    yield from _interrupted_work(site)

    if MATCH.name in site.definitions and SERVER in ours:
        yield Step([Call(lambda _: words.forget(server.private_folder()))])
    yield SetValues(
        site.vnodes, desired.cleared_words, "take the words of expressions off the vnodes"
    )
    if desired.restored_values is None:
        if DISCOVERY in ours:  # Its values stay, and must outlast a restart of the server.
            yield SaveValues(site.vnodes)
        yield SetValues(site.vnodes, desired.released_holds, "clear the hosts' faults")
    else:
        yield SetValues(site.vnodes, desired.restored_values, "put back the nodes' values")

    # The server sends definitions to the hosts only while it has some hook for them.
    demands = [demand for demand in site.demands(desired.deleted) if not no_gate.removes(demand)]
    deletion = Delete(site, desired.deleted, demands, desired.own_values)
    unset = names_unset(desired.restored_values or {}) | names_unset(desired.cleared_words)
    yield from forgetting(unset.union(deletion.deleted), meanwhile=[deletion])

    live = dict(site.hooks)
    for name, hook in ours.items():
        # PBS cannot take a config or a period off a hook, so a saved one without is made anew.
        saved = desired.hooks.get(name, NO_HOOK)
        if saved.config and saved.number("freq"):
            live[name] = hook._replace(attributes={**hook.attributes, "enabled": "false"})
        else:
            yield RemoveHook(name)
            del live[name]
    for name, hook in desired.hooks.items():
        yield ChangeHook(name, live.get(name), hook)


def after_deletions(site: Site, deleted: List[str]) -> Iterator[Step]:
    """Yield the last steps of a purge, which depend on the deletions that PBS has allowed.

    A scheduler ignores a request for a name that is not on its line, so a name stays there for as
    long as it is defined.
    """
    if deleted:
        yield Step(summary=f"delete the definitions of {count(len(deleted), 'resource')}")
    for scheduler in _one_for_each_file(site.schedulers):
        yield RemoveFromScheduler(site, scheduler, deleted)


def _interrupted_work(site: Site) -> List[Step]:
    return [SetPendingValues(), EndForgetting(site)]


# Hooks.


def _hook_steps(site: Site, hooks: Dict[str, Hook], names: List[str]) -> Iterator[Step]:
    for name in names:
        if name in hooks:
            yield ChangeHook(name, site.hooks.get(name), hooks[name])
        elif site.has_our_hook(name):
            yield RemoveHook(name)


class ChangeHook(Step):
    """Creates a hook, or makes the live one as it is wanted."""

    def __init__(self, name: str, live: Optional[Hook], wanted: Hook) -> None:
        super().__init__()
        self.name = name
        self.live = live
        self.wanted = wanted
        old = live or NO_HOOK
        self.differing = _differing_attributes(old, wanted)
        self.has_another_script = not old.has_script_of(wanted)

        is_enabled = old.is_enabled()
        if live is None:
            self.actions.append(f"create hook {name} enabled=false")
        elif is_enabled and self._must_be_disabled(old):
            self.actions.append(f"set hook {name} enabled=false")
            is_enabled = False
        for attribute in self.differing:
            value = server.quote(wanted.attributes[attribute].strip('"'))
            if value:
                self.actions.append(f"set hook {name} {attribute}={value}")
        if old.config != wanted.config:
            # PBS checks a config whose name has a suffix, and knows fewer forms of it than we do.
            self._import("config", f"{name}_config", wanted.config)
        if self.has_another_script:
            if is_enabled and name == GPU_START:
                # While it arrives, it loads from GPU_END's script, which has gone first.
                self.actions.append(Pause(SCRIPT_DELAY))
            self._import("python", f"{name}.PY", wanted.script)

        # For a hook of the hosts, this last change takes all the attributes to each of them.
        is_of_hosts = "exec" in wanted.events()
        if wanted.is_enabled() and (not is_enabled or (is_of_hosts and self.differing)):
            if is_of_hosts and self.actions:
                self.actions.append(Pause(SCRIPT_DELAY))
            self.actions.append(f"set hook {name} enabled=true")
        if self.actions:
            self.summary.append(f"update hook {name}" if live else f"create hook {name}")

    def _must_be_disabled(self, old: Hook) -> bool:
        """Say whether it stops first. Setting `freq` while it is on makes the server run it too."""
        if not self.wanted.is_enabled():
            return True
        if (
            self.name in JOB_HOOKS and old.is_ours()
        ):  # A job that began meanwhile could take any GPU.
            return self.name == GPU_END and ("freq" in self.differing or "event" in self.differing)
        return bool(self.differing) or self.has_another_script

    def _import(self, content: str, file_name: str, data: bytes) -> None:
        self.files[file_name] = data
        self.actions.append(f"import hook {self.name} application/x-{content} default {file_name}")


def _differing_attributes(live: Hook, wanted: Hook) -> List[str]:
    def words(hook: Hook, name: str) -> List[str]:
        return sorted(hook.attributes.get(name, "").split(","))

    names = [name for name in _HOOK_ATTRIBUTES if name in wanted.attributes]
    return [name for name in names if words(live, name) != words(wanted, name)]


class RemoveHook(Step):
    def __init__(self, name: str) -> None:
        # It goes as a periodic hook of the server. PBS keeps a host hook's name taken until every
        # host, even a dead one, confirms. And any other kind's timer fires on, into freed memory.
        commands = [f"set hook {name} enabled=false,event=periodic", f"delete hook {name}"]
        super().__init__(commands, f"remove hook {name}")
        self.name = name
        if name == GPU_END:
            self.warnings.append(
                "nothing now cleans up after running GPU jobs. When they end, reset their GPUs "
                "(`nvidia-smi -c DEFAULT`), and remove /tmp/pbs-mps-* and the cgroups "
                "res_discovery.*"
            )


class SetInstallation(Step):
    """Names the present hook, and says what a host that is down must leave alone with its own."""

    def __init__(self, site: Site, config: Config, name: str) -> None:
        super().__init__()
        present_name, *given_up_earlier = site.server_list(INSTALLATION_ATTRIBUTE) or [""]
        if present_name == name:
            return
        given_up = set()
        for host in site.hosts:
            if host.natural.is_down():
                given_up.update(given_up_earlier)  # It may have been down at that change too.
                before = site.footprint(site.in_force).on(host).written
                given_up.update(before.keys() - site.footprint(config).on(host).written.keys())
        text = ",".join([name, *sorted(filter(server.is_plain_name, given_up))])
        self.actions.append(f"set server {INSTALLATION_ATTRIBUTE}={server.quote(text)}")
        self.summary.append("tell the hosts which hook is the present one")


# The `resources:` line of each scheduler.


def _one_for_each_file(schedulers: List[Scheduler]) -> List[Scheduler]:
    return list({scheduler.path: scheduler for scheduler in schedulers}.values())


class _EditScheduler(Step):
    def _edit(self, scheduler: Scheduler, text: str) -> None:
        if text != scheduler.text:
            edit = Edit(scheduler, text)
            self.actions.append(edit)
            self.summary.append(edit.summary())


class AddToScheduler(_EditScheduler):
    def __init__(self, scheduler: Scheduler, names: List[str]) -> None:
        super().__init__()
        self.path = scheduler.path
        self.missing: List[str] = []
        if scheduler.text is None:
            self.manual.append(
                f"The sched_config of scheduler {scheduler.name} cannot be read from here.\n"
                f"On {scheduler.host}, add these names to the `resources:` line of "
                f"{scheduler.path}, then send pbs_sched SIGHUP:\n{', '.join(names)}"
            )
            return
        self.missing = sched_config.missing(scheduler.text, names)
        if self.missing:
            self._before = scheduler.text
            self._after = sched_config.add(scheduler.text, self.missing)
            self._edit(scheduler, self._after)

    def note_in(self, backup: Backup) -> None:
        if self.missing:
            backup.note_edit(self.path, self._before, self._after, self.missing)


class RemoveFromScheduler(_EditScheduler):
    def __init__(self, site: Site, scheduler: Scheduler, deleted: List[str]) -> None:
        super().__init__()
        saved = site.backup.sched_configs.get(scheduler.path)
        if not saved:  # It is newer than `install`, and the server's hook has edited it.
            if scheduler.text is not None:
                self._edit(scheduler, sched_config.remove(scheduler.text, deleted))
            return
        still_defined = site.definitions.keys() - {name.lower() for name in deleted}
        names = [name for name in saved["added"] if name.lower() not in still_defined]
        if scheduler.text is None:
            if names:
                listed = ", ".join(names)
                self.manual.append(f"Take these off `resources:` in {scheduler.path}: {listed}")
        elif scheduler.text == saved["after"] and names == saved["added"]:
            self._edit(scheduler, saved["before"])
        else:
            self._edit(scheduler, sched_config.remove(scheduler.text, names))
