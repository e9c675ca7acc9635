"""What a user can ask for: each kind of node with a select that reaches it, and useful values."""

import re
from collections import defaultdict
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import values
from ...model.faults import DEGRADED
from ...requests.qsub_options import Options
from ...rules.select_spec import Chunk
from ..fleet import profiles
from ..fleet.profiles import Profile
from ..ui.ranges import natural_order
from . import verdict
from .pool import Pool
from .request import Submission
from .verdict import Prospect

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
_PBS_OWN = (
    "host",
    "vnode",
    "arch",
    "ncpus",
    "mem",
    "vmem",
    "hpmem",
    "hbmem",
    "ngpus",
    "aoe",
    "eoe",
)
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


class Choice(NamedTuple):
    name: str
    value: str
    hosts: int
    queue: str
    select: str  # the least that it runs in


class Menu:
    def __init__(self, submission: Submission) -> None:
        self.submission, self.columns = submission, submission.columns
        self.everything, policy = submission.everything, submission.policy
        if not policy.queues:  # There is no telling whether a gate holds them.
            self.everything = self.everything.having(self.columns.site.outward(DEGRADED), "False")
        self.default = policy.queue().name
        self.queues = sorted(submission.open_queues(), key=lambda k: k != self.default)
        self.rows_of: Dict[str, List[int]] = defaultdict(list)
        for row, host in enumerate(self.columns.hosts):
            self.rows_of[host].append(row)

    def kinds(self) -> List[Kind]:
        """The largest first."""
        groups: Dict[Tuple[str, ...], List[Profile]] = defaultdict(list)
        for host in profiles.profiles(self.columns.nodes, self.columns.site):
            ties = sorted({self.columns.rows[row].queue for row in self.rows_of[host.name]})
            groups[(*map(host.get, _OF_A_KIND), *ties)].append(host)
        return [self._kind(hosts) for hosts in sorted(groups.values(), key=len, reverse=True)]

    def _kind(self, hosts: List[Profile]) -> Kind:
        names = {host.name for host in hosts}
        own = self.everything.of_hosts(names)
        way = self._first_way(own, dict(self._headline(own)) or {"ncpus": "1"})
        if way is None:
            return Kind(hosts, None, [], "", 0, [])
        first, chunk = way
        reached = set(self._reached(chunk, first)) - names
        for name, text in self._marks(own):
            more = Chunk(chunk.copies, {**chunk.terms, name: text})
            left = reached.intersection(self._reached(more, first) if reached else ())
            if len(left) < len(reached) and self._prospect(own, more, first):
                chunk, reached = more, left
        prospects = {queue: self._prospect(own, chunk, queue) for queue in self.queues}
        working = {queue: each for queue, each in prospects.items() if each}
        free = {host for each in working.values() for host in _free_hosts(each)}
        queues = list(filter(None, working))
        return Kind(hosts, str(chunk), queues, self._to_name(first), len(free), sorted(reached))

    def _to_name(self, queue: str) -> str:
        return "" if queue == self.default else queue

    def _prospect(self, pool: Pool, chunk: Chunk, queue: str) -> Optional[Prospect]:
        if not queue:  # Saved text names no default queue, but shows which nodes are closed to it.
            pool = pool.where(lambda vnode: not vnode.queue)
        return verdict.if_it_runs(Options({"select": str(chunk)}, queue), self.submission, pool)

    def _first_way(self, pool: Pool, terms: Dict[str, str]) -> Optional[Tuple[str, Chunk]]:
        """A queue and a chunk with these terms: as they are if that runs, else with more."""
        policy = self.submission.policy
        ways = [(queue, Chunk(1, terms)) for queue in self.queues]
        for more in ({}, {"ngpus": "1"}):
            for queue in self.queues:
                for way in policy.destinations(policy.queue(queue)):
                    least = policy.values(way[-1], "resources_min")
                    amounts = {k: text for k, text in least.items() if self.submission.is_summed(k)}
                    copies = int(least.get("nodect", "1")) or 1
                    ways.append((queue, Chunk(copies, {**more, **terms, **amounts})))
        untried = {(queue, str(chunk)): (queue, chunk) for queue, chunk in ways}.values()
        return next((way for way in untried if self._prospect(pool, way[1], way[0])), None)

    def _reached(self, chunk: Chunk, queue: str) -> List[str]:
        prospect = self._prospect(self.everything, chunk, queue)
        return prospect.usable.hosts(prospect.request.chunks[0]) if prospect else []

    def _shared(self, own: Pool, name: str) -> List[str]:
        """The elements that every host of the kind has."""
        texts = self.columns.texts(name)
        lists = [text.split(",") for text in dict.fromkeys(texts[row] for row in own.rows) if text]
        common = set(lists[0]).intersection(*lists) if lists else set()
        return [word for word in (lists or [[]])[0] if word in common and _PLAIN.fullmatch(word)]

    def _ours(self, own: Pool, origin: str, end: int) -> Iterator[Term]:
        name = self.columns.site.outward(origin)
        is_ours = self.columns.site.inward(name) == origin
        words = [word for word in self._shared(own, name) if word != "None"] if is_ours else []
        yield from [(name, words[end])] if words else []

    def _least(self, own: Pool, name: str) -> float:
        return min((own.total(rows, name) for _, rows in own.places(own.rows, False)), default=0)

    def _headline(self, own: Pool) -> Iterator[Term]:
        """What anyone who wants this kind's GPUs would write."""
        if self._least(own, "ngpus"):
            yield "ngpus", "1"
        yield from list(self._ours(own, "gpu_model", -1)) or self._ours(own, "gpu_cap", 0)
        yield from self._ours(own, "gpu_mem_min", -1)

    def _marks(self, own: Pool) -> Iterator[Term]:
        """What may set it apart. Amounts come last, since a job takes what it asks for."""
        for origin, end in (("cpu_arch", 0), ("os", 0), ("gpu_model", 0), ("cpu_model", 0)):
            yield from self._ours(own, origin, end)
        links = self.columns.site.outward("interconnect")
        yield from ((links, word) for word in self._shared(own, links))
        for name in map(self.columns.site.outward, ("gpu_vendor", "gpu_cap")):
            yield from [(name, "None")] if self._lacks(own, name) else []
        for name in self._sites_own():
            if self.columns.kind(name) not in values.NUMBERS:
                yield from ((name, word) for word in self._shared(own, name)[:1])
        amounts = {name: int(self._least(own, name)) for name in ("ngpus", "ncpus", "mem")}
        amounts["mem"] //= values.GIB
        yield from ((k, f"{n}gb" if k == "mem" else str(n)) for k, n in amounts.items() if n)

    def _lacks(self, own: Pool, name: str) -> bool:
        return self._shared(own, name) == ["None"]

    def _sites_own(self) -> List[str]:
        flags, inward = self.submission.flags, self.columns.site.inward
        names = [k for k in self.columns.names if inward(k) not in CATALOGUE and k not in _PBS_OWN]
        # With i or r, users may not ask for it.
        asked = (k for k in names if set(flags.get(k.lower(), "h")) & set("hir") == {"h"})
        return sorted(filter(_PLAIN.fullmatch, asked))

    def choices(self) -> Iterator[Choice]:
        """The values that some hosts have and others lack, each of which a job could run with."""
        site, everywhere = self.columns.site, len(self.everything.hosts(Chunk(1, {})))
        ours = [site.outward(k) for k in _WORTH_ASKING if site.inward(site.outward(k)) == k]
        for name in [*ours, *self._sites_own()]:
            for value, holders in self._holders(name):
                pool = self.everything.only(holders)
                hosts = len({self.columns.hosts[row] for row in holders})
                way = self._first_way(pool, {name: value}) if hosts < everywhere else None
                if way:
                    queue, chunk = way
                    yield Choice(name, value, hosts, self._to_name(queue), str(chunk))

    def _holders(self, name: str) -> Iterator[Tuple[str, List[int]]]:
        """Each value worth naming, with the rows that answer a request for it."""
        origin, texts = self.columns.site.inward(name), self.columns.offered(name)
        words = {word for text in texts for word in _worth_naming(origin, text.split(","))}
        words = {word for word in words - {*values.NEUTRAL.values()} if _PLAIN.fullmatch(word)}
        if self.columns.kind(name) in values.NUMBERS:
            for word in sorted(words, key=lambda word: -self.columns.number(name, word))[:12]:
                yield word, self.everything.seats(Chunk(1, {name: word}))
            return
        by_text: Dict[str, List[int]] = defaultdict(list)
        for row in self.everything.rows:
            by_text[self.columns.texts(name)[row]].append(row)
        rows: Dict[str, List[int]] = defaultdict(list)
        for text, members in by_text.items():
            for word in words.intersection(text.split(",")):
                rows[word] += members
        yield from ((word, sorted(rows[word])) for word in sorted(words, key=natural_order))


def _free_hosts(prospect: Prospect) -> List[str]:
    return prospect.usable.now(prospect.request.place.sharing).hosts(prospect.request.chunks[0])


def _worth_naming(origin: str, elements: List[str]) -> List[str]:
    if origin in DERIVED:
        return elements[-1:]
    if origin == "gpu_cap":
        return [elements[0], *[each for each in elements if each.startswith("compute_")][:1]]
    if origin == "cpu_flag":
        return [each for each in elements if each.startswith(_VECTOR_FLAGS)]
    return elements
