"""What a command is about to change, who depends on that, and whom it would strand.

A request is stranded if the hosts can run it now, and could not after a change of values.
"""

import difflib
import functools
from collections import defaultdict
from typing import Any, Callable, Collection, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from ...config.writing import default_config
from ...model import packed
from ...model.resources import FACTS, MATCH, ByName, Resource
from ...pbs import workload
from ...pbs.node_sets import compact, few
from ...pbs.policy import Queue
from ...pbs.workload import Demand
from ...requests import spelling
from ...system import terminal
from ...system.errors import CommandError
from ...system.text import decode_saved
from ..cluster.model import BLANK, Cluster, changed_copy, group_by
from ..cluster.placement import VnodeSet
from ..cluster.request import normalized, read_place, read_select
from ..cluster.terms import Plain, as_stored
from .forecast import FOUND_AND_PACKED
from .hooks import Hook
from .node_values import Changes
from .site import FOUND, Site

_VALUES_SHOWN = 12
_OWNERS_SPELT_OUT = 20
_LONGEST_VALUE_SHOWN = 40
# Each demand that no host will satisfy, with the value to ask for instead where that is known.
Stranded = Dict[Demand, Optional[str]]


class ValueChange(NamedTuple):
    resource: str
    old: Optional[str]
    new: Optional[str]
    vnodes: List[str]


