"""A request is what the server makes of qsub's options: chunks, their `place`, and a queue."""

import difflib
import re
from typing import Callable, Dict, List, NamedTuple, Optional

from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...model.resources import JOB_RESOURCES
from ...pbs import select_spec
from ...pbs.node_sets import few
from ...pbs.policy import Policy, Queue
from ...pbs.qsub_options import Options, typed
from ...pbs.select_spec import Chunk, quantity, term
from ...requests import select_advice
from ...requests.select_advice import ChunkFiller, Defaults
from ...system.errors import CommandError
from .placement import Pool, sums
from .site_resources import OF_CHUNKS_ONLY, Columns

_TIMES = ("walltime", "min_walltime", "max_walltime", "soft_walltime", "cput", "pcput")
_JOB_WIDE = (
    *(*_TIMES, *JOB_RESOURCES),
    *("pmem", "pvmem", "file", "nice", "software", "site", "preempt_targets"),
    *("select", "place", "nodes", "nodect", "cpupercent", "energy", "pgov", "pstate", "pcap_node"),
)
_ARRANGEMENTS = ("free", "pack", "scatter", "vscatter")
_SHARING = ("shared", "excl", "exclhost")
_BESIDE_SELECT = "PBS refuses {} beside select, unless your site's submit hook moves it"
CHUNK_LIMIT = 1000


class Place(NamedTuple):
    arrangement: Optional[str] = None
    sharing: str = ""
    group: str = ""


class Request(NamedTuple):
    chunks: List[Chunk]
    place: Place
    queue: Queue
    # The terms that come from a default, and not from the user.
    defaults: List[str] = []
    notes: List[str] = []
    refusal: str = ""
    # Names that were taken for job-wide ones, for want of the site's definitions.
    unknown: List[str] = []
    # What the server adds up for a queue's limits, whether or not the scheduler heeds it.
    totals: Dict[str, float] = {}
    # What PBS would ignore, in words, and the -l values that mean what the user wrote.
    warning: str = ""
    instead: Dict[str, str] = {}


def read_place(text: str) -> Place:
    words = select_spec.unquote(text).split(":")
    groups = [word[len("group=") :] for word in words if word.startswith("group=")]
    if len([word for word in words if word in _ARRANGEMENTS + _SHARING]) + len(groups) < len(words):
        known = ", ".join((*_ARRANGEMENTS, *_SHARING, "group="))
        raise CommandError(f"cannot judge place={text}; it knows {known}")
    arrangement = next((word for word in words if word in _ARRANGEMENTS), None)
    return Place(arrangement, next((w for w in words if w in _SHARING), ""), "".join(groups[:1]))


def read_options(words: List[str]) -> Options:
    try:
        return typed(words)
    except ValueError as error:
        raise CommandError(f"cannot read the request: {error}") from None


def read_select(text: str) -> List[Chunk]:
    try:
        return select_spec.parse(text)
    except ValueError as error:
        raise CommandError(f"cannot read the request: {error}") from None


def of_hosts(resources: Dict[str, str], is_of_hosts: Callable[[str], bool]) -> Dict[str, str]:
    """Picks the resources that belong in a chunk, as against those of the whole job."""
    return {
        name: text
        for name, text in resources.items()
        if name not in _JOB_WIDE and (_is_a_select(name, text) or (text and is_of_hosts(name)))
    }


def _is_a_select(name: str, text: str) -> bool:
    """Says whether this is a select with `select=` left off, as `2:ncpus=4` is."""
    return name[:1].isdigit() or bool(re.search(r"[:+]\s*[\w-]+=|\+[0-9]", text))


def _has_a_select(asked: Dict[str, str]) -> bool:
    return "select" in asked or any(_is_a_select(k, asked[k]) for k in asked.keys() - _JOB_WIDE)


def written_chunks(resources: Dict[str, str], plain: Dict[str, str]) -> List[Chunk]:
    if "select" in resources and plain:
        raise CommandError(_BESIDE_SELECT.format(", ".join(plain)))
    parts = (f"{name}={text}" if text else name for name, text in plain.items())
    return read_select(resources.get("select", ":".join(parts) or "1"))


