"""The values that a new config will give, as far as the server can know them."""

from typing import List, Optional, Set

from ...config.file import Config
from ...discovery.catalogue import PROBES
from ...discovery.settings import Settings
from ...model.resources import Resource
from ...probes.custom import CUSTOM_PREFIX, SOURCES
from ..pbs import server
from ..pbs.node_values import Changes
from ..pbs.nodes import Node
from . import ownership


def changes(
    cluster: List[Node], old: Optional[Config], new: Config, defined: server.Listing
) -> Changes:
    """Under log_only, what the hook would do without it."""
    found: Changes = {}
    types = server.types_in(defined)
    for node in cluster:
        after = ownership.settings_on(new, node)
        if not after.selected:
            continue
        steady, texts = _steady(old, node, after), ownership.expected_texts(after, types)
        for vnode, names in ownership.by_vnode(node, after.resources()):
            found[vnode.name] = {
                name: text
                for name, text in texts.items()
                if name not in steady and name.lower() in names
            }
    return found


def _steady(old: Optional[Config], node: Node, after: Settings) -> Set[str]:
    """What the hook writes there already, and will go on finding in the same way."""
    written = ownership.resources_of(old, node)
    if not old or not written:
        return set()
    before = ownership.settings_on(old, node)
    was, now = ownership.fixed_values(before), ownership.fixed_values(after)
    return {
        name
        for name, resource in after.resources().items()
        if written.get(name) == resource
        and was.get(name) == now.get(name)
        and (name in before.single_value) == (name in after.single_value)
        and (name in now or _inputs(resource, before) == _inputs(resource, after))
    }


def _inputs(resource: Resource, settings: Settings) -> List[object]:
    if resource.probe.startswith(CUSTOM_PREFIX):
        return [settings[SOURCES][resource.name]]
    return [settings[key] for key in PROBES[resource.probe].keys] if resource.probe else []
