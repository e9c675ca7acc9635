"""The history of the hosts' changes, which the periodic hook writes and `inventory --since` reads.

It is JSON, one change to a line. Hosts that have the same change in one run share a line. When the
file is full it becomes `history.1`, and the one before that is lost.
"""

import contextlib
import json
import os
from collections import defaultdict
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from ..pbs import paths
from ..system.files import private_folder
from .record import Values

FILE_LIMIT = 4 * 2**20
BEGAN, ADDED, REMOVED, CHANGED = "began", "added", "removed", "changed"


class Change(NamedTuple):
    time: float
    event: str
    hosts: List[str] = []
    resource: Optional[str] = None
    old: Optional[str] = None
    new: Optional[str] = None


def between(before: Values, now: Values, time: float) -> List[Change]:
    """Compare the values of each host. One counts as added when it gets its first."""
    hosts: Dict[Tuple[str, Optional[str], Optional[str], Optional[str]], List[str]]
    hosts = defaultdict(list)
    for host in sorted({*before, *now}):
        old = before.get(host, {})
        new = now.get(host, {})
        if old == new:
            continue
        if host not in now:
            hosts[REMOVED, None, None, None].append(host)
        elif not old:
            hosts[ADDED, None, None, None].append(host)
        else:
            for name in sorted(old):  # A value that is new comes from a new config or release.
                if old[name] != new.get(name):
                    hosts[CHANGED, name, old[name], new.get(name)].append(host)
    return [Change(time, key[0], names, *key[1:]) for key, names in hosts.items()]


def _path(server_priv: str) -> str:
    return paths.own_file(server_priv, "history")


def add(server_priv: str, changes: List[Change], time: float) -> None:
    """Raises OSError."""
    path = _path(server_priv)
    if not os.path.exists(path):
        changes = [Change(time, BEGAN), *changes]
    elif changes and os.path.getsize(path) >= FILE_LIMIT:
        os.replace(path, path + ".1")
    if not changes:
        return
    private_folder(server_priv, "res_discovery")
    # The newline comes first, so that a line which a full disk has cut spoils no other.
    text = "".join("\n" + json.dumps(change._asdict()) for change in changes)
    with open(path, "a", encoding="ascii") as file:
        file.write(text)


def read(server_priv: str) -> Iterator[Change]:
    """Yield every change, the oldest first."""
    for path in (_path(server_priv) + ".1", _path(server_priv)):
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError):  # It is empty, or was cut.
                    yield Change(**json.loads(line))
