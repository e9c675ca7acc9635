"""The values that a new config will give, as far as the server can know them."""

from typing import Any, Dict, List, Optional

from ...config.file import Config
from ...discovery.catalogue import PROBES
from ...discovery.settings import Settings
from ...model import site_rules, values
from ...model.faults import MEASURED
from ...model.key import Key
from ...model.resources import Resource
from ...pbs import publication, server
from ...pbs.nodes import Node
from ...probes.cpu import FLAG_FILTER
from ...probes.custom import CUSTOM_PREFIX, SOURCES
from ...probes.gpu.keys import ASSIGN, POOLS
from ...probes.os import ALIASES
from ..cluster import rule_inputs
from ..cluster.rule_inputs import key_of
from . import ownership
from .node_values import Changes
from .stranding import FOUND

# These keys change only some of their probes' values.
_REACH = {ASSIGN.path: ["ngpus"], FLAG_FILTER.path: ["cpu_flag"], ALIASES.path: ["os"]}


def changes(
    cluster: List[Node], old: Optional[Config], new: Config, defined: server.Listing
) -> Changes:
    """Under log_only, these are what the hook would do without it."""
    found: Changes = {}
    types = server.types_in(defined)
    for node in cluster:
        after = ownership.settings_on(new, node)
        if not after.selected:
            continue
        texts = _Forecast(node, old, after, types).texts()
        for vnode, names in ownership.by_vnode(node, after.resources()):
            found[vnode.name] = {k: text for k, text in texts.items() if k.lower() in names}
    return found


def known_values(node: Node, old: Optional[Config], after: Settings) -> Dict[str, str]:
    """Gives the text of each value that the host is known to get, published or not."""
    forecast = _Forecast(node, old, after, node.types)
    ruled = {k: text for k, text in forecast.texts().items() if after.resources()[k].rule_words}
    return {name: text for name, text in {**forecast.inputs(), **ruled}.items() if text}


class _Config:
    """What one config means for one host."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.fixed = settings, ownership.fixed_values(settings)
        self.known = settings.all_resources()

    def basis(self, resource: Resource) -> List[object]:
        """Gives all in the config that decides the resource's value."""
        if resource.name in self.fixed:
            return ["fixed", self.fixed[resource.name]]
        if resource.probe.startswith(CUSTOM_PREFIX):
            source = self.settings[SOURCES][resource.name]
            read = (self.known[k] for k in source.get("inputs", ()) if k in self.known)
            return [source, *map(self.basis, read)]
        keys = PROBES[resource.probe].keys if resource.probe else []
        return [self.settings[key] for key in keys if _can_change(key, resource)]


def _can_change(key: Key[Any], resource: Resource) -> bool:
    return key.path not in _REACH or resource.origin in _REACH[key.path]


class _Forecast:
    def __init__(
        self, node: Node, old: Optional[Config], after: Settings, types: Dict[str, str]
    ) -> None:
        self.node, self.types, self.after = node, types, _Config(after)
        self.written = ownership.resources_of(old, node)
        self.before = _Config(ownership.settings_on(old, node) if old else Settings())

    def texts(self) -> Dict[str, Optional[str]]:
        """Gives what the hook will write, less what it writes already in the same way."""
        after, found = self.after, {}
        for name, text in ownership.expected_texts(after.settings, self.types).items():
            resource = after.known[name]
            if not self._is_steady(resource):
                is_ruled = resource.rule_words and text == FOUND
                found[name] = self._by_rules(resource) if is_ruled else text
        if found.get("ngpus") == FOUND and self._has_ngpus_as_the_hook_would():
            found["ngpus"] = self.node.natural().value("ngpus")
        return {name: text for name, text in found.items() if text is not None}

    def _has_ngpus_as_the_hook_would(self) -> bool:
        inputs, names = self.inputs(), self.after.settings.names()
        count, vendor = inputs.get(names["gpu_count"]), inputs.get(names["gpu_vendor"])
        gives_each_gpu = vendor != "intel" and not self.after.settings[POOLS]
        return gives_each_gpu and count == self.node.natural().value("ngpus")

    def _is_steady(self, resource: Resource) -> bool:
        before, after, name = self.before, self.after, resource.name
        return (
            self.written.get(name) == resource
            and (name in before.settings.single_value) == (name in after.settings.single_value)
            and before.basis(resource) == after.basis(resource)
        )

    def _by_rules(self, resource: Resource) -> Optional[str]:
        settings, name = self.after.settings, resource.name
        verdict = site_rules.apply(settings[SOURCES][name], self.inputs())
        if not verdict.is_sure:
            return FOUND
        defined = self.types.get(name.lower(), resource.kind)
        return publication.text_of(resource, verdict.value, defined, name in settings.single_value)

    def inputs(self) -> Dict[str, str]:
        """Gives the facts that will be as they are on the server now, and those that are fixed."""
        before, after = self.before, self.after
        coming = {key_of(each): each for each in after.known.values()}
        lasting = {
            name: each
            for name, each in rule_inputs.published_whole(before.settings, self.types).items()
            if name in self.written
            and key_of(each) in coming
            and before.basis(each) == after.basis(coming[key_of(each)])
        }
        facts = rule_inputs.on_server(self.node, lasting).items()
        inputs = {k if k in MEASURED else coming[k].name: text for k, text in facts}
        for name, value in after.fixed.items():
            kind = after.known[name].kind
            inputs[name] = values.to_text(kind, values.clean(kind, value))
        return inputs
