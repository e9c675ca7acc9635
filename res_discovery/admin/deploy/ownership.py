"""Which of the nodes' present values are the hook's, and which it would overwrite."""

import contextlib
from collections import defaultdict
from typing import Dict, Iterator, List, Optional, Sequence, Set, Tuple

from ...bundle import builder
from ...config.file import Config
from ...config.schema import Settings
from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model.resources import NGPUS, Resource
from ...model.values import NEUTRAL, NUMBERS, Value, clean_written, is_indirect
from ...pbs import definitions
from ...pbs import definitions as definition_rules
from ...pbs.nodes import Node, Vnode
from ...system import terminal
from ...system.errors import ConfigError
from . import resource_definitions as resource_types
from .backup import Backup
from .hooks import Hook
from .stranding import FOUND

# For each vnode, some of its values.
Values = Dict[str, Dict[str, str]]


def written_by(config: Config, node: Node) -> Set[str]:
    return set(resources_of(config, node))


def by_vnode(node: Node, resources: Dict[str, Resource]) -> Iterator[Tuple[Vnode, Set[str]]]:
    """Gives each vnode with the lower-case names that the hook writes on it."""
    kinds = {name.lower(): each.kind for name, each in resources.items()}
    shares = definitions.place(kinds, kinds, node.natural().name, [v.name for v in node.vnodes])
    return ((vnode, set(shares[vnode.name])) for vnode in node.vnodes)


def settings_on(config: Config, node: Node) -> Settings:
    settings = config.for_host(node.natural().name)
    return settings.without_assigning() if node.cgroups_gives_gpus else settings


def resources_of(config: Optional[Config], node: Node) -> Dict[str, Resource]:
    """Gives what the hook writes on that host. It skips what the site's definition cannot hold."""
    settings = settings_on(config, node) if config else None
    if not (settings and settings.is_active()):
        return {}
    texts = expected_texts(settings, node.types)
    return {name: each for name, each in settings.published().items() if name in texts}


def expected_texts(settings: Settings, types: Dict[str, str]) -> Dict[str, str]:
    """Gives each text that the hook writes, or FOUND where only the host knows it."""
    fixed, unplaced, texts = fixed_values(settings), settings.unplaced(), {}
    for name, resource in settings.published().items():
        defined = types.get(name.lower(), resource.kind)  # `install` defines what is missing.
        if resource.id in fixed:
            value, is_single = (
                clean_written(resource.kind, fixed[resource.id]),
                resource.id in settings.single_value,
            )
            texts[name] = definitions.text_of(resource, value, defined, is_single)
        elif definition_rules.is_compatible(resource.kind, defined) and resource.id not in unplaced:
            texts[name] = FOUND
    return {name: text for name, text in texts.items() if text is not None}


def fixed_values(settings: Settings) -> Dict[str, Value]:
    """Gives the values that the config itself sets."""
    fixed = dict(settings.overrides)
    if settings.spec is not None:
        fixed.setdefault("spec", settings.spec)
    for name, (source, derive) in DERIVED.items():
        if source in fixed and not (name == NGPUS and settings.gpu.assign):
            fixed.setdefault(name, derive(fixed[source]))
    return fixed


def config_in_force(
    live: Optional[Hook], last_installed: bytes, nodes: Sequence[Node] = ()
) -> Optional[Config]:
    """An invalid config publishes nothing, so the nodes' values then come from the one before."""
    if live and live.is_ours():
        for data in (live.config or b"{}", last_installed):
            with contextlib.suppress(ConfigError):
                return tried_on(nodes, config_under(live, data))
    return None


def config_under(live: Optional[Hook], data: bytes) -> Config:
    """Reads a config as that hook would, with what `install` has written into its script."""
    return Config(
        data, unpublished_by(live), bool(live and builder.read_site(live.script).has_gate)
    )


def tried_on(nodes: Sequence[Node], config: Config) -> Config:
    """Raises ConfigError if its patterns take too long on one of them."""
    for node in nodes:
        config.for_host(node.natural().name)
    return config


