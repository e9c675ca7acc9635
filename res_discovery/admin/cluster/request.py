"""A request is what the server makes of qsub's options: chunks, their `place`, and a queue."""

import contextlib
import difflib
import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...config.outline import Outline
from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...model.resources import JOB_RESOURCES, MATCH, NGPUS, ByName
from ...pbs import select_spec, server
from ...pbs.consumables import is_booked_on_hosts, is_consumable
from ...pbs.node_sets import few
from ...pbs.policy import Policy, Queue
from ...pbs.qsub_options import Options
from ...pbs.select_spec import AND, Chunk, quantity, term
from ...requests import select_advice
from ...requests.select_advice import ChunkFiller, Defaults
from ...requests.translation import Translator
from ...system.errors import CommandError, JobError
from .model import Cluster, cached
from .placement import Amounts, VnodeSet, total_needs
from .site_resources import SiteResources
from .terms import Plain, all_plain, as_stored

# Values of qsub's -l, or the terms of a chunk, by name.
Terms = Dict[str, str]

_TIMES = ("walltime", "min_walltime", "max_walltime", "soft_walltime", "cput", "pcput")
_JOB_WIDE = (
    *_TIMES,
    *JOB_RESOURCES,
    *("pmem", "pvmem", "file", "nice", "software", "site", "preempt_targets"),
    *("select", "place", "nodes", "nodect", "cpupercent", "energy", "pgov", "pstate", "pcap_node"),
)
# These stand in a chunk, but no host has them to give.
_NOT_OF_HOSTS = ("mpiprocs", "ompthreads")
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
    # Why the server would not run it here, whatever the hosts have.
    refusal: Optional[str] = None
    # Names that were taken for job-wide ones, for want of the site's definitions.
    unknown: List[str] = []
    # What the server adds up for a queue's limits, whether or not the scheduler heeds it.
    totals: Amounts = {}
    # What PBS would ignore, in words, and the -l values that mean what the user wrote.
    warning: str = ""
    instead: Terms = {}
    # The terms that the submit hook has respelt or added.
    translated: List[str] = []


@contextlib.contextmanager
def reading_a_request() -> Iterator[None]:
    """Turn a parser's ValueError into the command's error."""
    try:
        yield
    except ValueError as error:
        raise CommandError(f"cannot read the request: {error}") from None


def read_select(text: str) -> List[Chunk]:
    with reading_a_request():
        return select_spec.parse(text)


def read_place(text: str) -> Place:
    """Read the value of `-l place`. Of two words that say the same thing, the first counts."""
    place = Place()
    for word in reversed(select_spec.unquote(text).split(":")):
        if word in _ARRANGEMENTS:
            place = place._replace(arrangement=word)
        elif word in _SHARING:
            place = place._replace(sharing=word)
        elif word.startswith("group="):
            place = place._replace(group=word[len("group=") :])
        else:
            known = ", ".join((*_ARRANGEMENTS, *_SHARING, "group="))
            raise CommandError(f"cannot judge place={text}; it knows {known}")
    return place


def normalized(chunk: Chunk, resources: SiteResources) -> Chunk:
    """Return the chunk as the server hands it to the scheduler, or refuse a wrong value."""
    terms = {}
    for name, text in chunk.terms.items():
        if name.lower() not in _NOT_OF_HOSTS:
            terms[resources.spelling(name)] = text
    for name, text in terms.items():
        parts = text.split(AND)
        resources.note_request(name, parts[0])
        for part in parts:
            if not resources.accepts(name, part):
                raise CommandError(f"PBS would refuse {name}={part}: not a {resources.kind(name)}")
        if isinstance(text, Plain) and parts[1:] and not resources.holds_words(name):
            raise CommandError(f"a chunk can name {name} only once")
    terms.setdefault("ncpus", Plain("1"))
    return Chunk(chunk.copies, terms)


