"""`inventory --since`: the changes that the server's hook has seen, with their times."""

import contextlib
import re
import time
from typing import Any, Dict, Iterator, List, Tuple

from ...config.schema import Settings
from ...health.words import explain
from ...hook import logbook
from ...model.faults import FAULTS
from ...pbs import server
from ...pbs.node_sets import compact
from ...server import history
from ...server.history import Change
from ...system import terminal
from ...system.errors import CommandError
from ..command import FINDING, SUCCESS, Result
from .model import BLANK, MINIMUMS, group_by, headline

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DATE_FORMS = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M")


def since(text: str, settings: Settings) -> Result:
    start = _read_time(text)
    try:
        recorded = list(history.read(server.private_folder()))
    except PermissionError:
        raise CommandError("only root can read the history, on the PBS server's host") from None
    if not recorded:
        raise CommandError(
            "there is no history here; the server's hook keeps one on the PBS server's host, "
            "from its first run after `res-discovery install`"
        )
    # The `_min` arrays only follow other values.
    derived = {settings.names.name_of(resource_id) for resource_id in MINIMUMS}
    changes = [
        change
        for change in recorded
        if change.time >= start and change.event != history.BEGAN and change.resource not in derived
    ]
    begins = recorded[0].time
    document = {
        "since": _for_programs(start),
        "history_begins": _for_programs(begins),
        "changes": [_as_json(change) for change in changes],
    }
    lines = list(_lines(changes, settings))
    if not changes:
        lines = [f"Nothing has changed since {_for_people(max(start, begins))}."]
    if begins > start:
        lines.append(f"The history goes back only to {_for_people(begins)}.")
    return Result(document, lines, FINDING if changes else SUCCESS)


def _read_time(text: str) -> float:
    span = re.fullmatch(r"([0-9]{1,6}) *([mhdw])", text.strip().lower())
    if span:
        return max(time.time() - int(span.group(1)) * _SECONDS[span.group(2)], 0)
    for form in _DATE_FORMS:
        with contextlib.suppress(ValueError, OverflowError):
            return time.mktime(time.strptime(text.strip(), form))
    raise CommandError(
        f"--since takes a span such as 30d, 12h, 90m or 2w, or a date such as 2026-11-30; "
        f"not {text[:60]!r}"
    )


def _for_people(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _for_programs(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _as_json(change: Change) -> Dict[str, Any]:
    return dict(change._asdict(), time=_for_programs(change.time))


def _lines(changes: List[Change], settings: Settings) -> Iterator[str]:
    """Give each moment a heading for the hosts that changed alike."""

    def moment(change: Change) -> Tuple[float, Tuple[str, ...]]:
        return change.time, tuple(change.hosts)

    for (seconds, hosts), together in group_by(changes, moment).items():
        yield from terminal.heading(f"{_for_people(seconds)}  {compact(hosts)}")
        for change in together:
            yield from terminal.table([(text,) for text in _describe(change, settings)], 2)


def _describe(change: Change, settings: Settings) -> List[str]:
    if change.event == history.ADDED:
        return ["first reported"]
    if change.resource is None:
        return ["removed from PBS"]
    resource = settings.names.by_name.get(change.resource)
    resource_id = resource.id if resource else ""
    old = change.old or ""
    new = change.new or "(unset)"
    if resource_id == FAULTS:
        return _of_faults(old, change.new or "") or [f"{change.resource}: {old} -> {new}"]
    if headline(resource_id, old) != headline(resource_id, new):
        old = headline(resource_id, old)
        new = headline(resource_id, new)
    return [logbook.describe(change.resource, old, new)]


def _of_faults(old: str, new: str) -> List[str]:
    before = [fault for fault in old.split(",") if fault not in BLANK]
    after = [fault for fault in new.split(",") if fault not in BLANK]
    lines = [f"fault: {explain(fault).what}" for fault in after if fault not in before]
    lines += [f"cleared: {explain(fault).what}" for fault in before if fault not in after]
    return lines
