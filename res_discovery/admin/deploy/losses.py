"""What `uninstall` takes away and what it brings back, in a few lines. `--dry-run` has it all."""

from typing import Iterator, List, Tuple

from ...pbs import workload
from ...pbs.node_sets import few
from ...pbs.workload import Demand
from ...system import terminal
from ..cluster.model import BLANK, group_by
from ..wording import abridge, count
from .preview import Preview, ValueChange
from .site import Site

_NAMES_SHOWN = 3
_REQUESTS_SHOWN = 2
_STRANDED_SHOWN = 12
_Row = Tuple[str, str]


def lines(site: Site, preview: Preview) -> List[str]:
    report = []
    lost = [*_stranded(preview), *_features(site), *_removed_values(preview)]
    if lost:
        report += terminal.section("What is lost", lost, {"stranded": terminal.RED})
    back = list(_what_comes_back(preview))
    if back:
        report += terminal.section("What comes back", back)
    if not report:
        return []
    return [*report[1:], ""]


def _who(demands: List[Demand], most: int = _NAMES_SHOWN) -> str:
    """Name the first few who ask, as in `9 jobs (7.head, 8.head, and 7 more), queue gpu`."""
    parts = []
    for kind, of_kind in group_by(demands, lambda demand: demand.kind).items():
        names = list(dict.fromkeys(demand.owner for demand in of_kind))
        if kind == workload.SERVER:
            parts.append("the server's defaults")
        elif len(names) == 1:
            parts.append(f"{kind} {names[0]}")
        else:
            parts.append(f"{count(len(names), kind)} ({abridge(names, most)})")
    return ", ".join(parts)


def tasks(preview: Preview) -> List[str]:
    if not preview.stranded:
        return []
    return [f"Alter or delete what is stranded: {_who(list(preview.stranded), _STRANDED_SHOWN)}."]


def _stranded(preview: Preview) -> Iterator[_Row]:
    """List the requests that the most jobs have."""
    by_request = sorted(group_by(preview.stranded, str).values(), key=len, reverse=True)
    for alike in by_request[:_REQUESTS_SHOWN]:
        yield "stranded", f"{alike[0]}: {_who(alike)}"
    others = [demand for alike in by_request[_REQUESTS_SHOWN:] for demand in alike]
    if others:
        yield "stranded", f"other requests: {_who(others)}"


def _features(site: Site) -> Iterator[_Row]:
    if not site.has_our_hook():
        return
    features = ["discovery"]
    if site.policy.has_submit_hook():
        features.append("OR and NOT in requests")
    if site.gate:
        features.append("the gate")
    if site.in_force and site.in_force.shared.gpu.assign:
        features.append("each job's own GPUs")
    yield "features", ", ".join(features)


def _removed_values(preview: Preview) -> Iterator[_Row]:
    removed = [change for change in preview.values if _is_blank(change.new)]
    removed = [change for change in removed if not _is_blank(change.old)]
    if removed:
        yield "values", _in_brief(removed, preview)


def _what_comes_back(preview: Preview) -> Iterator[_Row]:
    restored = [change for change in preview.values if not _is_blank(change.new)]
    if restored:
        yield "values", _in_brief(restored, preview)
    _, restored_version = preview.versions
    if restored_version:
        yield "hook", f"{restored_version}, with its config"


def _is_blank(text: object) -> bool:
    return text is None or text in BLANK


def _in_brief(changes: List[ValueChange], preview: Preview) -> str:
    """Name some of the resources, first those that something asks for."""
    asked_for = {demand.resource for demand in preview.dependents}
    names = sorted({change.resource for change in changes})
    names.sort(key=lambda name: name.lower() not in asked_for)
    vnodes = sorted({vnode for change in changes for vnode in change.vnodes})
    return f"{abridge(names, _NAMES_SHOWN)} on {few(vnodes, 30)}"
