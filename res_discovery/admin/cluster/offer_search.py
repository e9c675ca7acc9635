"""Finds the requests that `offers` prints: one for each kind of host, and one for each value.

Each is submitted and judged as `match` would, so that only those that anyone could run are shown.
"""

import re
import shlex
from typing import Collection, Iterable, Iterator, List, NamedTuple, Optional, Set

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...model.resources import MEMORY, NGPUS
from ...model.values import GIB
from ...pbs.node_sets import natural_order
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk
from ...requests.select_advice import TOTALS
from .advice import Term
from .model import BLANK, Host, cached, group_by, phrase
from .placement import VnodeSet
from .request import Submission, Terms
from .site_resources import BOOKKEEPING, amount
from .verdict import Judgement, judge_suggestion

# What matters to a job. A kernel or a driver that differs makes no other kind.
_OF_A_KIND = (
    *("ncpus", "mem", "cpu_model", "cpu_arch", "os", "interconnect"),
    *("ngpus", "gpu_count", "gpu_model", "gpu_mix", "gpu_cap", "gpu_mem"),
)
_WORTH_ASKING = (
    *("gpu_vendor", "gpu_model", "gpu_cap", "gpu_mem_min", "gpu_sliced", "cuda_min"),
    *("cpu_vendor", "cpu_arch", "cpu_model", "cpu_flag", "os", "glibc_min", "interconnect"),
    *("singularity", "container_runtime", "spec_min"),
)
_RARELY_ASKED = ("gpu_vendor", "cpu_model", "cpu_flag", "glibc_min", "container_runtime")
_NEVER_OFFERED = {*TOTALS, *BOOKKEEPING, "hbmem", "aoe", "eoe"}
# Such a word needs no quotes, in a shell, a select or Markdown.
_PLAIN = re.compile(r"[A-Za-z0-9][\w./-]*", re.ASCII)
_VECTOR_FLAGS = ("avx", "amx", "sve", "sme")
_NUMBERS_SHOWN = 12
# The ends of an array. Its first element is the most exact, and its last the shortest or highest.
_FIRST, _LAST = 0, -1


class Offer(NamedTuple):
    """A request that runs."""

    queue: str
    chunk: Chunk


class Kind(NamedTuple):
    hosts: List[Host]
    site_words: List[Term]  # Such as gpu_type=A40.
    # The request that reaches it, and then one for each of its other pools. It has none if no job
    # could run there now.
    offers: List[Offer] = []
    queues: List[str] = []  # Those in which the first offer runs.
    free: int = 0
    also_reaches: List[str] = []

    def description(self) -> str:
        site_words = [f"{name}={word}" for name, word in self.site_words]
        return ", ".join([_in_brief(self.hosts), *site_words])


class Choice(NamedTuple):
    """A value that some hosts have and others lack."""

    name: str
    value: str
    hosts: int
    offer: Offer  # The least that it runs in.


