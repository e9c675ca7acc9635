"""Reads a listing: the text of `pbsnodes -av`, plain or delimited, into vnodes.

Its JSON form is not read, because that turns 12.10 into 12.1. A listing that someone has saved may
have been pasted, filtered, wrapped or cut short. It is refused if that could give a wrong value.
"""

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
_GAP_SIZE = 4 * 2**20
_GAP_LINES = 100_000
_LONGEST_COMMENT = 2**16
# A listing may stand under a prompt or a title, so this many lines are searched for its form.
_OPENING_LINES = 10
# Text that is copied from a web page or a mail has these for its spaces.
_PASTED_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")

_AVAILABLE = "resources_available."
_ASSIGNED = "resources_assigned."
# PBS prints this for every vnode, after the resources.
_LAST_ATTRIBUTE = "sharing"
_VNODE_NAME = re.compile(r"[\w.\[\]-]+")
_COMMENT = re.compile(r"\s+comment = ")
# PBS prints these after the comment, for every vnode.
_AFTER_COMMENT = re.compile(r"\s+(resv_enable = (True|False)|sharing = \w+_\w+)\s*$")
_DELIMITED_RECORD = re.compile(r"Name=[\w.\[\]-]+(?P<delimiter>\W+)[A-Za-z][\w.]*=")
_OTHER_FORMS = {
    r"\s*\{": "is JSON, in which pbsnodes turns 12.10 into 12.1",
    r"Node \S+\s*$|(create|set) node ": "is from qmgr",
    r"\s*vnode\s+state\s": "is the table of `pbsnodes -S`",
}
_ADVICE = "save the text of `pbsnodes -av`"


def read_stream(file: BinaryIO, origin: str, delimiter: str) -> List[Vnode]:
    """Read what pbsnodes has just printed, which is known to be whole. Errors name `origin`."""
    listing = _Listing(origin, is_saved=False)
    listing.read(file, delimiter)
    listing.refuse_repeats()
    return listing.vnodes


def read_file(path: str) -> List[Vnode]:
    """Read a listing that someone has saved, and refuse one that was damaged on the way."""
    listing = _Listing(path, is_saved=True)
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        listing.read(file)
    damage = listing.damage()
    if damage:
        raise CommandError(f"{path} {damage}; {_ADVICE}")
    listing.refuse_repeats()
    return listing.vnodes


