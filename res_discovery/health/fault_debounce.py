"""Faults from one run to the next. One shows at once and clears slowly, so the gate cannot flap."""

from ..base.hints import Any, Dict, List, NamedTuple, Tuple
from ..model.faults import Fault
from ..model.report import Report


class Standing(NamedTuple):
    # By identity: the fields of the fault, the clean runs in a row, and whether one is enough.
    standing_faults: Dict[str, Tuple[Tuple[Any, ...], int, bool]] = {}
    # The site's names of the health resources that were last published as other than neutral.
    raised: List[str] = []

    def faults(self) -> List[Fault]:
        return [Fault(*fields) for fields, _, _ in self.standing_faults.values()]

    def after(
        self, report: Report, clear_after: int, is_startup: bool, is_afresh: bool
    ) -> "Standing":
        """`is_afresh`, what is not found now goes, unless its probe has timed out."""
        now = {}
        for identity, (fields, clean_runs, is_brief) in self.standing_faults.items():
            is_brief |= is_startup
            if Fault(*fields).probe in report.undecided:
                now[identity] = (fields, clean_runs, is_brief)
            elif clean_runs + 1 < clear_after and not (is_brief or is_afresh):
                now[identity] = (fields, clean_runs + 1, False)
        for fault in report.faults:
            earlier = self.standing_faults.get(fault.identity())
            # What is found at startup may only be a driver or a mount that is still coming up.
            is_brief = is_startup or (earlier is not None and earlier[2])
            now[fault.identity()] = (tuple(fault), 0, is_brief)
        return self._replace(standing_faults=dict(sorted(now.items())))
