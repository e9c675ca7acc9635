"""Which of the nodes' present values are the hook's, and which it would overwrite."""

import contextlib
from collections import defaultdict
from typing import Dict, List, Optional, Set

from ..config import Config
from ..resources import CATALOGUE
from ..settings import ConfigError
from ..values import NEUTRAL
from . import bundler, ranges, terminal
from .backup import Backup
from .hooks import Hook
from .nodes import Node

# For each vnode, some of its values.
Values = Dict[str, Dict[str, str]]


def written_by(config: Config, node: Node) -> Set[str]:
    settings = config.for_host(node.natural().name)
    return set(settings.resources()) if settings.selected and not settings.log_only else set()


def config_in_force(live: Optional[Hook], last_installed: bytes) -> Optional[Config]:
    """An invalid config publishes nothing, so the nodes' values then come from the one before."""
    if live and live.is_ours():
        for data in (live.config or b"{}", last_installed):
            with contextlib.suppress(ConfigError):
                return Config(data)
    return None


def written_values(nodes: List[Node], config: Optional[Config]) -> Values:
    """The present values of what the hook writes under that config."""
    if config is None:
        return {}
    found: Values = {}
    for node in nodes:
        names = written_by(config, node)
        for vnode in node.vnodes:
            found[vnode.name] = {k: text for k, text in vnode.available.items() if k in names}
    return found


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
    written = written_values(nodes, config_in_force(live, backup.config))
    stamp = live and bundler.read_stamp(live.script)
    for name in set(CATALOGUE).difference(stamp.resources) if stamp else ():  # New in this release.
        for texts in written.values():
            texts.pop(name, None)
    return merged(backup.left_behind, written)


def conflicts(values: Values) -> Dict[str, Dict[str, List[str]]]:
    """For each resource and value, its vnodes. The text `None` is no loss, and is left out."""
    found: Dict[str, Dict[str, List[str]]] = defaultdict(dict)
    for vnode, texts in values.items():
        for name, text in texts.items():
            if text != NEUTRAL["string"]:
                found[name].setdefault(text, []).append(vnode)
    return dict(sorted(found.items()))


def describe(found: Dict[str, Dict[str, List[str]]]) -> List[str]:
    def brief(text: str) -> str:
        return text if len(text) <= 40 else text[:37] + "..."

    rows = [
        (
            name,
            terminal.abridge([f"{brief(t)} on {ranges.compact(v)}" for t, v in texts.items()], 4),
        )
        for name, texts in found.items()
    ]
    advice = 'List each under "disable" in the config to keep it, or give --adopt to take it over.'
    return [
        *terminal.paragraph(
            "Nodes already have values for resources that the hook would take over:"
        ),
        *terminal.table(rows, indent=2),
        *terminal.paragraph(advice),
    ]
