"""Turns the probes' outcomes into faults, and those into `node_faults` and `degraded`."""

from ..model.conditions import comparable, requests_in, satisfies
from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED, Fault
from ..model.report import PARTIAL, TIMEOUT, TROUBLE, Outcome, Report
from ..model.resources import MEASURED, Resource
from ..model.values import ARRAY, BOOLEAN, GIB, MIB, NUMBERS, SIZE, Value, clean, to_text
from ..probes import Finding, Host, Settings, measures
from ..probes.gpu import pci
from ..system.hints import Any, Dict, Iterable, List, Optional

NAME = "health"
RESOURCES = [
    Resource(FAULTS, ARRAY, meaning="what is wrong with the host", is_new=True),
    Resource(DEGRADED, BOOLEAN, meaning="a blocking fault stands", is_new=True),
    Resource(GPU_DEGRADED, BOOLEAN, meaning="a blocking fault of a GPU stands", is_new=True),
]
# Whether the host should have GPUs, and whether their probe has been in time before in this boot.
HAS_GPUS, WAS_IN_TIME = "has_gpus", "was_in_time"


def measure(host: Host, settings: Settings) -> Finding:
    """Measure what `expect` asks for, and what a GPU probe that hangs or crashes cannot say."""
    has_gpus = pci.has_cards(host, settings)
    found = measures.take(host, settings.expect)
    found[HAS_GPUS] = has_gpus
    found[WAS_IN_TIME] = has_gpus and bool(pci.seen_earlier(host))
    if any(found.values()):
        return Finding(measures=found)
    return Finding(measures=found, remark="no GPUs, and no mem, cpus or roce_ports for expect")


def with_health(report: Report, settings: Settings) -> Report:
    """The step that gives a report its faults."""
    faults = _faults_of_probes(report) + shortfalls(report.values, settings)
    return with_verdict(report, faults, settings)


def _faults_of_probes(report: Report) -> List[Fault]:
    faults = []
    for probe, outcome in report.probes.items():
        faults += [Fault(check, detail, probe) for check, detail in outcome.faults]
        is_explained = any(check in ("gpu_driver", "gpu_missing") for check, _ in outcome.faults)
        if outcome.status in TROUBLE and probe not in report.undecided and not is_explained:
            faults.append(_failure(probe, outcome, report.probes[NAME].measures))
    return faults


def _failure(probe: str, outcome: Outcome, measured: Dict[str, Optional[int]]) -> Fault:
    if probe != "gpu" or not measured.get(HAS_GPUS) or outcome.status == PARTIAL:
        return Fault("probe", probe, probe)
    if outcome.status != TIMEOUT:
        return Fault("gpu_driver", "crashed")
    if measured.get(WAS_IN_TIME):
        return Fault("gpu_driver", "timeout")
    # A host with many good cards can take longer to start than `timeout`, but then it always has.
    return Fault("probe", probe, probe)


def shortfalls(values: Dict[str, Value], settings: Settings) -> List[Fault]:
    """Hold the values, which go by id, against `expect`. An unknown one is no fault."""
    faults = []
    for resource_id, wanted in settings.expect.items():
        if resource_id not in values or (resource_id in MEASURED and values[resource_id] is None):
            continue
        resource = settings.names.by_id[resource_id]
        detail = shortfall(resource, values[resource_id], wanted)
        if detail:
            faults.append(Fault(resource.name, detail, resource.probe or NAME, is_shortfall=True))
    return faults


def shortfall(resource: Resource, have: Any, wanted: Any) -> Optional[str]:
    """Say how a value falls short of what is wanted, such as `3_of_4`, or return None."""
    kind = resource.kind
    offered = comparable(kind, have)
    for request in requests_in(resource.id, kind, wanted):
        if satisfies(kind, offered, request):
            continue
        if kind in NUMBERS:
            return f"{_amount(kind, have or 0)}_of_{_amount(kind, wanted)}"
        return f"not_{request}"
    return None


def _amount(kind: str, number: Any) -> str:
    if kind == SIZE and number >= 10 * GIB:
        return f"{number // GIB}gb"
    if kind == SIZE and number >= MIB:
        return f"{number // MIB}mb"
    return to_text(kind, number)


def missing_gpus(count: int, ngpus: int) -> List[Fault]:
    """Hold the cards against an `ngpus` that the site has set. A multiple means shared cards."""
    if ngpus <= count or (count and ngpus % count == 0):
        return []
    return [Fault("gpu_missing", f"{count}_of_{ngpus}")]


def holds(blocking: List[Fault], published: Iterable[str]) -> List[str]:
    """Return the id of the resource that each fault sets. `gpu_degraded` is only on request."""
    of_gpus = GPU_DEGRADED if GPU_DEGRADED in published else DEGRADED
    return [of_gpus if fault.probe == "gpu" else DEGRADED for fault in blocking]


def with_verdict(report: Report, faults: List[Fault], settings: Settings) -> Report:
    """Give the report those of the faults that are not ignored, and the values that they set."""
    standing = [fault for fault in faults if not fault.is_among(settings.health.ignore)]
    blocking = [fault for fault in standing if fault.blocks(settings.health.block)]
    raised = holds(blocking, report.resources)
    verdict = {
        # Those that block come first, so that they stay if the array is cut. Repeats are dropped.
        FAULTS: clean(ARRAY, [fault.element() for fault in blocking + standing]),
        DEGRADED: DEGRADED in raised,
        GPU_DEGRADED: GPU_DEGRADED in raised,
    }
    values = dict(report.values)
    for resource_id, value in verdict.items():
        if resource_id in report.resources and resource_id not in settings.overrides:
            values[resource_id] = value
    return report._replace(values=values, faults=standing)
