"""Decides what a run sends to PBS.

A value is due when it has changed, or when all are sent again. Before it sends any, the host asks
the server, for three reasons:

- Overwriting an indirect value, such as `gpu_mem=@node1`, crashes the server.
- A host that was down starts with an old hook, which must not overwrite what is the site's by now.
- A server that restarts before it has saved a change falls back on the old value.

With no answer the host still sends what has changed, so that it never advertises a lost GPU.
"""

from ..model.values import are_equal, is_indirect
from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional, Tuple
from .question import Answer, Placement

# The server's hook saves a change within one period. The rest is for a run of it that is late.
CHECKS = 3

NO_ANSWER = "the server does not answer this host, so only changes are sent until it does"
REMOVED = "the server no longer has this hook, so nothing is sent"
OUT_OF_DATE = "the server has a newer hook, so until that arrives only changes are sent"


class Delivery(NamedTuple):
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
    # Each resource's type, by its lower-case name.
    types: Dict[str, str]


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


def _due(last: Delivery, occasion: Occasion) -> Tuple[Placement, Delivery]:
    """Gives what would be sent if nothing stood in the way, and the record of having sent it."""
    wanted, shown = occasion.wanted, occasion.shown
    assigned = last.assigned if occasion.epoch == last.epoch else {}
    natural_names = wanted.get(occasion.natural, {}).keys()
    sent = assigned.get(occasion.natural, {}).keys() & natural_names
    # A MoM shows nothing until the server has taken its first update, and that is no dispute.
    shows_values = last.mom_has_shown_values or any(shown.get(name) != "" for name in sent)
    disputed = {name: shown[name] for name in sent & shown.keys()} if shows_values else {}
    # Once for each dispute, so that two hooks do not fight every period.
    again = [name for name, text in disputed.items() if last.disputed.get(name) != text]
    contested = {name for name, text in disputed.items() if text}
    if last.server_is_silent and occasion.installation:
        contested = set()  # A MoM shows the old value until a server has taken the new one.
    watched = natural_names - contested
    record = last._replace(
        epoch=occasion.epoch,
        assigned=wanted,
        disputed=disputed,
        mom_has_shown_values=shows_values,
        installed_at=occasion.installed_at,
        unsaved={name: left for name, left in last.unsaved.items() if name in watched},
    )
    return _unsent(wanted, assigned, again), record


def _with_an_answer(
    last: Delivery, occasion: Occasion, due: Placement, record: Delivery, answer: Answer
) -> Decision:
    # Where nothing saves a change, it is looked for in every run.
    step = 1 if occasion.installation else 0
    unsaved = {name: left - step for name, left in record.unsaved.items() if left > step}
    pending: Placement = {}
    indirect: Placement = {}
    for vnode, texts in occasion.wanted.items():
        for name, text in texts.items():
            if vnode not in answer.values:  # The server could not say whether it is indirect.
                if last.assigned.get(vnode, {}).get(name) != text:
                    pending.setdefault(vnode, {})[name] = text
                continue
            present = answer.values[vnode].get(name.lower(), "")
            if is_indirect(present):
                indirect.setdefault(vnode, {})[name] = present
                continue
            differs = not are_equal(occasion.types[name.lower()], present, text)
            if name in due[vnode] or (differs and name in record.unsaved):
                pending.setdefault(vnode, {})[name] = text
                if differs and present:  # PBS itself saves a value that is new to it.
                    unsaved[name] = CHECKS
    record = record._replace(unsaved=unsaved, unanswered={}, indirect=indirect)
    return Decision(pending, record._replace(server_is_silent=False))


def _without_an_answer(
    last: Delivery, occasion: Occasion, due: Placement, record: Delivery
) -> Decision:
    # `install` has just looked for indirect values, and may have removed any of ours.
    is_new_hook = occasion.installed_at != last.installed_at
    changed = _unsent(occasion.wanted, {} if is_new_hook else last.assigned, [])
    repeats = {name: left - 1 for name, left in last.unanswered.items() if left > 1}
    unsaved = dict.fromkeys(record.unsaved, CHECKS)
    if occasion.installation:
        repeated = list(last.unanswered)
        repeats.update(dict.fromkeys(_names(changed), CHECKS))
        unsaved.update(dict.fromkeys(_names(changed), CHECKS))
    else:
        repeated = [*_names(due), *unsaved]
        earlier_names = _names(last.assigned)
        unsaved.update((name, CHECKS) for name in _names(changed) if name in earlier_names)
    pending = _unsent(occasion.wanted, {} if is_new_hook else last.assigned, repeated)
    record = record._replace(unsaved=unsaved, unanswered=repeats, server_is_silent=True)
    is_held_back = any(due[vnode].keys() - pending[vnode].keys() for vnode in due)
    if is_held_back:  # It is then still due in the next run.
        record = record._replace(epoch=last.epoch, disputed=last.disputed)
    for vnode, texts in last.indirect.items():
        for name in texts:
            pending.get(vnode, {}).pop(name, None)
    return Decision(pending, record, NO_ANSWER if is_held_back else "")


def _out_of_date(last: Delivery, occasion: Occasion, answer: Answer) -> Decision:
    """Only a value that the server still has from this host is brought up to date."""
    if not answer.installation:
        return Decision({}, last, REMOVED)
    given_up = answer.installation.split(",")[1:]
    pending: Placement = {}
    assigned = {vnode: dict(texts) for vnode, texts in last.assigned.items()}
    for vnode, texts in _unsent(occasion.wanted, last.assigned, []).items():
        for name, text in texts.items():
            earlier = last.assigned.get(vnode, {}).get(name)
            present = answer.values.get(vnode, {}).get(name.lower(), "")
            is_ours = earlier and are_equal(occasion.types[name.lower()], present, earlier)
            if is_ours and name not in given_up:
                pending.setdefault(vnode, {})[name] = assigned[vnode][name] = text
    return Decision(pending, last._replace(assigned=assigned), OUT_OF_DATE)


def _unsent(wanted: Placement, assigned: Placement, again: List[str]) -> Placement:
    """Returns for each vnode the values that it lacks, and those named in `again`."""
    return {
        vnode: {
            name: text
            for name, text in texts.items()
            if name in again or assigned.get(vnode, {}).get(name) != text
        }
        for vnode, texts in wanted.items()
    }


def _names(placement: Placement) -> List[str]:
    return sorted({name for texts in placement.values() for name in texts})
