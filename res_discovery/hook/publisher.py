"""Turns a report into the texts that PBS takes, and writes them to the vnodes."""

from ..discovery.settings import Settings
from ..model.report import Report
from ..model.values import (
    BOOLEAN,
    FLOAT,
    LONG,
    NEUTRAL,
    SIZE,
    are_equal,
    is_indirect,
    text_of_pbs_value,
)
from ..pbs import publication
from ..system.hints import Any, Dict, List, Optional, Tuple
from .question import Placement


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
        return text_of_pbs_value(value, self.types[name.lower()])

    def disagreements(self, texts: Dict[str, str]) -> Dict[str, str]:
        """Where the MoM shows something else: PBS never took our value, or has dropped it."""
        found = {}
        for name, text in texts.items():
            shown = self.shown(name) or ""
            if not are_equal(self.types[name.lower()], shown, text):
                found[name] = shown
        return found

    def assign(self, placement: Placement) -> List[str]:
        """Says what it skipped: an indirect value from a vnode definition file."""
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
                if is_indirect(str(available[name])):
                    skipped.append(f"skipped {name} on {vnode}: it is {available[name]}")
                else:
                    available[name] = convert.get(self.types[name.lower()], str)(text)
        return skipped
