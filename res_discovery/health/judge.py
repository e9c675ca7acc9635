"""Turns the probes' results into faults, and those into `node_faults` and `degraded`."""

from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED, MEASURED, Fault
from ..model.key import Options
from ..model.report import FAILED, PARTIAL, TIMEOUT, Outcome, Report
from ..model.resources import Resource
from ..model.values import ARRAY, GIB, MIB, NUMBERS, SIZE, Value, clean, to_text
from ..system.hints import Any, Dict, List, Optional
from .keys import BLOCK, EXPECT, HAS_GPUS, IGNORE, WAS_IN_TIME


def faults(
    probes: Dict[str, Outcome],
    values: Dict[str, Value],
    resources: Dict[str, Resource],
    settings: Options,
    undecided: List[str],
) -> List[Fault]:
    """Lists the host's faults. `values` also has what is probed only because it is expected."""
    facts = probes["health"].facts
    found = []
    for name, outcome in probes.items():
        own = [Fault(check, detail, name) for check, detail in outcome.faults]
        has_failed = outcome.status in (FAILED, PARTIAL, TIMEOUT) and name not in undecided
        if has_failed and not any(each.check in ("gpu_driver", "gpu_missing") for each in own):
            own.append(_failure(name, outcome, facts))
        found += own
    for name, wanted in settings[EXPECT].items():
        if name in resources:
            kind, probe, have = resources[name].kind, resources[name].probe, values.get(name)
        else:
            kind, probe, have = MEASURED[name], "health", facts.get(name)
        is_known = name in values if name in resources else have is not None
        detail = shortfall(name, kind, have, wanted) if is_known else None
        found += [Fault(name, detail, probe, is_shortfall=True)] if detail else []
    return [fault for fault in found if not fault.is_among(settings[IGNORE])]


def _failure(probe: str, outcome: Outcome, facts: Dict[str, Any]) -> Fault:
    # Many sound cards can take longer to start than `timeout` allows, but then they always have.
    is_only_slow = outcome.status == TIMEOUT and not facts.get(WAS_IN_TIME)
    if probe == "gpu" and facts.get(HAS_GPUS) and outcome.status != PARTIAL and not is_only_slow:
        return Fault("gpu_driver", "timeout" if outcome.status == TIMEOUT else "crashed")
    return Fault("probe", probe, probe)


def missing_gpus(count: int, ngpus: int) -> List[Fault]:
    """Hold the cards against an `ngpus` that the site has set. A multiple means shared cards."""
    if ngpus <= count or (count and ngpus % count == 0):
        return []
    return [Fault("gpu_missing", f"{count}_of_{ngpus}")]


def shortfall(name: str, kind: str, have: Any, wanted: Any) -> Optional[str]:
    """Says how a value falls short of what `expect` asks, such as `3_of_4`, or gives None."""
    from ..model import conditions  # Only a site that uses `expect` pays for this import.

    lacking = conditions.unmet(name, kind, have, wanted)
    if lacking and kind in NUMBERS:
        return f"{_amount(kind, have or 0)}_of_{_amount(kind, wanted)}"
    return f"not_{lacking[0]}" if lacking else None


def _amount(kind: str, number: Any) -> str:
    if kind == SIZE and number >= MIB:
        return f"{number // GIB}gb" if number >= 10 * GIB else f"{number // MIB}mb"
    return to_text(kind, number)


def holds(blocking: List[Fault], published: List[str]) -> List[str]:
    """Names the resources that these faults set. `gpu_degraded` is published only on request."""
    of_gpus = GPU_DEGRADED if GPU_DEGRADED in published else DEGRADED
    return [of_gpus if fault.probe == "gpu" else DEGRADED for fault in blocking]


def with_verdict(report: Report, standing: List[Fault], settings: Options) -> Report:
    blocking = [fault for fault in standing if fault.blocks(settings[BLOCK])]
    # Those that block come first, so that they stay if the array is cut. `clean` drops repeats.
    elements = clean(ARRAY, [fault.element() for fault in blocking + standing])
    found = holds(blocking, [each.origin for each in report.resources.values()])
    verdict = {FAULTS: elements, **{name: name in found for name in (DEGRADED, GPU_DEGRADED)}}
    values = dict(report.values)
    for name, resource in report.resources.items():
        if resource.origin in verdict and name not in settings.overrides:
            values[name] = verdict[resource.origin]
    return report._replace(values=values, faults=standing)
