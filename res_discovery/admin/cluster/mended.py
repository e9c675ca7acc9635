"""The cluster as it will be once its hosts are up and mended."""

from typing import List, Optional

from ...discovery.catalogue import CATALOGUE
from ...model import packed
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import FACTS, MEMORY, NGPUS
from ...pbs.nodes import Vnode
from ...server import record
from . import batches
from .model import Cluster, Host, changed_copy
from .site_resources import SiteResources, Values, amount


def once_mended(cluster: Cluster, before_faults: record.Values) -> Cluster:
    """Bring every host up, and give one with a fault its earlier values, or else its batch's."""
    resources = cluster.resources
    no_holds = {resources.name_of(DEGRADED): "False", resources.name_of(GPU_DEGRADED): "False"}
    counters = [NGPUS, *resources.pools]
    mended = []
    for batch in batches.find(cluster.hosts):
        sound = [host for host in batch.whole if not _has_a_fault(host)]
        for host in batch.hosts:
            values = {}
            peer = None
            if _has_a_fault(host):
                peer = _first_peer(host, sound, resources)
                values = before_faults.get(host.natural.name, {})
            if peer and not values:
                values = _hardware_values(peer, resources)
            mended += _mended_vnodes(host, {**values, **no_holds}, peer, counters)
    return cluster.with_vnodes(mended)


def _has_a_fault(host: Host) -> bool:
    return host.is_degraded() or bool(host.elements(FAULTS))


def _first_peer(host: Host, sound: List[Host], resources: SiteResources) -> Optional[Host]:
    """Find a sound host of its batch to which the site's own words do not give other GPUs."""
    words = {}
    for resource_id in host.values:
        if host.get(resource_id) and resources.names_gpus(resources.name_of(resource_id)):
            words[resource_id] = host.get(resource_id)
    for peer in sound:
        if all(peer.get(resource_id) in ("", word) for resource_id, word in words.items()):
            return peer
    return None


def _hardware_values(host: Host, resources: SiteResources) -> Values:
    """Return the values that a fault can take away: those of the GPUs and the network."""
    values = {}
    for name, text in host.on(host.natural).items():
        built_in = CATALOGUE.get(resources.id_of(name))
        is_probed = built_in and built_in.probe in ("gpu", "network")
        if is_probed or resources.names_gpus(name) or name in (NGPUS, *resources.pools):
            values[name] = text
    return values


def _mended_vnodes(
    host: Host, values: Values, peer: Optional[Host], counters: List[str]
) -> List[Vnode]:
    """Return copies of its vnodes that are up, and have these values where they have any."""
    vnodes = []
    for index, vnode in enumerate(host.current):
        changes = {name: text for name, text in values.items() if name in vnode.available}
        if FACTS in vnode.available:
            facts = packed.split_facts(changes.get(FACTS, vnode.available[FACTS]))
            facts.update((name, text) for name, text in values.items() if name in facts)
            changes[FACTS] = packed.join_facts(facts)
        if vnode is not host.natural:  # PBS adds these up, so each vnode has a number of its own.
            changes = {name: text for name, text in changes.items() if name not in counters}
        if peer and len(peer.current) == len(host.current):
            own = host.on(vnode)
            peers = peer.on(peer.current[index])
            for name in (MEMORY, *counters):
                if name not in changes and amount(peers.get(name, "")) > amount(own.get(name, "")):
                    changes[name] = peers[name]
        mended = changed_copy(vnode, changes)
        mended.state = "free"
        vnodes.append(mended)
    return vnodes
