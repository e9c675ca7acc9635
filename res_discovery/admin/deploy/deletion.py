"""Deletes the definitions that `install` added, where that takes nothing of the site's with it."""

from typing import Dict, Iterable, List

from ...model.resources import STAMP
from ...pbs import node_sets, server, workload
from ...pbs.nodes import Vnode
from ...pbs.workload import Demand
from .. import wording
from ..cluster.model import BLANK
from .ownership import Values
from .plan import Plan, grouped


def obstacles(
    names: List[str], demands: Iterable[Demand], vnodes: List[Vnode], own: Values
) -> Dict[str, str]:
    """Tells why some must stay. PBS would silently drop a default or a node's value with them."""
    spelt = {name.lower(): name for name in names}
    users = grouped((spelt[d.resource], _user(d)) for d in demands if d.resource in spelt)
    holders = grouped(
        (name, vnode.name)
        for vnode in vnodes
        for name in vnode.available.keys() & set(names) - {STAMP.name}
        if vnode.available[name] not in (own.get(vnode.name, {}).get(name), *BLANK)
    )
    for name, found in holders.items():
        users.setdefault(name, []).insert(0, f"your values on {node_sets.few(found)}")
    return {
        name: "used by " + wording.abridge(list(dict.fromkeys(users[name])), 4)
        for name in names
        if name in users
    }


def _user(demand: Demand) -> str:
    owner = "the server" if demand.kind == workload.SERVER else f"{demand.kind} {demand.owner}"
    return f"{demand.attribute} of {owner}" if demand.is_default() else owner


def plan_deletions(plan: Plan, names: Iterable[str]) -> None:
    for name in filter(server.is_plain_name, names):
        plan.attempt(_command(name))


def refusals(plan: Plan, names: Iterable[str]) -> Dict[str, str]:
    """After the plan has been applied."""
    said = {name: plan.refused.get(_command(name)) for name in names}
    history = "asked for by a job, or by one in the history (`qdel -x ID` removes a job from that)"
    return {k: history if "busy on job" in why else why for k, why in said.items() if why}


def _command(name: str) -> str:
    return f"delete resource {name}"


def describe(staying: Dict[str, str]) -> List[str]:
    by_reason = grouped((reason, name) for name, reason in staying.items())
    return [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]
