"""Which of the nodes' present values the hook would overwrite."""

from collections import defaultdict
from typing import Dict, Iterable, List, Optional, Set

from ..config import Config
from ..resources import CATALOGUE
from ..settings import ConfigError
from ..values import NEUTRAL
from . import bundler, ranges, terminal
from .hooks import Hook
from .nodes import Node

# For each vnode, some of its values.
Values = Dict[str, Dict[str, str]]


def written_by(config: Config, node: Node) -> Set[str]:
    settings = config.for_host(node.natural().name)
    return set(settings.resources()) if settings.selected and not settings.log_only else set()


def valid_configs(files: Iterable[bytes]) -> List[Config]:
    configs = []
    for data in files:
        try:
            configs.append(Config(data or b"{}"))
        except ConfigError:
            continue
    return configs


def foreign_values(
    nodes: List[Node], config: Config, live: Optional[Hook], earlier: List[bytes]
) -> Values:
    """Values that `config` would take over, and that the live hook has not been writing."""
    stamp = live and bundler.read_stamp(live.script)
    # An invalid config publishes nothing, so the values on the nodes come from the one before.
    owners = (valid_configs([live.config]) or valid_configs(earlier)[-1:]) if live and stamp else []
    new_in_this_release = set(CATALOGUE).difference(stamp.resources if stamp else ())
    found: Values = {}
    for node in nodes:
        ours = {name for owner in owners for name in written_by(owner, node)} - new_in_this_release
        taken = written_by(config, node) - ours
        for vnode in node.vnodes:
            values = {name: text for name, text in vnode.available.items() if name in taken}
            if values:
                found[vnode.name] = values
    return found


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
