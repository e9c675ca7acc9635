"""How many GPUs of each model or pool are used, free and unavailable, and how many are wanted."""

import contextlib
import os
import re
from collections import Counter
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...health.judge import missing_gpus
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import NGPUS
from ...pbs import server
from ...pbs.jobs import MOST_JOBS_TO_READ, Job
from ...probes.gpu.naming import PROFILE
from ...system.errors import CommandError
from .explanation import as_queued
from .mended import once_mended
from .model import Host, cards_known_to_be_lost, group_by, lost_cards
from .placement import VnodeSet
from .request import Request, Submission
from .site_resources import SiteResources
from .verdict import without_the_gate

_ONLY_OWN_JOBS = "waiting counts only your own jobs, since this site does not show you others'"
_TOO_MANY_JOBS = f"waiting is not counted, since the server has over {MOST_JOBS_TO_READ:,} jobs"
_NOT_COUNTED = "PBS does not count GPUs here, so those of a host that runs any job count as used"
_UNKNOWN_MODEL = "(lost, of unknown model)"
# A request, and how many jobs in line have it.
_Queued = Tuple[Request, int]


class GpuUse(NamedTuple):
    model: str  # Or the name of a pool.
    # The resource that a job asks for them by. It is None where PBS does not count GPUs.
    resource: Optional[str]
    total: int
    used: int  # This includes idle ones that no job can get, as their host is full or exclusive.
    free: int
    most_on_one_host: int  # Of the free ones.
    unavailable: int
    waiting: Optional[int]  # None if that is not known.


class Share(NamedTuple):
    """One host's GPUs in one resource."""

    host: str
    model: str
    resource: Optional[str]
    total: int
    used: int = 0
    free: int = 0