class OfferSearch:
    def __init__(self, submission: Submission, left_out: Collection[str] = ()) -> None:
        """`left_out` names resources of the site's that no request is to have."""
        self.submission = submission
        self.cluster = submission.cluster
        self.resources = submission.resources
        self.vnodes = submission.all_vnodes
        if not submission.policy.queues:  # There is no telling whether a gate holds them.
            for resource_id in (DEGRADED, GPU_DEGRADED):
                name = self.resources.name_of(resource_id)
                if name:
                    self.vnodes = self.vnodes.having(name, "False")
        self.default_queue = submission.policy.queue().name
        self.queues = sorted(submission.open_queues(), key=lambda name: name != self.default_queue)
        names = self.resources.on_hosts.difference(left_out)
        self.own_names = sorted(filter(self._is_own_and_open, names))
        self.hardware_names = list(filter(self.resources.names_hardware, self.own_names))

    def _is_own_and_open(self, name: str) -> bool:
        """Say whether it is a resource of the site's that users can ask hosts for."""
        resources = self.resources
        if name in _NEVER_OFFERED or name in resources.pools or resources.is_built_in(name):
            return False
        flags = resources.flags(name)
        if flags is not None and ("h" not in flags or "i" in flags or "r" in flags):
            return False
        return bool(_PLAIN.fullmatch(name))

    def queue_to_name(self, offer: Offer) -> Optional[str]:
        """Return the offer's queue, unless a job gets there without asking."""
        return None if offer.queue in ("", self.default_queue) else offer.queue

    def qsub(self, offer: Offer) -> str:
        queue = self.queue_to_name(offer)
        option = f" -q {shlex.quote(queue)}" if queue else ""
        return f"qsub{option} -l select={offer.chunk}"

    def qsubs(self, kind: Kind) -> List[str]:
        return [self.qsub(offer) for offer in kind.offers]

    # Kinds.

    def kinds(self) -> List[Kind]:
        """Return the kinds of host, the one with the most hosts first."""
        own_ids = map(self.resources.id_of, [*self.hardware_names, *self.resources.pools])
        ids = [*_OF_A_KIND, *own_ids]

        def signature(host: Host) -> object:
            queues = frozenset(vnode.queue for vnode in host.current)
            return queues, tuple(map(host.get, ids))

        groups = group_by(self.cluster.hosts, signature).values()
        return [self._kind(hosts) for hosts in sorted(groups, key=len, reverse=True)]

    def _kind(self, hosts: List[Host]) -> Kind:
        names = {host.name for host in hosts}
        own = self.vnodes.of_hosts(names)
        kind = Kind(hosts, self._narrowest_words(own, self.hardware_names))
        offer = self._first_offer(own, self._gpu_terms(own) or {"ncpus": "1"})
        if offer is None:
            return kind

        # Add each term that keeps the job off some other hosts, and still lets it run on these.
        others = self._hosts_reached(str(offer.chunk), offer.queue) - names
        for name, text in self._distinguishing_terms(own):
            if others <= self._hosts_with(name, text):  # It is not worth a whole judgement.
                continue
            narrower = Chunk(offer.chunk.copies, {**offer.chunk.terms, name: text})
            left = others & self._hosts_reached(str(narrower), offer.queue)
            if len(left) < len(others) and self._judge(own, str(narrower), offer.queue):
                offer = Offer(offer.queue, narrower)
                others = left

        queues = []
        free_hosts: Set[str] = set()
        for queue in self.queues:
            judgement = self._judge(own, str(offer.chunk), queue)
            if judgement:
                free_hosts.update(judgement.free_hosts(judgement.request.chunks[0]))
                queues.append(queue)
        return kind._replace(
            offers=[offer, *self._offers_of_other_pools(own, hosts[0], offer)],
            queues=[queue for queue in queues if queue],
            free=len(free_hosts),
            also_reaches=sorted(others),
        )

    def _offers_of_other_pools(self, own: VnodeSet, host: Host, first: Offer) -> Iterator[Offer]:
        for pool in host.pools():
            if pool not in first.chunk.terms:
                offer = self._first_offer(own, {pool: "1"})
                if offer:
                    yield offer

    def _gpu_terms(self, own: VnodeSet) -> Terms:
        """Return the terms that anyone who wants this kind's GPUs would write."""
        terms: List[Term] = []
        for counter in (NGPUS, *self.resources.pools):
            if _least_on_a_host(own, counter):
                terms.append((counter, "1"))
                break
        of_gpus = [name for name in self.hardware_names if "gpu" in name.lower()]
        site_words = self._narrowest_words(own, filter(self.resources.holds_words, of_gpus))
        if site_words:
            terms.append(min(site_words, key=self._breadth))
        else:
            model = self._built_in_term(own, "gpu_model", _LAST)
            terms += model or self._built_in_term(own, "gpu_cap", _FIRST)
            terms += self._built_in_term(own, "gpu_mem_min", _LAST)
        return dict(terms)

    def _distinguishing_terms(self, own: VnodeSet) -> Iterator[Term]:
        """Yield terms that may set the kind apart. Amounts come last, since a job takes them."""
        resources = self.resources
        yield from self._narrowest_words(own, filter(resources.holds_words, self.hardware_names))
        yield from self._built_in_term(own, "gpu_mem_min", _LAST)
        for resource_id in ("cpu_arch", "os", "gpu_model", "gpu_cap", "cpu_model"):
            yield from self._built_in_term(own, resource_id, _FIRST)
        interconnect = resources.name_of("interconnect")
        for word in _shared_words(own, interconnect):
            yield interconnect, word
        for name in (resources.name_of("gpu_vendor"), resources.name_of("gpu_cap")):
            if _shared_words(own, name) == ["None"]:
                yield name, "None"
        for name in self.own_names:
            words = [] if resources.holds_numbers(name) else _shared_words(own, name)
            if words:
                yield name, words[0]
        for name in (NGPUS, "ncpus"):
            number = int(_least_on_a_host(own, name))
            if number:
                yield name, str(number)
        gib = int(_least_on_a_host(own, MEMORY)) // GIB
        if gib:
            yield MEMORY, f"{gib}gb"

    def _built_in_term(self, own: VnodeSet, resource_id: str, end: int) -> List[Term]:
        """Return the term for that end of the words that the whole kind has, or none."""
        name = self.resources.name_of(resource_id)
        words = [word for word in _shared_words(own, name) if word != "None"]
        return [(name, words[end])] if words else []

    def _narrowest_words(self, own: VnodeSet, names: Iterable[str]) -> List[Term]:
        """Return, for each name, the word of the kind that the fewest other hosts have."""
        narrowest = []
        for name in names:
            terms = [(name, word) for word in _shared_words(own, name) if word not in BLANK]
            if terms:
                narrowest.append(min(terms, key=self._breadth))
        return narrowest

    def _breadth(self, term: Term) -> int:
        return len(self._hosts_with(*term))

    # Values.

    def choices(self, in_full: bool) -> Iterator[Choice]:
        """Yield the values that some hosts have and others lack, and that a job could run with."""
        ids = [name for name in _WORTH_ASKING if in_full or name not in _RARELY_ASKED]
        built_in = [name for name in map(self.resources.name_of, ids) if name]
        all_hosts = len(self.vnodes.host_names())
        for name in dict.fromkeys([*self.hardware_names, *built_in, *self.own_names]):
            for value in self._values_to_offer(name, in_full):
                having = self.vnodes.only(self.vnodes.rows_for(Chunk(1, {name: value})))
                hosts = len(having.host_names())
                if hosts in (0, all_hosts):
                    continue
                offer = self._first_offer(having, {name: value})
                if offer:
                    yield Choice(name, value, hosts, offer)

    def _values_to_offer(self, name: str, in_full: bool) -> List[str]:
        resource_id = self.resources.id_of(name)
        named = set()
        for text in self.cluster.offered(name):
            named.update(_worth_naming(resource_id, text.split(","), in_full))
        words = [word for word in named - BLANK if _PLAIN.fullmatch(word)]
        if self.resources.holds_numbers(name):
            words.sort(key=lambda word: -self.resources.number(name, word))
            return words[:_NUMBERS_SHOWN]
        return sorted(words, key=natural_order)

    # Trying a request.

    def _first_offer(self, vnodes: VnodeSet, terms: Terms) -> Optional[Offer]:
        """Find a queue and a chunk that run there with these terms."""
        tried = set()
        for offer in self._possible_offers(terms):
            attempt = (str(offer.chunk), offer.queue)
            if attempt not in tried and self._judge(vnodes, *attempt):
                return offer
            tried.add(attempt)
        return None

    def _possible_offers(self, terms: Terms) -> Iterator[Offer]:
        """Yield the terms alone in each queue, and then with what a queue may demand."""
        policy = self.submission.policy
        for queue in self.queues:
            yield Offer(queue, Chunk(1, terms))
        for gpus in ({}, {NGPUS: "1"}):
            for queue in self.queues:
                for route in policy.destinations(policy.queue(queue)):
                    least = policy.values(route[-1], "resources_min")
                    summed = filter(self.submission.is_summed, least)
                    amounts = {name: least[name] for name in summed}
                    copies = int(least.get("nodect", "1")) or 1
                    yield Offer(queue, Chunk(copies, {**gpus, **terms, **amounts}))

    def _judge(self, vnodes: VnodeSet, select: str, queue: str) -> Optional[Judgement]:
        if not queue:  # Saved text names no default queue, but shows which nodes are closed to it.
            vnodes = vnodes.tied_to("")
        return judge_suggestion(Options({"select": select}, queue), self.submission, vnodes)

    @cached
    def _hosts_reached(self, select: str, queue: str) -> Set[str]:
        judgement = self._judge(self.vnodes, select, queue)
        if judgement is None:
            return set()
        return set(judgement.usable.hosts_for(judgement.request.chunks[0]))

    @cached
    def _hosts_with(self, name: str, text: str) -> Set[str]:
        return set(self.vnodes.hosts_for(Chunk(1, {name: text})))


