"""The whole answer of `match`, as plain data."""

import re
from collections import defaultdict
from typing import Any, Dict, List, Optional

from ...base.errors import CommandError
from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...model.faults import FAULTS
from ...requests import spelling
from ...requests.qsub_options import Options
from ...rules.select_spec import Chunk
from ..pbs.job_status import Job
from ..pbs.nodes import Vnode
from ..pbs.policy import Queue
from ..ui.terminal import few
from . import placement_sets, verdict
from .advice import Adviser
from .pool import Pool
from .request import Request, Submission, read_place, read_select
from .verdict import BUSY, FREE, NEVER, Prospect

OTHER, RUNNING, ENDED = "other", "running", "ended"
_LOSES_CARDS = re.compile(r"\bgpu_(missing|driver|memory|reset|count)\b")


def of_options(options: Options, submission: Submission) -> Dict[str, Any]:
    pool = Pool(submission.columns)
    prospect = verdict.judge(submission.submit(options), pool, submission)
    found = _explain(prospect, options, submission)
    refusal = prospect.request.refusal
    if refusal:
        found.update(verdict=NEVER if prospect.verdict == NEVER else OTHER, reasons=[refusal])
    return found


def of_job(job: Job, submission: Submission, reserved: Optional[List[str]]) -> Dict[str, Any]:
    """`reserved` has the vnodes of its reservation, if it is in one."""
    queue = submission.policy.queues.get(job.get("queue")) or Queue(job.get("queue"))
    asked = job.resources()
    options = Options({k: asked[k] for k in ("select", "place", "walltime") if k in asked})
    request = submission.submit(options._replace(queue=queue.name)) if queue.routes() else None
    request = request or _as_queued(job, options, queue, submission)
    pool = Pool(submission.columns)
    if reserved is not None:
        pool, request = pool.where(lambda v: v.name in reserved), request._replace(queue=Queue(""))
    prospect = verdict.judge(request, pool, submission)
    found = _explain(prospect, options, submission)
    reasons = [*job.impediments(), *_stoppages(queue, submission), *filter(None, [request.refusal])]
    if job.runs() or job.has_ended():
        found.update(verdict=RUNNING if job.runs() else ENDED, reasons=[], other_queues=[])
    elif prospect.verdict != NEVER and (reasons or prospect.verdict == FREE):
        found.update(verdict=OTHER, reasons=reasons)
    elif prospect.verdict == BUSY and reserved is not None:
        found.update(verdict=OTHER, reasons=[f"it runs within reservation {queue.name}"])
    else:
        found.update(reasons=reasons)
    about = {"id": job.name, "state": job.get("job_state"), "comment": job.get("comment")}
    return dict(found, job=about, queue=queue.name)


def _as_queued(job: Job, options: Options, queue: Queue, submission: Submission) -> Request:
    """Only a manager sees the chunks that the scheduler has. Others must add today's defaults."""
    request = submission.in_queue(options, queue)
    if not job.get("schedselect"):
        return request
    chunks = submission.as_heeded(read_select(job.get("schedselect")), queue, [])
    kept = [each for each in request.defaults if each in job.get("schedselect")]
    place = read_place(options.resources.get("place", "free"))
    return Request(chunks, place, queue, kept, request.notes)


def _stoppages(queue: Queue, submission: Submission) -> List[str]:
    found = [f"queue {queue.name} is stopped"] if queue.lacks("started") else []
    is_off = submission.policy.server.get("scheduling") == "False" and not queue.partition()
    return found + (["the server's scheduling is off"] if is_off else [])


def _explain(prospect: Prospect, options: Options, submission: Submission) -> Dict[str, Any]:
    request = prospect.request
    ailing = verdict.ailing(prospect.reachable)
    assessor = _Assessor(prospect, ailing)
    chunks = list(map(assessor.assess, request.chunks))
    named = {host for each in chunks for host in each["unavailable"] + each["degraded"]}
    causes: Dict[str, List[str]] = defaultdict(list)
    for host in (host for host in ailing if host in named):
        causes["; ".join(ailing[host])].append(host)
    is_stuck, hosts = not prospect.can_run(), submission.columns.hosts
    return {
        "matches": not is_stuck,
        "verdict": prospect.verdict,
        "chunks": chunks,
        "queue": request.queue.name or None,
        "defaults": request.defaults,
        "group_by": placement_sets.group_keys(request, submission),
        "causes": dict(causes),
        "other_hosts": len(set(hosts)) - len({hosts[row] for row in prospect.reachable.rows}),
        "other_queues": _other_queues(options, request, submission) if is_stuck else [],
        "reasons": [],
        "notes": request.notes + _ungated(chunks, ailing),
        "unknown": request.unknown,
        "job": None,
    }


