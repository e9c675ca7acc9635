"""Values such as `gpu_mem=@node1`. When a hook overwrites one, pbs_server crashes, and can crash
again at each restart."""

from collections import defaultdict
from typing import Dict, List

from ...config.file import Config
from ...model.values import is_indirect
from ...pbs import node_sets
from ...pbs.nodes import Node
from . import ownership

# For each resource, its vnodes.
Dangers = Dict[str, List[str]]

REMEDY = (
    'list the resource under "disable" or "rename", give it a null override on those hosts, '
    "or replace the value with a plain one (also in any vnode definition file)"
)


def within_reach(cluster: List[Node], config: Config) -> Dangers:
    """Those that the hook writes under this config, or would once the roll-out is complete."""
    found: Dangers = defaultdict(list)
    for node in cluster:
        host = node.natural().name
        texts = (text for vnode in node.vnodes for text in vnode.available.values())
        if any(map(is_indirect, texts)) and not config.excludes(host):
            for vnode, names in ownership.by_vnode(node, config.for_host(host).published()):
                for name, text in vnode.available.items():
                    if is_indirect(text) and name.lower() in names:
                        found[name].append(vnode.name)
    return dict(found)


def places(dangers: Dangers) -> str:
    return "; ".join(f"{name} on {node_sets.few(vnodes)}" for name, vnodes in dangers.items())


def describe(dangers: Dangers) -> str:
    return (
        f"pbs_server crashes when a hook overwrites an indirect value (@vnode): {places(dangers)}"
    )
