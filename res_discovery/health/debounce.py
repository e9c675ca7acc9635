"""Debouncing shows a fault at once but clears it only after some clean runs, so it cannot flap."""

from ..model.faults import Fault
from ..model.report import Report
from ..system.hints import Any, Dict, List, NamedTuple, Tuple


class TrackedFault(NamedTuple):
    fault: Fault
    clean_runs: int  # How many runs in a row have not found it.
    # A fault that is found at startup may only be a driver or a mount that is still coming up.
    clears_at_once: bool


class FaultHistory(NamedTuple):
    # Each TrackedFault by its fault's identity, in the plain tuples of the state's format.
    standing_faults: Dict[str, Tuple[Tuple[Any, ...], int, bool]] = {}
    # The names of the pools, and of the health resources that were last published as not neutral.
    raised: List[str] = []

    def tracked(self) -> Dict[str, TrackedFault]:
        tracked = {}
        for identity, (fields, clean_runs, clears_at_once) in self.standing_faults.items():
            tracked[identity] = TrackedFault(Fault(*fields), clean_runs, clears_at_once)
        return tracked

    def faults(self) -> List[Fault]:
        return [tracked.fault for tracked in self.tracked().values()]

    def after(
        self, report: Report, clear_after: int, is_startup: bool, is_afresh: bool
    ) -> "FaultHistory":
        """Count one more run. With `is_afresh`, one clean run is enough to clear any fault."""
        earlier, now = self.tracked(), {}
        for identity, (fault, clean_runs, clears_at_once) in earlier.items():
            clears_at_once = clears_at_once or is_startup
            if fault.probe in report.undecided:
                now[identity] = TrackedFault(fault, clean_runs, clears_at_once)
            elif clean_runs + 1 < clear_after and not (clears_at_once or is_afresh):
                now[identity] = TrackedFault(fault, clean_runs + 1, False)
        for fault in report.faults:
            identity = fault.identity()
            is_since_startup = identity in earlier and earlier[identity].clears_at_once
            now[identity] = TrackedFault(fault, 0, is_startup or is_since_startup)
        stored = {}
        for identity, (fault, clean_runs, clears_at_once) in sorted(now.items()):
            stored[identity] = (tuple(fault), clean_runs, clears_at_once)
        return self._replace(standing_faults=stored)
