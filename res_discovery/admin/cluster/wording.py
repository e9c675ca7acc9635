"""Puts the answer of `match` into words."""

import functools
from typing import Iterator, List, Tuple

from ...pbs.node_sets import few
from ...requests.select_advice import as_options
from ...system import terminal
from .. import wording
from ..wording import count
from .explanation import ENDED, OTHER, RUNNING, Answer, ChunkAnswer
from .verdict import BUSY, FREE, NEVER, UNAVAILABLE

_COLOURS = {"ruled out by": terminal.RED, "try": terminal.GREEN}
_CAUSES_SHOWN = 12


def lines(answer: Answer) -> Iterator[str]:
    in_short = functools.lru_cache(maxsize=None)(few)  # Many chunks have the same hosts.
    if answer.warning:
        yield from [*terminal.heading(f"{answer.warning}. This is what it would run:"), ""]
    for chunk in answer.chunks:
        hosts = (count(len(chunk.hosts), "host"), in_short(tuple(chunk.hosts), 2000))
        yield from terminal.heading(chunk.chunk)
        yield from terminal.table([hosts, *_of_chunk(chunk)], 2, _COLOURS)
        yield ""
    yield from terminal.heading(_conclusion(answer))
    yield from terminal.table(_remarks(answer), 2, _COLOURS)
    if answer.instead:  # It is never wrapped, so that it can be pasted.
        yield "  to get what you meant, use " + terminal.plain(as_options(answer.instead))


def _of_chunk(chunk: ChunkAnswer) -> Iterator[Tuple[str, str]]:
    if chunk.hosts:
        yield "with room now", f"{chunk.free:,}"
    for title, hosts in (("down or offline", chunk.unavailable), ("degraded", chunk.degraded)):
        if hosts:
            yield title, few(hosts)
    if chunk.hosts and not chunk.fits():
        yield "but", f"there is room for {chunk.room} of its {chunk.copies} copies"
    if chunk.conflict:
        *others, last = chunk.conflict
        which = "both" if len(others) == 1 else "all of"
        yield "ruled out by", f"no host has {which} {', '.join(others)} and {last}"
    for obstacle in chunk.obstacles:
        offered = wording.abridge(obstacle.offered, 12) or "nothing"
        if chunk.conflict:
            yield "with the rest", f"{obstacle.term.partition('=')[0]} is {offered}"
        else:
            yield from [("ruled out by", obstacle.term), ("on offer", offered)]
        if obstacle.fix:
            is_ptx = "=compute_" in obstacle.fix and "=sm" in obstacle.term.lower()
            yield "try", obstacle.fix + (", if your program carries PTX" if is_ptx else "")
    yield from (("note", hint) for hint in chunk.hints)


def _conclusion(answer: Answer) -> str:
    job = answer.job
    subject = f"Job {job.id}" if job else "The request"
    subject += f", in queue {answer.queue}," if answer.queue else ""
    endings = {
        FREE: "can run, and hosts have room for it now",
        BUSY: "can run, once those hosts are free: they are busy now",
        UNAVAILABLE: "cannot run now: hosts that it needs are down, offline or degraded",
        NEVER: f"cannot run: {_why_never(answer)}",
        OTHER: "is not waiting for hardware" if job else "would be refused",
        RUNNING: "is running",
        ENDED: "has ended",
    }
    if "@" in (answer.queue or ""):
        return f"{subject} is for another server to judge."
    return f"{subject} {endings[answer.verdict]}."


def _why_never(answer: Answer) -> str:
    chunks = answer.chunks
    if all(chunk.fits() for chunk in chunks):
        if answer.group_by:
            return f"no group of hosts with one {' or '.join(answer.group_by)} can hold it"
        return "its chunks fit one at a time, but not together"
    if all(chunk.hosts or chunk.unavailable for chunk in chunks):
        return "there will never be room for all of it"
    return f"no host {'of that queue ' if answer.other_hosts else ''}could ever run it"


def _remarks(answer: Answer) -> List[Tuple[str, str]]:
    job, is_stuck = answer.job, not answer.matches
    rows = [("because", reason) for reason in answer.reasons]
    if is_stuck:
        causes = list(answer.causes.items())[:_CAUSES_SHOWN]
        rows += [("why", f"{few(hosts)}: {cause}") for cause, hosts in causes]
        rows += [("defaults", ", ".join(answer.defaults))] if answer.defaults else []
    if answer.verdict == NEVER and answer.other_hosts and not answer.other_queues:
        rows.append(("not counted", f"{count(answer.other_hosts, 'host')} of other queues"))
    for queue in answer.other_queues[:4]:
        rows.append(("try", f"qmove {queue} '{job.id}'" if job else f"-q {queue}"))
    if job and job.comment and answer.verdict in (OTHER, BUSY):
        rows.append(("PBS says", job.comment))
    return rows + [("note", note) for note in answer.notes if note != answer.warning]