class _Listing:
    """Reads one listing into vnodes, and notes the signs that it is damaged."""

    def __init__(self, source: str, is_saved: bool) -> None:
        self.source = source
        self.is_saved = is_saved
        self.vnodes: List[Vnode] = []
        self.texts: Dict[str, str] = {}  # Thousands of hosts repeat the same few long values.
        self.last_line = ""
        self.last_complete: Optional[Vnode] = None
        self.ends_in_a_name = False
        # A stray line looks like a name but follows a value, as the rest of a wrapped line does.
        self.stray_lines = 0

    def read(self, file: BinaryIO, delimiter: str = "") -> None:
        rest = self.lines(file)
        opening = list(itertools.islice(rest, _OPENING_LINES))
        lines = itertools.chain(opening, rest)
        in_use = self.delimiter_in(opening, delimiter)
        if in_use:
            self.read_delimited(lines, in_use)
        else:
            self.read_plain(lines)

    def lines(self, file: BinaryIO) -> Iterator[str]:
        """Yield the file's lines, in UTF-8 or UTF-16. Give up early on what is no listing."""
        buffered = io.BufferedReader(file)  # type: ignore[type-var]
        text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "replace")
        size = 0
        gap_size = gap_lines = 0  # Since the last value.
        for line in iter(lambda: text.readline(LINE_LIMIT), ""):
            size += len(line)
            if len(line) == LINE_LIMIT or size > LISTING_LIMIT:
                limits = "1 MiB a line and 2 GiB in all"
                raise CommandError(f"{self.source} is past the limits of {limits}")
            if _AVAILABLE in line:
                gap_size = gap_lines = 0
            else:
                gap_size += len(line)
                gap_lines += 1
                if gap_size > _GAP_SIZE or gap_lines > _GAP_LINES:
                    raise CommandError(f"{self.source} is not a listing of nodes; {_ADVICE}")
            self.last_line = line
            yield _PASTED_SPACES.sub(" ", line) if self.is_saved else line

    def delimiter_in(self, opening: List[str], delimiter: str) -> Optional[str]:
        """Return the delimiter in use, or None for the plain form. Refuse any other form."""
        for line in opening:
            record = _DELIMITED_RECORD.match(line)
            if record and not delimiter:
                delimiter = record.group("delimiter")
            if delimiter and delimiter in line:
                return delimiter
            for pattern, form in _OTHER_FORMS.items():
                if re.match(pattern, line):
                    raise CommandError(f"{self.source} {form}; {_ADVICE}")
            if " = " in line:
                break
        return None

    def read_plain(self, lines: Iterable[str]) -> None:
        """Read `pbsnodes -av`, where each name is followed by lines of `key = value`."""
        name = ""
        vnode: Optional[Vnode] = None
        follows_a_value = False
        name_is_stray = False
        for line in _without_comments(lines):
            key, equals, value = line.partition(" = ")
            if equals:
                # A name counts once it has an attribute, so a prompt or a title is passed over.
                if vnode is None:
                    vnode = self.begin_vnode(name)
                if name_is_stray and key.strip() == "state":  # It was a name after all.
                    name_is_stray = False
                    self.stray_lines -= 1
                self.set(vnode, key.strip(), value.strip())
            elif line.strip() and not line.rstrip().endswith(" ="):
                name = line.strip()
                vnode = None
                self.ends_in_a_name = bool(_VNODE_NAME.fullmatch(name))
                name_is_stray = follows_a_value
                if name_is_stray:
                    self.stray_lines += 1
            follows_a_value = _AVAILABLE in key

    def begin_vnode(self, name: str) -> Vnode:
        self.ends_in_a_name = False
        vnode = Vnode(name)
        if name and " " not in name:
            self.vnodes.append(vnode)
        return vnode

    def read_delimited(self, lines: Iterable[str], delimiter: str) -> None:
        """Read `pbsnodes -av -F dsv`, where each vnode is one record of `key=value` fields."""
        for record in _records(lines, delimiter):
            title, *fields = record.rstrip("\r\n").split(delimiter)
            vnode = Vnode(title.partition("=")[2])
            self.vnodes.append(vnode)
            # A saved listing has a delimiter that a comment can hold too.
            may_be_comment = False
            for field in fields:
                key, _, value = field.partition("=")
                if key == "comment" and not may_be_comment:
                    vnode.comment = value
                    may_be_comment = bool(vnode.available)
                elif not may_be_comment or key in (_LAST_ATTRIBUTE, "partition"):
                    self.set(vnode, key, value)

    def set(self, vnode: Vnode, key: str, value: str) -> None:
        if key.startswith(_AVAILABLE):
            name = sys.intern(key[len(_AVAILABLE) :])
            vnode.available[name] = self.texts.setdefault(value, value)
        elif key.startswith(_ASSIGNED):
            if value not in ("0", "0kb"):
                vnode.assigned[sys.intern(key[len(_ASSIGNED) :])] = value
        elif key == "queue":
            vnode.queue = sys.intern(value)
        elif key == "partition":
            vnode.partition = sys.intern(value)
        elif key == "jobs":
            vnode.has_jobs = True
        elif key == "state":
            vnode.state = value.lower()
        elif key == "pcpus":
            vnode.physical_cpus = whole_number(value) or 0
        elif key == _LAST_ATTRIBUTE:
            self.last_complete = vnode

    def damage(self) -> Optional[str]:
        """Say why a saved listing cannot be trusted, if it cannot."""
        if not any(vnode.available for vnode in self.vnodes):
            return "has no nodes"
        if "<various>" in self.texts or any(vnode.state == "<various>" for vnode in self.vnodes):
            return "shows <various> in place of the values of a host's vnodes"
        if self.is_wrapped():
            return "has long lines that were wrapped"
        if self.is_cut_short():
            return f"is cut short, at {self.vnodes[-1].name} or just after it"
        return None

    def is_wrapped(self) -> bool:
        if not any(vnode.state for vnode in self.vnodes):
            return False  # Only its state tells a name from a stray line.
        if self.ends_in_a_name:
            return self.stray_lines > 1  # The last may be a name whose attributes were cut off.
        return self.stray_lines > 0

    def is_cut_short(self) -> bool:
        if self.ends_in_a_name:
            return True
        if self.last_complete is None:  # A filter has taken out each vnode's last attribute.
            return not self.last_line.endswith("\n")
        return self.last_complete is not self.vnodes[-1]

    def refuse_repeats(self) -> None:
        if not self.vnodes:
            return
        name, times = Counter(vnode.name for vnode in self.vnodes).most_common(1)[0]
        if times > 1:
            repeat = f"lists {name} {times} times"
            raise CommandError(f"{self.source} {repeat}; is it several listings?")


def _records(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Yield each record of the delimited form. One spans lines if a value holds a newline."""
    record: List[str] = []
    for line in lines:
        # The state comes before any free text, so no value can pass for the start of a record.
        if line.startswith("Name=") and f"{delimiter}state=" in line:
            if record:
                yield "".join(record)
            record = [line]
        elif record:  # What stands before the first, such as a prompt, is passed over.
            record.append(line)
    if record:
        yield "".join(record)


def _without_comments(lines: Iterable[str]) -> Iterator[str]:
    """Take the comments out of the plain form, since one can hold lines that look like values.

    PBS prints a comment after a vnode's resources, and before its last attributes. There, it ends
    at the first of those. In a listing that was filtered or reordered, it ends at the next
    indented line.
    """
    pending = iter(lines)
    in_pbs_order = True
    # How far the present vnode has come.
    has_resources = has_last_attributes = False
    while True:
        line = next(pending, None)
        if line is None:
            return
        if "comment = " not in line or not _COMMENT.match(line):  # The first test is for speed.
            if not line.strip():
                has_resources = has_last_attributes = False
            elif _AVAILABLE in line:
                has_resources = True
            elif _AFTER_COMMENT.match(line):
                has_last_attributes = True
            yield line
            continue
        if in_pbs_order and has_resources and not has_last_attributes:
            taken = _take_through_comment(pending)
            if taken and _AFTER_COMMENT.match(taken[-1]):
                yield taken[-1]
                continue
            in_pbs_order = False
            pending = itertools.chain(taken, pending)
        for following in pending:
            if following[:1].isspace():
                yield following
                break


def _take_through_comment(lines: Iterator[str]) -> List[str]:
    """Take lines up to and with the attribute after a comment, or as many as a comment can be."""
    taken = []
    size = 0
    for line in lines:
        taken.append(line)
        size += len(line)
        if _AFTER_COMMENT.match(line) or size > _LONGEST_COMMENT:
            break
    return taken
