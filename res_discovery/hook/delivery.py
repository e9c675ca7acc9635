"""Decides what a run sends to PBS.

A value is due when it has changed, or when all are sent again. Before it sends any, the host asks
the server, for three reasons:

- Overwriting an indirect value, such as `gpu_mem=@node1`, crashes the server.
- A host that was down starts with an old hook, which must not overwrite what is the site's by now.
- A server that restarts before it has saved a change falls back on the old value.

With no answer the host still sends what has changed, so that it never advertises a lost GPU.
"""

import time
import zlib

from ..model.resources import ByName
from ..model.values import are_equal, is_indirect
from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional, Tuple
from .question import Answer, Placement

# The server's hook saves a change within one period. The rest is for a run of it that is late.
CHECKS = 3

NO_ANSWER = "the server does not answer this host, so only changes are sent until it does"
REMOVED = "the server no longer has this hook, so nothing is sent"
OUT_OF_DATE = "the server has a newer hook, so until that arrives only changes are sent"


class Delivery(NamedTuple):
    """The record of what was sent."""

    # When this changes, everything is sent again.
    epoch: Tuple[Any, ...] = ()
    assigned: Placement = {}
    # What the MoM showed in place of what we had assigned.
    disputed: Dict[str, str] = {}
    mom_has_shown_values: bool = False
    # When the hook that assigned those values arrived on the host.
    installed_at: int = 0
    # For each change that the server may not have saved yet, how many more runs look for it there.
    unsaved: Dict[str, int] = {}
    # For each change that was sent with no answer, how many more such runs repeat it.
    unanswered: Dict[str, int] = {}
    # The indirect values in the server's last answer.
    indirect: Placement = {}
    # Whether the last question had no answer.
    server_is_silent: bool = False


class Occasion(NamedTuple):
    """What a run knows before it asks the server."""

    wanted: Placement
    natural: str
    # What the MoM has on the natural vnode, where that differs from what was assigned.
    shown: Dict[str, str]
    epoch: Tuple[Any, ...]
    installed_at: int
    # Empty in a bundle that was imported by hand. No hook of the server then saves its changes.
    installation: str
    types: ByName[str]


class Decision(NamedTuple):
    pending: Placement
    record: Delivery
    # Why something that is due is held back, if it is.
    problem: str = ""


def decide(last: Delivery, occasion: Occasion, ask: Callable[[], Optional[Answer]]) -> Decision:
    due, record = _due(last, occasion)
    if not any(due.values()) and not record.unsaved:
        return Decision({}, record)
    answer = ask()
    if answer is None:
        return _without_an_answer(last, occasion, due, record)
    if not is_current(occasion.installation, answer):
        return _out_of_date(last, occasion, answer)
    return _with_an_answer(last, occasion, due, record, answer)


def is_current(installation: str, answer: Answer) -> bool:
    return not installation or answer.installation.split(",")[0] == installation


def refresh_slot(node: str, refresh: float) -> int:
    """Return a number that changes every `refresh` seconds, at a moment set by the name."""
    # The multiplier scatters names that differ in one digit.
    phase = zlib.crc32(node.encode("utf-8", "replace")) * 2654435761 % 2**32 / 2**32
    return int(time.time() / refresh + phase)


def without_indirect(placement: Placement, answer: Optional[Answer]) -> Placement:
    direct: Placement = {}
    for vnode, name, text in entries(placement):
        if answer is None or not is_indirect(answer.value(vnode, name)):
            direct.setdefault(vnode, {})[name] = text
    return direct


def _due(last: Delivery, occasion: Occasion) -> Tuple[Placement, Delivery]:
    """Return what would be sent if nothing stood in the way, and the record of having sent it."""
    assigned = last.assigned if occasion.epoch == last.epoch else {}
    names = occasion.wanted.get(occasion.natural, {}).keys()
    sent = names & assigned.get(occasion.natural, {}).keys()

    # A MoM shows nothing until the server has taken its first update, and that is no dispute.
    shows_values = last.mom_has_shown_values or any(occasion.shown.get(name) != "" for name in sent)
    disputed = {}
    if shows_values:
        disputed = {name: occasion.shown[name] for name in sent & occasion.shown.keys()}
    # Once for each dispute, so that two hooks do not fight every period.
    again = [name for name, text in disputed.items() if last.disputed.get(name) != text]

    # A change is no longer looked for once another hook has set that resource. But a MoM also
    # shows the old value until a server has taken the new one.
    watched = set(names)
    if not (last.server_is_silent and occasion.installation):
        watched -= {name for name, text in disputed.items() if text}
    record = last._replace(
        epoch=occasion.epoch,
        assigned=occasion.wanted,
        disputed=disputed,
        mom_has_shown_values=shows_values,
        installed_at=occasion.installed_at,
        unsaved={name: runs for name, runs in last.unsaved.items() if name in watched},
    )
    return _unsent(occasion.wanted, assigned, again), record


