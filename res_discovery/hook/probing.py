"""Discovery from one run to the next: what the probes remember, and how often each timed out."""

from ..base.hints import Any, Dict, NamedTuple, Tuple
from ..discovery import runner
from ..discovery.settings import Settings
from ..host.live import Host
from ..model.report import TIMEOUT, Report

TIMEOUTS_TO_WITHDRAW = 3


class Probing(NamedTuple):
    timeouts_in_a_row: Dict[str, int] = {}
    probe_memory: Dict[str, Tuple[Any, Any]] = {}


def discover(
    last: Probing, host: Host, settings: Settings, lock_folder: str, started: float
) -> Tuple[Report, Probing]:
    host.memory = dict(last.probe_memory)
    report = runner.discover(host, settings, lock_folder, started)
    streaks = {
        name: min(last.timeouts_in_a_row.get(name, 0) + 1, TIMEOUTS_TO_WITHDRAW)
        for name, outcome in report.probes.items()
        if outcome.status == TIMEOUT
    }
    for name, resource in report.resources.items():
        if streaks.get(resource.probe) == TIMEOUTS_TO_WITHDRAW:
            report.values.setdefault(name, None)
    return report, Probing(streaks, host.memory)
