"""The cluster as every command sees it: its hosts, and a column of values for each resource.

`Host` is for describing a machine. The columns, which have a row for each vnode, are for judging
requests on tens of thousands of vnodes. Both get a vnode's values from `values_of`, and one term of
a request is judged in `Cluster.needs` and `Cluster.rows_meeting`. `placement.py` builds on those.
"""

import contextlib
import copy
import functools
import re
from typing import Any, Callable, Dict, Iterable, List, Mapping, Optional, Set, Tuple, TypeVar, cast

from ...config.outline import Outline
from ...config.schema import Settings
from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import conditions, packed, values
from ...model.faults import CHECKS, DEGRADED, GPU_DEGRADED, Fault
from ...model.minimums import gpu_memories
from ...model.resources import (
    CPUS,
    ERRORS,
    FACTS,
    MATCH,
    MEMORY,
    NGPUS,
    WHOLE_AS_STRING,
    ByName,
    Resource,
)
from ...pbs.nodes import Node, Vnode, fold
from ...pbs.select_spec import AND, Chunk
from ...pbs.server import Listing
from ...requests import matching
from ...requests.translation import Translator, Vnodes
from .site_resources import AMOUNTS, BOOKKEEPING, SiteResources, Values, amount, guess_kind
from .terms import Plain

Key = TypeVar("Key")
Item = TypeVar("Item")
Method = TypeVar("Method", bound=Callable[..., Any])

