"""Turns a report into the texts that PBS takes, and writes them to the vnodes."""

from ..config.schema import Settings
from ..model import packed
from ..model.report import Report
from ..model.resources import FACTS, ByName
from ..model.values import (
    BOOLEAN,
    FLOAT,
    LONG,
    NEUTRAL,
    SIZE,
    STRING,
    are_equal,
    is_indirect,
    text_of_pbs_value,
    to_text,
)
from ..pbs import definitions
from ..system.hints import Any, Dict, List, Optional, Tuple
from .question import Placement


class Publisher:
    def __init__(self, pbs: Any, natural: str, types: ByName[str]) -> None:
        """`types` has the type of each resource that the site has defined."""
        self.pbs = pbs
        self.natural = natural
        self.types = types
        self.vnodes = pbs.event().vnode_list

    def texts(self, report: Report, settings: Settings) -> Tuple[Dict[str, str], List[str]]:
        """Return by name what the site's definitions can hold, and why the rest is skipped."""
        texts, undefined, problems = {}, [], []
        for resource_id, value in report.values.items():
            resource = report.resources[resource_id]
            if resource_id in report.packed or definitions.is_withheld(resource, value):
                continue
            name, defined = resource.name, self.types.get(resource.name, "")
            text = definitions.fit(resource, value, defined, resource_id in settings.single_value)
            if text is not None:
                texts[name] = text
            elif defined:
                problems.append(f"skipped {name}: it is defined as {defined}, not {resource.kind}")
            else:
                undefined.append(name)  # PBS would define it, with a type that it guesses.
        if undefined:
            names = ", ".join(undefined)
            problems.append(f"skipped, as not defined: {names}; run `res-discovery install`")
        return texts, problems

    def facts(self, report: Report, settings: Settings, last: str) -> Dict[str, str]:
        """Return `discovery_facts`, if the site has use for it. What is unknown stays as `last`."""
        if not report.packed or self.types.get(FACTS) != STRING:
            return {}
        earlier, texts = packed.split_facts(last), {}
        for resource_id in report.packed:
            resource = report.resources[resource_id]
            name = packed.key_of(resource_id, settings.names)
            value = report.values.get(resource_id)
            if resource_id in report.values and not definitions.is_withheld(resource, value):
                texts[name] = to_text(resource.kind, value)
            elif name in earlier:
                texts[name] = earlier[name]
        return {FACTS: packed.join_facts(texts) or NEUTRAL[STRING]}

    def neutral(self, names: List[str]) -> Dict[str, str]:
        return {name: NEUTRAL[self.types[name]] for name in names if name in self.types}

    def place(self, texts: Dict[str, str]) -> Placement:
        return definitions.place(texts, self.types, self.natural, list(self.vnodes.keys()))

    def shown(self, name: str) -> Optional[str]:
        """Return what the MoM remembers that a hook last set. The server's value may differ."""
        value = self.vnodes[self.natural].resources_available[name]
        if value is None:
            return None
        return text_of_pbs_value(value, self.types[name])

    def disagreements(self, texts: Dict[str, str]) -> Dict[str, str]:
        """Return what the MoM shows in place of these. PBS never took them, or has dropped them."""
        found = {}
        for name, text in texts.items():
            shown = self.shown(name) or ""
            if not are_equal(self.types[name], shown, text):
                found[name] = shown
        return found

    def assign(self, placement: Placement) -> List[str]:
        """Set the values, and say which were skipped for an indirect one in a vnode's file."""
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
                    available[name] = convert.get(self.types[name], str)(text)
        return skipped
