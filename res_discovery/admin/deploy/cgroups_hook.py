"""The site's cgroups hooks, whatever their names, as the server has them."""

from typing import Any, Dict, List, NamedTuple

from ...pbs.cgroups_config import OnHost, is_of_a_cgroups_hook, parsed
from ...pbs.nodes import Node
from .hooks import Hook, of_others

_SIGNS_OF_V2 = (b"cgroup2", b"cgroup.controllers", b"cgroup.subtree_control")


class CgroupsHook(NamedTuple):
    name: str
    hook: Hook
    config: Dict[str, Any]

    def knows_v2(self) -> bool:
        return any(sign in self.hook.script for sign in _SIGNS_OF_V2)

    def on(self, node: Node) -> OnHost:
        vntypes = (vnode.available.get("vntype") for vnode in node.vnodes)
        names = [node.name, node.name.split(".")[0], node.natural().name]
        return OnHost(self.config, names, next(filter(None, vntypes), ""))


def find_all(hooks: Dict[str, Hook]) -> List[CgroupsHook]:
    """Gives the enabled ones. A site may have one for each kind of host."""
    others = (CgroupsHook(k, hook, parsed(hook.config)) for k, hook in of_others(hooks).items())
    return [
        each
        for each in others
        if is_of_a_cgroups_hook(each.name, each.hook.attributes.get("event", ""), each.config)
    ]


def names(hooks: Dict[str, Hook], cluster: List[Node]) -> str:
    """Names those that give some host's GPUs."""
    givers = (k for k in find_all(hooks) if any(k.on(node).finds_gpus() for node in cluster))
    return " or ".join(each.name for each in givers)


def marked(cluster: List[Node], hooks: Dict[str, Hook]) -> List[Node]:
    """Tells each host whether one of those hooks gives its jobs their GPUs."""
    found = find_all(hooks)
    return [
        node._replace(cgroups_gives_gpus=any(each.on(node).finds_gpus() for each in found))
        for node in cluster
    ]
