"""The values that a new config will give, as far as the server can know them."""

from typing import Any, Dict, List, Optional

from ...config.file import Config
from ...config.schema import KEYS, Settings
from ...discovery.catalogue import CATALOGUE, PROBES
from ...model import values
from ...model.key import Key
from ...model.resources import CUSTOM, ByName, Resource
from ...pbs import definitions, server
from ...pbs.nodes import Node
from ..cluster.model import Host, published_whole, values_of
from ..cluster.site_resources import SiteResources
from . import ownership
from .node_values import Changes
from .stranding import FOUND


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
        for vnode, names in ownership.by_vnode(node, after.published()):
            found[vnode.name] = {k: text for k, text in texts.items() if k.lower() in names}
    return found


def known_values(node: Node, old: Optional[Config], after: Settings) -> Dict[str, str]:
    """Gives the text of each value that the host is known to get, published or not."""
    forecast = _Forecast(node, old, after, node.types)
    resources = after.published()
    ruled = {
        resources[k].id: text for k, text in forecast.texts().items() if resources[k].rule_words
    }
    return {name: text for name, text in {**forecast.inputs(), **ruled}.items() if text}


class _Config:
    """What one config means for one host."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.fixed = settings, ownership.fixed_values(settings)
        self.known = settings.names.by_id

    def basis(self, resource: Resource) -> List[object]:
        """Gives all in the config that decides the resource's value."""
        if resource.id in self.fixed:
            return ["fixed", self.fixed[resource.id]]
        if resource.probe.startswith(CUSTOM):
            source = self.settings.custom[resource.name]
            read = [self.known[k] for k in source.rules.inputs] if source.rules else []
            return [source, *map(self.basis, read)]
        return [self.settings[key] for key in KEYS if _can_change(key, resource)]


def _can_change(key: Key[Any], resource: Resource) -> bool:
    if resource.probe in PROBES and key in PROBES[resource.probe].keys and not key.affects:
        return True
    is_of_its_probe = resource.probe in key.affects and resource.probe not in CATALOGUE
    return is_of_its_probe or resource.id in key.affects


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
            resource = after.settings.names.by_name[name]
            if not self._is_steady(resource):
                is_ruled = resource.rule_words and text == FOUND
                found[name] = self._by_rules(resource) if is_ruled else text
        if found.get("ngpus") == FOUND and self._has_ngpus_as_the_hook_would():
            found["ngpus"] = self.node.natural().value("ngpus")
        return {name: text for name, text in found.items() if text is not None}

    def _has_ngpus_as_the_hook_would(self) -> bool:
        inputs = self.inputs()
        count, vendor = inputs.get("gpu_count"), inputs.get("gpu_vendor")
        gives_each_gpu = vendor != "intel" and not self.after.settings.gpu.pools
        return gives_each_gpu and count == self.node.natural().value("ngpus")

    def _is_steady(self, resource: Resource) -> bool:
        before, after, name = self.before, self.after, resource.name
        return (
            name in self.written
            and self.written[name]._replace(follows=None) == resource._replace(follows=None)
            and (resource.id in before.settings.single_value)
            == (resource.id in after.settings.single_value)
            and before.basis(resource) == after.basis(resource)
        )

    def _by_rules(self, resource: Resource) -> Optional[str]:
        settings, name = self.after.settings, resource.name
        rules = settings.custom[name].rules
        assert rules
        verdict = rules.apply(self.inputs())
        if not verdict.is_sure:
            return FOUND
        defined = self.types.get(name.lower(), resource.kind)
        return definitions.text_of(
            resource, verdict.value, defined, resource.id in settings.single_value
        )

    def inputs(self) -> Dict[str, str]:
        """Gives the facts that will be as they are on the server now, and those that are fixed."""
        before, after = self.before, self.after
        coming = after.known
        lasting = {
            name: each
            for name, each in published_whole(before.settings, ByName(self.types)).items()
            if name in self.written
            and each.id in coming
            and before.basis(each) == after.basis(coming[each.id])
        }
        resources = SiteResources(before.settings, {}, set(), lambda _: set())
        by_vnode = {vnode: values_of(vnode) for vnode in self.node.vnodes}
        inputs = Host(self.node, by_vnode, resources).facts(lasting)
        for name, value in after.fixed.items():
            kind = after.known[name].kind
            inputs[name] = values.to_text(kind, values.clean(kind, value))
        return inputs
