"""What the hook leaves behind when it stops writing a resource, and how that is withdrawn."""

import contextlib
import os
import time
from collections import defaultdict
from typing import Dict, Iterator, List, Mapping, NamedTuple, Optional, Set

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import NGPUS
from ...model.values import NEUTRAL, STRING, is_indirect
from ...pbs import server
from ...pbs.node_sets import few
from ...pbs.paths import SHELL_MOM_PRIV, SHELL_SETUP, hook_file
from ...system.errors import ConfigError
from ..cluster.model import BLANK, group_by
from ..wording import abridge, count
from . import node_values
from .backup import Backup, Values
from .hooks import DISCOVERY, Hook, of_others
from .node_values import Changes
from .ownership import merged, own_values, without
from .plan import Call, Step
from .resource_definitions import forgetting
from .site import Site, config_under

HOW_TO_CLEAR = [
    "res-discovery clear",
    "# or, if they are now yours to keep: res-discovery clear --keep",
]


class Leftovers(NamedTuple):
    """What the hook last wrote where it does not write any more. The backup keeps them."""

    certain: Values = {}
    # From before a config was imported with qmgr. The site may have set them since.
    maybe: Values = {}

    def all(self) -> Values:
        return merged(self.maybe, self.certain)

    def with_neutral(self, changes: Changes) -> "Leftovers":
        """Add the neutral values that a command sets, which are the hook's too."""
        neutral = {}
        for vnode, texts in changes.items():
            # A hold is the one value that is set and is not neutral.
            neutral[vnode] = {name: text for name, text in texts.items() if text and text != "True"}
        return self._replace(certain=merged(self.certain, neutral))

    def stale(self, site: Site, with_blank: bool = False) -> Values:
        """Return those that still stand, and that no other hook has taken over.

        Values that advertise nothing count only `with_blank`.
        """
        recorded = self.all()
        names = names_in(recorded)
        understood = [DISCOVERY, *(cgroups.name for cgroups in site.cgroups_hooks)]
        for hook_name, hook in of_others(site.hooks).items():
            if hook_name not in understood:
                names.difference_update(hook.seems_to_set(names))
        stale: Values = defaultdict(dict)
        for host in site.hosts:
            names_here = names - {NGPUS} if site.cgroups_gives_gpus(host) else names
            for vnode in host.vnodes:
                for name, text in recorded.get(vnode.name, {}).items():
                    stands = vnode.available.get(name) == text and not is_indirect(text)
                    if stands and name in names_here and (with_blank or text not in BLANK):
                        stale[vnode.name][name] = text
        return dict(stale)

    def note_in(self, backup: Backup) -> None:
        backup.left_behind = self.certain
        backup.maybe_left = self.maybe


def after_a_change(site: Site, live: Optional[Hook], new: Optional[Config]) -> Leftovers:
    """Return what is left behind when the live hook gives way to that config, or to none."""
    backup = site.backup
    maybe = backup.maybe_left
    was_changed_with_qmgr = live is None or (live.is_ours() and live.config != backup.config)
    if backup.config and was_changed_with_qmgr:
        with contextlib.suppress(ConfigError):
            last_installed = config_under(live, backup.config)
            maybe = merged(maybe, site.footprint(last_installed).present_values())
    own = own_values(site)
    still_written = site.footprint(new).present_values()
    return Leftovers(without(own, still_written), without(without(maybe, still_written), own))


def names_in(values: Mapping[str, Mapping[str, object]]) -> Set[str]:
    return {name for texts in values.values() for name in texts}


def describe(stale: Values) -> str:
    vnodes_by_name = defaultdict(list)
    for vnode, texts in stale.items():
        for name in texts:
            vnodes_by_name[name].append(vnode)
    by_place = group_by(sorted(vnodes_by_name), lambda name: few(vnodes_by_name[name]))
    places = "; ".join(f"{', '.join(names)} on {where}" for where, names in by_place.items())
    return f"the hook no longer updates these values, so they will go stale: {places}"


# Two kinds of leftover are always reset, since they would hold a host or misplace a job.


def released_holds(site: Site, new: Optional[Config]) -> Changes:
    """Return neutral values for the hosts whose health the hook stops judging, up or not."""
    names = (site.in_force or Config()).shared.names
    neutral = {}
    for resource_id in (DEGRADED, GPU_DEGRADED, FAULTS):
        neutral[names.name_of(resource_id)] = NEUTRAL[CATALOGUE[resource_id].kind]
    degraded = names.name_of(DEGRADED)
    still_written = site.footprint(new).present_values()
    left = without(own_values(site), still_written)
    changes: Changes = {}
    for vnode in site.vnodes:
        texts: Dict[str, Optional[str]] = {}
        for name, text in left.get(vnode.name, {}).items():
            if name in neutral and text != neutral[name] and text == vnode.available.get(name):
                texts[name] = neutral[name]
        # Where `degraded` takes over from `gpu_degraded`, the host is held until it says otherwise.
        if names.name_of(GPU_DEGRADED) in texts and degraded in still_written.get(vnode.name, {}):
            texts[degraded] = "True"
        if texts:
            changes[vnode.name] = texts
    return changes


