"""A request is stranded if the hosts can run it now, and could not after a change of values."""

import copy
from typing import Any, Dict, List, Optional, Set, Tuple

from ...model import conditions, values
from ...model.resources import Resource
from ...pbs import policy
from ...pbs.nodes import Node, Vnode, fold
from ...pbs.workload import Demand
from ...requests import spelling
from ...system.errors import CommandError
from ..cluster import placement_sets
from ..cluster.model import grouped
from ..cluster.placement import Pool
from ..cluster.request import read_place, read_select
from ..cluster.site_resources import Columns
from .node_values import Changes

# As a new value: whatever the host will find.
FOUND = ""
# The values of one resource on the vnodes of one host.
_Texts = Tuple[Optional[str], ...]


class Offer:
    """What the cluster has of one resource, before and after."""

    def __init__(
        self, name: str, kind: str, ours: Optional[Resource], hosts: List[Node], changes: Changes
    ) -> None:
        self.kind, self.ours = kind, ours
        self.before: Set[_Texts] = set()
        self.after: Set[_Texts] = set()
        for host in hosts:
            now = {vnode.name: vnode.value(name) or None for vnode in host.vnodes}
            self.before.add(tuple(now.values()))
            self.after.add(tuple(changes.get(k, {}).get(name, text) for k, text in now.items()))
        self.may_be_found = any(FOUND in texts for texts in self.after)

    def loses(self, wanted: str) -> bool:
        if self.may_be_found and not self._mistake(wanted):
            return False
        return self._has(self.before, wanted) and not self._has(self.after, wanted)

    def correction(self, wanted: str) -> Optional[str]:
        mistake = self._mistake(wanted)
        if not mistake or not mistake.fix:
            return None
        # A plain string gets only the first element, which may be a longer name.
        is_whole = self.ours is not None and self.ours.kind == self.kind
        is_likely = is_whole and self.may_be_found
        return mistake.fix if is_likely or self._has(self.after, mistake.fix) else None

    def _mistake(self, wanted: str) -> Optional[spelling.Mistake]:
        if self.ours and self.kind in (values.STRING, values.ARRAY):
            return spelling.of_resource(self.ours, wanted)
        return None

    def _has(self, hosts: Set[_Texts], wanted: str) -> bool:
        try:
            offered = (each for texts in hosts for each in self._offered(texts))
            return any(conditions.meets(self.kind, each, wanted) for each in offered)
        except ValueError:  # It is of a type that only PBS can judge.
            return True

    def _offered(self, texts: _Texts) -> List[str]:
        """A chunk can add a number up over the vnodes of one host."""
        known = [text or "" for text in texts if text != FOUND]
        if self.kind not in values.NUMBERS:
            return known
        amounts: List[Any] = [values.parse(self.kind, text) for text in known if text]
        return [values.to_text(self.kind, sum(amounts))]


def without_room(
    demands: List[Demand], vnodes: List[Vnode], changes: Changes, types: Dict[str, str]
) -> List[Demand]:
    """Judges each select whole: a value that some host keeps may be on too few, or the wrong ones.

    A select is passed over if it has a value that only a host can know.
    """
    unknown = {k.lower() for texts in changes.values() for k in texts if texts[k] == FOUND}
    waiting = (k for k in demands if k.attribute == "select" and k.state != "R")
    requests = grouped(((each.text, each.place, each.queue), each) for each in waiting)
    requests = {k: v for k, v in requests.items() if not unknown & {each.resource for each in v}}
    if not (requests and any(changes.values())):
        return []
    changed = [_changed(vnode, changes.get(vnode.name, {})) for vnode in vnodes]
    before, after = (Pool(Columns(fold(each), types)) for each in (vnodes, changed))
    queues = policy.read().queues

    def fits(pool: Pool, select: str, place: str, queue: str) -> bool:
        pool = placement_sets.of_queue(pool, queues[queue]) if queue in queues else pool
        try:
            chunks = list(map(pool.columns.normal, read_select(select)))
            return pool.fits(chunks, read_place(place or "free").arrangement)
        except CommandError:  # Only PBS can judge it.
            return True

    lost = (key for key in requests if not fits(after, *key) and fits(before, *key))
    return [each for key in lost for each in requests[key]]


def _changed(vnode: Vnode, texts: Dict[str, Optional[str]]) -> Vnode:
    changed = copy.copy(vnode)
    changed.available = {k: text for k, text in {**vnode.available, **texts}.items() if text}
    return changed
