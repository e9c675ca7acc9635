"""A verdict says when the hosts can run a request: now, once free, once mended, or never."""

from typing import Dict, List, NamedTuple, Optional

from ...health.words import explain
from ...model import values
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk
from ...system.errors import CommandError
from . import lost_gpus, placement_sets
from .placement import Pool
from .request import Request, Submission

FREE, BUSY, UNAVAILABLE, NEVER = "free", "busy", "unavailable", "never"


class Judgement(NamedTuple):
    request: Request
    verdict: str
    reachable: Pool  # The vnodes of its queue, up or not.
    usable: Pool  # Those that are up, and in a placement set with room if any has room.

    def can_run(self) -> bool:
        return self.verdict in (FREE, BUSY) and not self.request.refusal

    def free_hosts(self, chunk: Chunk) -> List[str]:
        return self.usable.now(self.request.place.sharing).hosts(chunk)


def judge(request: Request, pool: Pool, submission: Submission) -> Judgement:
    chunks, place = request.chunks, request.place
    reachable = placement_sets.of_queue(pool, request.queue)
    groups = map(Pool.usable, placement_sets.groups(reachable, request, submission))
    fitting = [each for each in groups if each.fits(chunks, place.arrangement)]
    if fitting:
        rows = (row for each in fitting for row in each.rows)
        usable = fitting[0] if len(fitting) == 1 else pool.only(sorted(set(rows)))
        is_free = any(each.now(place.sharing).fits(chunks, place.arrangement) for each in fitting)
        if request.queue.reserved:  # What the vnodes show as in use is the reservation itself.
            is_idle = "Running:0" in request.queue.attributes.get("state_count", "")
            is_free = request.queue.has("started") and is_idle
        return Judgement(request, FREE if is_free else BUSY, reachable, usable)
    mended = request._replace(chunks=[ungated(chunk, pool) for chunk in chunks])
    whole = placement_sets.groups(reachable, mended, submission)
    could = any(each.fits(mended.chunks, place.arrangement) for each in whole)
    could = could or lost_gpus.might_fit(mended.chunks, reachable, place.arrangement)
    return Judgement(request, UNAVAILABLE if could else NEVER, reachable, reachable.usable())


def if_it_runs(
    options: Options, submission: Submission, pool: Optional[Pool] = None
) -> Optional[Judgement]:
    """Judges a request that we mean to suggest. Gives None unless anyone could run it."""
    try:
        request = submission.submit(options)
    except CommandError:
        return None
    if request.refusal or request.queue.lacks("started") or request.queue.is_restricted():
        return None
    prospect = judge(request, pool or submission.everything, submission)
    return prospect if prospect.can_run() else None


def ungated(chunk: Chunk, pool: Pool) -> Chunk:
    """Takes the gate's terms out, to ask what would happen if no host were degraded."""
    gates = (pool.columns.site.to_server(each) for each in (DEGRADED, GPU_DEGRADED))
    asked = (k for k in gates if k in chunk.terms and pool.columns.kind(k) == values.BOOLEAN)
    return chunk.without(*(k for k in asked if not values.parse(values.BOOLEAN, chunk.terms[k])))


def host_troubles(pool: Pool) -> Dict[str, List[str]]:
    """Says what is wrong with each host that is down, offline or degraded."""
    columns, found = pool.columns, {}
    names = map(columns.site.to_server, (DEGRADED, GPU_DEGRADED, FAULTS))
    degraded, gpu_degraded, faults = map(columns.texts, names)
    for row in pool.rows:
        vnode = columns.rows[row]
        causes = [explain(each).what for each in faults[row].split(",") if "." in each]
        causes = (causes or ["degraded"]) if "True" in (degraded[row], gpu_degraded[row]) else []
        if not vnode.is_usable():
            causes.insert(0, vnode.state + (f" ({vnode.comment[:200]})" if vnode.comment else ""))
        if causes:
            found[columns.hosts[row]] = causes
    return found
