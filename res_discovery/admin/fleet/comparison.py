"""`inventory --diff`: what changed between two listings. Jobs and states are not changes."""

from collections import defaultdict
from typing import Dict, List, Optional, Tuple

from ...hook import logbook
from ..pbs.nodes import Node
from ..ui import terminal
from ..ui.command import FINDING, SUCCESS, Result
from ..ui.ranges import compact
from .profiles import SiteNames, profile


def compare(before: List[Node], after: List[Node], names: Optional[SiteNames] = None) -> Result:
    names = names or SiteNames()
    old, new = ({n.name: profile(n, names).facts for n in nodes} for nodes in (before, after))
    changed: Dict[Tuple[str, Optional[str], Optional[str]], List[str]] = defaultdict(list)
    for host, facts in new.items():
        earlier = old.get(host, facts)
        if earlier != facts:
            for name in sorted({*earlier, *facts}):
                if earlier.get(name) != facts.get(name):
                    changed[names.outward(name), earlier.get(name), facts.get(name)].append(host)
    added, removed = [h for h in new if h not in old], [h for h in old if h not in new]
    rows = [
        (verb, compact(hosts)) for verb, hosts in (("added", added), ("removed", removed)) if hosts
    ]
    rows += [
        ("changed", f"{compact(hosts)}: {logbook.describe(name, was, now or '(unset)')}")
        for (name, was, now), hosts in changed.items()
    ]
    document = {
        "added": added,
        "removed": removed,
        "changed": [
            {"hosts": hosts, "resource": name, "old": was, "new": now}
            for (name, was, now), hosts in changed.items()
        ],
    }
    return Result(
        document, terminal.table(rows) or ["Nothing changed."], FINDING if rows else SUCCESS
    )