class Preview:
    def __init__(
        self,
        site: Site,
        changes: Changes,
        published: Dict[str, Resource],
        also_changed: Collection[str] = (),
        read_demands: Optional[Callable[[Collection[str]], List[Demand]]] = None,
    ) -> None:
        """`published` has what the hook publishes after the changes.

        `also_changed` names the resources that change in another way than by a value.
        """
        self.title = "Values that change"
        self._site = site
        self.versions: Tuple[Optional[str], Optional[str]] = (None, None)
        self._config_diff: List[str] = []
        self.values: List[ValueChange] = []
        # Those that the site's rules take over as they are.
        self._unchanged: List[ValueChange] = []
        names = set(also_changed)
        for change in _grouped_changes(site, changes):
            is_of_rules = change.resource in published and published[change.resource].rule_words
            if change.old == change.new:
                if is_of_rules:
                    self._unchanged.append(change)
                continue
            names.add(change.resource)
            # A value that is new to a vnode is news only if the site's own rules give it.
            if change.old is not None or (is_of_rules and change.new not in BLANK):
                self.values.append(change)
        # PBS has no job or default that names a resource which it does not know.
        defined = [name for name in names if name in site.definitions]
        self.dependents = (read_demands or site.demands)(defined)
        self.stranded = _find_stranded(self.dependents, site, changes, published)
        # These lose their published values, and can still be asked for.
        self._still_packed = _packed_names(changes) & _withdrawn_names(site, changes)

    def add_hooks(self, old: Optional[Hook], new: Optional[Hook]) -> None:
        """Also show how the discovery hook and its config change. None is no hook."""
        self.versions = (_version(old), _version(new))
        if old and new:
            before = decode_saved(old.config).splitlines()
            after = decode_saved(new.config).splitlines()
            if old.config == default_config() and new.config != old.config:
                before = []  # The site has written none of those lines, and loses nothing.
            diff = difflib.unified_diff(before, after, "live config", "new config", lineterm="")
            self._config_diff = list(diff)
        if old and old.is_ours() and not (new and new.is_ours()):
            self._strand_all_words()

    def _strand_all_words(self) -> None:
        """Without our hooks no vnode has a word, whatever its values are."""
        for demand in self._site.demands(self._site.definitions):
            has_a_word = demand.is_in_a_word or demand.resource == MATCH.name
            if has_a_word and demand.state != "R":
                self.stranded[demand] = None
        self.dependents = list(dict.fromkeys([*self.dependents, *self.stranded]))

    def keep_only_what_is_lost(self) -> None:
        """Leave out the values that stay, and the dependents that are not stranded."""
        self._unchanged = []
        self.dependents = list(self.stranded)

    def packed_defaults(self) -> List[str]:
        """Name the resources that a stranded default asks for, and that will be packed."""
        of_defaults = {demand.resource for demand in self.stranded if demand.is_default()}
        return sorted(name for name in self._still_packed if name.lower() in of_defaults)

    def tasks(self) -> List[str]:
        """Return what the administrator has to do about the stranded, if there are any."""
        if not self.stranded:
            return []
        corrections = {demand: value for demand, value in self.stranded.items() if value}
        commands = workload.commands_to_mend(corrections)
        for name in self.packed_defaults():
            commands.append(f'# a default needs {name} under "publish"; put it back there')
        has_a_reservation = any(demand.kind == workload.RESERVATION for demand in corrections)
        if len(corrections) < len(self.stranded) or has_a_reservation:
            commands.append("# see what the hosts have, then alter or delete what asks for more:")
            commands.append("res-discovery offers")
        title = f"These ask for what no host will have, or too few: {owners(list(self.stranded))}."
        return ["\n".join([title, *commands])]

    def to_json(self) -> Dict[str, Any]:
        old, new = self.versions
        return {
            "versions": {"old": old, "new": new},
            "config_diff": self._config_diff,
            "values": [
                dict(change._asdict(), new=change.new or None, known=change.new != FOUND)
                for change in self.values
            ],
            "unchanged": [
                {"resource": change.resource, "value": change.new, "vnodes": change.vnodes}
                for change in self._unchanged
            ],
            "dependents": [self._dependent_json(demand) for demand in self.dependents],
        }

    def _dependent_json(self, demand: Demand) -> Dict[str, Any]:
        return {
            "kind": demand.kind,
            "name": demand.owner,
            "request": str(demand),
            "stranded": demand in self.stranded,
        }

    def lines(self) -> List[str]:
        lines = []
        old, new = self.versions
        if old != new:
            lines += terminal.wrap(f"Hook: {old or 'none'} -> {new or 'none'}")
        if self._config_diff:
            lines += ["", *map(terminal.plain, self._config_diff)]
        if self.values:
            lines += terminal.section(self.title, _value_rows(self.values))
        if self.values and self._still_packed:
            names = ", ".join(sorted(self._still_packed))
            lines += terminal.wrap(f"New jobs can still ask for these, through {FACTS}: {names}")
        if self._unchanged:
            lines += terminal.section("Values that the rules keep", _value_rows(self._unchanged))
        if self.dependents:
            colours = {"stranded": terminal.RED}
            lines += terminal.section(
                "What depends on the changes", self._dependent_rows(), colours
            )
            if self.stranded:
                legend = "(stranded: some host satisfies it before the change, and none after it)"
                lines.append(f"  {legend}")
        if lines:
            lines.append("")
        return lines

    def _dependent_rows(self) -> Iterator[Tuple[str, str]]:
        stranded = [demand for demand in self.dependents if demand in self.stranded]
        others = [demand for demand in self.dependents if demand not in self.stranded]
        for title, demands in (("stranded", stranded), ("uses", others)):
            by_request = group_by(demands, str)
            for request in sorted(by_request):
                yield title, f"{request}: {owners(by_request[request])}"


def owners(demands: List[Demand]) -> str:
    """Name who asks, as in `jobs 7.head 8.head, queue gpu`."""
    names_by_kind = defaultdict(set)
    for demand in demands:
        kind = "running job" if demand.state == "R" else demand.kind
        names_by_kind[kind].add(demand.owner)
    parts = []
    for kind, names in names_by_kind.items():
        plural = "s" if len(names) > 1 else ""
        listed = compact(names) if len(names) > _OWNERS_SPELT_OUT else " ".join(sorted(names))
        parts.append(f"{kind}{plural} {listed}")
    return ", ".join(parts)


