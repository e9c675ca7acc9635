"""A verdict says when the hosts can run a request: now, once free, once mended, or never."""

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional

from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import ERRORS, NGPUS
from ...pbs.policy import Queue
from ...pbs.qsub_options import Options
from ...pbs.select_spec import AND, Chunk
from ...system.errors import CommandError
from ...system.text import whole_number
from .advice import is_misspelt
from .model import BLANK, MOST_CARDS_IN_A_HOST, lost_cards, withholds_gpus
from .placement import SCATTERED, VnodeSet
from .request import Request, Submission, is_open
from .site_resources import SiteResources

FREE, BUSY, UNAVAILABLE, NEVER = "free", "busy", "unavailable", "never"


class Judgement(NamedTuple):
    request: Request
    verdict: str
    reachable: VnodeSet  # The vnodes of its queue, up or not.
    usable: VnodeSet  # Those that are up, and in a placement set with room if any has room.

    def can_run(self) -> bool:
        return self.verdict in (FREE, BUSY) and not self.request.refusal

    def free_hosts(self, chunk: Chunk) -> List[str]:
        return self.usable.free_now(self.request.place.sharing).hosts_for(chunk)


def judge(request: Request, submission: Submission, vnodes: Optional[VnodeSet] = None) -> Judgement:
    """Judge the request on those vnodes, or else on all."""
    reachable = (vnodes or submission.all_vnodes).open_to(request.queue)
    groups = [group.usable() for group in _placement_sets(reachable, request, submission)]
    fitting = [group for group in groups if _fits(request, group)]
    if not fitting:
        verdict = UNAVAILABLE if _fits_once_mended(request, reachable, submission) else NEVER
        return Judgement(request, verdict, reachable, reachable.usable())

    usable = fitting[0]
    if len(fitting) > 1:
        usable = reachable.only(sorted({row for group in fitting for row in group.rows}))
    if request.queue.reserved:  # What the vnodes show as in use is the reservation itself.
        is_free = _is_an_idle_reservation(request.queue)
    else:
        is_free = any(_fits(request, group.free_now(request.place.sharing)) for group in fitting)
    return Judgement(request, FREE if is_free else BUSY, reachable, usable)


def judge_suggestion(
    options: Options, submission: Submission, vnodes: Optional[VnodeSet] = None
) -> Optional[Judgement]:
    """Judge a request that we mean to suggest. Return None unless anyone could run it."""
    try:
        request = submission.submit(options)
    except CommandError:
        return None
    if request.refusal or not is_open(request.queue):
        return None
    judgement = judge(request, submission, vnodes)
    return judgement if judgement.can_run() else None


def without_the_gate(chunk: Chunk, resources: SiteResources) -> Chunk:
    """Take the gate's terms out, to ask what would happen if no host were degraded."""
    for resource_id in (DEGRADED, GPU_DEGRADED):
        name = resources.name_of(resource_id)
        if name not in chunk.terms or resources.kind(name) != values.BOOLEAN:
            continue
        if not any(values.parse(values.BOOLEAN, text) for text in chunk.terms[name].split(AND)):
            chunk = chunk.without(name)
    return chunk


def _fits(request: Request, vnodes: VnodeSet) -> bool:
    return vnodes.fits(request.chunks, request.place.arrangement)


def _is_an_idle_reservation(queue: Queue) -> bool:
    return queue.has("started") and "Running:0" in queue.attributes.get("state_count", "")


def _fits_once_mended(request: Request, reachable: VnodeSet, submission: Submission) -> bool:
    chunks = [without_the_gate(chunk, submission.resources) for chunk in request.chunks]
    request = request._replace(chunks=chunks)
    if any(_fits(request, group) for group in _placement_sets(reachable, request, submission)):
        return True
    return _might_fit_on_lost_cards(chunks, reachable, request.place.arrangement)


# A placement set is a group of vnodes with one value, such as a rack, that a job must fit in.


def group_keys(request: Request, submission: Submission) -> List[str]:
    """Return the resources by which the job's hosts are grouped."""
    if request.place.group:
        keys = [request.place.group]
    else:
        keys = submission.policy.group_keys(request.queue)
    return [submission.resources.spelling(key.strip()) for key in keys]


def _placement_sets(vnodes: VnodeSet, request: Request, submission: Submission) -> List[VnodeSet]:
    """Return the sets of which one must hold the job. An unconfined job gets all the vnodes."""
    keys = group_keys(request, submission)
    if not keys:
        return [vnodes]
    scheduler = submission.policy.scheduler(request.queue)
    groups = []
    for key in keys:
        for value, rows in _rows_by_value(vnodes, key).items():
            if value or scheduler.get("only_explicit_psets") != "True":
                groups.append(vnodes.only(rows))
    if scheduler.get("do_not_span_psets") == "True":
        return groups
    if any(_seems_to_fit(request, group, submission) for group in groups):
        return groups
    return [vnodes]