class GpuReport:
    def __init__(self, submission: Submission) -> None:
        self.submission = submission
        self.cluster = submission.cluster
        self.resources = submission.resources
        self.notes: List[str] = []
        self.shares = list(self._shares())
        self._shares_by_host = group_by(self.shares, lambda share: share.host)
        self.models = self._models()

    def free_on(self, hosts: List[Host]) -> str:
        """Say how many GPUs of these hosts are free. The text is empty if they have none."""
        shares = [share for host in hosts for share in self._shares_by_host.get(host.name, [])]
        if not shares:
            return ""
        free = sum(share.free for share in shares)
        total = sum(share.total for share in shares)
        return f"{free:,} of {total:,} free"

    # The hosts.

    def _shares(self) -> Iterator[Share]:
        vnodes = self.submission.all_vnodes
        rows_of = dict(vnodes.by_host(vnodes.rows))
        as_bought = self._as_bought()
        has_a_gate = self._has_a_gate()
        for host in self.cluster.hosts:
            whole = as_bought.get(host.name, host)
            is_held = has_a_gate and host.is_degraded()
            rows = rows_of.get(host.name, [])
            open_rows = [row for row in rows if self.cluster.vnodes[row].is_usable()]
            if is_held:
                open_rows = []
            shares = list(self._totals(host, whole))
            unknown = _lost_beyond(host, sum(share.total for share in shares))
            if unknown:  # It has no batch to go by, and they may have been in any pool.
                yield Share(host.name, _UNKNOWN_MODEL, None, unknown)
            for share in shares:
                if share.resource:
                    yield self._counted(share, share.resource, host, rows, open_rows)
                else:
                    yield self._uncounted(share, host, open_rows)

    def _as_bought(self) -> Dict[str, Host]:
        """Return each host that has lost cards as its batch shows it, since it withdraws them."""
        broken = {host.name for host in self.cluster.hosts if lost_cards(host.get(FAULTS))}
        if not broken:
            return {}
        return {
            host.name: host for host in once_mended(self.cluster, {}).hosts if host.name in broken
        }

    def _has_a_gate(self) -> bool:
        policy = self.submission.policy
        if not policy.server:  # There is no telling, and such a host is no good for a job.
            return True
        names = map(self.resources.name_of, (DEGRADED, GPU_DEGRADED))
        return any(policy.server.get(f"default_chunk.{name}") == "False" for name in names)

    def _totals(self, host: Host, whole: Host) -> Iterator[Share]:
        pools = {**host.pools(), **whole.pools()}
        for pool, total in pools.items():
            yield Share(host.name, pool, pool, max(total, host.total(pool)))
        total = int(max(host.amount(NGPUS), whole.amount(NGPUS)))
        if not total and not pools:
            total = int(max(host.amount("gpu_count"), whole.amount("gpu_count")))
        if not self.resources.pools:
            total += _lost_beyond(host, total)
        if total:
            resource = NGPUS if NGPUS in self.resources.on_hosts else None
            yield Share(host.name, _model_of(whole, self.resources), resource, total)

    def _counted(
        self, share: Share, resource: str, host: Host, rows: List[int], open_rows: List[int]
    ) -> Share:
        vnodes = self.cluster.vnodes
        idle = VnodeSet(self.cluster, rows, less_assigned=True)
        running = [row for row in rows if not vnodes[row].is_down()]
        assigned = self.submission.all_vnodes.total(running, resource)
        assigned -= idle.total(running, resource)

        spare = idle.total(open_rows, resource)
        cards = int(host.amount("gpu_count"))
        is_set_by_hand = resource == NGPUS and "gpu_count" in host.values and not host.pools()
        if is_set_by_hand and missing_gpus(cards, int(host.amount(NGPUS))):
            spare = min(spare, cards - assigned)  # The site's `ngpus` still counts a lost card.
        spare = max(spare, 0)

        taking_jobs = [row for row in open_rows if vnodes[row].is_free()]
        free = 0.0
        if idle.total(taking_jobs, "ncpus") >= 1:
            free = max(min(spare, idle.total(taking_jobs, resource)), 0)
        used = min(assigned + spare, share.total) - free
        return share._replace(used=int(used), free=int(free))

    def _uncounted(self, share: Share, host: Host, open_rows: List[int]) -> Share:
        cards = int(host.amount("gpu_count"))
        if not open_rows:
            return share
        if any(
            vnode.has_jobs or not vnode.is_free() for vnode in host.current if vnode.is_usable()
        ):
            return share._replace(used=cards)
        return share._replace(free=cards)

    # The models.

    def _models(self) -> List[GpuUse]:
        is_counted = any(share.resource for share in self.shares)
        if self.shares and not is_counted:
            self.notes.append(_NOT_COUNTED)
        requests = self._queued_requests() if is_counted else None
        models = []
        by_model = group_by(self.shares, lambda share: (share.model, share.resource))
        for (model, resource), shares in by_model.items():
            total = sum(share.total for share in shares)
            used = sum(share.used for share in shares)
            free = sum(share.free for share in shares)
            waiting = None
            if resource and requests is not None:
                waiting = self._wanted_of(shares, resource, requests)
            most = max(share.free for share in shares)
            unavailable = total - used - free
            models.append(GpuUse(model, resource, total, used, free, most, unavailable, waiting))
        return sorted(models, key=lambda use: (-use.total, use.model))

    def _queued_requests(self) -> Optional[List[_Queued]]:
        """Return each distinct request for GPUs that is in line, with its number of jobs."""
        attributes = self.submission.policy.server
        if not attributes:
            return None
        in_each_state = re.findall(r":([0-9]+)", attributes.get("state_count", ""))
        if sum(map(int, in_each_state)) > MOST_JOBS_TO_READ:
            self.notes.append(_TOO_MANY_JOBS)
            return None
        if attributes.get("query_other_jobs") != "True" and os.geteuid() != 0:
            self.notes.append(_ONLY_OWN_JOBS)

        samples: Dict[Tuple[str, ...], Job] = {}
        numbers: "Counter[Tuple[str, ...]]" = Counter()
        for name, listed in server.qstat():
            job = Job(name, listed)
            if job.number_queued():
                key = tuple(map(job.get, ("queue", "Resource_List.select", "schedselect")))
                samples.setdefault(key, job)
                numbers[key] += job.number_queued()
        requests = []
        for key, job in samples.items():
            with contextlib.suppress(CommandError):  # Only PBS can read it.
                requests.append((as_queued(job, self.submission), numbers[key]))
        return requests

    def _wanted_of(self, shares: List[Share], resource: str, requests: List[_Queued]) -> int:
        """Add up the GPUs of each waiting chunk that one of these hosts could ever run."""
        vnodes = self.submission.all_vnodes.of_hosts({share.host for share in shares})
        totals = {share.host: share.total for share in shares}
        wanted = 0.0
        for request, jobs in requests:
            if request.queue.reserved:  # Its GPUs count as used already.
                continue
            for chunk in request.chunks:
                gpus = self.cluster.needs(chunk).get(resource, 0)
                if not gpus:
                    continue
                rest = without_the_gate(chunk, self.resources).without(resource)
                hosts = vnodes.open_to(request.queue).hosts_for(rest)
                if any(totals[host] >= gpus for host in hosts):
                    wanted += gpus * chunk.copies * jobs
        return int(wanted)


def _lost_beyond(host: Host, counted: int) -> int:
    """Return how many of the host's lost cards a total of `counted` GPUs leaves out."""
    lost = cards_known_to_be_lost(host.get(FAULTS))
    if not lost:
        return 0
    return max(int(host.amount("gpu_count")) + lost - counted, 0)


def _model_of(host: Host, resources: SiteResources) -> str:
    """Name the GPUs that the host counts in `ngpus`."""
    if host.elements("gpu_mix"):
        return "+".join(host.elements("gpu_mix"))
    names = host.elements("gpu_model")
    if names and PROFILE.search(names[-1]):
        return names[-1]
    if names and host.get("gpu_sliced"):
        return f"{names[0]} (MIG)"
    if names:
        return names[0]
    for resource_id in sorted(host.values):
        name = resources.name_of(resource_id)
        if resources.names_gpus(name) and resources.holds_words(name) and host.get(resource_id):
            return host.elements(resource_id)[0]
    return host.headline("gpu_cap") or "unknown"
