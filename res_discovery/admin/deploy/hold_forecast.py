"""Works out, from the values on the server, which hosts a config would make degraded, and why."""

import re
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...config.file import Config
from ...config.patterns import matches_host
from ...config.schema import Settings
from ...health import judge, words
from ...model import values
from ...model.faults import CHECKS, DEGRADED, FAULTS, GPU_DEGRADED, Fault
from ...model.resources import MEASURED, Resource
from ...pbs.node_sets import few
from ...pbs.nodes import Node
from ...system import terminal
from ...system.text import whole_number
from ..cluster.model import BLANK
from ..wording import count
from . import forecast, ownership
from .plan import grouped

_CAUSES_SHOWN = 12


class Judged(NamedTuple):
    holds: List[str]  # The catalogue's names of the resources that would be True.
    causes: List[str]
    unknown: List[str]  # The keys of `expect` that only the host can judge.


class HoldForecast:
    def __init__(
        self,
        cluster: List[Node],
        old: Optional[Config],
        new: Config,
        had_gate: bool,
        has_gate: bool,
    ) -> None:
        self.size, self.has_gate = len(cluster), has_gate
        judged = {node.name: _judged(node, old, new) for node in cluster}
        now = {node.name: _holds_now(node, old) for node in cluster}
        self.held = [host for host, each in judged.items() if each.holds]
        # A host that goes from taking CPU jobs to taking none is newly held too.
        added = (host for host in self.held if DEGRADED not in now[host])
        self.added = [host for host in added if set(judged[host].holds) - set(now[host])]
        if has_gate and not had_gate:
            self.added = self.held  # Being degraded has cost them nothing so far.
        self.freed = [host for host, each in judged.items() if now[host] and not each.holds]
        self.causes = grouped((cause, k) for k in self.added for cause in judged[k].causes)
        self.unknown = grouped((key, k) for k, each in judged.items() for key in each.unknown)
        names = [node.natural().name for node in cluster]
        patterns = (pattern for pattern, _ in new.by_host(Settings.expect))
        self.unmatched = [k.pattern for k in patterns if not any(matches_host(k, n) for n in names)]

    def is_alarming(self) -> bool:
        return self.has_gate and len(self.added) > 1 and words.are_many(len(self.held), self.size)

    def refusal(self) -> List[str]:
        text = f"With this config the gate would hold {len(self.held):,} of {self.size:,} hosts."
        return terminal.wrap(f"{text} If that is meant, give --force.")

    def lines(self) -> Iterator[str]:
        verb = "would be held by the gate" if self.has_gate else "would be degraded"
        rows = [(few(hosts, 40), cause) for cause, hosts in self.causes.items()][:_CAUSES_SHOWN]
        if rows:
            yield from terminal.section(f"{count(len(self.added), 'more host')} {verb}", rows)[1:]
        if self.freed:
            yield from terminal.wrap(f"No longer degraded: {few(self.freed)}")
        for key, hosts in self.unknown.items():
            text = f"The server does not have {key} for {few(hosts)}, so check it there yourself."
            yield from terminal.wrap(f"{text} A host that falls short will be degraded.")
        for pattern in self.unmatched:
            yield from terminal.wrap(f"No host matches the pattern {pattern} of `expect`.")
        yield from [""] if rows or self.freed or self.unknown or self.unmatched else []

    def to_json(self) -> Dict[str, Any]:
        causes = [{"hosts": hosts, "cause": cause} for cause, hosts in self.causes.items()]
        return {"would_hold": causes, "would_free": self.freed, "not_known": self.unknown}


def _holds_now(node: Node, old: Optional[Config]) -> List[str]:
    names = old.shared.health_names() if old else {}
    values_now = {origin: node.natural().value(name) for origin, name in names.items()}
    return [origin for origin, text in values_now.items() if text == "True"]


def _judged(node: Node, old: Optional[Config], new: Config) -> Judged:
    after = ownership.settings_on(new, node)
    names = after.health_names() if after.is_active() else {}
    if DEGRADED not in names:
        return Judged([], [], [])
    faults, unknown = _faults(node, old, after)
    faults = [each for each in faults if not each.is_among(after.health.ignore)]
    blocking = [each for each in faults if each.blocks(after.health.block)]
    causes = [words.explain(each.element()).what for each in blocking]
    holds = judge.holds(blocking, list(names))
    for origin in (k for k in (DEGRADED, GPU_DEGRADED) if k in names and k in after.overrides):
        holds = [each for each in holds if each != origin]
        if after.overrides[origin]:
            holds, causes = [*holds, origin], [*causes, f"an override sets {names[origin]}"]
    return Judged(holds, causes, unknown)


def _faults(node: Node, old: Optional[Config], after: Settings) -> Tuple[List[Fault], List[str]]:
    """Those that the host reports stand, except where `expect` or its input will change."""
    before = (
        ownership.settings_on(old, node)
        if old
        else Settings().with_value(Settings.is_included, False)
    )
    reported = before.health_names().get(FAULTS, "") if before.is_active() else ""
    text = node.natural().value(reported)
    known = after.names.by_id
    same = [
        name
        for name, wanted in after.expect.items()
        if text and before.expect.get(name) == wanted
        if before.overrides.get(name) == after.overrides.get(name)
    ]
    found = (
        _as_fault(each, {**MEASURED, **after.names.by_name})
        for each in text.split(",")
        if each not in BLANK
    )
    faults = [
        each
        for each in found
        if not each.is_shortfall or each.check in (known[k].name for k in same)
    ]
    if not faults:
        faults += _missing_gpus(node, before, after)
    anew = [name for name in after.expect if name not in same]
    have = forecast.known_values(node, old, after) if anew else {}
    for name in (name for name in anew if name in have):
        kind = known[name].kind
        detail = judge.shortfall(known[name], values.parse(kind, have[name]), after.expect[name])
        faults += (
            [Fault(known[name].name, detail, known[name].probe, is_shortfall=True)]
            if detail
            else []
        )
    return faults, [known[name].name for name in anew if name not in have]


def _missing_gpus(node: Node, before: Settings, after: Settings) -> List[Fault]:
    count = whole_number(node.natural().value(before.names.name_of("gpu_count")))
    if not before.is_active():  # Its count has been withdrawn.
        return []
    if count is None or "ngpus" in after.published() or "ngpus" in before.published():
        return []
    offered = sum(whole_number(vnode.available.get("ngpus")) or 0 for vnode in node.current())
    return judge.missing_gpus(count, offered)


def _as_fault(element: str, known: Dict[str, Resource]) -> Fault:
    check, _, detail = element.partition(".")
    is_about_a_version = check == "gpu_driver" and re.match("not_(?!loaded)", detail)
    if check in CHECKS and not is_about_a_version:
        probe = detail if check == "probe" else check.partition("_")[0]
        return Fault(check, detail, probe)
    return Fault(check, detail, known[check].probe if check in known else "", is_shortfall=True)
