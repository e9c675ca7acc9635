"""Works out what to send to PBS in this run, and writes it to the vnodes."""

from ..base.hints import Any, Dict, List, NamedTuple, Optional, Tuple
from ..discovery.settings import Settings
from ..model.report import Report
from ..model.values import BOOLEAN, FLOAT, LONG, NEUTRAL, NUMBERS, SIZE, parse
from ..rules import publication
from .logbook import unsent

# For each vnode, the text of each resource.
Placement = Dict[str, Dict[str, str]]


class Delivery(NamedTuple):
    # When this changes, everything is sent again.
    epoch: Tuple[Any, ...] = ()
    assigned: Placement = {}
    # What the MoM showed in place of what we had assigned.
    disputed: Dict[str, str] = {}
    mom_has_shown_values: bool = False


def plan_delivery(
    last: Delivery, wanted: Placement, epoch: Tuple[Any, ...], natural: str, shown: Dict[str, str]
) -> Tuple[Placement, Delivery]:
    """What to assign now, and the record of that.

    `shown` is what the MoM has on the natural vnode, where that differs from what was assigned.
    """
    assigned = last.assigned if epoch == last.epoch else {}
    sent = assigned.get(natural, {}).keys() & wanted.get(natural, {}).keys()
    # A MoM shows nothing until the server has taken its first update, and that is no dispute.
    shows_values = last.mom_has_shown_values or any(shown.get(name) != "" for name in sent)
    disputed = {name: shown[name] for name in sent & shown.keys()} if shows_values else {}
    # Once for each dispute, so that two hooks do not fight every period.
    again = {name for name, text in disputed.items() if last.disputed.get(name) != text}
    return unsent(wanted, assigned, again), Delivery(epoch, wanted, disputed, shows_values)


class Publisher:
    def __init__(self, pbs: Any, natural: str, types: Dict[str, str]) -> None:
        self.pbs, self.natural, self.types = pbs, natural, types
        self.vnodes = pbs.event().vnode_list

    def texts(self, report: Report, settings: Settings) -> Tuple[Dict[str, str], List[str]]:
        """What the site's definitions can hold, and why the rest is skipped."""
        texts, undefined, problems = {}, [], []
        for name, value in report.values.items():
            resource, defined = report.resources[name], self.types.get(name.lower(), "")
            text = publication.text_of(resource, value, defined, name in settings.single_value)
            if text is not None:
                texts[name] = text
            elif publication.is_withheld(resource, value):
                continue
            elif defined:
                problems.append(f"skipped {name}: it is defined as {defined}, not {resource.kind}")
            else:
                undefined.append(name)  # PBS would define it, with a type that it guesses.
        if undefined:
            names = ", ".join(undefined)
            problems.append(f"skipped, as not defined: {names}; run `res-discovery install`")
        return texts, problems

    def neutral(self, names: List[str]) -> Dict[str, str]:
        return {k: NEUTRAL[self.types[k.lower()]] for k in names if k.lower() in self.types}

    def place(self, texts: Dict[str, str]) -> Placement:
        return publication.place(texts, self.types, self.natural, list(self.vnodes.keys()))

    def shown(self, name: str) -> Optional[str]:
        """The MoM's memory of what a hook last set. The server's value may differ."""
        value = self.vnodes[self.natural].resources_available[name]
        if value is None:
            return None
        return str(bool(value)) if self.types[name.lower()] == BOOLEAN else str(value)

    def disagreements(self, texts: Dict[str, str]) -> Dict[str, str]:
        """Where the MoM shows something else: PBS never took our value, or has dropped it."""
        shown = {name: self.shown(name) or "" for name in texts}
        return {k: text for k, text in shown.items() if not self._same(k, text, texts[k])}

    def _same(self, name: str, one: str, other: str) -> bool:
        kind = self.types[name.lower()]
        try:
            return one == other or (kind in NUMBERS and parse(kind, one) == parse(kind, other))
        except ValueError:
            return False

    def assign(self, placement: Placement) -> List[str]:
        """Says what it skipped. Overwriting an indirect value crashes the server."""
        convert = {
            SIZE: self.pbs.size,
            LONG: int,
            FLOAT: float,
            BOOLEAN: lambda text: text == "True",
        }
        skipped = []
        for vnode, texts in placement.items():
            available = self.vnodes[vnode].resources_available
            for name, text in texts.items():
                if str(available[name]).startswith("@"):
                    skipped.append(f"skipped {name} on {vnode}: it is {available[name]}")
                else:
                    available[name] = convert.get(self.types[name.lower()], str)(text)
        return skipped
