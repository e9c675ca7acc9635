"""An offer is a request that anyone could run: one for each kind of node, and for each value."""

import re
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import values
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...model.resources import STAMP
from ...pbs.node_sets import natural_order
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk
from ...requests.select_advice import TOTALS
from . import verdict
from .model import BLANK, Profile, grouped, profiles
from .placement import Pool
from .request import Submission
from .site_resources import remembered
from .verdict import Judgement

Term = Tuple[str, str]
# What matters to a job. A kernel or a driver that differs makes no other kind.
_OF_A_KIND = (
    *("ncpus", "mem", "cpu_model", "cpu_arch", "os", "interconnect"),
    *("ngpus", "gpu_count", "gpu_model", "gpu_cap", "gpu_mem"),
)
_WORTH_ASKING = (
    *("gpu_vendor", "gpu_model", "gpu_cap", "gpu_mem_min", "gpu_sliced", "cuda_min"),
    *("cpu_vendor", "cpu_arch", "cpu_model", "cpu_flag", "os", "glibc_min", "interconnect"),
    *("singularity", "container_runtime", "spec_min"),
)
_RARELY_ASKED = ("gpu_vendor", "cpu_model", "cpu_flag", "glibc_min", "container_runtime")
_PBS_OWN = {*TOTALS, "host", "vnode", "arch", "hpmem", "hbmem", "aoe", "eoe", STAMP.name}
# It needs no quotes, in a shell, a select or Markdown.
_PLAIN = re.compile(r"[A-Za-z0-9][\w./-]*", re.ASCII)
_VECTOR_FLAGS = ("avx", "amx", "sve", "sme")


class Kind(NamedTuple):
    hosts: List[Profile]
    select: Optional[str]  # None where no job could run there now
    queues: List[str]
    queue: str  # the one to name, or none where the default will do
    free: int
    also_reaches: List[str]
    site_words: List[str] = []  # Such as gpu_type=A40.
    of_pools: List[Tuple[str, Chunk]] = []  # A queue and a chunk for each other pool of GPUs.


class Choice(NamedTuple):
    name: str
    value: str
    hosts: int
    queue: str
    select: str  # the least that it runs in


