"""Reads the text of `pbsnodes -av`. Its JSON form is no use: it turns 12.10 into 12.1."""

import io
import itertools
import sys
from collections import Counter
from typing import BinaryIO, Dict, Iterable, Iterator, List

from ...base.errors import CommandError
from .node_comments import without_comments
from .nodes import Vnode

LISTING_LIMIT = 2 * 2**30
LINE_LIMIT = 2**20
_AVAILABLE = "resources_available."


class _Builder:
    def __init__(self) -> None:
        self.vnodes: List[Vnode] = []
        self.texts: Dict[str, str] = {}  # Thousands of hosts repeat the same few long values.

    def set(self, vnode: Vnode, key: str, value: str) -> None:
        if key.startswith(_AVAILABLE):
            name = sys.intern(key[len(_AVAILABLE) :])
            vnode.available[name] = self.texts.setdefault(value, value)
        elif key == "state":
            vnode.state = value.lower()


def parse(lines: Iterable[str]) -> List[Vnode]:
    found = _Builder()
    name, vnode = "", None
    for line in without_comments(lines):
        key, equals, value = line.partition(" = ")
        if not equals:
            if line.strip() and not line.rstrip().endswith(" ="):
                name, vnode = line.strip(), None
            continue
        if vnode is None:
            # A name counts once it has an attribute, so a prompt or a title is passed over.
            vnode = Vnode(name)
            if name and " " not in name:
                found.vnodes.append(vnode)
        found.set(vnode, key.strip(), value.strip())
    return found.vnodes


def parse_delimited(lines: Iterable[str], delimiter: str) -> List[Vnode]:
    """`pbsnodes -av -F dsv`. A value's newline is printed as it is, so a record can span lines."""
    found = _Builder()
    for record in _records(lines, delimiter):
        name, *fields = record.rstrip("\r\n").split(delimiter)
        vnode = Vnode(name.partition("=")[2])
        found.vnodes.append(vnode)
        for field in fields:
            key, _, value = field.partition("=")
            found.set(vnode, key, value)
    return found.vnodes


def _records(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    record: List[str] = []
    for line in lines:
        # The state comes before any free text, so no value can pass for the start of a record.
        if line.startswith("Name=") and f"{delimiter}state=" in line:
            if record:
                yield "".join(record)
            record = [line]
        elif record:
            record.append(line)
    if record:
        yield "".join(record)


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


def read_stream(file: BinaryIO, origin: str, delimiter: str = "") -> List[Vnode]:
    lines = iter(_lines(file, origin))
    first = next(lines, "")
    lines = itertools.chain([first], lines)
    is_delimited = delimiter and delimiter in first
    vnodes = parse_delimited(lines, delimiter) if is_delimited else parse(lines)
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
