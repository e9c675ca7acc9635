"""Discovery from one run to the next: what the probes remember, and how often each timed out."""

from ..base.hints import Any, Dict, NamedTuple, Tuple
from ..discovery import runner
from ..discovery.settings import Settings
from ..host.live import Host
from ..model.report import TIMEOUT, Report
from ..probes.gpu.expected_cards import SEEN

TIMEOUTS_TO_WITHDRAW = 3


class Probing(NamedTuple):
    timeouts_in_a_row: Dict[str, int] = {}
    probe_memory: Dict[str, Tuple[Any, Any]] = {}

    def without_caches(self) -> "Probing":
        """For a new release, which may work things out differently."""
        return self._replace(probe_memory={k: v for k, v in self.probe_memory.items() if k == SEEN})


def discover(
    last: Probing, host: Host, settings: Settings, lock_folder: str, started: float
) -> Tuple[Report, Probing]:
    host.memory = dict(last.probe_memory)
    last_chance = [k for k, n in last.timeouts_in_a_row.items() if n + 1 >= TIMEOUTS_TO_WITHDRAW]
    report = runner.discover(host, settings, lock_folder, started, last_chance)
    streaks = {
        name: min(last.timeouts_in_a_row.get(name, 0) + 1, TIMEOUTS_TO_WITHDRAW)
        for name, outcome in report.probes.items()
        if outcome.status == TIMEOUT
    }
    return report, Probing(streaks, host.memory)