def unpublished_by(live: Optional[Hook]) -> List[str]:
    """The new names that this hook is too old to know, or has left to the site."""
    stamp = builder.read_stamp(live.script) if live else None
    known = stamp.resources if stamp else []
    return [name for name, each in CATALOGUE.items() if each.is_new and name not in known]


def written_values(nodes: List[Node], config: Optional[Config]) -> Values:
    """The present values of what the hook writes under that config."""
    if config is None:
        return {}
    return {
        vnode.name: {k: text for k, text in vnode.available.items() if k.lower() in names}
        for node in nodes
        for vnode, names in by_vnode(node, resources_of(config, node))
    }


def summed_values(nodes: List[Node], config: Config, before: Optional[Config]) -> Values:
    """Numbers on a host's other vnodes, which PBS would add to those that the hook now starts on.

    `ngpus` is left out, since it is meant to be spread over vnodes.
    """
    found: Values = {}
    for node in (node for node in nodes if len(node.vnodes) > 1):
        new = resources_of(config, node).items() - resources_of(before, node).items()
        numbers = {name for name, each in new if each.kind in NUMBERS and "n" not in each.flag}
        for vnode in node.vnodes[1:]:
            texts = {name: vnode.available[name] for name in numbers & vnode.available.keys()}
            found[vnode.name] = {k: text for k, text in texts.items() if not is_indirect(text)}
    return found


def names_in_use(
    nodes: List[Node], names: List[str], own: Values, definitions: Dict[str, Dict[str, str]]
) -> List[str]:
    """Those for which the site has values of its own, or a definition that the hook cannot use."""
    defined = {name: definitions[name] for name in names if name in definitions}
    used = {
        name
        for name, found in defined.items()
        if not definition_rules.is_compatible(CATALOGUE[name].kind, found.get("type", ""))
        or resource_types.flag_problem(CATALOGUE[name], found)
    }
    for vnode in (vnode for node in nodes if defined for vnode in node.vnodes):
        ours = own.get(vnode.name, {})
        used.update(k.lower() for k, text in vnode.available.items() if ours.get(k) != text)
    return [name for name in names if name in used]


def without(values: Values, others: Values) -> Values:
    """Leaves out what `others` has with the same text."""
    rest = {
        vnode: {k: text for k, text in texts.items() if others.get(vnode, {}).get(k) != text}
        for vnode, texts in values.items()
    }
    return {vnode: texts for vnode, texts in rest.items() if texts}


def merged(values: Values, newer: Values) -> Values:
    return {v: {**values.get(v, {}), **newer.get(v, {})} for v in {**values, **newer}}


def own_values(nodes: List[Node], live: Optional[Hook], backup: Backup) -> Values:
    """What the live hook writes, and what it has left behind on resources that it gave up."""
    written = written_values(nodes, config_in_force(live, backup.config, nodes))
    # The hook never writes an indirect value.
    direct = {
        vnode: {name: text for name, text in texts.items() if not is_indirect(text)}
        for vnode, texts in written.items()
    }
    return merged(backup.left_behind, direct)


def conflicts(values: Values) -> Dict[str, Dict[str, List[str]]]:
    """For each resource and value, its vnodes. The text `None` is no loss, and is left out."""
    found: Dict[str, Dict[str, List[str]]] = defaultdict(dict)
    for vnode, texts in values.items():
        for name, text in texts.items():
            if text != NEUTRAL["string"]:
                found[name].setdefault(text, []).append(vnode)
    return dict(sorted(found.items()))


def describe(found: Dict[str, Dict[str, List[str]]]) -> List[str]:
    advice = (
        'To keep one, list it under "disable" in the config, or under "rename" to have the '
        "hook's beside it. To take them over, give --adopt."
    )
    names = ", ".join(found)
    return terminal.wrap(f"Nodes have values already for {names}. {advice}")