def _grouped_changes(site: Site, changes: Changes) -> List[ValueChange]:
    """Gather the vnodes with the same change, by resource and then the largest group first."""
    vnodes_by_change = defaultdict(list)
    for vnode in site.vnodes:
        of_vnode = changes.get(vnode.name, {})
        for name, new in of_vnode.items():
            old = vnode.available.get(name)
            if name == FACTS:
                for change in _packed_changes(old or "", new or ""):
                    if change[0] not in of_vnode:  # Or else it moves in or out, and is listed.
                        vnodes_by_change[change].append(vnode.name)
            elif name != MATCH.name:
                vnodes_by_change[name, old, new].append(vnode.name)
    grouped = [ValueChange(*change, vnodes) for change, vnodes in vnodes_by_change.items()]
    return sorted(grouped, key=lambda change: (change.resource, -len(change.vnodes)))


@functools.lru_cache(maxsize=1024)
def _packed_changes(old: str, new: str) -> List[Tuple[str, Optional[str], Optional[str]]]:
    """List each name that differs between two texts of `discovery_facts`, with both its values."""
    before = packed.split_facts(old)
    after = packed.split_facts(new)
    changes = []
    for name in sorted({*before, *after}):
        text = FOUND if after.get(name) == FOUND_AND_PACKED else after.get(name)
        if text != before.get(name):
            changes.append((name, before.get(name), text))
    return changes


def _packed_names(changes: Changes) -> Set[str]:
    """Name what some host will have within `discovery_facts`."""
    all_facts = {texts.get(FACTS) or "" for texts in changes.values()}
    return {name for facts in all_facts for name in packed.split_facts(facts)}


def _withdrawn_names(site: Site, changes: Changes) -> Set[str]:
    names = set()
    for vnode in site.vnodes:
        for name, text in changes.get(vnode.name, {}).items():
            if (text or "") in BLANK and vnode.available.get(name, "") not in BLANK:
                names.add(name)
    return names


def _value_rows(all_changes: List[ValueChange]) -> Iterator[Tuple[str, str]]:
    for name, changes in group_by(all_changes, lambda change: change.resource).items():
        for change in changes[:_VALUES_SHOWN]:
            text = _in_brief(change.old)
            if change.new != change.old:
                text += f" -> {_in_brief(change.new)}"
            yield name, f"{text} on {few(change.vnodes)}"
        if len(changes) > _VALUES_SHOWN:
            yield name, f"and {len(changes) - _VALUES_SHOWN} more values, which --json lists"


def _in_brief(text: Optional[str]) -> str:
    if text is None:
        return "(unset)"
    if text == FOUND:
        return "(what the host finds)"
    if len(text) > _LONGEST_VALUE_SHOWN:
        return text[: _LONGEST_VALUE_SHOWN - 3] + "..."
    return text


def _version(hook: Optional[Hook]) -> Optional[str]:
    if hook is None:
        return None
    return hook.version() or "another program's"


# Stranding.


def _find_stranded(
    demands: List[Demand], site: Site, changes: Changes, published: Dict[str, Resource]
) -> Stranded:
    """Return what the changes would strand. `published` has what the hook publishes after them."""
    waiting = [demand for demand in demands if demand.state != "R"]
    if not waiting or not any(changes.values()):
        return {}
    outlook = _Outlook(site.cluster, changes, ByName(published))
    stranded: Stranded = {}
    for demand in waiting:
        if not demand.value or demand.resource == MATCH.name:  # A word is judged by its terms.
            continue
        if demand.is_in_a_word:
            if outlook.loses_as_meant(demand.resource, demand.value):
                stranded[demand] = None
        elif outlook.loses(demand.resource, demand.value):
            stranded[demand] = outlook.correction(demand.resource, demand.value)
            can_be_translated = demand.kind == workload.JOB and site.policy.has_submit_hook()
            if site.would_get_a_default(demand):
                can_be_translated = False
            if can_be_translated and outlook.packs(demand.resource, demand.value):
                stranded[demand] = demand.value  # At a qalter, the submit hook makes a word of it.

    # A value that some host keeps may be on too few, or the wrong ones. So each select is judged
    # whole too, unless it has a value that only a host can know.
    blamed = {demand.owner for demand in stranded}
    selects = [
        demand for demand in waiting if demand.attribute == "select" and demand.owner not in blamed
    ]
    for alike in group_by(
        selects, lambda demand: (demand.text, demand.place, demand.queue)
    ).values():
        if any(map(outlook.is_unknown, alike)):
            continue
        queue = site.policy.queues.get(alike[0].queue) or Queue("")
        if not _fits(alike[0], queue, outlook.after) and _fits(alike[0], queue, outlook.before):
            stranded.update(dict.fromkeys(alike))
    return stranded