def _with_an_answer(
    last: Delivery, occasion: Occasion, due: Placement, record: Delivery, answer: Answer
) -> Decision:
    unsaved = dict(record.unsaved)  # Where no hook saves a change, every run looks for it.
    if occasion.installation:
        unsaved = _one_run_later(unsaved)
    pending: Placement = {}
    indirect: Placement = {}
    for vnode, name, text in entries(occasion.wanted):
        if vnode not in answer.values:  # The server could not say whether it is indirect.
            if last.assigned.get(vnode, {}).get(name) != text:
                pending.setdefault(vnode, {})[name] = text
            continue
        present = answer.value(vnode, name)
        if is_indirect(present):
            indirect.setdefault(vnode, {})[name] = present
            continue
        differs = not are_equal(occasion.types[name], present, text)
        if name in due[vnode] or (differs and name in record.unsaved):
            pending.setdefault(vnode, {})[name] = text
            if differs and present:  # PBS itself saves a value that is new to it.
                unsaved[name] = CHECKS
    record = record._replace(
        unsaved=unsaved, unanswered={}, indirect=indirect, server_is_silent=False
    )
    return Decision(pending, record)


def _without_an_answer(
    last: Delivery, occasion: Occasion, due: Placement, record: Delivery
) -> Decision:
    assigned = last.assigned
    if occasion.installed_at != last.installed_at:
        assigned = {}  # `install` has just looked for indirect values, and may have removed ours.
    changed = _names(_unsent(occasion.wanted, assigned, []))
    unanswered = _one_run_later(last.unanswered)
    unsaved = dict.fromkeys(record.unsaved, CHECKS)
    if occasion.installation:
        again = list(last.unanswered)
        unanswered.update(dict.fromkeys(changed, CHECKS))
        unsaved.update(dict.fromkeys(changed, CHECKS))
    else:
        again = [*_names(due), *unsaved]
        replaced = set(changed).intersection(_names(last.assigned))
        unsaved.update(dict.fromkeys(replaced, CHECKS))
    pending = _unsent(occasion.wanted, assigned, again)
    record = record._replace(unsaved=unsaved, unanswered=unanswered, server_is_silent=True)

    problem = ""
    if any(due[vnode].keys() - pending[vnode].keys() for vnode in due):
        problem = NO_ANSWER
        record = record._replace(epoch=last.epoch, disputed=last.disputed)  # So it stays due.
    for vnode, name, _ in entries(last.indirect):
        pending.get(vnode, {}).pop(name, None)
    return Decision(pending, record, problem)


def _out_of_date(last: Delivery, occasion: Occasion, answer: Answer) -> Decision:
    """Bring up to date only the values that the server still has from this host."""
    if not answer.installation:
        return Decision({}, last, REMOVED)
    given_up = answer.installation.split(",")[1:]
    pending: Placement = {}
    assigned = {vnode: dict(texts) for vnode, texts in last.assigned.items()}
    for vnode, name, text in entries(_unsent(occasion.wanted, last.assigned, [])):
        earlier = last.assigned.get(vnode, {}).get(name)
        if not earlier or name in given_up:
            continue
        if are_equal(occasion.types[name], answer.value(vnode, name), earlier):
            pending.setdefault(vnode, {})[name] = text
            assigned[vnode][name] = text
    return Decision(pending, last._replace(assigned=assigned), OUT_OF_DATE)


def _unsent(wanted: Placement, assigned: Placement, again: List[str]) -> Placement:
    """Return for each vnode the values that it lacks, and those named in `again`."""
    unsent: Placement = {}
    for vnode, texts in wanted.items():
        has = assigned.get(vnode, {})
        unsent[vnode] = {
            name: text for name, text in texts.items() if name in again or has.get(name) != text
        }
    return unsent


def _one_run_later(runs_left: Dict[str, int]) -> Dict[str, int]:
    return {name: runs - 1 for name, runs in runs_left.items() if runs > 1}


def entries(placement: Placement) -> List[Tuple[str, str, str]]:
    """List each value with its vnode and its name."""
    entries = []
    for vnode, texts in placement.items():
        entries += [(vnode, name, text) for name, text in texts.items()]
    return entries


def _names(placement: Placement) -> List[str]:
    return sorted({name for _, name, _ in entries(placement)})
