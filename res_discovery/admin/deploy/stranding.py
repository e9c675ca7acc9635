"""A request is stranded if the hosts can run it now, and could not after a change of values."""

from typing import Dict, List, Optional

from ...model.resources import ByName, Resource
from ...pbs import policy
from ...pbs.policy import Queue
from ...pbs.workload import Demand
from ...requests import spelling
from ...system.errors import CommandError
from ..cluster.model import Cluster, changed_copy, group_by
from ..cluster.placement import VnodeSet
from ..cluster.request import normalized, read_place, read_select
from .node_values import Changes

# As a new value: whatever the host will find.
FOUND = ""
# Each demand that no host will satisfy, with the value to ask for instead where that is known.
Stranded = Dict[Demand, Optional[str]]


def find(
    demands: List[Demand], cluster: Cluster, changes: Changes, published: Dict[str, Resource]
) -> Stranded:
    """Return what the changes would strand. `published` has what the hook publishes after them."""
    waiting = [demand for demand in demands if demand.state != "R"]
    if not waiting or not any(changes.values()):
        return {}
    outlook = _Outlook(cluster, changes, ByName(published))
    stranded: Stranded = {}
    for demand in waiting:
        if demand.value and outlook.loses(demand.resource, demand.value):
            stranded[demand] = outlook.correction(demand.resource, demand.value)

    # A value that some host keeps may be on too few, or the wrong ones. So each select is judged
    # whole too, unless it has a value that only a host can know.
    blamed = {demand.owner for demand in stranded}
    selects = [
        demand for demand in waiting if demand.attribute == "select" and demand.owner not in blamed
    ]
    queues = policy.read().queues if selects else {}
    for alike in group_by(
        selects, lambda demand: (demand.text, demand.place, demand.queue)
    ).values():
        if any(demand.resource in outlook.unknown for demand in alike):
            continue
        queue = queues.get(alike[0].queue) or Queue("")
        if not _fits(alike[0], queue, outlook.after) and _fits(alike[0], queue, outlook.before):
            stranded.update(dict.fromkeys(alike))
    return stranded


class _Outlook:
    """The cluster before and after the changes."""

    def __init__(self, cluster: Cluster, changes: Changes, published: ByName[Resource]) -> None:
        self.resources = cluster.resources
        self.published = published
        # In lower case, the resources of which some host will have what only it can know.
        self.unknown = set()
        changed = []
        for host in cluster.hosts:
            for vnode in host.vnodes:
                texts = {}
                for name, text in changes.get(vnode.name, {}).items():
                    texts[self.resources.spelling(name)] = text
                    if text == FOUND:
                        self.unknown.add(name.lower())
                changed.append(changed_copy(vnode, texts))
        self.before = VnodeSet(cluster)
        self.after = VnodeSet(cluster.with_vnodes(changed))

    def loses(self, name: str, wanted: str) -> bool:
        if name in self.unknown and not self._mistake(name, wanted):
            return False
        return self.before.satisfies({name: wanted}) and not self.after.satisfies({name: wanted})

    def correction(self, name: str, wanted: str) -> Optional[str]:
        """Return the hook's spelling of a value, if some host will probably have that."""
        mistake = self._mistake(name, wanted)
        if not mistake or not mistake.fix:
            return None
        # A plain string gets only the first element, which may be a longer name.
        is_whole = self.published[name].kind == self.resources.kind(name)
        if (is_whole and name in self.unknown) or self.after.satisfies({name: mistake.fix}):
            return mistake.fix
        return None

    def _mistake(self, name: str, wanted: str) -> Optional[spelling.Mistake]:
        if name in self.published and self.resources.holds_words(name):
            return spelling.of_resource(self.published[name], wanted)
        return None


def _fits(select: Demand, queue: Queue, vnodes: VnodeSet) -> bool:
    try:
        chunks = [normalized(chunk, vnodes.cluster.resources) for chunk in read_select(select.text)]
        arrangement = read_place(select.place or "free").arrangement
    except CommandError:  # Only PBS can judge it.
        return True
    return vnodes.open_to(queue).fits(chunks, arrangement)
