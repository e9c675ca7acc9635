"""Takes the comments out of `pbsnodes` text. One can hold any lines, and is printed as it is."""

import itertools
import re
from typing import Iterable, Iterator, List, Tuple

_START = re.compile(r"\s+comment = ")
# PBS prints these after the comment, for every vnode.
_NEXT_ATTRIBUTE = re.compile(r"\s+(resv_enable = (True|False)|sharing = \w+_\w+)\s*$")
_LONGEST = 2**16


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
            in_pbs_order, passed = _up_to_the_next_attribute(pending)
            if in_pbs_order:
                yield passed[-1]
                continue
            pending = itertools.chain(passed, pending)
        # In a listing that was filtered or reordered, only its indent tells a comment's line.
        for line in pending:
            if line[:1].isspace():
                yield line
                break


def _up_to_the_next_attribute(lines: Iterator[str]) -> Tuple[bool, List[str]]:
    passed, size = [], 0
    for line in lines:
        passed.append(line)
        size += len(line)
        if _NEXT_ATTRIBUTE.match(line):
            return True, passed
        if size > _LONGEST:
            break
    return False, passed
