"""Withdraws the values that the hook no longer keeps true. `install` and `clear` both do it."""

import os
import time
from typing import Collection, List, Optional, Set

from ...model.values import NEUTRAL, STRING
from ...pbs import server
from ...pbs.workload import Demand
from ...system import terminal
from .. import wording
from ..cluster.model import BLANK
from . import mom_memory, node_values, ownership, preview
from .node_values import Changes
from .ownership import Values
from .plan import Action, Plan
from .site import Site


class Withdrawal:
    def __init__(self, site: Site, stale: Values, keeps: bool, unset: Collection[str]) -> None:
        """With `keeps`, the values stay as the site's own. Those named in `unset` are removed."""
        self.site, self.keeps = site, keeps
        self.stale = {vnode: texts for vnode, texts in stale.items() if texts}
        self.names = sorted({name for texts in self.stale.values() for name in texts})
        self.unset = [name for name in self.names if name in unset]
        self.changes: Changes = {}
        if not keeps:
            for vnode, texts in self.stale.items():
                self.changes[vnode] = {name: self._new_value(name) for name in texts}

    def _new_value(self, name: str) -> Optional[str]:
        if name in self.unset:
            return None
        kind = self.site.definitions[name.lower()].get("type", "")
        return NEUTRAL.get(kind, NEUTRAL[STRING])

    def of_the_site(self) -> List[str]:
        """Names the resources that the hook took over from the site, or that it may have back."""
        backup = self.site.backup
        names: Set[str] = set()
        for texts in backup.node_values.values():
            names.update(name for name, text in texts.items() if text not in BLANK)
        for texts in backup.maybe_left.values():
            names.update(texts)
        return [name for name in self.names if name in names]

    def plan(self, plan: Plan) -> None:
        if not self.stale:
            return
        total = wording.count(sum(map(len, self.stale.values())), "value")
        if self.keeps:
            self._note_in_backup()
            node_values.plan_saving(plan, self.site.vnodes)
            plan.record_only(f"count {total} as the site's own")
            return
        folder = server.private_folder() + "/res_discovery"
        path = f"{folder}/cleared-{time.strftime('%Y%m%d-%H%M%S')}.qmgr"
        plan.steps.append(Action([], lambda: self._write_undoing(path)))
        summary = f"withdraw {total} of {wording.abridge(self.names)}"
        node_values.plan_changes(plan, self.site.vnodes, self.changes, summary)
        plan.summary.append(f"save the commands that undo that in {path}")
        if self.unset:
            mom_memory.plan_forgetting(plan, self.unset)
            mom_memory.plan_ending(plan)
        plan.steps.append(Action([], self._note_in_backup))

    def _write_undoing(self, path: str) -> None:
        script = node_values.commands({vnode: dict(texts) for vnode, texts in self.stale.items()})
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(command + "\n" for command in script)

    def _note_in_backup(self) -> None:
        """The neutral values are the hook's too."""
        backup = self.site.backup
        neutral = {
            vnode: {name: text for name, text in texts.items() if text}
            for vnode, texts in self.changes.items()
        }
        others = ownership.without(backup.left_behind, self.stale)
        backup.left_behind = ownership.merged(others, neutral)
        backup.maybe_left = ownership.without(backup.maybe_left, self.stale)


def refusal(stranded: List[Demand], of_the_site: List[str], can_keep: bool) -> List[str]:
    """Says why `install` stops before it withdraws anything."""
    reasons = []
    if stranded:
        names = ", ".join(sorted({demand.resource for demand in stranded}))
        owners = ", ".join(preview.owners(stranded))
        reasons.append(f"This config withdraws values of {names}, and would strand {owners}.")
    if of_the_site:
        reasons.append(f"This config drops {', '.join(of_the_site)}, which the site has set too.")
    if not reasons:
        return []
    if can_keep:
        reasons.append("To leave the values as the site's own, give --keep.")
    reasons.append("To withdraw them all the same, give --force.")
    return terminal.wrap(" ".join(reasons))
