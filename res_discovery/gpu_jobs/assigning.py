"""With `gpu.assign`: tells the job hook which GPUs it can give, and advertises exactly those."""

from ..config.schema import Settings
from ..model.report import FAILED, OK, PARTIAL, Outcome, Report
from ..model.resources import ERRORS
from ..system.hints import Any, List
from . import assignable, refusals


def hand_over(report: Report, settings: Settings, folder: str, basis: List[Any]) -> Report:
    """A driver that has timed out gives no GPUs, though the host's other values stand."""
    listing = assignable.listing_of(report.probes["gpu"], basis)
    fence = report.probes["fence"]
    if fence.status == OK:
        assignable.note_that_fences_work(folder)
    elif fence.status == FAILED and assignable.fences_have_worked(folder):
        listing = listing._replace(cards=[], failure=fence.detail)
    units = listing.units()
    if not assignable.write(folder, listing) and units:
        cause = "no job can have a GPU: mom_priv/res_discovery/jobs is not writable by root alone"
        report, units = _with_error(report, "assign", Outcome(FAILED, cause)), []
    held = assignable.holdings(folder, units) if units else assignable.Holdings()
    if held.withheld:
        cause = "; ".join(f"{unit} is kept back after {why}" for unit, why in held.withheld.items())
        report = _with_error(report, "assign", Outcome(PARTIAL, cause))
    spell = refusals.take(folder)
    if spell.counters:
        cause = f"no GPU is offered for a period, since the host has sent back {spell.cause}"
        report = _with_error(report, "assign", Outcome(PARTIAL, cause))
    values = dict(report.values)
    for counter, resource_id in settings.counter_ids().items():
        if resource_id not in report.resources:
            continue
        own = {each.unit.name() for each in units if each.counter == counter} - held.withheld.keys()
        # After a change of the pools, PBS would take such a GPU for free in its new one.
        count = sum(held.charged.get(unit, counter) == counter for unit in own)
        limits = (limit for name, limit in held.limits if name == counter)
        most: Any = settings.overrides.get(resource_id, count)
        values[resource_id] = min([count, most, *limits])
        if counter in spell.counters:
            values[resource_id] = 0
    return report._replace(values=values)


def _with_error(report: Report, name: str, outcome: Outcome) -> Report:
    """It is no fault of the host's health, so no gate holds the host for it."""
    report = report._replace(probes={**report.probes, name: outcome})
    if ERRORS not in report.values:
        return report
    return report._replace(values={**report.values, ERRORS: list(report.troubles())})
