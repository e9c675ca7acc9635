"""Shows the cluster as it will be once its hosts are up and mended, for a page that is to last."""

import copy
from typing import Dict, List

from ...discovery.catalogue import CATALOGUE
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...server.record import Values
from ..pbs import nodes
from ..pbs.nodes import Node, Vnode
from . import batches
from .profiles import Profile, SiteNames, profiles
from .trouble import faults_of, is_degraded


def cluster(present: List[Node], names: SiteNames, before_fault: Values) -> List[Node]:
    """A host with a fault gets the values that it had before, or else those of its batch."""
    by_name = {node.name: node for node in present}
    copies = {vnode.name: _up(vnode, names) for node in present for vnode in node.current()}
    for batch in batches.find(profiles(present, names)):
        sound = [host for host in batch.whole if not _is_ailing(host)]
        for host in filter(_is_ailing, batch.hosts):
            node = by_name[host.name]
            values = before_fault.get(node.natural().name)
            if not values and sound:
                values = _of_hardware(by_name[sound[0].name], names)
            for vnode in node.current():
                _restore(copies[vnode.name], values or {}, names)
    return nodes.fold(copies.values())


def _is_ailing(host: Profile) -> bool:
    return is_degraded(host) or bool(faults_of(host))


def _up(vnode: Vnode, names: SiteNames) -> Vnode:
    mended = copy.copy(vnode)
    mended.state, mended.available = "free", dict(vnode.available)
    for name in map(names.to_server, (DEGRADED, GPU_DEGRADED)):
        if name in mended.available:
            mended.available[name] = "False"
    return mended


def _of_hardware(node: Node, names: SiteNames) -> Dict[str, str]:
    found = {}
    for name, text in node.natural().available.items():
        resource = CATALOGUE.get(names.to_catalogue(name))
        is_ours = resource is not None and resource.probe in ("gpu", "network")
        if is_ours or names.tells_gpus(name) or name in ("ngpus", *names.pools):
            found[name] = text
    return found


def _restore(vnode: Vnode, values: Dict[str, str], names: SiteNames) -> None:
    for name in vnode.available.keys() & values.keys():
        if names.to_catalogue(name) not in (DEGRADED, GPU_DEGRADED):
            vnode.available[name] = values[name]
