"""Reads what the first lines of one of our scripts say: its build, and the facts of its site."""

import ast
import re
from typing import List, NamedTuple, Optional

from ..model.site_facts import SiteFacts

_STAMP_LINES = re.compile(rb"^# res-discovery (\S+) build (\w+)\n# resources (\S+)", re.MULTILINE)
SITE_LINE = re.compile(rb"^SITE = (\{.*\})$", re.MULTILINE)


class Stamp(NamedTuple):
    version: str
    build: str
    resources: List[str]


def read_stamp(script: bytes) -> Optional[Stamp]:
    """Return what the script says of itself, or None if it is not ours."""
    match = _STAMP_LINES.search(script[:9999])
    if not match:
        return None
    version, build, resources = (part.decode("ascii", "replace") for part in match.groups())
    return Stamp(version, build, resources.split(","))


def read_site(script: bytes) -> SiteFacts:
    line = SITE_LINE.search(script)
    if not line or not read_stamp(script):
        return SiteFacts()
    try:
        facts = ast.literal_eval(line.group(1).decode())
        return SiteFacts(**{key: facts[key] for key in SiteFacts._fields if key in facts})
    except (ValueError, SyntaxError, TypeError):
        return SiteFacts()