def _rows_by_value(vnodes: VnodeSet, name: str) -> Dict[str, List[int]]:
    texts = vnodes.cluster.plain_column(name)
    rows = defaultdict(list)
    for row in vnodes.rows:
        for element in texts[row].split(","):
            rows[element].append(row)
    return rows


def _seems_to_fit(request: Request, group: VnodeSet, submission: Submission) -> bool:
    """Make the scheduler's rough test, which adds the group up as one host, even if down."""
    copies = sum(chunk.copies for chunk in request.chunks)
    if request.place.arrangement in SCATTERED and len(group.rows) < copies:
        return False
    for name, total in submission.totals(request.chunks).items():
        if group.total(group.rows, name) < total:
            return False
    for chunk in request.chunks:
        needs = group.cluster.needs(chunk)
        for name, text in chunk.terms.items():
            if name in needs and group.total(group.rows, name) < needs[name]:
                return False
            if name not in needs and not group.having(name, text).rows:
                return False
    return True


# A host whose GPUs have failed does not say what they are, so it may be what a job wants.


def hosts_that_might_suit(chunk: Chunk, vnodes: VnodeSet) -> List[str]:
    """Return the hosts with lost or withheld cards that might take the chunk with them all."""
    cluster = vnodes.cluster
    faults = cluster.column_of(FAULTS)
    errors = cluster.column_of(ERRORS)
    broken = vnodes.only(
        row for row in vnodes.rows if lost_cards(faults[row]) or withholds_gpus(errors[row])
    )
    chunk = chunk.without(*_gpu_counters(chunk, cluster.resources))
    # A host with a card left shows what its cards are.
    hosts = broken.hosts_for(chunk)
    of_gpus = _gpu_descriptions(chunk, cluster.resources)
    if any(is_misspelt(cluster, name, chunk.terms[name]) for name in of_gpus):
        return hosts
    # One with none left could have had any.
    for _, rows in broken.by_host(broken.rows):
        host = broken.only(rows)
        for row in rows:
            unknown = [name for name in of_gpus if cluster.column(name)[row] in BLANK]
            hosts += host.hosts_for(chunk.without(*unknown))
    return sorted(set(hosts))


def _might_fit_on_lost_cards(
    chunks: List[Chunk], vnodes: VnodeSet, arrangement: Optional[str]
) -> bool:
    """Say whether some chunks do not fit, and each of those might once the cards are back."""
    resources = vnodes.cluster.resources
    lacking = [chunk for chunk in chunks if not vnodes.fits([chunk], arrangement)]
    for chunk in lacking:
        broken = vnodes.of_hosts(set(hosts_that_might_suit(chunk, vnodes)))
        counters = _gpu_counters(chunk, resources)
        needs = vnodes.cluster.needs(chunk)
        gpus_each = int(max([1, *(needs.get(name, 0) for name in counters)]))
        more_by_cards = _copies_on_lost_cards(broken, gpus_each)

        without_gpus = chunk.without(*counters, *_gpu_descriptions(chunk, resources))
        fitting_already = broken.room_for(chunk, arrangement)
        more_by_the_rest = broken.room_for(without_gpus, arrangement) - fitting_already
        room = vnodes.room_for(chunk, arrangement) + min(more_by_cards, more_by_the_rest)
        if room < chunk.copies:
            return False
    return bool(lacking)


def _copies_on_lost_cards(broken: VnodeSet, gpus_each: int) -> int:
    """Count how many more chunks these hosts could take with all their cards."""
    faults = broken.cluster.column_of(FAULTS)
    errors = broken.cluster.column_of(ERRORS)
    counts = broken.cluster.column_of("gpu_count")
    sliced = broken.cluster.column_of("gpu_sliced")
    copies = 0
    for _, rows in broken.by_host(broken.rows):
        first = rows[0]
        left = whole_number(counts[first]) or 0
        lost = lost_cards(faults[first])
        if not counts[first] or sliced[first] == "True":
            lost = MOST_CARDS_IN_A_HOST
        copies += (left + lost) // gpus_each
        if not withholds_gpus(errors[first]):
            copies -= left // gpus_each
    return copies


def _gpu_counters(chunk: Chunk, resources: SiteResources) -> List[str]:
    """Return the chunk's terms that say how many GPUs it wants."""
    counters = (NGPUS, resources.name_of("gpu_count"), *resources.pools)
    return [name for name in chunk.terms if name in counters]


def _gpu_descriptions(chunk: Chunk, resources: SiteResources) -> List[str]:
    """Return the chunk's terms that say which GPUs it wants."""
    names = []
    for name in chunk.terms:
        built_in = CATALOGUE.get(resources.id_of(name))
        if (built_in and built_in.probe == "gpu") or resources.names_gpus(name):
            names.append(name)
    return names
