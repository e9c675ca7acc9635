"""Takes the nodes' comments out of a listing, since one can hold lines that look like values."""

import itertools
import re
from typing import Iterable, Iterator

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