class _Outlook:
    """The cluster before and after the changes."""

    def __init__(self, cluster: Cluster, changes: Changes, published: ByName[Resource]) -> None:
        self.resources = cluster.resources
        self.published = published
        # In lower case, the resources of which some host will have what only it can know.
        self.unknown = set()
        self._unknown_and_packed = set()
        changed = []
        for host in cluster.hosts:
            for vnode in host.vnodes:
                texts = {}
                for name, text in changes.get(vnode.name, {}).items():
                    texts[self.resources.spelling(name)] = text
                    if text == FOUND:
                        self.unknown.add(name.lower())
                for name, _, text in _packed_changes("", texts.get(FACTS) or ""):
                    if text == FOUND:
                        self._unknown_and_packed.add(name.lower())
                changed.append(changed_copy(vnode, texts))
        self.before = VnodeSet(cluster)
        self.after = VnodeSet(cluster.with_vnodes(changed))

    def is_unknown(self, demand: Demand) -> bool:
        if demand.is_in_a_word and demand.resource in self._unknown_and_packed:
            return True
        return demand.resource in self.unknown

    def loses(self, name: str, wanted: str) -> bool:
        """Judge a term that the scheduler gets as it stands."""
        if name in self.unknown and not self._mistake(name, wanted):
            return False
        terms: Dict[str, str] = {name: Plain(wanted)}
        return self.before.satisfies(terms) and not self.after.satisfies(terms)

    def loses_as_meant(self, name: str, wanted: str) -> bool:
        """Judge a term within a word."""
        if name in self.unknown or name in self._unknown_and_packed:
            return False
        return self.before.satisfies({name: wanted}) and not self.after.satisfies({name: wanted})

    def packs(self, name: str, wanted: str) -> bool:
        """Say whether some host will probably have the value within `discovery_facts`."""
        is_packed = self.resources.spelling(name) in self.after.cluster.resources.packed
        return is_packed and not self.loses_as_meant(name, wanted)

    def correction(self, name: str, wanted: str) -> Optional[str]:
        """Return the hook's spelling of a value, if some host will probably have that."""
        mistake = self._mistake(name, wanted)
        if not mistake or not mistake.fix:
            return None
        # A plain string gets only the first element, which may be a longer name.
        is_whole = self.published[name].kind == self.resources.kind(name)
        if (is_whole and name in self.unknown) or self.after.satisfies({name: Plain(mistake.fix)}):
            return mistake.fix
        return None

    def _mistake(self, name: str, wanted: str) -> Optional[spelling.Mistake]:
        if name in self.published and self.resources.holds_words(name):
            return spelling.of_resource(self.published[name], wanted)
        return None


def _fits(select: Demand, queue: Queue, vnodes: VnodeSet) -> bool:
    try:
        stored = map(as_stored, read_select(select.text))
        chunks = [normalized(chunk, vnodes.cluster.resources) for chunk in stored]
        arrangement = read_place(select.place or "free").arrangement
    except CommandError:  # Only PBS can judge it.
        return True
    return vnodes.open_to(queue).fits(chunks, arrangement)