class Submission:
    """Does to qsub's options what the server would do, without submitting anything."""

    def __init__(self, cluster: Cluster, policy: Policy, outline: Optional[Outline] = None) -> None:
        self.cluster = cluster
        self.resources = cluster.resources
        self.policy = policy
        self._outline = outline or Outline()
        self.all_vnodes = VnodeSet(cluster)
        self._built_in = {
            self.resources.name_of(name): resource for name, resource in CATALOGUE.items()
        }

    def on(self, cluster: Cluster) -> "Submission":
        """Return the same server with other hosts."""
        return Submission(cluster, self.policy, self._outline)

    @cached
    def translator(self) -> Translator:
        return self.cluster.translator(self._outline)

    def open_queues(self) -> List[str]:
        """Return the started queues that anyone may use. Saved text shows only those of nodes."""
        if not self.policy.queues:
            return sorted(self.cluster.queues)
        return [queue.name for queue in self.policy.queues.values() if is_open(queue)]

    def of_hosts(self, asked: Terms) -> Terms:
        """Pick the values that belong in a chunk, as against those of the whole job."""
        picked = {}
        for name, text in asked.items():
            if name in _JOB_WIDE:
                continue
            if _is_a_select(name, text) or (text and self._is_a_host_resource(name)):
                picked[name] = text
        return picked

    def _is_a_host_resource(self, name: str) -> bool:
        if self.resources.definitions:
            flags = self.resources.flags(name)
            return flags is None or "h" in flags
        # With no definitions at hand, a strange name is job-wide unless it is a likely typo.
        near_names = difflib.get_close_matches(name.lower(), self.resources.known, 1, 0.8)
        return name in _NOT_OF_HOSTS or bool(near_names)

    def is_summed(self, name: str) -> bool:
        """Say whether the server adds the resource up over the chunks, into a job's total."""
        flags = self.resources.flags(name)
        if flags is None:
            return name in select_advice.TOTALS or name in self.resources.pools
        return is_consumable(flags)

    def totals(self, chunks: List[Chunk]) -> Amounts:
        needs = total_needs(self.cluster, chunks)
        return {name: total for name, total in needs.items() if self.is_summed(name)}

    # From the queue that is named to the one that runs the job.

    def submit(self, options: Options) -> Request:
        """Follow the request into the first queue that takes it, or say why none does."""
        first = self.policy.queue(options.queue)
        refusal = options.refusal or self._refusal_by_form(options.resources)
        if refusal:
            return self.in_queue(options, first)._replace(refusal=refusal)
        refused = []
        reasons = []
        for route in self.policy.destinations(first):
            last = route[-1]
            request = self.in_queue(options, last)
            if not request.chunks:  # The submit hook has refused it.
                return request
            reason = self._refusal_on_route(route, options.resources, request)
            if reason:
                refused.append(request)
                reasons.append(reason)
            elif last.is_remote():
                return request._replace(refusal=f"it goes to {last.name}; ask on that server")
            else:
                return request
        if refused:
            return refused[0]._replace(refusal="; ".join(dict.fromkeys(reasons)))
        refusal = f"queue {first.name} leads to no queue of this server"
        return self.in_queue(options, first)._replace(refusal=refusal)

    def _refusal_by_form(self, asked: Terms) -> Optional[str]:
        if "nodes" in asked and ("select" in asked or "place" in asked):
            return "nodes= cannot stand beside select or place"
        if "place" in asked and not _has_a_select(asked):
            return "place needs a select beside it"
        for name in _TIMES:
            if name in asked and not select_spec.TIME.fullmatch(asked[name]):
                return f"{name}={asked[name]} is not a time, such as 01:30:00"
        for name, text in asked.items():
            is_bare_name = not text and not _is_a_select(name, text)
            is_known = name.lower() in self.resources.known or name.lower() in _JOB_WIDE
            if is_bare_name and self.resources.definitions and not is_known:
                return f"the server has no resource named {name}"
        return None

    def _refusal_on_route(
        self, route: List[Queue], asked: Terms, request: Request
    ) -> Optional[str]:
        totals = {name: quantity(text) for name, text in asked.items() if name in _JOB_WIDE}
        totals.update(request.totals)
        for queue in route:
            if queue.lacks("enabled"):
                return f"queue {queue.name} takes no new jobs"
            if queue is route[0] and queue.has("from_route_only"):
                return f"queue {queue.name} takes jobs only from a routing queue"
            for name, text in self.policy.values(queue, "resources_max").items():
                if name in totals and totals[name] > quantity(text):
                    return f"queue {queue.name} takes at most {name}={text}"
            for name, text in self.policy.values(queue, "resources_min").items():
                if name in totals and totals[name] < quantity(text):
                    return f"queue {queue.name} takes at least {name}={text}"
        return None

    # What one queue makes of the request.

    def in_queue(self, options: Options, queue: Queue) -> Request:
        """Return the request as the scheduler would see it in that queue, with every default."""
        asked = options.resources
        of_hosts = self.of_hosts(asked)
        job_wide = [name for name in asked if name not in of_hosts and name not in _JOB_WIDE]
        notes = list(options.notes)
        if job_wide:
            notes.append(f"not judged, as no host has it to give: {', '.join(job_wide)}")
        if queue.reserved:
            start = queue.attributes.get("reserve_start") or "its own time"
            notes.append(f"reservation {queue.name} runs from {start}, on {few(queue.reserved)}")

        outside = as_chunks(of_hosts)
        try:
            request = self._before_default_chunk(options, outside, queue)
        except JobError as error:
            return Request([], Place(), queue, notes=notes, refusal=str(error))
        written = [*outside, *read_select(asked.get("select", "1"))]
        own_terms = ["ncpus=1", *request.translated]
        for chunk in map(as_stored, written):
            for name, text in chunk.terms.items():
                own_terms.append(term(self.resources.spelling(name), text))
        default_chunk = all_plain(self.policy.values(queue, "default_chunk"))
        chunks = [self._with_defaults(chunk, default_chunk) for chunk in request.chunks]
        totals = dict(self.totals(chunks), nodect=sum(chunk.copies for chunk in chunks))
        chunks, ignored = self.as_heeded(chunks, queue)
        if ignored:
            listed = ", ".join(ignored)
            notes.append(f"the scheduler ignores {listed}: see `resources:` in its config")

        request = request._replace(chunks=chunks, notes=notes, totals=totals)
        if "nodes" not in asked and not request.refusal:
            added = [text for text in _terms_in(chunks) if text not in own_terms]
            request = request._replace(defaults=added)
        if not self.resources.definitions:
            request = request._replace(unknown=job_wide)
        return request

    def as_heeded(self, chunks: List[Chunk], queue: Queue) -> Tuple[List[Chunk], List[str]]:
        """Take out the terms that the scheduler ignores. Return the rest, and those names."""
        if len(chunks) > CHUNK_LIMIT:
            raise CommandError(f"the select is past the limit of {CHUNK_LIMIT:,} parts joined by +")
        chunks = [normalized(chunk, self.resources) for chunk in chunks]
        names = sorted(
            {_for_the_scheduler(*pair) for chunk in chunks for pair in chunk.terms.items()}
        )
        # The scheduler always heeds a boolean, and what is not defined never reaches it.
        must_be_listed = [
            name
            for name in names
            if self.resources.defined_kind(name) not in (None, values.BOOLEAN)
        ]
        ignored = self.policy.unheeded(queue, must_be_listed)
        heeded = []
        for chunk in chunks:
            lost = [pair[0] for pair in chunk.terms.items() if _for_the_scheduler(*pair) in ignored]
            heeded.append(chunk.without(*lost))
        return heeded, ignored

    def _with_defaults(self, chunk: Chunk, default_chunk: Terms) -> Chunk:
        chunk = normalized(_filled(chunk, default_chunk), self.resources)
        # While the gate is on and hosts have `gpu_degraded`, the submit hook adds that too.
        is_gate_on = default_chunk.get(self.resources.name_of(DEGRADED)) == "False"
        gpu_degraded = self.resources.name_of(GPU_DEGRADED)
        if is_gate_on and gpu_degraded in self.resources.on_hosts and self._has_gpus(chunk.terms):
            return _filled(chunk, {gpu_degraded: Plain("False")})
        return chunk

    def _has_gpus(self, terms: Terms) -> bool:
        return select_advice.has_gpus(terms, False, self.resources.pools)

    def _before_default_chunk(
        self, options: Options, outside: List[Chunk], queue: Queue
    ) -> Request:
        """Make the chunks as the server does. Raises JobError if the submit hook would refuse.

        `outside` has what stands outside any select.
        """
        asked = options.resources
        defaults = self.policy.values(queue, "resources_default")
        place = read_place(asked.get("place", defaults.get("place", "free")))
        request = Request([], place, queue)
        terms = outside[0].terms
        if "select" in asked:
            return self._translated(self._of_select(request, asked["select"], terms), options)
        if "nodes" in asked:
            request = self._of_nodes(request, asked["nodes"], terms)
        elif _has_a_select(asked):
            return self._translated(request._replace(chunks=outside), options)
        elif "select" in defaults:
            request = self._of_default_select(request, defaults["select"], terms)
        else:
            return self._of_no_select(request._replace(chunks=outside), options)
        if self._hook_makes_a_select(terms):
            return self._translated(request, options)
        return _untranslated(request)

    def _of_no_select(self, request: Request, options: Options) -> Request:
        request = self._translated(request, options, has_a_select=False)
        # With no select at all, a maximum serves as a default too.
        defaults = {
            **self.policy.values(request.queue, "resources_max"),
            **self.policy.values(request.queue, "resources_default"),
        }
        terms = {**all_plain(self.of_hosts(defaults)), **request.chunks[0].terms}
        return request._replace(chunks=[Chunk(1, terms)])

    def _translated(self, request: Request, options: Options, has_a_select: bool = True) -> Request:
        """Have the submit hook read the chunks, if the server has one. Raises JobError."""
        group = request.place.group if "place" in options.resources else ""
        names = [group, *(name for chunk in request.chunks for name in chunk.terms)]
        concerns_it = any(name == MATCH.name or self.cluster.can_be_asked(name) for name in names)
        if options.is_stored or not self.policy.has_submit_hook() or not concerns_it:
            return _untranslated(request)
        translator = self.translator()
        defaults = self._defaults(request.queue)
        typed = [chunk.terms for chunk in request.chunks]
        meant = translator.meaning(typed, group, has_a_select, lambda: [defaults])
        chunks = []
        for chunk, terms in zip(request.chunks, meant):
            written = translator.for_pbs(terms, has_a_select, lambda: [defaults])
            to_judge = self._to_judge(terms, written, defaults.for_chunks(has_a_select))
            chunks.append(Chunk(chunk.copies, to_judge))
        as_typed = _terms_in(request.chunks)
        translated = [text for text in _terms_in(chunks) if text not in as_typed]
        return request._replace(chunks=chunks, translated=translated)

    def _to_judge(self, meant: Terms, written: Terms, defaults: Terms) -> Terms:
        """Return a chunk's terms as people type them. `written` is what PBS would be asked."""
        terms: Terms = {}
        for name, text in meant.items():
            default = ByName(defaults).get(name)
            if written.get(name) == text:
                terms[name] = Plain(text)
            elif name in written or default is None:
                terms[name] = text
            elif name in self.resources.packed:  # PBS adds the default, which no host then meets.
                terms[name] = Plain(default)
            else:
                terms[name] = AND.join(dict.fromkeys([*text.split(AND), default]))
        for name in (written.keys() - meant.keys()) & defaults.keys():
            terms[name] = Plain(written[name])  # Such as gpu_mem_min, in place of its default.
        return terms

    def _defaults(self, queue: Queue) -> Defaults:
        of_chunks = self.policy.values(queue, "default_chunk")
        copied = {
            **of_chunks,
            **self.policy.values(queue, "resources_max"),
            **self.policy.values(queue, "resources_default"),
        }
        limits = {}
        for attribute in ("resources_min", "resources_max"):
            limits.update(server.resources_under(queue.attributes, attribute))
        return Defaults(copied=copied, default_chunk=of_chunks, limits=limits)

    def _of_select(self, request: Request, select: str, outside: Terms) -> Request:
        if not outside:
            return request._replace(chunks=read_select(select))
        meant = self._filler(request.queue).into(select, outside, overwrite=False) or select
        request = request._replace(chunks=read_select(meant))
        if self.policy.has_submit_hook() and all(map(self._is_moved, outside.items())):
            return request
        refusal = _BESIDE_SELECT.format(", ".join(outside))
        return request._replace(refusal=refusal, instead={"select": meant})

    def _of_default_select(self, request: Request, default: str, outside: Terms) -> Request:
        request = request._replace(chunks=read_select(default))
        if not outside:
            return request
        meant = self._filler(request.queue).into(default, outside, overwrite=True) or ""
        if self._hook_makes_a_select(outside):
            return request._replace(chunks=read_select(meant))
        where = f"under the default select of queue {request.queue.name}"
        warning = select_advice.unheeded(outside, f"{where}, unless a submit hook moves it")
        return request._replace(warning=warning, instead={"select": meant})

    def _of_nodes(self, request: Request, nodes: str, outside: Terms) -> Request:
        """Read the older `nodes=`. Beside it, PBS shares out `mem` and `ncpus`, and no others."""
        heeded = outside
        if not self._hook_makes_a_select(outside):
            heeded = {name: text for name, text in outside.items() if name in ("mem", "ncpus")}
        filler = self._filler(request.queue)
        with reading_a_request():
            made = filler.for_nodes(nodes, heeded, self._is_a_node)
            meant = filler.for_nodes(nodes, outside, self._is_a_node)
        request = Request(read_select(made["select"]), read_place(made["place"]), request.queue)
        ignored = {name: text for name, text in outside.items() if name not in heeded}
        if not ignored:
            return request
        warning = select_advice.unheeded(ignored, "beside nodes=")
        return request._replace(warning=warning, instead=meant)

    def _hook_makes_a_select(self, outside: Terms) -> bool:
        """Say whether our submit hook puts these into chunks, for a job that has no select."""
        if not self.policy.has_submit_hook():
            return False
        counters = (NGPUS, *self.resources.pools)
        return any(self._is_moved(pair) or pair[0] in counters for pair in outside.items())

    def _is_moved(self, pair: Tuple[str, str]) -> bool:
        """Say whether the submit hook takes this term as its own, and puts it into the chunks."""
        name = self.resources.spelling(pair[0])
        if self.resources.is_built_in(name) or name in self.resources.packed:
            return True
        if name in self.resources.settings.custom or name == MATCH.name:
            return True
        return self.cluster.can_be_asked(name) and self.translator().is_an_expression(*pair)

    def _filler(self, queue: Queue) -> ChunkFiller:
        consumables = {}
        for name in self.resources.definitions:
            if is_booked_on_hosts(self.resources.flags(name) or ""):
                consumables[name] = self.resources.kind(name)
        gives_gpus = self._has_gpus(self.policy.values(queue, "default_chunk"))
        destinations = [Defaults(gives_gpus=gives_gpus)]
        return ChunkFiller(self._built_in, destinations, self.resources.pools, consumables)

    def _is_a_node(self, name: str) -> bool:
        return any(vnode.name.lower() == name.lower() for vnode in self.cluster.vnodes)


