"""The steps that make a finished report out of the probes' outcomes. Each returns a new report.

A feature that works on what several probes have found joins a run here, in `steps_for`.
"""

from ..health import judge
from ..model.report import Report
from ..model.resources import FACTS
from ..pbs.definitions import narrowed
from ..probes import Finding, Host, Settings
from ..system.hints import Callable, List, NamedTuple, Optional
from .resolve import with_values


class Step(NamedTuple):
    name: str
    apply: Callable[[Report, Settings], Report]
    # Reads from the host what the step needs. It runs beside the probes, under their deadline, and
    # the report has its outcome under the step's name.
    measure: Optional[Callable[[Host, Settings], Finding]] = None


def steps_for(settings: Settings) -> List[Step]:
    steps = []
    if settings.gpu.pools or settings.gpu.assign:
        from . import gpu_assign

        if settings.gpu.pools:
            steps.append(Step("pools", gpu_assign.with_pools, gpu_assign.measure_for_pools))
        if settings.gpu.assign:
            steps.append(Step("fence", gpu_assign.with_counts, gpu_assign.try_a_fence))
    steps.append(Step("values", with_values))
    steps.append(Step("single values", _with_single_values))
    if settings.judges_health():
        steps.append(Step(judge.NAME, judge.with_health, judge.measure))
    steps.append(Step("published", _only_published))
    return steps


def _with_single_values(report: Report, settings: Settings) -> Report:
    values = dict(report.values)
    for resource_id in values.keys() & settings.single_value:
        values[resource_id] = narrowed(report.resources[resource_id], values[resource_id])
    return report._replace(values=values)


def _only_published(report: Report, settings: Settings) -> Report:
    """Drop what was probed only for a condition to read."""
    packed = settings.packed()
    published = [resource for resource in settings.published().values() if resource.id != FACTS]
    resources = {**{resource.id: resource for resource in published}, **packed}
    values = {name: value for name, value in report.values.items() if name in resources}
    return report._replace(resources=resources, values=values, packed=list(packed))
