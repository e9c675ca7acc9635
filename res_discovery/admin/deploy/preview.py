"""What a command is about to change, and who depends on that."""

import difflib
from typing import Any, Collection, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...bundle import builder
from ...config.schema import Settings
from ...model.resources import Resource
from ...pbs import node_sets, server, workload
from ...pbs.node_sets import compact
from ...pbs.nodes import Vnode
from ...pbs.workload import Demand
from ...system import terminal
from ...system.text import decode_saved
from ..cluster.model import BLANK, Cluster
from . import stranding
from .hooks import Hook
from .node_values import Changes
from .plan import grouped
from .stranding import FOUND

_VALUES_SHOWN = 12


class ValueChange(NamedTuple):
    resource: str
    old: Optional[str]
    new: Optional[str]
    vnodes: List[str]


class Preview:
    def __init__(self, old: Optional[Hook], new: Optional[Hook], trial: bool = False) -> None:
        """Between two states of the discovery hook, where None is no hook."""
        self.title = f"Values that {'would change without log_only' if trial else 'change'}"
        self.versions = (_version(old), _version(new))
        self.config_diff = _diff(old.config, new.config) if old and new else []
        self.values: List[ValueChange] = []
        # Those that the site's rules take over as they are.
        self.unchanged: List[ValueChange] = []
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
        groups = grouped(
            ((name, vnode.available.get(name), new), vnode.name)
            for vnode in vnodes
            for name, new in changes.get(vnode.name, {}).items()
        )
        ordered = sorted(groups, key=lambda key: (key[0], -len(groups[key])))
        found = [ValueChange(key[0], key[1], key[2], groups[key]) for key in ordered]
        ruled = {name for name, each in resources.items() if each.rule_words}
        self.unchanged = [k for k in found if k.old == k.new and k.resource in ruled]
        found = [each for each in found if each.old != each.new]
        self.values = [
            each
            for each in found
            if each.old is not None or (each.resource in ruled and each.new not in BLANK)
        ]
        names = {name.lower(): name for name in (*also, *(each.resource for each in found))}
        # PBS has no job or default that names a resource which it does not know.
        self.dependents = workload.demands(names.keys() & definitions.keys())
        if self.dependents:
            cluster = Cluster(vnodes, Settings(), definitions)
            self.stranded = stranding.find(self.dependents, cluster, changes, resources)

    def task(self) -> List[str]:
        """For the administrator, if anything is stranded."""
        if not self.stranded:
            return []
        names = ", ".join(owners(list(self.stranded)))
        fixes = workload.commands_to_mend({k: fix for k, fix in self.stranded.items() if fix})
        if not all(fix and k.kind != workload.RESERVATION for k, fix in self.stranded.items()):
            fixes.append("# see what the hosts have, then alter or delete what asks for more:")
            fixes.append("res-discovery offers")
        return ["\n".join([f"These ask for what no host will have, or too few: {names}.", *fixes])]

    def to_json(self) -> Dict[str, Any]:
        return {
            "versions": dict(zip(("old", "new"), self.versions)),
            "config_diff": self.config_diff,
            "values": [
                dict(change._asdict(), new=change.new or None, known=change.new != FOUND)
                for change in self.values
            ],
            "unchanged": [
                {"resource": each.resource, "value": each.new, "vnodes": each.vnodes}
                for each in self.unchanged
            ],
            "dependents": [
                {"kind": d.kind, "name": d.owner, "request": str(d), "stranded": d in self.stranded}
                for d in self.dependents
            ],
        }

    def lines(self) -> Iterator[str]:
        old, new = self.versions
        if old != new:
            yield from terminal.wrap(f"Hook: {old or 'none'} -> {new or 'none'}")
        if self.config_diff:
            yield from map(terminal.plain, ["", *self.config_diff])
        if self.values:
            yield from ["", *terminal.heading(self.title)]
            yield from terminal.table(_value_rows(self.values), indent=2)
        if self.unchanged:
            yield from terminal.section("Values that the rules keep", _value_rows(self.unchanged))
        if self.dependents:
            yield from ["", *terminal.heading("What depends on the changes")]
            yield from terminal.table(self._dependent_rows(), 2, {"stranded": terminal.RED})
            legend = "  (stranded: some host satisfies it before the change, and none after it)"
            yield from [legend] if self.stranded else []
        if old != new or self.config_diff or self.values or self.unchanged or self.dependents:
            yield ""

    def _dependent_rows(self) -> Iterator[Tuple[str, str]]:
        groups = grouped(((each not in self.stranded, str(each)), each) for each in self.dependents)
        for (is_safe, request), demands in sorted(groups.items()):
            yield "uses" if is_safe else "stranded", f"{request}: {', '.join(owners(demands))}"


def _value_rows(found: List[ValueChange]) -> Iterator[Tuple[str, str]]:
    for name, changes in grouped((each.resource, each) for each in found).items():
        for change in changes[:_VALUES_SHOWN]:
            texts = dict.fromkeys([change.old, change.new])
            yield name, f"{' -> '.join(map(_brief, texts))} on {node_sets.few(change.vnodes)}"
        if len(changes) > _VALUES_SHOWN:
            yield name, f"and {len(changes) - _VALUES_SHOWN} more values, which --json lists"


def owners(demands: List[Demand]) -> Iterator[str]:
    by_kind = grouped(("running job" if d.state == "R" else d.kind, d.owner) for d in demands)
    for kind, found in by_kind.items():
        names = set(found)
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
    before, after = decode_saved(old).splitlines(), decode_saved(new).splitlines()
    return list(difflib.unified_diff(before, after, "live config", "new config", lineterm=""))
