"""The answer of `match`: a verdict on a request or a job, with what each chunk finds and why."""

from typing import Any, Dict, List, NamedTuple, Optional

from ...model.values import LONG
from ...pbs.jobs import Job
from ...pbs.node_sets import few
from ...pbs.policy import Queue
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk, quantity, term, unquote
from ...requests.select_advice import TOTALS, share
from . import lost_gpus, placement_sets, verdict
from .advice import Adviser, Obstacle
from .equivalents import as_a_minimum
from .model import grouped
from .placement import Pool
from .request import Request, Submission, of_hosts, read_place, read_select
from .verdict import BUSY, FREE, NEVER, UNAVAILABLE, Judgement

OTHER, RUNNING, ENDED = "other", "running", "ended"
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
        obstacles = [each._asdict() for each in self.obstacles]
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
    instead: Dict[str, str] = {}  # The -l values that mean what was asked for.

    def to_json(self) -> Dict[str, Any]:
        chunks = [each.to_json() for each in self.chunks]
        return dict(self._asdict(), chunks=chunks, job=self.job and self.job._asdict())


def explain_request(options: Options, submission: Submission) -> Answer:
    answer = _explain(submission.submit(options), options, submission)
    if options.refusal:  # What was read of such a script may not be what it means.
        return answer._replace(verdict=OTHER, chunks=[], causes={}, other_queues=[], instead={})
    if answer.warning and answer.instead:
        meant = submission.submit(options._replace(resources=answer.instead))
        if verdict.judge(meant, submission.everything, submission).verdict == NEVER:
            answer.notes.append("what you meant can never run here; `match` on it says why")
    if answer.verdict == NEVER:
        return answer._replace(instead=answer.instead or _spread_over_hosts(options, submission))
    return answer._replace(verdict=OTHER) if answer.reasons else answer


def _spread_over_hosts(options: Options, submission: Submission) -> Dict[str, str]:
    """Finds the select that has these totals in the fewest equal chunks, if one would run."""
    asked = options.resources
    plain = of_hosts(asked, submission.is_of_hosts)
    pools = submission.pools
    counts = [int(quantity(plain[name])) for name in ("ncpus", "ngpus", *pools) if name in plain]
    if not any(counts) or "select" in asked or "nodes" in asked:
        return {}
    rest = {name: text for name, text in asked.items() if name not in plain}
    totals = {**TOTALS, **dict.fromkeys(pools, LONG)}
    for copies in range(2, min(max(counts), len(submission.columns.rows)) + 1):
        if not any(count % copies for count in counts):
            terms = {k: share(unquote(text), copies, totals.get(k)) for k, text in plain.items()}
            instead = {"select": str(Chunk(copies, terms))}
            if verdict.if_it_runs(options._replace(resources={**rest, **instead}), submission):
                return instead
    return {}


def explain_job(job: Job, submission: Submission) -> Answer:
    queue = submission.policy.queues.get(job.get("queue")) or Queue(job.get("queue"))
    asked = {k: text for k, text in job.resources().items() if k in ("select", "place", "walltime")}
    options = Options(asked, queue.name)
    answer = _explain(_as_queued(job, options, queue, submission), options, submission)
    summary = JobSummary(job.name, job.get("job_state"), job.get("comment"))
    answer = answer._replace(job=summary, queue=queue.name)
    if job.runs() or job.has_ended():
        stage = RUNNING if job.runs() else ENDED
        return answer._replace(verdict=stage, reasons=[], other_queues=[])
    reasons = [*job.impediments(), *_stoppages(queue, submission), *answer.reasons]
    if queue.reserved and answer.matches:
        reasons.append(f"it runs within reservation {queue.name}")
    is_other = answer.verdict == FREE or (reasons and answer.verdict != NEVER)
    return answer._replace(verdict=OTHER if is_other else answer.verdict, reasons=reasons)


def _as_queued(job: Job, options: Options, queue: Queue, submission: Submission) -> Request:
    """Only a manager sees the chunks that the scheduler has. Others must add today's defaults."""
    if queue.routes():
        return submission.submit(options)
    request = submission.in_queue(options, queue)
    if not job.get("schedselect"):
        return request
    chunks = submission.as_heeded(read_select(job.get("schedselect")), queue, [])
    kept = [each for each in request.defaults if each in job.get("schedselect")]
    place = read_place(options.resources.get("place", "free"))
    return Request(chunks, place, queue, kept, request.notes)


def _stoppages(queue: Queue, submission: Submission) -> List[str]:
    is_stopped = queue.lacks("started") and not queue.reserved  # PBS starts a reservation's queue.
    found = [f"queue {queue.name} is stopped"] if is_stopped else []
    is_off = submission.policy.server.get("scheduling") == "False" and not queue.partition()
    return found + (["the server's scheduling is off"] if is_off else [])