def emptied_pools(site: Site, new: Config) -> Changes:
    """Return 0 for each pool that the hook has counted, and that the new config lacks."""
    if site.in_force is None:
        return {}
    removed = [
        name for name in site.in_force.shared.gpu.pools if name not in new.shared.names.by_name
    ]
    if not removed:
        return {}
    changes: Changes = {}
    for vnode, texts in site.footprint(site.in_force).present_values().items():
        changes[vnode] = {name: "0" for name in removed if name in texts}
    return changes


class Withdrawal(NamedTuple):
    """What becomes of stale values. `install` and `clear` both have one."""

    stale: Values = {}
    # Their neutral values, or None for one that is unset. It is empty if the site keeps them.
    changes: Changes = {}

    def steps(self, site: Site) -> Iterator[Step]:
        if not self.stale:
            return
        total = count(sum(map(len, self.stale.values())), "value")
        if not self.changes:
            yield node_values.SaveValues(site.vnodes)
            yield _Keep(self, f"count {total} as the site's own")
            return
        moment = time.strftime("%Y%m%d-%H%M%S")
        path = f"{server.private_folder()}/res_discovery/cleared-{moment}.qmgr"
        yield Step([Call(lambda _: self._write_undoing(path))])
        summary = f"withdraw {total} of {abridge(sorted(names_in(self.stale)))}"
        yield node_values.SetValues(site.vnodes, self.changes, summary)
        yield from forgetting(node_values.names_unset(self.changes))
        # Up to here the backup has them as stale, so that a later run would finish the work.
        note = Call(lambda _: self.note_in(site.backup))
        yield Step([note], f"save the commands that undo that in {path}")

    def _write_undoing(self, path: str) -> None:
        script = node_values.commands({vnode: dict(texts) for vnode, texts in self.stale.items()})
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(command + "\n" for command in script)

    def note_in(self, backup: Backup) -> None:
        """Take the stale values off the record, and put the neutral ones on it."""
        certain = without(backup.left_behind, self.stale)
        maybe = without(backup.maybe_left, self.stale)
        Leftovers(certain, maybe).with_neutral(self.changes).note_in(backup)


def withdrawal_of(site: Site, stale: Values, keep: bool = False, unset: bool = False) -> Withdrawal:
    """Give them neutral values. With `keep` they become the site's, and with `unset` they go."""
    stale = {vnode: texts for vnode, texts in stale.items() if texts}
    if keep:
        return Withdrawal(stale)
    # A neutral value would put all those hosts in one place.
    places = [*site.backup.places, *(site.in_force or Config()).places()]
    new_texts: Dict[str, Optional[str]] = {}
    for name in names_in(stale):
        if unset or name in places:
            new_texts[name] = None
        else:
            new_texts[name] = NEUTRAL.get(site.types.get(name), NEUTRAL[STRING])
    changes = {}
    for vnode, texts in stale.items():
        changes[vnode] = {name: new_texts[name] for name in texts}
    return Withdrawal(stale, changes)


class _Keep(Step):
    """Counts as a change, although only the backup changes."""

    def __init__(self, withdrawal: Withdrawal, summary: str) -> None:
        super().__init__(summary=summary)
        self._withdrawal = withdrawal

    def has_work(self) -> bool:
        return True

    def note_in(self, backup: Backup) -> None:
        self._withdrawal.note_in(backup)


# A host that is down during a change runs its old hook once more when it starts. One of release 1,
# or of another program, does not ask the server first.

HOW_TO_REMOVE_AN_OLD_HOOK = [
    "# on each, before pbs_mom starts (stop it first if it is running but cut off):",
    f"#   {SHELL_SETUP}; rm -f {hook_file(SHELL_MOM_PRIV, '*')}",
]
# For each such host, what its hook would write that the present config leaves alone.
HostsBehind = Dict[str, List[str]]


def hosts_behind(site: Site, live: Optional[Hook], new: Optional[Config]) -> HostsBehind:
    """Return the hosts that are behind once the live hook has given way to that config."""
    does_not_ask = live is not None and not live.facts().installation
    of_another_program = []
    if live and new and not live.is_ours():
        of_another_program = live.seems_to_set(new.shared.names.by_name)
    earlier = site.backup.hosts_behind
    behind = {}
    for host in site.hosts:
        if host.natural.is_down() and (does_not_ask or host.name in earlier):
            names = {*earlier.get(host.name, ()), *of_another_program}
            names.update(site.footprint(site.in_force).on(host).written)
            behind[host.name] = sorted(names.difference(site.footprint(new).on(host).written))
    return behind


def describe_hosts_behind(site: Site, behind: HostsBehind) -> Optional[str]:
    """Say what those that are still down would overwrite, or return None if nothing."""
    hosts = [host for host in site.hosts if behind.get(host.name) and host.natural.is_down()]
    if not hosts:
        return None
    names = set()
    crashing = []
    for host in hosts:
        for name in behind[host.name]:
            names.add(name)
            if any(is_indirect(vnode.available.get(name, "")) for vnode in host.vnodes):
                crashing.append(host.name)
    text = "hosts that are down will run their old hook once more, and overwrite "
    text += f"{abridge(sorted(names))}: {few([host.name for host in hosts])}"
    if crashing:
        text += f". On {few(crashing)} that is an indirect value, and crashes pbs_server"
    return text
