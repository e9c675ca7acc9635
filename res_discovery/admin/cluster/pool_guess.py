"""A user cannot read the config, so this tells the site's GPU pools from the hosts' values.

They are the numbers that make up `gpu_count` together with `ngpus`.
"""

import itertools
import re
from typing import Callable, Dict, List, Sequence

from ...pbs.nodes import Node
from ...pbs.server import Listing
from ...system.text import whole_number

_MOST_NAMES = 12
_NAMES_GPUS = re.compile("(?i)gpu|mig|slice|card|accel|[a-z][0-9]|[0-9]g")


def among(
    nodes: Sequence[Node], gpu_count: str, is_sites_own: Callable[[str], bool], defined: Listing
) -> List[str]:
    """`defined` has the server's definitions, where it can be asked."""

    def number(values: Dict[str, str], name: str) -> int:
        return whole_number(values.get(name, "")) or 0

    def beyond_ngpus(values: Dict[str, str]) -> int:
        return (
            max(number(values, gpu_count) - number(values, "ngpus"), 0) if "ngpus" in values else 0
        )

    hosts = [node.natural().available for node in nodes]
    pooled = list(filter(beyond_ngpus, hosts))
    counted = {
        name for host in pooled for name, text in host.items() if text.isdigit() and text != "0"
    }
    fitting = (k for k in sorted(counted) if all(number(h, k) <= beyond_ngpus(h) for h in hosts))
    names = list(filter(is_sites_own, fitting))[:_MOST_NAMES]
    if defined:  # This also finds them while some GPU is counted nowhere.
        return [name for name in names if "n" in defined.get(name.lower(), {}).get("flag", "")]
    # The hook gives every host a number for each pool, and sites name them after their GPUs.
    names = [name for name in names if all(name in host for host in pooled)]
    names = [name for name in names if _NAMES_GPUS.search(name) or _is_often_0(name, hosts)]
    rows = {(beyond_ngpus(host), *(number(host, name) for name in names)) for host in pooled}

    def hosts_explained(chosen: Sequence[int]) -> int:
        return sum(row[0] == sum(itertools.compress(row[1:], chosen)) for row in rows)

    best = max(itertools.product((0, 1), repeat=len(names)), key=hosts_explained)
    return list(itertools.compress(names, best))


def _is_often_0(name: str, hosts: List[Dict[str, str]]) -> bool:
    """A pool's count is 0 on each host without GPUs, as a rack's number is not."""
    return sum(host.get(name) == "0" for host in hosts) > 1
