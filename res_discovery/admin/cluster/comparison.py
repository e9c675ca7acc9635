"""`inventory --diff` says which values differ between two listings. It ignores jobs and states."""

from typing import Iterator, List, Optional, Tuple

from ...hook import logbook
from ...pbs.node_sets import compact
from ...pbs.nodes import Node
from ...system import terminal
from ..command import FINDING, SUCCESS, Result
from .model import Profile, SiteNames, grouped, profile

_Change = Tuple[str, Optional[str], Optional[str]]  # A resource, with its old and its new value.


def compare(before: List[Node], after: List[Node], names: SiteNames) -> Result:
    old, new = ({node.name: profile(node, names) for node in nodes} for nodes in (before, after))
    added, removed = [h for h in new if h not in old], [h for h in old if h not in new]
    changed = grouped((c, h) for h in new if h in old for c in _changes(old[h], new[h], names))
    moved = {"added": added, "removed": removed}
    rows = [(verb, compact(hosts)) for verb, hosts in moved.items() if hosts]
    changes = []
    for (resource, was, now), hosts in changed.items():
        said = logbook.describe(resource, was, now or "(unset)")
        rows.append(("changed", f"{compact(hosts)}: {said}"))
        changes.append({"hosts": hosts, "resource": resource, "old": was, "new": now})
    lines = terminal.table(rows) or ["Nothing changed."]
    return Result({**moved, "changed": changes}, lines, FINDING if rows else SUCCESS)


def _changes(old: Profile, new: Profile, names: SiteNames) -> Iterator[_Change]:
    for name in sorted({name for name, _ in old.facts.items() ^ new.facts.items()}):
        yield names.to_server(name), old.facts.get(name), new.facts.get(name)
