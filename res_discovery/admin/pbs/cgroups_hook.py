"""The site's cgroups hook, whatever its name, as the server has it."""

from typing import Any, Dict, List, NamedTuple, Optional

from ...rules.cgroups_config import OnHost, is_of_a_cgroups_hook, parsed
from .hooks import Hook
from .nodes import Node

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


def find(hooks: Dict[str, Hook]) -> Optional[CgroupsHook]:
    """The enabled one."""
    for name, hook in hooks.items():
        if hook.is_enabled() and not hook.is_ours():
            config = parsed(hook.config)
            if is_of_a_cgroups_hook(name, hook.attributes.get("event", ""), config):
                return CgroupsHook(name, hook, config)
    return None


def marked(cluster: List[Node], hooks: Dict[str, Hook]) -> List[Node]:
    """Each host then knows whether that hook gives its jobs their GPUs."""
    cgroups = find(hooks)
    if cgroups is None:
        return cluster
    return [node._replace(cgroups_gives_gpus=cgroups.on(node).finds_gpus()) for node in cluster]
