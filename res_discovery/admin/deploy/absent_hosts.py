"""Hosts that are down during a change, and have a hook of release 1 or of another program.

When such a host starts, it runs that hook once more, which does not ask the server first.
"""

from typing import Dict, Iterable, List, Optional

from ...bundle import builder
from ...config.file import Config
from ...model.values import is_indirect
from ...pbs import node_sets
from ...pbs.nodes import Node
from ...pbs.paths import SHELL_MOM_PRIV, SHELL_SETUP, hook_file
from .. import wording
from . import ownership
from .backup import Backup
from .hooks import Hook

STEP = [
    "# on each, before pbs_mom starts (stop it first if it is running but cut off):",
    f"#   {SHELL_SETUP}; rm -f {hook_file(SHELL_MOM_PRIV, '*')}",
]


def record(
    backup: Backup, cluster: List[Node], live: Optional[Hook], new: Optional[Config]
) -> None:
    """Notes in the backup what each would write that the new config leaves alone."""
    old = ownership.config_in_force(live, backup.config, cluster)
    is_careless = live is not None and not builder.read_site(live.script).installation
    behind = {}
    for node in cluster:
        if not node.natural().is_down() or not (is_careless or node.name in backup.hosts_behind):
            continue
        names = {*backup.hosts_behind.get(node.name, ()), *ownership.resources_of(old, node)}
        if live and new and not live.is_ours():
            names.update(live.seems_to_set(new.shared.names.by_name))
        behind[node.name] = sorted(names - ownership.resources_of(new, node).keys())
    backup.hosts_behind = behind


def still_down(backup: Backup, cluster: List[Node]) -> Dict[str, List[str]]:
    """Gives those that would overwrite something."""
    down = {node.name for node in cluster if node.natural().is_down()}
    return {host: names for host, names in backup.hosts_behind.items() if names and host in down}


def describe(behind: Dict[str, List[str]], cluster: Iterable[Node]) -> str:
    names = wording.abridge(sorted({name for each in behind.values() for name in each}))
    text = f"hosts that are down will run their old hook once more, and overwrite {names}: "
    text += node_sets.few(list(behind))
    crashing = [
        node.name
        for node in cluster
        for name in behind.get(node.name, ())
        if any(is_indirect(vnode.available.get(name, "")) for vnode in node.vnodes)
    ]
    if crashing:
        text += f". On {node_sets.few(crashing)} that is an indirect value, and crashes pbs_server"
    return text