# The texts that advertise nothing.
BLANK = {"", "0kb", *values.NEUTRAL.values()}
# The `_min` arrays, each with its source. They say nothing that their sources do not.
MINIMUMS = {name: source for name, (source, _) in DERIVED.items() if name != NGPUS}
# The ids of what describes a host, in the order in which it is printed.
DESCRIBING = [
    *AMOUNTS,
    *(name for name in CATALOGUE if name not in (*MINIMUMS, GPU_DEGRADED, FACTS)),
]
_NOT_DESCRIBING = {*BOOKKEEPING, *MINIMUMS}
# Only the hook sets these. A site may have values of its own under a newer name.
_SIGNS_OF_THE_HOOK = {name for name, resource in CATALOGUE.items() if not resource.is_new}
# Identical machines report slightly different totals.
_MEMORY_TOLERANCE = 1.02
MOST_CARDS_IN_A_HOST = 16
_CHECKS_OF_LOST_CARDS = ("gpu_missing", "gpu_driver", "gpu_memory", "gpu_reset", "gpu_count")
_PHRASES = {
    "ncpus": "{} CPUs",
    "gpu_count": "{} GPUs",
    "gpu_driver": "driver {}",
    "cuda_version": "CUDA {}",
    "os_kernel": "kernel {}",
    "infiniband_speed": "InfiniBand {}",
    "ethernet_speed": "Ethernet {}",
}


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> Dict[Key, List[Item]]:
    """Gather items under their keys, in the order in which they come."""
    groups: Dict[Key, List[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def cached(method: Method) -> Method:
    """Make a method keep each result for as long as its object lives."""

    @functools.wraps(method)
    def recall(self: Any, *arguments: Any) -> Any:
        results = vars(self).setdefault("_results", {})
        key = (method, arguments)
        if key not in results:
            results[key] = method(self, *arguments)
        return results[key]

    return cast(Method, recall)


def values_of(vnode: Vnode) -> Values:
    """Return its values with the packed ones, and without its words. Do not change the result."""
    values_here = vnode.available
    texts = "".join(values_here.values())
    if "@" in texts or " " in texts:  # Some value is indirect or padded, which is unusual.
        values_here = {name: vnode.value(name) for name in values_here}
    if MATCH.name in values_here:
        values_here = dict(values_here)
        del values_here[MATCH.name]
    return matching.with_facts(values_here)


@functools.lru_cache(maxsize=1024)
def _packed_words(facts: str) -> Values:
    """Return the packed values that each vnode would have if they were published: no numbers."""
    words = {}
    for name, text in packed.split_facts(facts).items():
        built_in = CATALOGUE.get(name.replace(packed.NAMELESS, ""))
        kind = built_in.kind if built_in else guess_kind({text})
        if kind not in values.NUMBERS:
            words[name] = text
    return words


class Host:
    """A host, with its vnodes counted together. Its values go by id."""

    def __init__(self, node: Node, by_vnode: Dict[Vnode, Values], resources: SiteResources) -> None:
        self.name = node.name
        self.vnodes = node.vnodes
        self.natural = node.natural()
        self.current = node.current()  # Its vnodes that are not stale.
        self.is_usable = node.is_usable()
        self._by_vnode = by_vnode
        self._resources = resources
        self.memory_bytes = self.total(MEMORY)
        self.values = self._combined_values()
        # The cluster makes this the same for all hosts that have nearly the same memory.
        self.memory = self.values.get(MEMORY, "")
        self.reports = not _SIGNS_OF_THE_HOOK.isdisjoint(self.values)
        # Its real CPUs, since `ncpus` is often set by hand.
        self.threads = self.natural.physical_cpus or int(self.amount("ncpus"))

    def _combined_values(self) -> Dict[str, str]:
        by_name: Values = {}
        for vnode in reversed(self.current or self.vnodes):  # The natural vnode's value wins.
            by_name.update(self.on(vnode))
        combined = {self._resources.id_of(name): text for name, text in by_name.items()}
        for resource_id in _NOT_DESCRIBING:
            combined.pop(resource_id, None)
        for name in ("ncpus", NGPUS):
            if name in combined:
                combined[name] = str(self.total(name))
        if MEMORY in combined:
            combined[MEMORY] = f"{round(self.memory_bytes / values.GIB)}gb"
        return combined

    def on(self, vnode: Vnode) -> Values:
        """Return the values of one of its vnodes, by name."""
        return self._by_vnode[vnode]

    def get(self, resource_id: str) -> str:
        """Return a value, or an empty text if it is unset or neutral."""
        text = self.memory if resource_id == MEMORY else self.values.get(resource_id, "")
        return "" if text in BLANK else text

    def elements(self, resource_id: str) -> List[str]:
        return [element for element in self.get(resource_id).split(",") if element]

    def amount(self, resource_id: str) -> float:
        return amount(self.get(resource_id))

    def headline(self, resource_id: str) -> str:
        return headline(resource_id, self.get(resource_id))

    def total(self, name: str) -> int:
        """Add up a resource over its vnodes. An amount that several of them share counts once."""
        texts = {}
        for vnode in self.current or self.vnodes:
            texts[vnode.holder(name)] = self.on(vnode).get(name, "0")
        return int(sum(map(amount, texts.values())))

    def pools(self) -> Dict[str, int]:
        """Return its number of GPUs in each pool where it has any."""
        return {name: self.total(name) for name in self._resources.pools if self.total(name)}

    def is_degraded(self) -> bool:
        """Say whether the gate would keep all jobs, or GPU jobs, off it."""
        return "True" in (self.get(DEGRADED), self.get(GPU_DEGRADED))

    def facts(self, published: Dict[str, Resource]) -> Dict[str, str]:
        """Return by id what a rule would read on this host, as far as the server has it.

        `published` has the resources to go by. The values of a probe that reports trouble are not
        known. `mem` and `cpus` are PBS's own.
        """
        natural = self.on(self.natural)
        troubled = natural.get(ERRORS, "").split(",")
        facts = {}
        for name, resource in published.items():
            if name in natural and resource.probe not in troubled:
                facts[resource.id] = natural[name]
        for minimum, source in MINIMUMS.items():
            if minimum not in facts and source in facts:
                facts[minimum] = _derived_text(minimum, facts[source])
        for name, number in ((MEMORY, self.memory_bytes), (CPUS, self.natural.physical_cpus)):
            if number:
                facts[name] = str(number)
        return facts


class Cluster:
    def __init__(
        self, vnodes: Iterable[Vnode], settings: Settings, definitions: Optional[Listing] = None
    ) -> None:
        """`settings` gives the site's names. Without `definitions`, types are guessed."""
        self._nodes = fold(vnodes)
        self._definitions = definitions or {}
        self._values: Dict[Vnode, Values] = {}
        all_facts = set()
        for node in self._nodes:
            natural, *others = node.vnodes
            self._values[natural] = values_of(natural)
            facts = natural.available.get(FACTS, "")
            all_facts.add(facts)
            for vnode in others:
                own = values_of(vnode)
                self._values[vnode] = {**own, **_packed_words(facts)} if facts else own
        on_hosts: Set[str] = set()
        on_hosts.update(*self._values.values())
        in_facts = {name for facts in all_facts for name in re.findall("([^/~]+)~", facts)}
        self.resources = SiteResources(
            settings, self._definitions, on_hosts, self.offered, in_facts
        )

        # These three lists have a row for each vnode that is not stale, in the order of the hosts.
        self.vnodes: List[Vnode] = []
        self.host_names: List[str] = []
        for node in self._nodes:
            for vnode in node.current():
                self.vnodes.append(vnode)
                self.host_names.append(node.name)
        self._rows = [self._values[vnode] for vnode in self.vnodes]
        self.has_split_hosts = len(set(self.host_names)) < len(self.vnodes)
        # The queues that have vnodes. An empty name stands for the vnodes of no queue.
        self.queues = {vnode.queue for vnode in self.vnodes}

    @property
    @cached
    def hosts(self) -> List[Host]:
        """The hosts in the order of their names. `match` needs only the columns, and is spared."""
        hosts = [Host(node, self._values, self.resources) for node in self._nodes]
        _level_memory(hosts)
        return hosts

    def natural_values(self) -> List[Values]:
        """Return the values of each host's natural vnode, which has all that the hook sets."""
        return [self._values[node.natural()] for node in self._nodes]

    def reporting_hosts(self) -> List[Host]:
        """Return the hosts that have values from the hook."""
        return [host for host in self.hosts if host.reports]

    def with_vnodes(self, vnodes: Iterable[Vnode]) -> "Cluster":
        """Return the same site with other vnodes, such as `changed_copy` makes."""
        other = Cluster(vnodes, self.resources.settings, self._definitions)
        other.resources.pools = self.resources.pools
        return other

    # The columns.

    @cached
    def column(self, name: str) -> List[str]:
        """Return the resource's text in each row. It is empty where the vnode has no value."""
        return [row.get(name, "") for row in self._rows]

    @cached
    def plain_column(self, name: str) -> List[str]:
        """Return the column as the scheduler has it, which sees nothing that is packed."""
        if name not in self.resources.packed:
            return self.column(name)
        return [vnode.value(name) for vnode in self.vnodes]

    def column_of(self, resource_id: str) -> List[str]:
        return self.column(self.resources.key_of(resource_id))

    @cached
    def offered(self, name: str) -> Set[str]:
        return set(self.column(name)) - {""}

    @cached
    def words(self, name: str) -> List[str]:
        """Return every element that some vnode has, in order."""
        return sorted({word for text in self.offered(name) for word in text.split(",")})

    @cached
    def amounts(self, name: str, less_assigned: bool) -> List[float]:
        """Return the resource's number in each row, with or without what jobs have taken."""
        kind = self.resources.kind(name)
        amounts = [amount(text, kind) for text in self.plain_column(name)]
        for row, vnode in enumerate(self.vnodes):
            if name in ("ncpus", MEMORY) and name not in self._rows[row] and vnode.is_down():
                amounts[row] = values.NUMBER_LIMIT  # Until its MoM reports, it may have any.
            if less_assigned:
                amounts[row] -= amount(vnode.holder(name).assigned.get(name, "0"), kind)
        return amounts

    @cached
    def is_shared(self, name: str) -> bool:
        """Say whether some vnode points at another's value, as in `mem=@node1`."""
        return any(vnode.holder(name) is not vnode for vnode in self.vnodes)

    # What the hooks on the server make of the values.

    @property
    @cached
    def vocabulary(self) -> matching.Vocabulary:
        return self.resources.vocabulary(Outline())

    def translator(self, outline: Outline) -> Translator:
        """Return what the submit hook would read requests with."""
        vocabulary = self.resources.vocabulary(outline)
        cards = filter(vocabulary.is_a_card, vocabulary.names())
        cases = self._cases((*vocabulary.inputs_of(cards), NGPUS))
        survey = matching.survey([view for view, _ in cases], vocabulary)
        return Translator(vocabulary, _WordsOnDemand(self, matching.Survey({}, survey.cards)))

    @cached
    def _cases(self, names: Tuple[str, ...]) -> List[Tuple[Values, List[int]]]:
        """Return each distinct view that the server's hook has of these values, with its rows."""
        views = self._views(names)
        cases = group_by(range(len(views)), lambda row: tuple(map(views[row].get, names)))
        return [(views[rows[0]], rows) for rows in cases.values()]

    def _views(self, names: Tuple[str, ...]) -> List[Values]:
        """Return for each row a view that has at least these values."""
        has_one_vnode_each = len(self._values) == len(self._nodes)
        if has_one_vnode_each and matching.HOST not in names and matching.VNODE not in names:
            return self._rows
        by_vnode = {}
        read = {*names, matching.HOST}
        for vnode, values_here in self._values.items():
            by_vnode[vnode.name] = {name: values_here[name] for name in read if name in values_here}
        views = matching.views(by_vnode, self.vocabulary.our_names())
        return [views[vnode.name] for vnode in self.vnodes]

    # The terms of a chunk. An amount is used up, and any other term picks the vnodes that meet it.

    def needs(self, chunk: Chunk) -> Dict[str, float]:
        """Return the amounts that one copy of the chunk uses up."""
        needs = {}
        for name, text in chunk.terms.items():
            kind = self.resources.kind(name)
            if kind in values.NUMBERS and (isinstance(text, Plain) or not self.can_be_asked(name)):
                needs[name] = amount(text, kind)
        return needs

    def can_be_asked(self, name: str) -> bool:
        """Say whether the submit hook can make more of a request for it than PBS alone would."""
        return name not in AMOUNTS and self.vocabulary.get(name) is not None

    def rows_meeting(self, name: str, wanted: str) -> Set[int]:
        """Return the rows that meet a term which uses nothing up."""
        if isinstance(wanted, Plain) or not self.can_be_asked(name):
            groups = [self._rows_by_text(name)[text] for text in self._texts_meeting(name, wanted)]
        else:
            groups = self._cases_meeting(name, wanted)
        rows: Set[int] = set()
        rows.update(*groups)
        return rows

    @cached
    def _cases_meeting(self, name: str, wanted: str) -> List[List[int]]:
        terms = [(name, part) for part in wanted.split(AND)]
        cases = self._cases(tuple(self.vocabulary.inputs_of([name])))
        return [rows for view, rows in cases if self.vocabulary.satisfies(view, terms)]

    @cached
    def _rows_by_text(self, name: str) -> Dict[str, List[int]]:
        column = self.plain_column(name)
        return group_by(range(len(column)), column.__getitem__)

    @cached
    def _texts_meeting(self, name: str, wanted: str) -> Set[str]:
        texts = self._rows_by_text(name)
        if name == "host":  # PBS ignores a host's case and its domain.
            host = wanted.lower()
            return {text for text in texts if host in (text.lower(), text.lower().split(".")[0])}
        kind = self.resources.kind(name)
        meeting = set()
        for text in texts:
            with contextlib.suppress(ValueError):  # As for a value that points at no vnode.
                if conditions.meets(kind, text, wanted):
                    meeting.add(text)
        return meeting


class _WordsOnDemand(Vnodes):
    """Reads only the columns that a request names."""

    def __init__(self, cluster: Cluster, survey: matching.Survey) -> None:
        super().__init__(survey)
        self.cluster = cluster

    @cached
    def words(self, name: str) -> Set[str]:
        if name in (matching.HOST, matching.VNODE):  # The submit hook's survey has none.
            return set()
        return set(self.cluster.words(name)) - conditions.NO_VALUE


def changed_copy(vnode: Vnode, changes: Mapping[str, Optional[str]]) -> Vnode:
    """Return a copy of the vnode with some other values. None or an empty text unsets one."""
    changed = copy.copy(vnode)
    changed.available = dict(vnode.available)
    for name, text in changes.items():
        if text:
            changed.available[name] = text
        else:
            changed.available.pop(name, None)
    return changed


def _level_memory(hosts: List[Host]) -> None:
    by_size = group_by([host for host in hosts if host.memory], lambda host: host.memory)
    level = "0gb"
    for size in sorted(by_size, key=amount):
        if amount(size) > amount(level) * _MEMORY_TOLERANCE:
            level = size
        for host in by_size[size]:
            host.memory = level


def published_whole(settings: Settings, types: ByName[str]) -> Dict[str, Resource]:
    """Return what is published or packed, less each array of which only the first element is."""
    whole = {}
    for name, resource in settings.published().items():
        is_single = resource.id in settings.single_value or types.get(name) == values.STRING
        can_be_cut = resource.kind == values.ARRAY and resource.id not in WHOLE_AS_STRING
        if not (is_single and can_be_cut):
            whole[name] = resource
    whole.pop(FACTS, None)
    return {**whole, **packed_by_key(settings)}


def packed_by_key(settings: Settings) -> Dict[str, Resource]:
    """Return what `discovery_facts` has, by its keys."""
    by_key = {}
    for resource_id, resource in settings.packed().items():
        by_key[packed.key_of(resource_id, settings.names)] = resource
    return by_key


@functools.lru_cache(maxsize=None)
def _derived_text(resource_id: str, text_of_source: str) -> str:
    source, derive = DERIVED[resource_id]
    try:
        value = values.parse(CATALOGUE[source].kind, text_of_source)
    except ValueError:  # It was set by hand.
        value = None
    return values.to_text(values.ARRAY, value and derive(value))


# What the texts of the hook's resources say.


def parse_faults(text: str) -> List[Fault]:
    """Read a value of `node_faults`. It does not say which probe a shortfall is of."""
    faults = []
    for element in text.split(","):
        if element in BLANK:
            continue
        check, _, detail = element.partition(".")
        # `gpu_driver` is both a check and a resource that `expect` can name.
        is_about_a_version = check == "gpu_driver" and re.match("not_(?!loaded)", detail)
        if check not in CHECKS or is_about_a_version:
            faults.append(Fault(check, detail, probe="", is_shortfall=True))
        elif check == "probe":
            faults.append(Fault(check, detail, probe=detail))
        else:
            faults.append(Fault(check, detail, probe=check.partition("_")[0]))
    return faults


@functools.lru_cache(maxsize=None)
def lost_cards(node_faults: str) -> int:
    """Return how many cards a host with these faults may have lost."""
    for fault in parse_faults(node_faults):
        is_of_all_cards = fault.check == "gpu_driver" or not fault.detail
        if fault.check in _CHECKS_OF_LOST_CARDS and is_of_all_cards:
            return MOST_CARDS_IN_A_HOST
    return cards_known_to_be_lost(node_faults)


def withholds_gpus(discovery_errors: str) -> bool:
    """Say whether a host with these errors counts fewer GPUs than it has, because of some job."""
    return "assign" in discovery_errors.split(",")


def cards_known_to_be_lost(node_faults: str) -> int:
    """Several faults can tell of one card: by its address, and as `3_of_4`."""
    short_by = 0
    addresses = set()
    for fault in parse_faults(node_faults):
        if fault.check not in _CHECKS_OF_LOST_CARDS or fault.check == "gpu_driver":
            continue
        left, _, expected = fault.detail.partition("_of_")
        if left.isdigit() and expected.isdigit():
            short_by = max(short_by, int(expected) - int(left))
        else:
            addresses.add(fault.detail)
    return max(short_by, len(addresses))


def headline(resource_id: str, text: str) -> str:
    """Pick the most specific element of an array, such as rocky9.4 from rocky9,rocky9.4,el9."""
    elements = text.split(",")
    if resource_id == "os":
        return next((element for element in elements if "." in element), elements[0])
    if resource_id in ("gpu_cap", "gpu_model", "cpu_arch", "osfamily"):
        return elements[0]
    return text


def phrase(resource_id: str, text: str) -> str:
    """Put a value into a few words, such as `64 CPUs` or `InfiniBand 200 Gb/s`."""
    if resource_id == "gpu_mem":  # A user can then ask for this size with gpu_mem_min.
        sizes = gpu_memories(int(amount(text)))
        if sizes:
            text = sizes[-1]
    elif resource_id.endswith("_speed") and text.isdigit():
        text = f"{int(text) / 1000:g} Gb/s"
    form = _PHRASES.get(resource_id, "{}")
    if text == "1":
        form = form.rstrip("s")
    return form.format(headline(resource_id, text))
