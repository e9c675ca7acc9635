"""With `gpu.assign`, has the server keep a suspended job's GPUs booked, and undoes that."""

from typing import List, Optional

from ...config.file import Config
from ...pbs import consumables, server
from ...pbs.consumables import ATTRIBUTE
from ...system import terminal
from . import server_hook
from .plan import Action, Plan
from .site import Site

# PBS takes no empty list, and no job books this.
_NOTHING = "walltime"


def released_now() -> Optional[List[str]]:
    """Return the server's list. With none, a suspended job gives back everything."""
    for _, attributes in server.qstat("-B"):
        if ATTRIBUTE in attributes:
            return attributes[ATTRIBUTE].strip('"').split(",")
    return None


def released_gpus(config: Config) -> List[str]:
    """Return the GPUs' counters that a suspended job gives back now."""
    released = released_now()
    counters = config.shared.counters()
    if released is None:
        return counters
    lowered = [name.lower() for name in released]
    return [name for name in counters if name.lower() in lowered]


class Change:
    """From the server's present list to the one that a config needs. No config is an uninstall."""

    def __init__(self, site: Site, config: Optional[Config]) -> None:
        self.backup = site.backup
        self.present = released_now()
        # The site's consumables at this moment, if the server's hook is to add any later ones.
        self.known: Optional[List[str]] = None
        # What the site had before, where an empty list stands for none. None if it is untouched.
        self.original = site.backup.released_on_suspend
        self.keeps_gpus = bool(config and config.shared.gpu.assign)
        if config and self.keeps_gpus:
            self.wanted = self._without_gpus(site, config)
        else:
            self.wanted = self._restored(site)

    def _without_gpus(self, site: Site, config: Config) -> Optional[List[str]]:
        flags = {name: found.get("flag", "") for name, found in site.definitions.items()}
        spellings = {name.lower(): name for name in server.listing("resource")}
        for name, resource in config.published().items():
            flags.setdefault(name.lower(), resource.flag)
            spellings.setdefault(name.lower(), name)
        defined = [spellings[name] for name in flags if consumables.is_consumable(flags[name])]
        names = self.present or [*consumables.OF_PBS, *defined]
        if self.present is None or self.original == []:
            self.known = sorted(defined)
            earlier = server_hook.known_consumables(site.hooks) or []
            names = names + [name for name in defined if name not in earlier]
        counters = [name.lower() for name in config.shared.counters()]
        wanted = [name for name in dict.fromkeys(names) if name.lower() not in counters]
        if wanted != self.present and self.original is None:
            self.original = self.present or []
        return wanted or [_NOTHING]

    def _restored(self, site: Site) -> Optional[List[str]]:
        original, self.original = self.original, None
        if original is None:
            return self.present
        if not original or self.present is None:
            return None
        # The site's own list gets its GPUs back, and keeps any edit that the site has made since.
        counters = site.in_force.shared.counters() if site.in_force else ["ngpus"]
        taken_out = [name for name in original if name in counters]
        if set(original) == {*self.present, *taken_out} - {_NOTHING}:
            return original
        return list(dict.fromkeys([*self.present, *taken_out]))

    def lines(self) -> List[str]:
        if self.wanted == self.present:
            return []
        before = ",".join(self.present or ["(unset)"])
        after = ",".join(self.wanted or ["(unset)"])
        title = "A suspended job keeps its GPUs" if self.keeps_gpus else "Suspension is as before"
        return [
            *terminal.wrap(f"{title}: the server's {ATTRIBUTE} changes"),
            f"  {before} -> {after}",
            "",
        ]

    def plan(self, plan: Plan) -> None:
        if self.original is not None:
            self.backup.released_on_suspend = self.original
        if self.wanted != self.present:
            if self.wanted is None:
                plan.qmgr(f"unset server {ATTRIBUTE}")
            else:
                plan.qmgr(f"set server {ATTRIBUTE}={server.quote(','.join(self.wanted))}")
            if self.keeps_gpus:
                plan.summary.append("have a suspended job keep its GPUs")
            else:
                plan.summary.append(f"put back the server's {ATTRIBUTE}")
        if self.original is None and self.backup.released_on_suspend is not None:
            plan.steps.append(Action([], self._forget_the_original))

    def _forget_the_original(self) -> None:
        self.backup.released_on_suspend = None
