"""What a command is about to change, and who depends on that."""

import difflib
from collections import defaultdict
from typing import Any, Collection, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from ...base.text import decode
from ...bundle import builder
from ...model import values
from ...model.resources import Resource
from ...requests import spelling
from ...rules import matching
from ..fleet.profiles import grouped
from ..pbs import server, workload
from ..pbs.hooks import Hook
from ..pbs.node_values import Changes
from ..pbs.nodes import Node, Vnode, fold
from ..pbs.workload import Demand
from ..ui import terminal
from ..ui.ranges import compact

# As a new value: whatever the host will find.
FOUND = ""
_VALUES_SHOWN = 12
# The values of one resource on the vnodes of one host.
_Texts = Tuple[Optional[str], ...]


class ValueChange(NamedTuple):
    resource: str
    old: Optional[str]
    new: Optional[str]
    vnodes: List[str]


class Preview:
    def __init__(self, old: Optional[Hook], new: Optional[Hook], trial: bool = False) -> None:
        """Between two states of the discovery hook, where None is no hook."""
        self.trial = trial
        self.versions = (_version(old), _version(new))
        self.config_diff = _diff(old.config, new.config) if old and new else []
        self.values: List[ValueChange] = []
        self.dependents: List[Demand] = []
        # Those that no host will satisfy, with the value to ask for where that is known.
        self.stranded: Dict[Demand, Optional[str]] = {}

    def assess(
        self,
        vnodes: List[Vnode],
        changes: Changes,
        also: Collection[str],
        resources: Dict[str, Resource],
        definitions: server.Listing,
    ) -> None:
        """`also` are resources that change in another way than by a value."""
        groups: Dict[Tuple[str, Optional[str], Optional[str]], List[str]] = defaultdict(list)
        for vnode in vnodes:
            for name, new in changes.get(vnode.name, {}).items():
                if vnode.available.get(name) != new:
                    groups[name, vnode.available.get(name), new].append(vnode.name)
        ordered = sorted(groups, key=lambda key: (key[0], -len(groups[key])))
        self.values = [ValueChange(*key, groups[key]) for key in ordered if key[1] is not None]
        names = {name.lower(): name for name in (*also, *(key[0] for key in groups))}
        # PBS has no job or default that names a resource which it does not know.
        self.dependents = workload.demands(names.keys() & definitions.keys())
        offers: Dict[str, _Offer] = {}
        for demand in self.dependents:
            name, kind = names[demand.resource], definitions[demand.resource].get("type", "")
            if name not in offers:
                offers[name] = _Offer(name, kind, resources.get(name), fold(vnodes), changes)
            if demand.value and demand.state != "R" and offers[name].loses(demand.value):
                self.stranded[demand] = offers[name].correction(demand.value)

    def task(self) -> List[str]:
        """For the administrator, if anything is stranded."""
        if not self.stranded:
            return []
        owners = ", ".join(_owners(list(self.stranded)))
        fixes = workload.commands_to_mend({k: fix for k, fix in self.stranded.items() if fix})
        if not all(fix and k.kind != workload.RESERVATION for k, fix in self.stranded.items()):
            fixes.append("# by hand: ask for what is on offer, as `res-discovery match` shows it")
        return ["\n".join([f"These ask for a value that no host will have: {owners}.", *fixes])]

    def to_json(self) -> Dict[str, Any]:
        return {
            "versions": dict(zip(("old", "new"), self.versions)),
            "config_diff": self.config_diff,
            "values": [
                dict(change._asdict(), new=change.new or None, known=change.new != FOUND)
                for change in self.values
            ],
            "dependents": [
                {"kind": d.kind, "name": d.owner, "request": str(d), "stranded": d in self.stranded}
                for d in self.dependents
            ],
        }

    def lines(self) -> Iterator[str]:
        old, new = self.versions
        if old != new:
            yield from terminal.paragraph(f"Hook: {old or 'none'} -> {new or 'none'}")
        if self.config_diff:
            yield from map(terminal.plain, ["", *self.config_diff])
        if self.values:
            title = "would change without log_only" if self.trial else "change"
            yield from ["", *terminal.heading(f"Values that {title}")]
            yield from terminal.table(self._value_rows(), indent=2)
        if self.dependents:
            yield from ["", *terminal.heading("What depends on the changes")]
            yield from terminal.table(self._dependent_rows(), 2, {"stranded": terminal.RED})
        if old != new or self.config_diff or self.values or self.dependents:
            yield ""

    def _value_rows(self) -> Iterator[Tuple[str, str]]:
        for name, changes in grouped((each.resource, each) for each in self.values).items():
            for change in changes[:_VALUES_SHOWN]:
                old, new = _brief(change.old), _brief(change.new)
                yield name, f"{old} -> {new} on {terminal.few(change.vnodes)}"
            if len(changes) > _VALUES_SHOWN:
                yield name, f"and {len(changes) - _VALUES_SHOWN} more values, which --json lists"

    def _dependent_rows(self) -> Iterator[Tuple[str, str]]:
        groups = grouped(((each not in self.stranded, str(each)), each) for each in self.dependents)
        for (is_safe, request), demands in sorted(groups.items()):
            yield "uses" if is_safe else "stranded", f"{request}: {', '.join(_owners(demands))}"


