"""A confirmed reservation stays on its hosts, even when one of them becomes degraded."""

import shlex
from typing import List, NamedTuple

from ...model.faults import DEGRADED, GPU_DEGRADED
from ...pbs import exec_vnode, server
from ...pbs.node_sets import few
from ...pbs.nodes import Node
from .model import SiteNames


class Stuck(NamedTuple):
    """This is a reservation with a degraded host."""

    reservation: str
    hosts: List[str]
    fix: List[str]

    def __str__(self) -> str:
        return f"reservation {self.reservation} stands on {few(self.hosts)}, which is degraded"


def on_degraded_hosts(nodes: List[Node], names: SiteNames) -> List[Stuck]:
    def holding(origin: str) -> List[Node]:
        return [node for node in nodes if node.natural().value(names.to_server(origin)) == "True"]

    whole, of_gpus = holding(DEGRADED), holding(GPU_DEGRADED)
    found = []
    for name, attributes in server.reservations().items() if whole or of_gpus else ():
        parts = attributes.get("resv_nodes", "").split("+")
        vnodes = set(exec_vnode.vnode_names("+".join(parts)))
        parts = [part for part in parts if exec_vnode.gpus_in_all(part, names.pools)]
        with_gpus = set(exec_vnode.vnode_names("+".join(parts)))
        on = [node for node in whole if any(each.name in vnodes for each in node.vnodes)]
        on += [k for k in of_gpus if k not in on and any(v.name in with_gpus for v in k.vnodes)]
        if on:
            words = " ".join(shlex.quote(node.natural().name) for node in on)
            later = f"# PBS moves it if other hosts suit it. Once it has: pbsnodes -r {words}"
            found.append(Stuck(name, [node.name for node in on], [f"pbsnodes -o {words}", later]))
    return found