class Offers:
    def __init__(self, submission: Submission) -> None:
        self.submission, self.columns = submission, submission.columns
        self.everything, policy = submission.everything, submission.policy
        if not policy.queues:  # There is no telling whether a gate holds them.
            for name in map(self.columns.site.to_server, (DEGRADED, GPU_DEGRADED)):
                self.everything = self.everything.having(name, "False")
        self.default = policy.queue().name
        self.queues = sorted(submission.open_queues(), key=lambda k: k != self.default)
        self.site_hardware = list(filter(self.columns.site.tells_hardware, self._sites_own()))

    def kinds(self) -> List[Kind]:
        """Lists the kinds of node, the one with the most hosts first."""
        nodes, site = self.columns.nodes, self.columns.site
        facts = [*_OF_A_KIND, *map(site.to_catalogue, self.site_hardware), *site.pools]
        ties = {node.name: frozenset(vnode.queue for vnode in node.current()) for node in nodes}
        groups = grouped(((*map(h.get, facts), ties[h.name]), h) for h in profiles(nodes, site))
        return [self._kind(hosts) for hosts in sorted(groups.values(), key=len, reverse=True)]

    def _kind(self, hosts: List[Profile]) -> Kind:
        names = {host.name for host in hosts}
        own = self.everything.of_hosts(names)
        words = [f"{name}={word}" for name, word in self._sites_words(own, self.site_hardware)]
        way = self._first_way(own, dict(self._headline(own)) or {"ncpus": "1"})
        if way is None:
            return Kind(hosts, None, [], "", 0, [], words)
        first, chunk = way
        reached = self._reached(str(chunk), first) - names
        for name, text in self._marks(own):
            # A term that all the other hosts meet too is not worth a whole judgement.
            if reached <= self._hosts_with(name, text):
                continue
            more = Chunk(chunk.copies, {**chunk.terms, name: text})
            left = reached & self._reached(str(more), first)
            if len(left) < len(reached) and self._prospect(own, str(more), first):
                chunk, reached = more, left
        prospects = {queue: self._prospect(own, str(chunk), queue) for queue in self.queues}
        working = {queue: each for queue, each in prospects.items() if each}
        free = {h for each in working.values() for h in each.free_hosts(each.request.chunks[0])}
        queues, to_name = list(filter(None, working)), "" if first == self.default else first
        pools = (k for k in hosts[0].pools if k not in chunk.terms)
        ways = filter(None, (self._first_way(own, {name: "1"}) for name in pools))
        of_pools = [("" if queue == self.default else queue, each) for queue, each in ways]
        return Kind(hosts, str(chunk), queues, to_name, len(free), sorted(reached), words, of_pools)

    def _prospect(self, pool: Pool, select: str, queue: str) -> Optional[Judgement]:
        # Saved text names no default queue, but shows which nodes are closed to it.
        pool = pool if queue else pool.tied_to("")
        return verdict.if_it_runs(Options({"select": select}, queue), self.submission, pool)

    def _first_way(self, pool: Pool, terms: Dict[str, str]) -> Optional[Tuple[str, Chunk]]:
        """Finds a queue and a chunk that run with these terms, and any that a queue demands."""
        policy = self.submission.policy
        ways = [(queue, Chunk(1, terms)) for queue in self.queues]
        for more in ({}, {"ngpus": "1"}):
            for queue in self.queues:
                for way in policy.destinations(policy.queue(queue)):
                    least = policy.values(way[-1], "resources_min")
                    amounts = {k: text for k, text in least.items() if self.submission.is_summed(k)}
                    copies = int(least.get("nodect", "1")) or 1
                    ways.append((queue, Chunk(copies, {**more, **terms, **amounts})))
        distinct = {(str(chunk), queue): (queue, chunk) for queue, chunk in ways}
        return next((way for key, way in distinct.items() if self._prospect(pool, *key)), None)

    @remembered
    def _reached(self, select: str, queue: str) -> Set[str]:
        prospect = self._prospect(self.everything, select, queue)
        return set(prospect.usable.hosts(prospect.request.chunks[0]) if prospect else ())

    @remembered
    def _hosts_with(self, name: str, text: str) -> Set[str]:
        return set(self.everything.hosts(Chunk(1, {name: text})))

    def _shared(self, own: Pool, name: str) -> List[str]:
        """Lists the elements that every host of the kind has."""
        texts = self.columns.texts(name)
        lists = [text.split(",") for text in dict.fromkeys(texts[row] for row in own.rows) if text]
        common = set(lists[0]).intersection(*lists) if lists else set()
        return [word for word in (lists or [[]])[0] if word in common and _PLAIN.fullmatch(word)]

    def _sites_words(self, own: Pool, names: Iterable[str]) -> List[Term]:
        """Gives, for each name, the word of the kind that the fewest other hosts have."""
        terms = ([(k, word) for word in self._shared(own, k) if word not in BLANK] for k in names)
        return [min(each, key=self._breadth) for each in terms if each]

    def _breadth(self, term: Term) -> int:
        return len(self._hosts_with(*term))

    def _ours(self, own: Pool, origin: str, end: int) -> List[Term]:
        name = self.columns.site.to_server(origin)
        is_ours = self.columns.site.to_catalogue(name) == origin
        words = [word for word in self._shared(own, name) if word != "None"]
        return [(name, words[end])] if is_ours and words else []

    def _least(self, own: Pool, name: str) -> float:
        return min((own.total(rows, name) for _, rows in own.by_holder(own.rows, False)), default=0)

    def _headline(self, own: Pool) -> Iterator[Term]:
        """Yields the terms that anyone who wants this kind's GPUs would write."""
        counters = (k for k in ("ngpus", *self.submission.pools) if self._least(own, k))
        yield from [(name, "1") for name in counters][:1]
        of_gpus = (k for k in self.site_hardware if "gpu" in k.lower())
        sites = self._sites_words(own, filter(self.columns.holds_words, of_gpus))
        sites = sorted(sites, key=self._breadth)[:1]
        yield from sites or self._ours(own, "gpu_model", -1) or self._ours(own, "gpu_cap", 0)
        yield from [] if sites else self._ours(own, "gpu_mem_min", -1)

    def _marks(self, own: Pool) -> Iterator[Term]:
        """Yields terms that may set the kind apart. Amounts come last, since a job takes them."""
        yield from self._sites_words(own, filter(self.columns.holds_words, self.site_hardware))
        yield from self._ours(own, "gpu_mem_min", -1)
        for origin in ("cpu_arch", "os", "gpu_model", "gpu_cap", "cpu_model"):
            yield from self._ours(own, origin, 0)
        links = self.columns.site.to_server("interconnect")
        yield from ((links, word) for word in self._shared(own, links))
        for name in map(self.columns.site.to_server, ("gpu_vendor", "gpu_cap")):
            yield from [(name, "None")] if self._shared(own, name) == ["None"] else []
        for name in self._sites_own():
            if self.columns.kind(name) not in values.NUMBERS:
                yield from ((name, word) for word in self._shared(own, name)[:1])
        amounts = {name: int(self._least(own, name)) for name in ("ngpus", "ncpus", "mem")}
        amounts["mem"] //= values.GIB
        yield from ((k, f"{n}gb" if k == "mem" else str(n)) for k, n in amounts.items() if n)

    @remembered
    def _sites_own(self) -> List[str]:
        flags, to_catalogue = self.submission.flags, self.columns.site.to_catalogue
        others = self.columns.names.difference(_PBS_OWN, self.submission.pools)
        names = [k for k in others if to_catalogue(k) not in CATALOGUE]
        # With i or r, users may not ask for it.
        asked = (k for k in names if set(flags.get(k.lower(), "h")) & set("hir") == {"h"})
        return sorted(filter(_PLAIN.fullmatch, asked))

    def choices(self, in_full: bool) -> Iterator[Choice]:
        """Yields the values that some hosts have and others lack, and that a job could run with."""
        site, everywhere = self.columns.site, len(self.everything.hosts(Chunk(1, {})))
        origins = (k for k in _WORTH_ASKING if in_full or k not in _RARELY_ASKED)
        ours = [site.to_server(k) for k in origins if site.to_catalogue(site.to_server(k)) == k]
        for name in dict.fromkeys([*self.site_hardware, *ours, *self._sites_own()]):
            for value in self._values(name, in_full):
                pool = self.everything.only(self.everything.seats(Chunk(1, {name: value})))
                hosts = len({self.columns.hosts[row] for row in pool.rows})
                way = self._first_way(pool, {name: value}) if 0 < hosts < everywhere else None
                if way:
                    queue = "" if way[0] == self.default else way[0]
                    yield Choice(name, value, hosts, queue, str(way[1]))

    def _values(self, name: str, in_full: bool) -> List[str]:
        origin, texts = self.columns.site.to_catalogue(name), self.columns.offered(name)
        named = {word for text in texts for word in _worth_naming(origin, text.split(","), in_full)}
        words = filter(_PLAIN.fullmatch, named - BLANK)
        if self.columns.kind(name) in values.NUMBERS:
            return sorted(words, key=lambda word: -self.columns.number(name, word))[:12]
        return sorted(words, key=natural_order)


def _worth_naming(origin: str, elements: List[str], in_full: bool) -> List[str]:
    if origin in DERIVED or (origin == "gpu_model" and not in_full):
        return elements[-1:]
    if origin == "gpu_cap":
        return [elements[0], *[each for each in elements if each.startswith("compute_")][:1]]
    if origin == "cpu_flag":
        return [each for each in elements if each.startswith(_VECTOR_FLAGS)]
    if origin in CATALOGUE and not in_full:  # The later ones are ancestors and other names.
        return elements[:1] + [each for each in elements if each in ("x86_64_v3", "x86_64_v4")]
    return elements
