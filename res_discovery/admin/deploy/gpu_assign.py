"""What `gpu.assign` means for a site: which hook gives the GPUs on which host."""

from typing import Dict, List, NamedTuple, Optional

from ...config.file import Config
from ...pbs import server
from ...pbs.node_sets import few
from ...pbs.nodes import Node
from ...system.errors import CommandError
from . import cgroups_hook, ownership
from .hooks import Hook
from .node_values import Changes


class Givers(NamedTuple):
    this_hook: List[str]
    cgroups_hook: List[str]

    def describe(self, cgroups: str) -> str:
        givers = [("this hook", self.this_hook), (cgroups, self.cgroups_hook)]
        parts = [f"by {name} on {few(hosts)}" for name, hosts in givers if hosts]
        return "jobs get their GPUs " + (", and ".join(parts) or "from no hook")


def find(cluster: List[Node], config: Config) -> Givers:
    def assigns(node: Node) -> bool:
        settings = ownership.settings_on(config, node)
        return settings.gpu.assign and settings.is_active()

    theirs = [node.name for node in cluster if node.cgroups_gives_gpus]
    return Givers([node.name for node in cluster if assigns(node)], theirs)


def require_own_gpus_for_pools(cluster: List[Node], config: Config, live: Dict[str, Hook]) -> None:
    """A cgroups hook would count a pool's GPUs in `ngpus`, and give them to any job."""

    def has_pools(node: Node) -> bool:
        settings = config.for_host(node.natural().name)
        applies = any(rule.when for pool in settings.gpu.pools.values() for rule in pool.rules)
        has_no_gpus = node.natural().available.get(settings.names.name_of("gpu_count")) == "0"
        return applies and settings.is_active() and not has_no_gpus

    hosts = [node.name for node in cluster if node.cgroups_gives_gpus and has_pools(node)]
    if hosts:
        raise CommandError(
            f"gpu.pools cannot work on {few(hosts)}, where {cgroups_hook.names(live, cluster)} "
            "gives jobs their GPUs; turn discover_gpus off there in its config, or give each "
            'pool a "hostname" that leaves those hosts out'
        )


def emptied_pools(cluster: List[Node], old: Optional[Config], new: Config) -> Changes:
    """Gives 0 for each pool that the hook has counted, and that the new config lacks."""
    removed = old.shared.gpu.pools.keys() - new.shared.names.by_name.keys() if old else set()
    written = ownership.written_values(cluster, old) if removed else {}
    return {vnode: dict.fromkeys(removed & texts.keys(), "0") for vnode, texts in written.items()}


def limits_of_this_pbs() -> List[str]:
    if not server.is_openpbs_20():
        return []
    return [
        "OpenPBS 20 does not tell a hook that a job has ended, so a task that starts just then "
        "can open any GPU until PBS kills it"
    ]