def is_open(queue: Queue) -> bool:
    """Say whether the queue starts jobs, and anyone may use it."""
    return not queue.lacks("started") and not queue.is_restricted()


def _untranslated(request: Request) -> Request:
    return request._replace(chunks=[as_stored(chunk) for chunk in request.chunks])


def _for_the_scheduler(name: str, text: str) -> str:
    """Name the resource in which a term reaches the scheduler."""
    return name if isinstance(text, Plain) else MATCH.name


def _is_a_select(name: str, text: str) -> bool:
    """Say whether this is a select with `select=` left off, as `2:ncpus=4` is."""
    return name[:1].isdigit() or bool(re.search(r"[:+]\s*[\w-]+=|\+[0-9]", text))


def _has_a_select(asked: Terms) -> bool:
    if "select" in asked:
        return True
    return any(_is_a_select(name, text) for name, text in asked.items() if name not in _JOB_WIDE)


def as_chunks(terms: Terms) -> List[Chunk]:
    """Read values of -l as one select. With none, that is one empty chunk."""
    parts = [f"{name}={text}" if text else name for name, text in terms.items()]
    return read_select(":".join(parts) or "1")


def _terms_in(chunks: List[Chunk]) -> List[str]:
    texts = [term(name, text) for chunk in chunks for name, text in chunk.terms.items()]
    return list(dict.fromkeys(texts))


def _filled(chunk: Chunk, defaults: Terms) -> Chunk:
    given = ByName(chunk.terms)
    terms = dict(chunk.terms)
    for name, text in defaults.items():
        if name not in given and name.lower() != "nchunk":
            terms[name] = text
    return Chunk(chunk.copies, terms)
