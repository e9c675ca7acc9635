"""A listing is the text of `pbsnodes -av`. Its JSON form is not read: it turns 12.10 into 12.1."""

import io
import itertools
import json
import re
import sys
from collections import Counter
from typing import BinaryIO, Dict, Iterable, Iterator, List, Optional

from ..system.errors import CommandError
from ..system.text import whole_number
from .nodes import Vnode

LISTING_LIMIT = 2 * 2**30
LINE_LIMIT = 2**20
# No real listing goes on for this long without a resource's value.
_GAP_SIZE, _GAP_LINES = 4 * 2**20, 100_000
# Text that is copied from a web page or a mail has these for its spaces.
_PASTED_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")

_AVAILABLE, _ASSIGNED = "resources_available.", "resources_assigned."
# PBS prints it for every vnode, after the resources.
_LAST = "sharing"
_DELIMITED = re.compile(r"Name=[\w.\[\]-]+(\W+)[A-Za-z][\w.]*=")
_OTHER_FORMS = {
    r"\s*\{": "is JSON, in which pbsnodes turns 12.10 into 12.1",
    r"Node \S+\s*$|(create|set) node ": "is from qmgr",
    r"\s*vnode\s+state\s": "is the table of `pbsnodes -S`",
}
_ADVICE = "save the text of `pbsnodes -av`"


class _Listing:
    """Reads one listing into vnodes, and notes the signs that it is damaged."""

    def __init__(self, origin: str, is_saved: bool = False) -> None:
        self.origin, self.is_saved, self.last_line = origin, is_saved, ""
        self.vnodes: List[Vnode] = []
        self.texts: Dict[str, str] = {}  # Thousands of hosts repeat the same few long values.
        self.last_ended: Optional[Vnode] = None
        self.ends_in_a_name = False
        # A stray line looks like a name but follows a value, as the rest of a wrapped line does.
        self.strays = 0

    def read(self, file: BinaryIO, delimiter: str = "") -> None:
        """Tells the listing's form from its first lines, and reads all of it."""
        rest = self.lines(file)
        start = list(itertools.islice(rest, 10))  # It may be under a prompt or a title.
        for line in start:
            shown = _DELIMITED.match(line)
            delimiter = delimiter or (shown.group(1) if shown else "")
            if delimiter and delimiter in line:
                return self.read_delimited(itertools.chain(start, rest), delimiter)
            for pattern, form in _OTHER_FORMS.items():
                if re.match(pattern, line):
                    raise CommandError(f"{self.origin} {form}; {_ADVICE}")
            if " = " in line:
                break
        return self.read_plain(itertools.chain(start, rest))

    def lines(self, file: BinaryIO) -> Iterator[str]:
        buffered = io.BufferedReader(file)  # type: ignore[type-var]
        text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "replace")
        size = size_at_last_value = lines_since_last_value = 0
        for line in iter(lambda: text.readline(LINE_LIMIT), ""):
            size += len(line)
            lines_since_last_value += 1
            if len(line) == LINE_LIMIT or size > LISTING_LIMIT:
                limits = "1 MiB a line and 2 GiB in all"
                raise CommandError(f"{self.origin} is past the limits of {limits}")
            if _AVAILABLE in line:
                size_at_last_value, lines_since_last_value = size, 0
            elif size - size_at_last_value > _GAP_SIZE or lines_since_last_value > _GAP_LINES:
                raise CommandError(f"{self.origin} is not a listing of nodes; {_ADVICE}")
            self.last_line = line
            yield _PASTED_SPACES.sub(" ", line) if self.is_saved else line

    def set(self, vnode: Vnode, key: str, value: str) -> None:
        if key.startswith(_AVAILABLE):
            name = sys.intern(key[len(_AVAILABLE) :])
            vnode.available[name] = self.texts.setdefault(value, value)
        elif key.startswith(_ASSIGNED):
            if value not in ("0", "0kb"):
                vnode.assigned[sys.intern(key[len(_ASSIGNED) :])] = value
        elif key in ("queue", "partition"):
            setattr(vnode, key, sys.intern(value))
        elif key == "jobs":
            vnode.has_jobs = True
        elif key == "state":
            vnode.state = value.lower()
        elif key == "pcpus":
            vnode.physical_cpus = whole_number(value) or 0
        elif key == _LAST:
            self.last_ended = vnode

    def read_plain(self, lines: Iterable[str]) -> None:
        name, vnode = "", None
        follows_a_value = is_stray = False
        for line in without_comments(lines):
            key, equals, value = line.partition(" = ")
            if not equals:
                if line.strip() and not line.rstrip().endswith(" ="):
                    name, vnode, is_stray = line.strip(), None, follows_a_value
                    self.strays += is_stray
                    self.ends_in_a_name = bool(re.fullmatch(r"[\w.\[\]-]+", name))
                follows_a_value = _AVAILABLE in line
                continue
            if vnode is None:
                # A name counts once it has an attribute, so a prompt or a title is passed over.
                vnode, self.ends_in_a_name = Vnode(name), False
                if name and " " not in name:
                    self.vnodes.append(vnode)
            if is_stray and key.strip() == "state":
                self.strays, is_stray = self.strays - 1, False
            self.set(vnode, key.strip(), value.strip())
            follows_a_value = _AVAILABLE in key

    def read_delimited(self, lines: Iterable[str], delimiter: str) -> None:
        """Reads `pbsnodes -av -F dsv`, where a record spans lines if a value holds a newline."""
        for record in itertools.islice(_records(lines, delimiter), 1, None):
            name, *fields = record.rstrip("\r\n").split(delimiter)
            vnode, in_a_comment = Vnode(name.partition("=")[2]), False
            self.vnodes.append(vnode)
            for key, _, value in (field.partition("=") for field in fields):
                if key == "comment" and not in_a_comment:
                    vnode.comment = value
                # A saved listing has a delimiter that a comment can hold too.
                in_a_comment |= key == "comment" and bool(vnode.available)
                if key in (_LAST, "partition") or not in_a_comment:
                    self.set(vnode, key, value)

    def flaw(self) -> str:
        """Says why a saved listing cannot be trusted, or gives an empty text."""
        if not any(vnode.available for vnode in self.vnodes):
            return "has no nodes"
        if "<various>" in self.texts or any(each.state == "<various>" for each in self.vnodes):
            return "shows <various> in place of the values of a host's vnodes"
        is_open = self.last_ended is not self.vnodes[-1]
        if self.strays > self.ends_in_a_name and any(vnode.state for vnode in self.vnodes):
            return "has long lines that were wrapped"
        if self.ends_in_a_name or (is_open and (self.last_ended or self.last_line[-1:] != "\n")):
            return f"is cut short, at {self.vnodes[-1].name} or just after it"
        return ""

    def without_repeats(self) -> List[Vnode]:
        for name, times in Counter(vnode.name for vnode in self.vnodes).most_common(1):
            if times > 1:
                repeat = f"lists {name} {times} times"
                raise CommandError(f"{self.origin} {repeat}; is it several listings?")
        return self.vnodes


