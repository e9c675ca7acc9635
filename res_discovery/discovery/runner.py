"""Runs the probes under the deadline, and hands their outcomes to the steps."""

import marshal
import time

from ..model.faults import CHECKS
from ..model.report import ABSENT, FAILED, OK, PARTIAL, TIMEOUT, Outcome, Report
from ..model.values import is_of_kind
from ..probes import Finding, Host, Probe, Settings, custom
from ..system import packing, supervisor
from ..system.errors import ProbeError, ProbeTimeout
from ..system.hints import Callable, Dict, List, Optional, Sequence
from ..system.locks import ProbeLock
from ..system.text import printable
from .catalogue import PROBES
from .steps import steps_for


def discover(
    host: Host,
    settings: Settings,
    lock_folder: Optional[str] = None,
    started: Optional[float] = None,
    last_chance: Sequence[str] = (),
) -> Report:
    """Run the probes, and add to `host.memory` what they want to remember.

    `timeout` counts from `started`, on the monotonic clock, or else from now. A probe that is in
    `last_chance` and times out has its values withdrawn.
    """
    host.deadline = (started or time.monotonic()) + settings.timeout

    def task(probe: Probe) -> Callable[[], Outcome]:
        return lambda: run_probe(probe, host, settings, lock_folder)

    probes = needed_probes(settings)
    results = supervisor.run_tasks([task(probe) for probe in probes], host.deadline)
    outcomes = {}
    for probe, result in zip(probes, results):
        if isinstance(result, Outcome):
            host.memory.update(result.memory)
            outcomes[probe.name] = result
        elif result.crashed:
            outcomes[probe.name] = Outcome(FAILED, "its process crashed")
        else:
            detail = f"no answer within {settings.timeout:g} s"
            outcomes[probe.name] = Outcome(TIMEOUT, detail, settings.timeout)
    return assemble(outcomes, settings, last_chance)


def needed_probes(settings: Settings) -> List[Probe]:
    """List the probes of the resources that are needed, and what the steps want measured."""
    measures = {}
    for step in steps_for(settings):
        if step.measure:
            measures[step.name] = Probe(step.name, step.measure, [])
    known = {**PROBES, **custom.probes_for(settings), **measures}
    names = [resource.probe for resource in settings.needed().values() if resource.probe]
    return [known[name] for name in dict.fromkeys([*names, *measures])]


def assemble(
    outcomes: Dict[str, Outcome], settings: Settings, last_chance: Sequence[str] = ()
) -> Report:
    timed_out = [name for name, outcome in outcomes.items() if outcome.status == TIMEOUT]
    undecided = [name for name in timed_out if name not in last_chance]
    report = Report(settings.needed(), {}, outcomes, undecided=undecided)
    for step in steps_for(settings):
        report = step.apply(report, settings)
    return report


def run_probe(
    probe: Probe, host: Host, settings: Settings, lock_folder: Optional[str] = None
) -> Outcome:
    """Run one probe in this process. No error of it gets out."""
    started, remembered = time.monotonic(), dict(host.memory)
    try:
        with ProbeLock(lock_folder, probe.name, host.deadline):
            host.begin(probe.name)
            finding = probe.discover(host, settings)
        _check(finding, probe, host)
        outcome = _outcome(finding)
    except ProbeTimeout as error:
        outcome = Outcome(TIMEOUT, str(error))
    except ProbeError as error:
        outcome = Outcome(FAILED, str(error))
    except Exception as error:  # One probe's fault must not cost another's values.
        outcome = Outcome(FAILED, f"{type(error).__name__}: {error}")
    return outcome._replace(
        detail=printable(outcome.detail),
        seconds=round(time.monotonic() - started, 4),
        memory={key: new for key, new in host.memory.items() if remembered.get(key) is not new},
    )


def _check(finding: Finding, probe: Probe, host: Host) -> None:
    """Fail a probe for a malformed finding, which later would cost all probes their values."""
    kinds = {resource.name: resource.kind for resource in probe.resources if not resource.follows}
    for name, value in finding.values.items():
        if name not in kinds:
            raise ProbeError(f"it gave {name!r}, which is not one of its resources")
        if not is_of_kind(kinds[name], value):
            raise ProbeError(f"it gave {value!r:.60} for {name}, which is a {kinds[name]}")
    for check, detail in finding.faults:
        if check not in CHECKS or not isinstance(detail, str):
            fault = f"{check!r}, {detail!r}"
            raise ProbeError(f"it gave the fault {fault}, which is not one of the checks")
    try:
        packing.pack(finding)
        marshal.dumps(host.memory)
    except ValueError:
        host.memory.clear()
        raise ProbeError("it gave or remembered something that is not plain data") from None


def _outcome(finding: Finding) -> Outcome:
    values = finding.values.values()
    has_values = any(value is not False and value not in (None, [], "") for value in values)
    if finding.problems:
        status = PARTIAL if has_values else FAILED
    elif has_values or any(finding.measures.values()):
        status = OK
    else:
        status = ABSENT
    return Outcome(
        status,
        "; ".join(finding.problems) or finding.remark,
        values=finding.values,
        devices=finding.devices,
        faults=finding.faults,
        measures=finding.measures,
    )
