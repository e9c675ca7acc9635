"""Shows the cluster as it will be once its hosts are up and mended, for a page that is to last."""

import copy
from typing import Dict, List

from ...discovery.catalogue import CATALOGUE
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...pbs import nodes
from ...pbs.nodes import Node, Vnode
from ...server.record import Values
from . import batches
from .model import Profile, SiteNames, amount, profiles
from .trouble import faults_of, is_degraded


def cluster(present: List[Node], names: SiteNames, before_fault: Values) -> List[Node]:
    """A host with a fault gets the values that it had before, or else those of its batch."""
    by_name = {node.name: node for node in present}
    copies = {vnode.name: _up(vnode, names) for node in present for vnode in node.current()}
    for batch in batches.find(profiles(present, names)):
        sound = [host for host in batch.whole if not _is_ailing(host)]
        for host in filter(_is_ailing, batch.hosts):
            node = by_name[host.name]
            vnodes = [copies[vnode.name] for vnode in node.current()]
            twins = [by_name[each.name] for each in sound if not _contradicts(each, host, names)]
            values = before_fault.get(node.natural().name, {})
            if twins:
                values = values or _of_hardware(twins[0], names)
                _restore_memory(vnodes, twins[0].current())
            for vnode in vnodes:
                _restore(vnode, values, names)
    return nodes.fold(copies.values())


def _is_ailing(host: Profile) -> bool:
    return is_degraded(host) or bool(faults_of(host))


def _contradicts(one: Profile, other: Profile, names: SiteNames) -> bool:
    """Says whether the site's own words give the two hosts different GPUs."""
    for name in filter(names.tells_gpus, one.facts):
        if one.get(name) and other.get(name) and one.get(name) != other.get(name):
            return True
    return False


def _restore_memory(vnodes: List[Vnode], of_a_twin: List[Vnode]) -> None:
    if len(vnodes) != len(of_a_twin):
        return
    for vnode, twin in zip(vnodes, of_a_twin):
        size = twin.available.get("mem", "")
        if amount(size) > amount(vnode.available.get("mem", "")):
            vnode.available["mem"] = size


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
