"""Which hook gives jobs their GPUs on each host."""

from typing import List, NamedTuple

from ...config.file import Config
from ...probes.gpu.keys import ASSIGN
from ..pbs.nodes import Node
from ..ui.terminal import few
from . import ownership


class Givers(NamedTuple):
    this_hook: List[str]
    cgroups_hook: List[str]

    def describe(self, cgroups: str) -> str:
        parts = [
            f"by {name} on {few(hosts)}"
            for name, hosts in zip(("this hook", cgroups), self)
            if hosts
        ]
        return "jobs get their GPUs " + (", and ".join(parts) or "from no hook")


def find(cluster: List[Node], config: Config) -> Givers:
    def assigns(node: Node) -> bool:
        settings = ownership.settings_on(config, node)
        return settings[ASSIGN] and settings.selected and not settings.log_only

    theirs = [node.name for node in cluster if node.cgroups_gives_gpus]
    return Givers([node.name for node in cluster if assigns(node)], theirs)
