"""The answer of `match`: a verdict on a request or a job, with what each chunk finds and why."""

from collections import defaultdict
from typing import Any, Dict, List, NamedTuple, Optional

from ...health.words import explain
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import ERRORS, NGPUS
from ...model.values import LONG
from ...pbs.jobs import Job
from ...pbs.node_sets import few
from ...pbs.policy import Queue
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk, quantity, term, unquote
from ...requests.select_advice import TOTALS, share
from . import verdict
from .advice import Adviser, Obstacle, as_a_minimum
from .model import withholds_gpus
from .placement import VnodeSet
from .request import Request, Submission, Terms, read_place, read_select
from .terms import as_stored
from .verdict import BUSY, FREE, NEVER, UNAVAILABLE, Judgement, judge, judge_suggestion

# Beside the verdicts on hardware.
OTHER, RUNNING, ENDED = "other", "running", "ended"
# With pools, these describe only the GPUs that `ngpus` counts.
_DESCRIBING_NGPUS = ("gpu_model", "gpu_cap", "gpu_mem", "gpu_mem_min", "gpu_vendor", "gpu_sliced")


class ChunkAnswer(NamedTuple):
    chunk: str
    copies: int
    room: int  # How many of its copies fit at once.
    hosts: List[str]  # Those that are up and suit it.
    free: int  # How many of those have room now.
    unavailable: List[str]
    degraded: List[str]
    obstacles: List[Obstacle] = []
    conflict: List[str] = []
    hints: List[str] = []

    def fits(self) -> bool:
        return self.room == self.copies

    def to_json(self) -> Dict[str, Any]:
        obstacles = [obstacle._asdict() for obstacle in self.obstacles]
        return dict(self._asdict(), fits=self.fits(), count=len(self.hosts), obstacles=obstacles)


class JobSummary(NamedTuple):
    id: str
    state: str
    comment: str


class Answer(NamedTuple):
    matches: bool  # The hosts that are up could run it, busy or not.
    verdict: str
    chunks: List[ChunkAnswer]
    queue: Optional[str]
    defaults: List[str]
    group_by: List[str]
    causes: Dict[str, List[str]]  # What is wrong, in words, with the hosts that it is true of.
    other_hosts: int  # How many hosts the queue cannot use.
    other_queues: List[str]  # Those in which it would run.
    notes: List[str]
    unknown: List[str]
    reasons: List[str]  # The causes that are not hardware.
    job: Optional[JobSummary] = None
    warning: str = ""  # What PBS would ignore. It is the first of the notes too.
    instead: Terms = {}  # The -l values that mean what was asked for.

    def to_json(self) -> Dict[str, Any]:
        chunks = [chunk.to_json() for chunk in self.chunks]
        job = self.job._asdict() if self.job else None
        return dict(self._asdict(), chunks=chunks, job=job)


def explain_request(options: Options, submission: Submission) -> Answer:
    request = submission.submit(options)
    answer = _explain(request, options, submission)
    if options.refusal or not request.chunks:  # What was read may not be what it means.
        return answer._replace(verdict=OTHER, chunks=[], causes={}, other_queues=[], instead={})
    if answer.warning and answer.instead:
        meant = submission.submit(options._replace(resources=answer.instead))
        if judge(meant, submission).verdict == NEVER:
            answer.notes.append("what you meant can never run here; `match` on it says why")
    if answer.verdict == NEVER:
        return answer._replace(instead=answer.instead or _spread_over_hosts(options, submission))
    if answer.reasons:
        return answer._replace(verdict=OTHER)
    return answer


def _spread_over_hosts(options: Options, submission: Submission) -> Terms:
    """Find the select that has these totals in the fewest equal chunks, if one would run."""
    asked = options.resources
    of_hosts = submission.of_hosts(asked)
    pools = submission.resources.pools
    counters = [name for name in ("ncpus", NGPUS, *pools) if name in of_hosts]
    counts = [int(quantity(of_hosts[name])) for name in counters]
    if not any(counts) or "select" in asked or "nodes" in asked:
        return {}
    job_wide = {name: text for name, text in asked.items() if name not in of_hosts}
    kinds_of_totals = {**TOTALS, **dict.fromkeys(pools, LONG)}
    most_copies = min(max(counts), len(submission.cluster.vnodes))
    for copies in range(2, most_copies + 1):
        if any(count % copies for count in counts):
            continue
        terms = {}
        for name, text in of_hosts.items():
            terms[name] = share(unquote(text), copies, kinds_of_totals.get(name))
        instead = {"select": str(Chunk(copies, terms))}
        if judge_suggestion(options._replace(resources={**job_wide, **instead}), submission):
            return instead
    return {}


