"""A host that keeps sending GPU jobs back stops offering its GPUs for a period.

PBS tries such a job again at once, and on the same host. Giving the job a time to wait is no way
out: a subjob would never run, and `qrun` can then make PBS run a job twice.
"""

import contextlib
import os
import time

from ..system.files import load, save
from ..system.hints import List, NamedTuple

# An ended job can take a moment to give its GPUs back, and that is no reason to stop.
PATIENCE_SECONDS = 3
# Two refusals that are further apart belong to different spells.
_SPELL_SECONDS = 30


class Spell(NamedTuple):
    first: float
    last: float
    # The counters that the next period is to publish as 0, and why.
    counters: List[str]
    cause: str


def note(folder: str, counters: List[str], cause: str) -> bool:
    """Record one refusal. Return True if they have gone on for too long."""
    now, spell = time.monotonic(), _read(folder)
    first = now
    if 0 <= now - spell.last < _SPELL_SECONDS:
        first = spell.first
    is_lasting = now - first >= PATIENCE_SECONDS
    closed = spell.counters
    if is_lasting:
        closed = sorted({*closed, *counters})
    is_noted = save(_path(folder), tuple(Spell(first, now, closed, cause)))
    return is_lasting or not is_noted


def take(folder: str) -> Spell:
    """Return the spell for the discovery hook, and end it if it has closed some counter."""
    spell = _read(folder)
    if spell.counters:
        with contextlib.suppress(OSError):
            os.unlink(_path(folder))
    return spell


def _read(folder: str) -> Spell:
    stored = load(_path(folder))
    if isinstance(stored, tuple):
        return Spell(*stored)
    return Spell(0, -_SPELL_SECONDS, [], "")


def _path(folder: str) -> str:
    return folder + "/refusals"
