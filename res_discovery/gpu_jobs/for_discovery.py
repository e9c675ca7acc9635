"""What the discovery hook does for `gpu.assign`, and all that it uses of this folder.

It tells the job hook which GPUs it can give, and advertises exactly those.
"""

from ..config.schema import Settings
from ..host.live import Host
from ..model.report import FAILED, OK, PARTIAL, Outcome, Report
from ..model.resources import ERRORS, NGPUS
from ..system.errors import JobError
from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional, Tuple
from . import cgroups_hook, earlier_jobs, host_state
from .host_state import Listing, Offered
from .records import ENDED, RUNNING, SUSPENDED, Record, Records


def effective_settings(
    settings: Settings, mom_priv: str, node: str, cache_folder: Optional[str] = None
) -> Settings:
    """Take `gpu.assign` out of the settings if a cgroups hook gives the GPUs on this host."""
    if cgroups_hook.gives_gpus(mom_priv, node, cache_folder):
        return settings.without_assigning()
    return settings


def offer_gpus(
    examine: Callable[[], Report],
    settings: Settings,
    mom_priv: str,
    node: str,
    listed_jobs: Optional[Dict[str, Any]],
) -> Report:
    """Return the report that `examine` makes, with `ngpus` and the pools cut to what jobs can get.

    A driver that has timed out gives no GPUs, though the host's other values stand. `listed_jobs`
    has the MoM's jobs by id, or is None at its start.
    """
    # First, so that a change while the driver is being asked makes the list out of date.
    fingerprint = host_state.take_fingerprint(settings)
    report = examine()
    listing = host_state.listing_of(report.probes["gpu"], fingerprint)
    try:
        records = Records(mom_priv, node)
    except JobError:
        report = _without_a_stored_listing(report, listing)
        return _with_counts(report, settings, [], _Holdings())

    listing = _unless_fences_fail(listing, report.probes["fence"], records.folder)
    gpus = listing.gpus()
    if not host_state.write_listing(records.folder, listing):
        report = _without_a_stored_listing(report, listing)
        gpus = []

    holdings = _find_holdings(records.all(), gpus) if gpus else _Holdings()
    if holdings.withheld:
        lines = [f"{gpu} is withheld after {why}" for gpu, why in holdings.withheld.items()]
        report = _with_error(report, PARTIAL, "; ".join(lines))

    outside_pools = [gpu for gpu in gpus if gpu.counter == NGPUS]
    if len(outside_pools) < len(gpus):
        # PBS has charged an earlier job in `ngpus`, and so takes the pools' GPUs for free.
        earlier = earlier_jobs.gpus_by_job(listed_jobs, records, node)
        charged = sum(earlier.values()) + list(holdings.charged.values()).count(NGPUS)
        if earlier and charged > len(outside_pools):
            job = min(earlier)
            cause = f"no pool is offered while job {job}, from before gpu.assign, may use its GPUs"
            report = _with_error(report, PARTIAL, cause)
            gpus = outside_pools

    streak = host_state.take_lasting_streak(records.folder)
    if streak:
        cause = f"no GPU is offered for a period, since the host has requeued {streak.cause}"
        report = _with_error(report, PARTIAL, cause)
        gpus = [gpu for gpu in gpus if gpu.counter not in streak.closed_counters]
    return _with_counts(report, settings, gpus, holdings)


def _unless_fences_fail(listing: Listing, fence: Outcome, folder: str) -> Listing:
    """Return the listing, with no cards if fences have worked in this boot and have stopped."""
    if fence.status == OK:
        host_state.note_that_fences_work(folder)
    elif fence.status == FAILED and host_state.fences_have_worked(folder):
        return listing.failed(fence.detail)
    return listing


def _without_a_stored_listing(report: Report, listing: Listing) -> Report:
    if not listing.gpus():
        return report
    cause = "no job can have a GPU: mom_priv/res_discovery/jobs is not writable by root alone"
    return _with_error(report, FAILED, cause)


def _with_error(report: Report, status: str, cause: str) -> Report:
    """Add `assign` to the errors. It is no fault of the host's health, so no gate acts on it."""
    report = report.with_outcome("assign", Outcome(status, cause))
    if ERRORS not in report.values:
        return report
    return report._replace(values={**report.values, ERRORS: list(report.troubles())})


class _Holdings(NamedTuple):
    """What the jobs' records mean for the counters."""

    # The GPUs that no job can have for now, each with the reason.
    withheld: Dict[str, str] = {}
    # For each GPU that a running job has, the counter in which PBS has charged it.
    charged: Dict[str, str] = {}
    # A counter and a limit each. Above it, PBS would resume a job whose GPUs another job has.
    limits: List[Tuple[str, int]] = []

    def can_count(self, gpu: Offered) -> bool:
        # After a change of the pools, PBS would take a job's GPU for free in its new one.
        has_changed_pools = self.charged.get(gpu.name, gpu.counter) != gpu.counter
        return gpu.name not in self.withheld and not has_changed_pools


def _with_counts(
    report: Report, settings: Settings, gpus: List[Offered], holdings: _Holdings
) -> Report:
    values = dict(report.values)
    for counter, resource_id in settings.counter_ids().items():
        if resource_id not in report.resources:
            continue
        count = len(
            {gpu.name for gpu in gpus if gpu.counter == counter and holdings.can_count(gpu)}
        )
        override: Any = settings.overrides.get(resource_id, count)
        limits = [limit for limited, limit in holdings.limits if limited == counter]
        values[resource_id] = min(count, override, *limits)
    return report._replace(values=values)


def _find_holdings(records: List[Record], gpus: List[Offered]) -> _Holdings:
    card_of = {gpu.name: gpu.address for gpu in gpus}
    boot = Host().boot_id()
    withheld = {}
    charged = {}
    for record in records:
        if record.boot == boot and record.phase != ENDED:
            for gpu in record.resliced_gpus(card_of):
                withheld[gpu] = f"job {record.job} got its card, whose slices have changed since"
            for gpu in record.gpus:
                charged[gpu] = record.counter_of(gpu)
        if record.leftover:
            for gpu in card_of.keys() & record.leftover.withheld:
                withheld[gpu] = f"job {record.job}: {record.leftover.cause}"
    of_this_boot = [record for record in records if record.boot == boot]
    return _Holdings(withheld, charged, _limits_for_lent_gpus(of_this_boot))


def _limits_for_lent_gpus(records: List[Record]) -> List[Tuple[str, int]]:
    """Where release 1 has lent a suspended job's GPUs, offer one too few for both jobs to run.

    PBS would otherwise try to resume the lender, over and over, until its cycle ran out of time.
    """
    lenders = [record for record in records if record.assignment and record.phase == SUSPENDED]
    running = [record for record in records if record.phase == RUNNING]
    limits = []
    for lender in lenders:
        for borrower in running:
            lent = set(lender.gpus) & set(borrower.gpus)
            if lent:
                counter = lender.counter_of(min(lent))
                for_both = _count(lender, counter) + _count(borrower, counter)
                limits.append((counter, for_both - 1))
    return limits


def _count(record: Record, counter: str) -> int:
    return len([gpu for gpu in record.gpus if record.counter_of(gpu) == counter])