def explain_job(job: Job, submission: Submission) -> Answer:
    queue = _queue_of(job, submission)
    answer = _explain(as_queued(job, submission), _options_of(job), submission)
    summary = JobSummary(job.name, job.get("job_state"), job.get("comment"))
    answer = answer._replace(job=summary, queue=queue.name)
    if job.runs():
        return answer._replace(verdict=RUNNING, reasons=[], other_queues=[])
    if job.has_ended():
        return answer._replace(verdict=ENDED, reasons=[], other_queues=[])

    reasons = job.impediments()
    if queue.lacks("started") and not queue.reserved:  # PBS starts a reservation's queue.
        reasons.append(f"queue {queue.name} is stopped")
    if submission.policy.server.get("scheduling") == "False" and not queue.partition():
        reasons.append("the server's scheduling is off")
    reasons += answer.reasons
    if queue.reserved and answer.matches:
        reasons.append(f"it runs within reservation {queue.name}")
    if answer.verdict == FREE or (reasons and answer.verdict != NEVER):
        answer = answer._replace(verdict=OTHER)
    return answer._replace(reasons=reasons)


def _queue_of(job: Job, submission: Submission) -> Queue:
    return submission.policy.queues.get(job.get("queue")) or Queue(job.get("queue"))


def _options_of(job: Job) -> Options:
    asked = {}
    for name, text in job.resources().items():
        if name in ("select", "place", "walltime"):  # PBS has put the rest into the select.
            asked[name] = text
    return Options(asked, job.get("queue"), is_stored=True)


def as_queued(job: Job, submission: Submission) -> Request:
    """Return the job's request. Only a manager sees its chunks; others get today's defaults."""
    options = _options_of(job)
    queue = _queue_of(job, submission)
    if queue.routes():
        return submission.submit(options)
    request = submission.in_queue(options, queue)
    select = job.get("schedselect")
    if not select:
        return request
    stored = [as_stored(chunk, submission.resources.packed) for chunk in read_select(select)]
    chunks, _ = submission.as_heeded(stored, queue)
    defaults = [default for default in request.defaults if default in select]
    place = read_place(options.resources.get("place", "free"))
    return Request(chunks, place, queue, defaults, request.notes)


def _explain(request: Request, options: Options, submission: Submission) -> Answer:
    judgement = judge(request, submission)
    troubles = _troubles_by_host(judgement.reachable)
    troubled = judgement.reachable.of_hosts(troubles)
    chunks = [_explain_chunk(chunk, judgement, troubled, submission) for chunk in request.chunks]
    other_hosts = submission.all_vnodes.host_names() - judgement.reachable.host_names()
    # Another queue would run the job without that default, on hardware that it may not suit.
    is_the_sites_fault = bool(_defaults_that_no_host_has(request, submission))
    answer = Answer(
        matches=judgement.can_run(),
        verdict=judgement.verdict,
        chunks=chunks,
        queue=request.queue.name or None,
        defaults=request.defaults,
        group_by=verdict.group_keys(request, submission),
        causes=_causes(chunks, troubles),
        other_hosts=len(other_hosts),
        other_queues=[]
        if judgement.can_run() or is_the_sites_fault
        else _other_queues(options, request, submission),
        notes=_notes(judgement, chunks, troubles, submission),
        unknown=request.unknown,
        reasons=[request.refusal] if request.refusal else [],
        warning=request.warning,
        instead=request.instead,
    )
    if request.queue.is_remote():  # The hosts here say nothing about it.
        return answer._replace(verdict=OTHER, chunks=[], causes={}, defaults=[])
    return answer


def _explain_chunk(
    chunk: Chunk, judgement: Judgement, troubled: VnodeSet, submission: Submission
) -> ChunkAnswer:
    """`troubled` has the queue's hosts that are down, offline or degraded."""
    usable = judgement.usable
    arrangement = judgement.request.place.arrangement
    hosts = usable.hosts_for(chunk)
    ungated = verdict.without_the_gate(chunk, usable.cluster.resources)
    left_out = set(troubled.hosts_for(ungated)).difference(hosts)
    held = set()
    if ungated != chunk:
        held = left_out.intersection(troubled.usable().hosts_for(ungated))
    answer = ChunkAnswer(
        chunk=str(chunk),
        copies=chunk.copies,
        room=usable.room_for(chunk, arrangement),
        hosts=hosts,
        free=len(judgement.free_hosts(chunk)),
        unavailable=sorted(left_out - held),
        degraded=sorted(held),
    )
    if answer.fits():
        return answer
    if judgement.reachable.fits([ungated], arrangement):
        if not hosts:
            return answer
        # It only has to wait. Written another way, it may not have to.
        obstacles = Adviser(submission, usable, chunk, arrangement).obstacles()
        return answer._replace(obstacles=[obstacle for obstacle in obstacles if obstacle.fix])
    if judgement.verdict == UNAVAILABLE:
        broken = verdict.hosts_that_might_suit(ungated, judgement.reachable)
        answer = answer._replace(degraded=sorted({*held, *broken}))
    adviser = Adviser(submission, judgement.reachable, ungated, arrangement)
    return answer._replace(
        obstacles=adviser.obstacles(), conflict=adviser.conflict(), hints=adviser.hints()
    )


