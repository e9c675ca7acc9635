"""Debouncing shows a fault at once but clears it only after some clean runs, so it cannot flap."""

from ..model.faults import Fault
from ..model.report import Report
from ..system.hints import Any, Dict, List, NamedTuple, Tuple


class TrackedFault(NamedTuple):
    fault: Fault
    clean_runs: int  # how many runs in a row have not found it
    # A fault that is found at startup may only be a driver or a mount that is still coming up.
    clears_at_once: bool


class FaultHistory(NamedTuple):
    # Each TrackedFault by its fault's identity, as plain tuples because marshal takes no others.
    standing_faults: Dict[str, Tuple[Tuple[Any, ...], int, bool]] = {}
    # The site's names of the health resources that were last published as other than neutral.
    raised: List[str] = []

    def tracked(self) -> Dict[str, TrackedFault]:
        return {
            identity: TrackedFault(Fault(*fields), clean_runs, clears_at_once)
            for identity, (fields, clean_runs, clears_at_once) in self.standing_faults.items()
        }

    def faults(self) -> List[Fault]:
        return [each.fault for each in self.tracked().values()]

    def after(
        self, report: Report, clear_after: int, is_startup: bool, is_afresh: bool
    ) -> "FaultHistory":
        """Counts one more run. With `is_afresh`, one clean run is enough to clear any fault."""
        earlier, now = self.tracked(), {}
        for identity, each in earlier.items():
            at_once = each.clears_at_once or is_startup
            if each.fault.probe in report.undecided:
                now[identity] = each._replace(clears_at_once=at_once)
            elif each.clean_runs + 1 < clear_after and not (at_once or is_afresh):
                now[identity] = each._replace(clean_runs=each.clean_runs + 1)
        for fault in report.faults:
            identity = fault.identity()
            at_once = is_startup or (identity in earlier and earlier[identity].clears_at_once)
            now[identity] = TrackedFault(fault, 0, at_once)
        plain = {k: (tuple(v.fault), v.clean_runs, v.clears_at_once) for k, v in now.items()}
        return self._replace(standing_faults=dict(sorted(plain.items())))
