"""With `gpu.assign`, has the server keep a suspended job's GPUs booked, and undoes that.

The server has a list of the resources that such a job gives back. Without one, it gives back all.
"""

from typing import List, NamedTuple, Optional

from ...config.file import Config
from ...model.resources import NGPUS
from ...pbs import consumables, server
from ...pbs.consumables import ATTRIBUTE
from ...system import terminal
from .backup import Backup
from .hooks import NO_HOOK, SERVER
from .plan import Call, Plan, Step
from .site import Site

# PBS takes no empty list, and no job books this.
_NOTHING = "walltime"


class Suspension(NamedTuple):
    """The list as it is desired."""

    released: Optional[List[str]] = None
    # The counters of the GPUs that are to stay booked. It is empty where the list is the site's.
    counters: List[str] = []
    # What the site had before, where an empty list stands for none. None if it is untouched.
    original: Optional[List[str]] = None
    # The site's consumables at this moment, if the server's hook is to add any later ones.
    known_consumables: Optional[List[str]] = None


def desired_under(site: Site, config: Optional[Config]) -> Suspension:
    if config and config.shared.gpu.assign:
        return _keeping_gpus(site, config)
    return Suspension(_as_the_site_had_it(site))


def consumables_last_seen(site: Site) -> Optional[List[str]]:
    """Return those that the last `install` saw, if it left later ones to the server's hook."""
    return site.hooks.get(SERVER, NO_HOOK).facts().consumables


def _keeping_gpus(site: Site, config: Config) -> Suspension:
    flags = {name: site.definitions[name].get("flag", "") for name in site.defined_names}
    for name, resource in config.published().items():
        if name not in site.definitions:
            flags[name] = resource.flag
    of_the_site = [name for name in flags if consumables.is_consumable(flags[name])]

    present = site.server_list(ATTRIBUTE)
    original = site.backup.released_on_suspend
    names = present or [*consumables.OF_PBS, *of_the_site]
    known = None
    is_our_list = present is None or original == []
    if is_our_list:  # A name that the site has taken off it stays off.
        known = sorted(of_the_site)
        seen_before = consumables_last_seen(site) or []
        names = names + [name for name in of_the_site if name not in seen_before]

    counters = config.shared.counters()
    lowered = [name.lower() for name in counters]
    released = [name for name in dict.fromkeys(names) if name.lower() not in lowered]
    if original is None and released != present:
        original = present or []
    return Suspension(released or [_NOTHING], counters, original, known)


def _as_the_site_had_it(site: Site) -> Optional[List[str]]:
    present = site.server_list(ATTRIBUTE)
    original = site.backup.released_on_suspend
    if original is None:
        return present
    if not original or present is None:
        return None
    # The site's own list gets its GPUs back, and keeps any edit that the site has made since.
    counters = site.in_force.shared.counters() if site.in_force else [NGPUS]
    taken_out = [name for name in original if name in counters]
    if set(original) == {*present, *taken_out} - {_NOTHING}:
        return original
    return list(dict.fromkeys([*present, *taken_out]))


class ChangeSuspension(Step):
    def __init__(self, site: Site, desired: Suspension) -> None:
        super().__init__()
        self._backup = site.backup
        self._present = site.server_list(ATTRIBUTE)
        self._desired = desired
        if desired.released != self._present:
            if desired.released is None:
                self.actions.append(f"unset server {ATTRIBUTE}")
            else:
                text = server.quote(",".join(desired.released))
                self.actions.append(f"set server {ATTRIBUTE}={text}")
            if desired.counters:
                self.summary.append("have a suspended job keep its GPUs")
            else:
                self.summary.append(f"put back the server's {ATTRIBUTE}")
        if desired.original is None and site.backup.released_on_suspend is not None:
            self.actions.append(Call(self._forget_the_original))

    def note_in(self, backup: Backup) -> None:
        if self._desired.original is not None:
            backup.released_on_suspend = self._desired.original

    def _forget_the_original(self, _: Plan) -> None:
        self._backup.released_on_suspend = None

    def gpus_given_back(self) -> List[str]:
        """Return the counters that are to stay booked, and that a suspended job gives back now."""
        if self._present is None:
            return self._desired.counters
        lowered = [name.lower() for name in self._present]
        return [name for name in self._desired.counters if name.lower() in lowered]

    def preview(self) -> List[str]:
        if self._desired.released == self._present:
            return []
        title = "Suspension is as before"
        if self._desired.counters:
            title = "A suspended job keeps its GPUs"
        before = ",".join(self._present or ["(unset)"])
        after = ",".join(self._desired.released or ["(unset)"])
        heading = terminal.wrap(f"{title}: the server's {ATTRIBUTE} changes")
        return [*heading, f"  {before} -> {after}", ""]