def _explain(request: Request, options: Options, submission: Submission) -> Answer:
    prospect = verdict.judge(request, submission.everything, submission)
    ailing, hosts = verdict.host_troubles(prospect.reachable), submission.columns.hosts
    ailing_pool = prospect.reachable.of_hosts(ailing)
    chunks = [_explain_chunk(chunk, prospect, ailing_pool) for chunk in request.chunks]
    named = {host for each in chunks for host in each.unavailable + each.degraded}
    ungated = list({host for each in chunks for host in ailing.keys() & each.hosts})
    notes = [f"these hosts count, though they report a fault: {few(ungated)}"] if ungated else []
    notes += _note_on_pools(request, prospect.verdict, submission)
    if prospect.verdict == BUSY:
        notes += _note_on_minimums(request, submission)
    answer = Answer(
        matches=prospect.can_run(),
        verdict=prospect.verdict,
        chunks=chunks,
        queue=request.queue.name or None,
        defaults=request.defaults,
        group_by=placement_sets.group_keys(request, submission),
        causes=grouped(("; ".join(ailing[host]), host) for host in ailing if host in named),
        other_hosts=len(set(hosts)) - len({hosts[row] for row in prospect.reachable.rows}),
        other_queues=[] if prospect.can_run() else _other_queues(options, request, submission),
        notes=list(filter(None, [request.warning, *request.notes, *notes])),
        unknown=request.unknown,
        reasons=[request.refusal] if request.refusal else [],
        warning=request.warning,
        instead=request.instead,
    )
    if request.queue.is_remote():  # The hosts here say nothing about it.
        return answer._replace(verdict=OTHER, chunks=[], causes={}, defaults=[])
    return answer


def _note_on_pools(request: Request, outcome: str, submission: Submission) -> List[str]:
    pools, to_catalogue = submission.pools, submission.columns.site.to_catalogue
    for chunk in request.chunks if pools else ():
        described = [name for name in chunk.terms if to_catalogue(name) in _DESCRIBING_NGPUS]
        if described and (outcome == NEVER or chunk.terms.keys() & pools):
            remedy = f"to get one of a pool, ask only for its count: {', '.join(pools)}"
            return [f"{described[0]} describes only the GPUs that ngpus gives; {remedy}"]
    return []


def _note_on_minimums(request: Request, submission: Submission) -> List[str]:
    """Looks for an "at least" that would spare a busy request its wait."""
    for name, text in dict.fromkeys(k for chunk in request.chunks for k in chunk.terms.items()):
        minimum = as_a_minimum(submission.columns, name, text)
        if not minimum:
            continue
        chunks = []
        for chunk in request.chunks:
            if chunk.terms.get(name) == text:
                chunk = Chunk(chunk.copies, {**chunk.without(name).terms, minimum[0]: minimum[1]})
            chunks.append(chunk)
        wider = verdict.judge(request._replace(chunks=chunks), submission.everything, submission)
        if wider.verdict == FREE:
            return [f"with {term(*minimum)} in place of {term(name, text)}, it would start now"]
    return []


def _other_queues(options: Options, request: Request, submission: Submission) -> List[str]:
    others = (name for name in submission.open_queues() if name not in ("", request.queue.name))
    return [k for k in others if verdict.if_it_runs(options._replace(queue=k), submission)]


def _explain_chunk(chunk: Chunk, prospect: Judgement, ailing: Pool) -> ChunkAnswer:
    """`ailing` has the queue's hosts that are down, offline or degraded."""
    usable, place, up = prospect.usable, prospect.request.place, ailing.usable()
    hosts, room = usable.hosts(chunk), usable.room(chunk, place.arrangement)
    mended, free = verdict.ungated(chunk, usable), len(prospect.free_hosts(chunk))
    left_out = set(ailing.hosts(mended)).difference(hosts)
    held = left_out.intersection(up.hosts(mended)) if mended != chunk else set()
    unavailable, degraded = sorted(left_out - held), sorted(held)
    answer = ChunkAnswer(str(chunk), chunk.copies, room, hosts, free, unavailable, degraded)
    if answer.fits():
        return answer
    if prospect.reachable.fits([mended], place.arrangement):
        # It only has to wait. Written another way, it may not have to.
        obstacles = Adviser(usable, chunk, place.arrangement).obstacles() if hosts else []
        return answer._replace(obstacles=[each for each in obstacles if each.fix])
    adviser = Adviser(prospect.reachable, mended, place.arrangement)
    obstacles = adviser.obstacles()
    if prospect.verdict == UNAVAILABLE:
        broken = lost_gpus.hosts_that_might_suit(mended, prospect.reachable)
        answer = answer._replace(degraded=sorted({*held, *broken}))
    return answer._replace(obstacles=obstacles, conflict=adviser.conflict(), hints=adviser.hints())
