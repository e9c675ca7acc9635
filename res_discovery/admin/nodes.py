"""Reads the text of `pbsnodes -av`. Its JSON form is no use: it turns 12.10 into 12.1."""

import io
import sys
from collections import Counter
from typing import BinaryIO, Dict, Iterable, List, NamedTuple

from .command import CommandError
from .ranges import natural_order

LISTING_LIMIT = 2 * 2**30
LINE_LIMIT = 2**20
_AVAILABLE = "resources_available."
_UNUSABLE_STATES = ("down", "offline", "state-unknown", "stale", "unresolvable")


class Vnode:
    def __init__(self, name: str) -> None:
        self.name, self.state = name, ""
        self.available: Dict[str, str] = {}

    def host_name(self) -> str:
        return self.available.get("host") or self.name.split("[")[0]

    def is_usable(self) -> bool:
        return not any(word in self.state for word in _UNUSABLE_STATES)


class Node(NamedTuple):
    """A host, with its natural vnode first."""

    name: str
    vnodes: List[Vnode]

    def natural(self) -> Vnode:
        return self.vnodes[0]

    def is_usable(self) -> bool:
        return any(vnode.is_usable() for vnode in self.vnodes)


def parse(lines: Iterable[str]) -> List[Vnode]:
    vnodes: List[Vnode] = []
    name, vnode = "", None
    shared: Dict[str, str] = {}  # Thousands of hosts repeat the same few long values.
    for line in lines:
        key, equals, value = line.partition(" = ")
        if not equals:
            if line.strip() and not line.rstrip().endswith(" ="):
                name, vnode = line.strip(), None
            continue
        if vnode is None:
            # A name counts once it has an attribute, so a prompt or a title is passed over.
            vnode = Vnode(name)
            if name and " " not in name:
                vnodes.append(vnode)
        key, value = key.strip(), value.strip()
        if key.startswith(_AVAILABLE):
            vnode.available[sys.intern(key[len(_AVAILABLE) :])] = shared.setdefault(value, value)
        elif key == "state":
            vnode.state = value.lower()
    return vnodes


def _lines(file: BinaryIO, origin: str) -> Iterable[str]:
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    utf16 = buffered.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = io.TextIOWrapper(buffered, "utf-16" if utf16 else "utf-8-sig", "replace")
    size = 0
    for line in iter(lambda: text.readline(LINE_LIMIT), ""):
        size += len(line)
        if len(line) == LINE_LIMIT or size > LISTING_LIMIT:
            raise CommandError(f"{origin} is past the limits of 1 MiB a line and 2 GiB in all")
        yield line


def read_stream(file: BinaryIO, origin: str) -> List[Vnode]:
    vnodes = parse(_lines(file, origin))
    for name, times in Counter(vnode.name for vnode in vnodes).most_common(1):
        if times > 1:
            raise CommandError(f"{origin} lists {name} {times} times; is it several listings?")
    return vnodes


def read_file(path: str) -> List[Vnode]:
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        vnodes = read_stream(file, path)
    if not any(vnode.available for vnode in vnodes):
        raise CommandError(f"{path} has no nodes; it should hold the text of `pbsnodes -av`")
    return vnodes


def fold(vnodes: Iterable[Vnode]) -> List[Node]:
    """Vnodes gathered into their hosts, in name order."""
    hosts: Dict[str, List[Vnode]] = {}
    for vnode in vnodes:
        hosts.setdefault(vnode.host_name(), []).append(vnode)

    def natural_first(vnode: Vnode) -> List[bool]:
        return [vnode.name.split(".")[0] != vnode.host_name().split(".")[0], "[" in vnode.name]

    names = sorted(hosts, key=natural_order)
    return [Node(name, sorted(hosts[name], key=natural_first)) for name in names]