class _Offer:
    """What the cluster has of one resource, before and after."""

    def __init__(
        self, name: str, kind: str, ours: Optional[Resource], hosts: List[Node], changes: Changes
    ) -> None:
        self.kind, self.ours = kind, ours
        self.before: Set[_Texts] = set()
        self.after: Set[_Texts] = set()
        for host in hosts:
            now = {vnode.name: vnode.value(name) or None for vnode in host.vnodes}
            self.before.add(tuple(now.values()))
            self.after.add(tuple(changes.get(k, {}).get(name, text) for k, text in now.items()))
        self.may_be_found = any(FOUND in texts for texts in self.after)

    def loses(self, wanted: str) -> bool:
        if self.may_be_found and not self._mistake(wanted):
            return False
        return self._has(self.before, wanted) and not self._has(self.after, wanted)

    def correction(self, wanted: str) -> Optional[str]:
        mistake = self._mistake(wanted)
        if not mistake or not mistake.fix:
            return None
        # A plain string gets only the first element, which may be a longer name.
        is_whole = self.ours is not None and self.ours.kind == self.kind
        is_likely = is_whole and self.may_be_found
        return mistake.fix if is_likely or self._has(self.after, mistake.fix) else None

    def _mistake(self, wanted: str) -> Optional[spelling.Mistake]:
        if self.ours and self.kind in (values.STRING, values.ARRAY):
            return spelling.check(self.ours.origin, wanted)
        return None

    def _has(self, hosts: Set[_Texts], wanted: str) -> bool:
        try:
            offered = (each for texts in hosts for each in self._offered(texts))
            return any(matching.meets(self.kind, each, wanted) for each in offered)
        except ValueError:  # It is of a type that only PBS can judge.
            return True

    def _offered(self, texts: _Texts) -> List[str]:
        """A chunk can add a number up over the vnodes of one host."""
        known = [text or "" for text in texts if text != FOUND]
        if self.kind not in values.NUMBERS:
            return known
        amounts: List[Any] = [values.parse(self.kind, text) for text in known if text]
        return [values.to_text(self.kind, sum(amounts))]


def _owners(demands: List[Demand]) -> Iterator[str]:
    by_kind = grouped(("running job" if d.state == "R" else d.kind, d.owner) for d in demands)
    for kind, owners in by_kind.items():
        names = set(owners)
        listed = compact(names) if len(names) > 20 else " ".join(sorted(names))
        yield f"{kind}{'s' if len(names) > 1 else ''} {listed}"


def _brief(text: Optional[str]) -> str:
    if not text:
        return "(unset)" if text is None else "(what the host finds)"
    return text if len(text) <= 40 else text[:37] + "..."


def _version(hook: Optional[Hook]) -> Optional[str]:
    stamp = builder.read_stamp(hook.script) if hook else None
    if stamp:
        return f"{stamp.version}, build {stamp.build}"
    return "another program's" if hook else None


def _diff(old: bytes, new: bytes) -> List[str]:
    before, after = decode(old).splitlines(), decode(new).splitlines()
    return list(difflib.unified_diff(before, after, "live config", "new config", lineterm=""))