def _shared_words(vnodes: VnodeSet, name: str) -> List[str]:
    """Return the elements that are in every value that these vnodes have."""
    column = vnodes.cluster.column(name)
    texts = dict.fromkeys(column[row] for row in vnodes.rows)
    arrays = [text.split(",") for text in texts if text]
    if not arrays:
        return []
    shared = set(arrays[0]).intersection(*arrays)
    return [word for word in arrays[0] if word in shared and _PLAIN.fullmatch(word)]


def _least_on_a_host(vnodes: VnodeSet, name: str) -> float:
    return min((vnodes.total(rows, name) for _, rows in vnodes.by_host(vnodes.rows)), default=0)


def _worth_naming(resource_id: str, elements: List[str], in_full: bool) -> List[str]:
    """Pick the elements of one host's value that a user might ask for."""
    if resource_id in DERIVED or (resource_id == "gpu_model" and not in_full):
        return [elements[_LAST]]
    if resource_id == "gpu_cap":
        or_newer = [element for element in elements if element.startswith("compute_")]
        return [elements[_FIRST], *or_newer[:1]]
    if resource_id == "cpu_flag":
        return [element for element in elements if element.startswith(_VECTOR_FLAGS)]
    if resource_id in CATALOGUE and not in_full:  # The later ones are ancestors and other names.
        levels = [element for element in elements if element in ("x86_64_v3", "x86_64_v4")]
        return [elements[_FIRST], *levels]
    return elements