class Submission:
    """Does to qsub's options what the server would do, without submitting anything."""

    def __init__(self, columns: Columns, policy: Policy) -> None:
        self.columns, self.policy, self.everything = columns, policy, Pool(columns)
        self.flags = {k.lower(): each.get("flag", "") for k, each in policy.definitions.items()}
        self.known = sorted({name.lower() for name in (*columns.names, *columns.kinds)})
        self.pools = columns.site.pools
        self._ours = {columns.site.to_server(k).lower(): each for k, each in CATALOGUE.items()}

    def is_of_hosts(self, name: str) -> bool:
        """With no definitions at hand, a strange name is job-wide unless it looks like a slip."""
        if self.flags:
            return "h" in self.flags.get(name.lower(), "h")
        slips = difflib.get_close_matches(name.lower(), self.known, 1, 0.8)
        return name in OF_CHUNKS_ONLY or bool(slips)

    def open_queues(self) -> List[str]:
        """Lists the started queues that anyone may use. Saved text shows only those of nodes."""
        queues = self.policy.queues.values()
        names = [k.name for k in queues if not k.lacks("started") and not k.is_restricted()]
        return names if queues else sorted(self.columns.queues)

    def submit(self, options: Options) -> Request:
        """Follows the request into the first queue that takes it, or says why none does."""
        first, refused = self.policy.queue(options.queue), []
        asked = options.resources
        refusal = options.refusal or form_refusal(asked, _has_a_select(asked))
        for name in (k for k, text in asked.items() if not text and not _is_a_select(k, text)):
            if self.flags and name.lower() not in (*self.known, *_JOB_WIDE):
                refusal = refusal or f"the server has no resource named {name}"
        for route in () if refusal else self.policy.destinations(first):
            request = self.in_queue(options, route[-1])
            totals = {k: quantity(text) for k, text in asked.items() if k in _JOB_WIDE}
            totals.update(request.totals)
            reasons = (queue_refusal(self.policy, k, totals, k is first) for k in route)
            reason = next(filter(None, reasons), "")
            if reason:
                refused.append(request._replace(refusal=reason))
            elif route[-1].is_remote():
                return request._replace(refusal=f"it goes to {route[-1].name}; ask on that server")
            else:
                return request
        if refused:
            return refused[0]._replace(refusal="; ".join(dict.fromkeys(r.refusal for r in refused)))
        refusal = refusal or f"queue {first.name} leads to no queue of this server"
        return self.in_queue(options, first)._replace(refusal=refusal)

    def in_queue(self, options: Options, queue: Queue) -> Request:
        """Gives the request as the scheduler would see it in that queue, with every default."""
        asked, notes = options.resources, list(options.notes)
        plain = of_hosts(asked, self.is_of_hosts)
        wide = [name for name in asked if name not in plain and name not in _JOB_WIDE]
        if wide:
            notes.append(f"not judged, as no host has it to give: {', '.join(wide)}")
        if queue.reserved:
            start = queue.attributes.get("reserve_start") or "its own time"
            notes.append(f"reservation {queue.name} runs from {start}, on {few(queue.reserved)}")
        beside = written_chunks({}, plain)
        request = self._before_default_chunk(asked, beside, queue)
        written = map(self.columns.normal, beside + written_chunks(asked, {}))
        own = {term(*pair) for chunk in written for pair in chunk.terms.items()}
        of_chunks = self.policy.values(queue, "default_chunk")
        chunks = [self.columns.normal(_filled(chunk, of_chunks)) for chunk in request.chunks]
        chunks = [_filled(chunk, self._gpu_gate(chunk, of_chunks)) for chunk in chunks]
        totals = dict(self.totals(chunks), nodect=sum(chunk.copies for chunk in chunks))
        chunks = self.as_heeded(chunks, queue, notes)
        terms = dict.fromkeys(term(*pair) for chunk in chunks for pair in chunk.terms.items())
        added = [] if "nodes" in asked or request.refusal else [k for k in terms if k not in own]
        request = request._replace(chunks=chunks, defaults=added, notes=notes, totals=totals)
        return request if self.flags else request._replace(unknown=wide)

    def _gpu_gate(self, chunk: Chunk, of_chunks: Dict[str, str]) -> Dict[str, str]:
        """Gives what the submit hook adds while the gate is on, and hosts have `gpu_degraded`."""
        gate, name = map(self.columns.site.to_server, (DEGRADED, GPU_DEGRADED))
        is_on = of_chunks.get(gate) == "False" and name in self.columns.names
        has_gpus = select_advice.has_gpus(chunk.terms, False, self.pools)
        return {name: "False"} if is_on and has_gpus else {}

    def _before_default_chunk(
        self, asked: Dict[str, str], beside: List[Chunk], queue: Queue
    ) -> Request:
        """Makes the chunks as the server does. `beside` has what stands outside any select."""
        defaults, plain = self.policy.values(queue, "resources_default"), beside[0].terms
        place = read_place(asked.get("place", defaults.get("place", "free")))
        of_chunks = self.policy.values(queue, "default_chunk")
        gives_gpus = select_advice.has_gpus(of_chunks, False, self.pools)
        filler = ChunkFiller(
            self._ours, [Defaults(gives_gpus=gives_gpus)], self.pools, self._consumables()
        )
        is_moved = self._is_moved(plain, beside_select="select" in asked)
        if "select" in asked and plain:
            select = filler.into(asked["select"], plain, overwrite=False) or asked["select"]
            if is_moved:
                return Request(read_select(select), place, queue)
            refusal, instead = _BESIDE_SELECT.format(", ".join(plain)), {"select": select}
            return Request(read_select(select), place, queue, refusal=refusal, instead=instead)
        if "select" in asked:
            return Request(read_select(asked["select"]), place, queue)
        if "nodes" in asked:
            return self._of_nodes(asked["nodes"], plain, queue, filler, is_moved)
        if _has_a_select(asked):
            return Request(beside, place, queue)
        if "select" not in defaults:  # With no select at all, a maximum serves as a default too.
            defaults = {**self.policy.values(queue, "resources_max"), **defaults}
            terms = {**of_hosts(defaults, self.is_of_hosts), **plain}
            return Request([Chunk(1, terms)], place, queue)
        request = Request(read_select(defaults["select"]), place, queue)
        if not plain:
            return request
        select = filler.into(defaults["select"], plain, overwrite=True) or ""
        if is_moved:
            return Request(read_select(select), place, queue)
        where = f"under the default select of queue {queue.name}, unless a submit hook moves it"
        warning = select_advice.unheeded(plain, where)
        return request._replace(warning=warning, instead={"select": select})

    def _consumables(self) -> Dict[str, str]:
        names = (name for name, flag in self.flags.items() if "n" in flag or "f" in flag)
        return {name: self.columns.kind(self.columns.spelt(name)) for name in names}

    def _is_moved(self, plain: Dict[str, str], beside_select: bool) -> bool:
        """Says whether our submit hook puts these terms, which stand outside, into the chunks."""
        if not self.policy.has_submit_hook():
            return False
        ours = [name for name in plain if self.columns.site.is_published(name)]
        if beside_select:
            return len(ours) == len(plain)
        return bool(ours or plain.keys() & {"ngpus", *self.pools})

    def _of_nodes(
        self, nodes: str, plain: Dict[str, str], queue: Queue, filler: ChunkFiller, is_moved: bool
    ) -> Request:
        """Beside the older `nodes=`, PBS shares out `mem` and `ncpus`, and ignores the rest."""
        heeded = {k: text for k, text in plain.items() if is_moved or k in ("mem", "ncpus")}
        try:
            made = filler.for_nodes(nodes, heeded, self._is_a_node)
            meant = filler.for_nodes(nodes, plain, self._is_a_node)
        except ValueError as error:
            raise CommandError(f"cannot read the request: {error}") from None
        request = Request(read_select(made["select"]), read_place(made["place"]), queue)
        ignored = {name: text for name, text in plain.items() if name not in heeded}
        if not ignored:
            return request
        warning = select_advice.unheeded(ignored, "beside nodes=")
        return request._replace(warning=warning, instead=meant)

    def _is_a_node(self, name: str) -> bool:
        return any(vnode.name.lower() == name.lower() for vnode in self.columns.rows)

    def as_heeded(self, chunks: List[Chunk], queue: Queue, notes: List[str]) -> List[Chunk]:
        """Takes out the terms that the scheduler ignores, and adds a note that says so."""
        if len(chunks) > CHUNK_LIMIT:
            raise CommandError(f"the select is past the limit of {CHUNK_LIMIT:,} parts joined by +")
        chunks = list(map(self.columns.normal, chunks))
        names = {name for chunk in chunks for name in chunk.terms if name.lower() in self.flags}
        words = [name for name in sorted(names) if self.columns.kind(name) != values.BOOLEAN]
        ignored = self.policy.unheeded(queue, words)
        if ignored:
            listed = ", ".join(ignored)
            notes.append(f"the scheduler ignores {listed}: see `resources:` in its config")
        return [chunk.without(*ignored) for chunk in chunks]

    def is_summed(self, name: str) -> bool:
        """Says whether the server adds the resource up over the chunks, into a job's total."""
        usual = "n" if name in (*select_advice.TOTALS, *self.pools) else ""
        return bool(set(self.flags.get(name.lower(), usual)) & set("nfq"))

    def totals(self, chunks: List[Chunk]) -> Dict[str, float]:
        return {k: total for k, total in sums(self.columns, chunks).items() if self.is_summed(k)}