def _records(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Yields what stands before the first record, such as a prompt, and then each record."""
    record: List[str] = []
    for line in lines:
        # The state comes before any free text, so no value can pass for the start of a record.
        if line.startswith("Name=") and f"{delimiter}state=" in line:
            yield "".join(record)
            record = []
        record.append(line)
    yield "".join(record)


def read_stream(file: BinaryIO, origin: str, delimiter: str) -> List[Vnode]:
    """Reads what pbsnodes has just printed, which is known to be whole."""
    listing = _Listing(origin)
    listing.read(file, delimiter)
    return listing.without_repeats()


def read_file(path: str) -> List[Vnode]:
    """Reads a listing that someone has saved, and refuses one that was damaged on the way."""
    listing = _Listing(path, is_saved=True)
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        listing.read(file)
    flaw = listing.flaw()
    if flaw:
        raise CommandError(f"{path} {flaw}; {_ADVICE}")
    return listing.without_repeats()


# Takes the nodes' comments out of a listing, since one can hold lines that look like values.

_START = re.compile(r"\s+comment = ")
# PBS prints these after the comment, for every vnode.
_NEXT_ATTRIBUTE = re.compile(r"\s+(resv_enable = (True|False)|sharing = \w+_\w+)\s*$")
_LONGEST_COMMENT = 2**16


def without_comments(lines: Iterable[str]) -> Iterator[str]:
    pending, in_pbs_order = iter(lines), True
    has_resources = has_ended = False
    while True:
        line = next(pending, None)
        if line is None:
            return
        if "comment = " not in line or not _START.match(line):
            if not line.strip():
                has_resources = has_ended = False
            elif "resources_available." in line:
                has_resources = True
            elif _NEXT_ATTRIBUTE.match(line):
                has_ended = True
            yield line
            continue
        if in_pbs_order and has_resources and not has_ended:
            passed = list(_up_to_the_next_attribute(pending))
            in_pbs_order = bool(passed and _NEXT_ATTRIBUTE.match(passed[-1]))
            if in_pbs_order:
                yield passed[-1]
                continue
            pending = itertools.chain(passed, pending)
        # In a listing that was filtered or reordered, a comment ends at the next indented line.
        yield from itertools.islice((each for each in pending if each[:1].isspace()), 1)


def _up_to_the_next_attribute(lines: Iterator[str]) -> Iterator[str]:
    size = 0
    for line in lines:
        yield line
        size += len(line)
        if _NEXT_ATTRIBUTE.match(line) or size > _LONGEST_COMMENT:
            return