def _in_brief(hosts: List[Host]) -> str:
    """Describe a kind in a few words, such as `4 x a100 40gb, 64 CPUs (zen3), 251gb`."""
    host = hosts[0]

    def words_for(resource_id: str) -> str:
        text = host.get(resource_id)
        return phrase(resource_id, text) if text else ""

    pools = host.pools()
    # What is said of the GPUs holds for those in `ngpus`, and others may be in pools.
    counters = [NGPUS] if pools else [NGPUS, "gpu_count"]
    counts = [host.get(counter) for counter in counters if host.get(counter)]
    parts = []
    if counts:
        mix = " or ".join(host.elements("gpu_mix"))
        model = mix or words_for("gpu_model") or words_for("gpu_cap") or "GPU"
        parts.append(f"{min(counts, key=amount)} x {model} {words_for('gpu_mem')}")
    parts += [f"{number} x {pool}" for pool, number in pools.items()]
    cpu = words_for("cpu_model") or words_for("cpu_arch")
    parts.append(f"{words_for('ncpus')} ({cpu})" if cpu else words_for("ncpus"))
    gib = min(each.memory_bytes for each in hosts) // GIB  # Rounded down, so a job can ask for it.
    if gib:
        parts.append(f"{gib}gb")
    parts += [words_for("infiniband_speed"), words_for("os")]
    return ", ".join(part.strip() for part in parts if part.strip())
