"""Values that the hook wrote and no longer keeps true."""

import contextlib
from collections import defaultdict
from typing import Dict, List, Optional

from ...config.file import Config
from ...model.values import is_indirect
from ...pbs import node_sets
from ...pbs.nodes import Node
from ...system.errors import ConfigError
from ..cluster.model import BLANK
from . import cgroups_hook, ownership
from .backup import Backup
from .hooks import DISCOVERY, Hook, of_others
from .ownership import Values
from .plan import grouped

COMMANDS = [
    "res-discovery clear",
    "# or, if they are now yours to keep: res-discovery clear --keep",
]


def record(
    backup: Backup, cluster: List[Node], live: Optional[Hook], new: Optional[Config]
) -> None:
    """Notes in the backup what is left behind when the live hook gives way to that config."""
    taken = ownership.written_values(cluster, new)
    own = ownership.own_values(cluster, live, backup)
    maybe = backup.maybe_left
    # qmgr has imported another config, or deleted the hook.
    if backup.config and (live is None or (live.is_ours() and backup.config != live.config)):
        with contextlib.suppress(ConfigError):
            installed = ownership.config_under(live, backup.config)
            maybe = ownership.merged(maybe, ownership.written_values(cluster, installed))
    backup.left_behind = ownership.without(own, taken)
    backup.maybe_left = ownership.without(ownership.without(maybe, taken), own)


def find(
    backup: Backup, cluster: List[Node], hooks: Dict[str, Hook], blank: bool = False
) -> Values:
    """Those on record that still stand, and that no other hook has taken over.

    Values that advertise nothing count only with `blank`.
    """
    recorded = ownership.merged(backup.maybe_left, backup.left_behind)
    names = {name for texts in recorded.values() for name in texts}
    known = {DISCOVERY, *(each.name for each in cgroups_hook.find_all(hooks))}
    for name, hook in of_others(hooks).items():
        if name not in known:
            names.difference_update(hook.seems_to_set(names))
    found: Values = defaultdict(dict)
    for node in cgroups_hook.marked(cluster, hooks):
        here = names - {"ngpus"} if node.cgroups_gives_gpus else names
        for vnode in node.vnodes:
            for name, text in recorded.get(vnode.name, {}).items():
                stands = vnode.available.get(name) == text and not is_indirect(text)
                if stands and name in here and (blank or text not in BLANK):
                    found[vnode.name][name] = text
    return dict(found)


def describe(found: Values) -> str:
    vnodes = grouped((name, vnode) for vnode, texts in found.items() for name in texts)
    names = grouped((node_sets.few(vnodes[name]), name) for name in sorted(vnodes))
    places = "; ".join(f"{', '.join(group)} on {where}" for where, group in names.items())
    return f"the hook no longer updates these values, so they will go stale: {places}"
