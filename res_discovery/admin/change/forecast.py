"""The values that a new config will give, as far as the server can know them."""

from typing import Dict, List, Optional, Set

from ...config.file import Config
from ...discovery.catalogue import NGPUS, PROBES
from ...discovery.settings import Settings
from ...model import values
from ...model.resources import Resource
from ...probes.custom import CUSTOM_PREFIX, SOURCES
from ...probes.gpu.keys import ASSIGN
from ...probes.spec import RATING
from ...rules import definitions
from ..pbs import server
from ..pbs.node_values import Changes
from ..pbs.nodes import Node
from . import ownership
from .preview import FOUND


def changes(
    cluster: List[Node], old: Optional[Config], new: Config, defined: server.Listing
) -> Changes:
    """Under log_only, what the hook would do without it."""
    found: Changes = {}
    for node in cluster:
        after = ownership.settings_on(new, node)
        if not after.selected:
            continue
        resources = after.resources()
        steady = _steady(old, node, after)
        fixed = _fixed(after)
        texts = {
            name: _text(resource, fixed, defined, after)
            for name, resource in resources.items()
            if name not in steady
        }
        for vnode, names in ownership.by_vnode(node, resources):
            found[vnode.name] = {
                name: text
                for name, text in texts.items()
                if text is not None and name.lower() in names
            }
    return found


def _steady(old: Optional[Config], node: Node, after: Settings) -> Set[str]:
    """What the hook writes there already, and will go on finding in the same way."""
    written = ownership.resources_of(old, node)
    if not old or not written:
        return set()
    before = ownership.settings_on(old, node)
    was, now = _fixed(before), _fixed(after)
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


def _fixed(settings: Settings) -> Dict[str, values.Value]:
    """The values that the config itself gives."""
    fixed = dict(settings.overrides)
    if settings[RATING] is not None:
        fixed.setdefault(settings.names()["spec"], settings[RATING])
    for name, (source, derive) in settings.derived().items():
        if source in fixed and not (name == NGPUS.name and settings[ASSIGN]):
            fixed.setdefault(name, derive(fixed[source]))
    return fixed


def _text(
    resource: Resource, fixed: Dict[str, values.Value], defined: server.Listing, settings: Settings
) -> Optional[str]:
    """None where the site's definition makes the hook skip it."""
    kind = defined.get(resource.name.lower(), {}).get("type", resource.kind)
    if resource.name not in fixed:
        return FOUND if definitions.is_compatible(resource.kind, kind) else None
    value = values.clean(resource.kind, fixed[resource.name])
    return definitions.fit(resource, value, kind, resource.name in settings.single_value)