def _troubles_by_host(vnodes: VnodeSet) -> Dict[str, str]:
    """Say what is wrong with each host that is down, offline or degraded."""
    cluster = vnodes.cluster
    degraded = cluster.column_of(DEGRADED)
    gpu_degraded = cluster.column_of(GPU_DEGRADED)
    faults = cluster.column_of(FAULTS)
    errors = cluster.column_of(ERRORS)
    troubles = {}
    for row in vnodes.rows:
        vnode = cluster.vnodes[row]
        causes = []
        if not vnode.is_usable():
            comment = f" ({vnode.comment[:200]})" if vnode.comment else ""
            causes.append(vnode.state + comment)
        if "True" in (degraded[row], gpu_degraded[row]):
            explained = [explain(fault).what for fault in faults[row].split(",") if "." in fault]
            causes += explained or ["degraded"]
        if withholds_gpus(errors[row]):
            causes.append("it offers fewer GPUs than it has for now, because of another job")
        if causes:
            troubles[cluster.host_names[row]] = "; ".join(causes)
    return troubles


def _causes(chunks: List[ChunkAnswer], troubles: Dict[str, str]) -> Dict[str, List[str]]:
    """Group by their trouble the hosts that some chunk could otherwise use."""
    missed = {host for chunk in chunks for host in chunk.unavailable + chunk.degraded}
    causes = defaultdict(list)
    for host, trouble in troubles.items():
        if host in missed:
            causes[trouble].append(host)
    return dict(causes)


def _defaults_that_no_host_has(request: Request, submission: Submission) -> List[str]:
    unmet = []
    for chunk in request.chunks:
        for name, text in chunk.terms.items():
            is_a_default = term(name, text) in request.defaults
            if is_a_default and not submission.all_vnodes.satisfies({name: text}):
                unmet.append(term(name, text))
    return list(dict.fromkeys(unmet))


def _other_queues(options: Options, request: Request, submission: Submission) -> List[str]:
    others = [name for name in submission.open_queues() if name not in ("", request.queue.name)]
    return [name for name in others if judge_suggestion(options._replace(queue=name), submission)]


def _notes(
    judgement: Judgement,
    chunks: List[ChunkAnswer],
    troubles: Dict[str, str],
    submission: Submission,
) -> List[str]:
    request = judgement.request
    notes: List[Optional[str]] = [request.warning, *request.notes]
    counted = {host for chunk in chunks for host in troubles.keys() & chunk.hosts}
    if counted:
        notes.append(f"these hosts count, though they report a fault: {few(list(counted))}")
    if judgement.verdict == NEVER:
        for default in _defaults_that_no_host_has(request, submission):
            notes.append(f"no host has the site's default {default}; tell your administrator")
    notes.append(_note_on_pools(judgement, submission))
    if judgement.verdict == BUSY:
        notes.append(_note_on_minimums(request, submission))
    return [note for note in notes if note]


def _note_on_pools(judgement: Judgement, submission: Submission) -> Optional[str]:
    resources = submission.resources
    if not resources.pools:
        return None
    for chunk in judgement.request.chunks:
        described = [name for name in chunk.terms if resources.id_of(name) in _DESCRIBING_NGPUS]
        asks_for_a_pool = any(name in resources.pools for name in chunk.terms)
        if described and (asks_for_a_pool or judgement.verdict == NEVER):
            remedy = f"to get one of a pool, ask only for its count: {', '.join(resources.pools)}"
            return f"{described[0]} describes only the GPUs that ngpus gives; {remedy}"
    return None


def _note_on_minimums(request: Request, submission: Submission) -> Optional[str]:
    """Look for an "at least" that would spare a busy request its wait."""
    terms = [pair for chunk in request.chunks for pair in chunk.terms.items()]
    for name, text in dict.fromkeys(terms):
        minimum = as_a_minimum(submission.resources, name, text)
        if minimum is None:
            continue
        chunks = []
        for chunk in request.chunks:
            if chunk.terms.get(name) == text:
                chunk = Chunk(chunk.copies, dict([*chunk.without(name).terms.items(), minimum]))
            chunks.append(chunk)
        if judge(request._replace(chunks=chunks), submission).verdict == FREE:
            return f"with {term(*minimum)} in place of {term(name, text)}, it would start now"
    return None