def _filled(chunk: Chunk, defaults: Dict[str, str]) -> Chunk:
    given = {name.lower() for name in chunk.terms}
    missing = {k: text for k, text in defaults.items() if k.lower() not in (*given, "nchunk")}
    return Chunk(chunk.copies, {**chunk.terms, **missing})


def form_refusal(asked: Dict[str, str], has_a_select: bool) -> str:
    if "nodes" in asked and ("select" in asked or "place" in asked):
        return "nodes= cannot stand beside select or place"
    if "place" in asked and not has_a_select:
        return "place needs a select beside it"
    for name in (k for k in _TIMES if k in asked and not select_spec.TIME.fullmatch(asked[k])):
        return f"{name}={asked[name]} is not a time, such as 01:30:00"
    return ""


def queue_refusal(policy: Policy, queue: Queue, totals: Dict[str, float], is_first: bool) -> str:
    if queue.lacks("enabled"):
        return f"queue {queue.name} takes no new jobs"
    if is_first and queue.has("from_route_only"):
        return f"queue {queue.name} takes jobs only from a routing queue"
    for limit, sign, words in (("max", 1, "at most"), ("min", -1, "at least")):
        for name, text in policy.values(queue, f"resources_{limit}").items():
            if name in totals and sign * (totals[name] - quantity(text)) > 0:
                return f"queue {queue.name} takes {words} {name}={text}"
    return ""