def _ungated(chunks: List[Dict[str, Any]], ailing: Dict[str, List[str]]) -> List[str]:
    hosts = {host for chunk in chunks for host in ailing.keys() & chunk["hosts"]} if ailing else ()
    return [f"counted, though not all is well there: {few(list(hosts))}"] if hosts else []


def _other_queues(options: Options, request: Request, submission: Submission) -> List[str]:
    found, pool = [], Pool(submission.columns)
    ties = sorted(submission.columns.queues - {""})
    for queue in list(submission.policy.queues.values()) or map(Queue, ties):
        if queue.name == request.queue.name or queue.is_restricted() or queue.lacks("started"):
            continue
        try:
            there = submission.submit(options._replace(queue=queue.name))
        except CommandError:
            continue
        if not there.refusal and verdict.judge(there, pool, submission).can_run():
            found.append(queue.name)
    return found


class _Assessor:
    def __init__(self, prospect: Prospect, ailing: Dict[str, List[str]]) -> None:
        self.prospect, self.place = prospect, prospect.request.place
        self.now = prospect.usable.now(self.place.sharing)
        self.ailing = prospect.reachable.of_hosts(ailing)
        self.up = self.ailing.where(Vnode.is_usable)

    def assess(self, chunk: Chunk) -> Dict[str, Any]:
        usable, arrangement = self.prospect.usable, self.place.arrangement
        hosts, room = usable.hosts(chunk), usable.room(chunk, arrangement)
        mended = verdict.ungated(chunk, usable)
        left_out = set(self.ailing.hosts(mended)).difference(hosts)
        held = left_out.intersection(self.up.hosts(mended)) if mended != chunk else set()
        found = {
            **{"chunk": str(chunk), "fits": room == chunk.copies, "count": len(hosts)},
            **{"copies": chunk.copies, "room": room, "hosts": hosts},
            "free": len(self.now.hosts(chunk)),
            **{"unavailable": sorted(left_out - held), "degraded": sorted(held)},
            **{"obstacles": [], "conflict": [], "hints": []},
        }
        reachable = self.prospect.reachable
        if room < chunk.copies and not reachable.fits([mended], arrangement):
            adviser = Adviser(reachable, mended, arrangement)
            obstacles = adviser.obstacles()
            found["obstacles"] = [each._asdict() for each in obstacles]
            found["conflict"] = adviser.conflict()
            found["hints"] = self._hints(chunk, adviser.hopeless)
            if not any(each.fix for each in obstacles):
                found["degraded"] = sorted({*held, *self._with_lost_gpus(adviser.hopeless)})
        elif hosts and room < chunk.copies:  # Written another way, it may not have to wait.
            obstacles = Adviser(usable, chunk, arrangement).obstacles()
            found["obstacles"] = [each._asdict() for each in obstacles if each.fix]
        return found

    def _hints(self, chunk: Chunk, hopeless: List[str]) -> List[str]:
        words = (k for k in hopeless if self.up.columns.kind(k) in (values.STRING, values.ARRAY))
        return list(dict.fromkeys(filter(None, (spelling.lacking(chunk.terms[k]) for k in words))))

    def _with_lost_gpus(self, hopeless: List[str]) -> List[str]:
        """They have withdrawn those cards' values, so they may be the hosts that are wanted."""
        columns = self.up.columns
        ours = (CATALOGUE.get(columns.site.inward(name)) for name in hopeless)
        if "ngpus" not in hopeless and not any(each and each.probe == "gpu" for each in ours):
            return []
        faults = columns.texts(columns.site.outward(FAULTS))
        return [columns.hosts[row] for row in self.up.rows if _LOSES_CARDS.search(faults[row])]
