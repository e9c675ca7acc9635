"""Runs the probes under the deadline, and puts their findings together."""

import marshal
import time

from ..health import judge
from ..host.live import Host
from ..model.faults import CHECKS
from ..model.report import ABSENT, FAILED, OK, PARTIAL, TIMEOUT, TROUBLE, Outcome, Report
from ..model.resources import ERRORS, Resource
from ..model.values import Value, clean, clean_written, is_of_kind
from ..pbs.definitions import narrowed
from ..probes import Finding
from ..probes.custom import CUSTOM_PREFIX, SOURCES
from ..probes.gpu.keys import ASSIGN, CARDS, GIVABLE, POOLS
from ..system import supervisor
from ..system.errors import ProbeError, ProbeTimeout
from ..system.hints import Any, Dict, List, Optional, Sequence, Tuple
from ..system.locks import ProbeLock
from ..system.text import printable
from .catalogue import PROBES, probe_named
from .settings import Settings


def discover(
    host: Host,
    settings: Settings,
    lock_folder: str = "",
    started: Optional[float] = None,
    last_chance: Sequence[str] = (),
) -> Report:
    """Runs the probes, and adds to `host.memory` what they want to remember.

    `timeout` counts from `started`, on the monotonic clock, or else from now. A probe that is in
    `last_chance` and times out has its values withdrawn.
    """
    names = _needed_probes(settings)
    host.deadline = (started or time.monotonic()) + settings.timeout

    def task(name: str) -> supervisor.Task:
        return lambda: tuple(run_probe(name, host, settings, lock_folder))

    probes = {}
    for name, result in zip(names, supervisor.run_tasks(list(map(task, names)), host.deadline)):
        if not isinstance(result, supervisor.Unfinished):
            probes[name] = Outcome(*result)
            host.memory.update(probes[name].memory)
        elif result.crashed:
            probes[name] = Outcome(FAILED, "its process crashed")
        else:
            detail = f"no answer within {settings.timeout:g} s"
            probes[name] = Outcome(TIMEOUT, detail, settings.timeout)
    return assemble(probes, settings, last_chance)


def _needed_probes(settings: Settings) -> List[str]:
    names = [each.probe for each in settings.probed().values() if each.probe]
    names += [k for k, probe in PROBES.items() if probe.runs_with and settings[probe.runs_with]]
    return list(dict.fromkeys(names))


def find_gpus(host: Host, settings: Settings, lock_folder: str) -> Outcome:
    """Runs in this process only the probes that it takes to know the GPUs and their pools."""
    if not settings[POOLS]:
        return run_probe("gpu", host, settings, lock_folder)
    settings = settings._replace(publish=[], left_alone=list(settings[SOURCES]), expect={})
    probes = {k: run_probe(k, host, settings, lock_folder) for k in _needed_probes(settings)}
    return assemble(probes, settings).probes["gpu"]


def run_probe(name: str, host: Host, settings: Settings, lock_folder: str = "") -> Outcome:
    started, remembered = time.monotonic(), dict(host.memory)
    try:
        with ProbeLock(lock_folder, name, host.deadline):
            host.begin(name)
            finding = _call(name, host, settings)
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


def _call(name: str, host: Host, settings: Settings) -> Finding:
    """Runs a probe. The name `custom.rack` runs `custom`, with `rack` as a third argument."""
    probe, (_, *own) = probe_named(name), name.split(".", 1)
    finding = probe.discover(host, settings, *own)
    kinds = {each.name: each.kind for each in probe.resources if not each.follows}
    kinds.update((each, settings[SOURCES][each]["type"]) for each in own)
    _check(finding, kinds, host)
    return finding


def _check(finding: Finding, kinds: Dict[str, str], host: Host) -> None:
    """Fails a probe for a malformed finding, which later would cost all probes their values."""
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
        marshal.dumps((tuple(finding), host.memory))
    except ValueError:
        host.memory.clear()
        raise ProbeError("it gave or remembered something that is not plain data") from None


def _outcome(finding: Finding) -> Outcome:
    values, problems, remark, devices, faults, facts = finding
    found = any(value is not False and value not in (None, [], "") for value in values.values())
    if problems:
        status, detail = PARTIAL if found else FAILED, "; ".join(problems)
    else:
        status, detail = OK if found or any(facts.values()) else ABSENT, remark
    return Outcome(status, detail, values=values, devices=devices, faults=faults, facts=facts)


def assemble(
    probes: Dict[str, Outcome], settings: Settings, last_chance: Sequence[str] = ()
) -> Report:
    if bool(settings[POOLS]) and settings[ASSIGN] and CARDS in probes["gpu"].facts:
        from . import pools  # Only a GPU host that has pools pays for this import.

        probes = pools.divide(probes, settings, lambda each: _values(each, settings, last_chance))
    found, published = _values(probes, settings, last_chance), settings.resources()
    values = dict(found.values)
    for name in values.keys() & settings.single_value:
        values[name] = narrowed(found.resources[name], values[name])
    shown = {name: value for name, value in values.items() if name in published}
    report = found._replace(resources=published, values=shown)
    if "health" not in probes:
        return report
    faults = judge.faults(found.probes, values, found.resources, settings, found.undecided)
    return judge.with_verdict(report, faults, settings)


def _values(probes: Dict[str, Outcome], settings: Settings, last_chance: Sequence[str]) -> Report:
    """Gives every resource that is probed, with the overrides and the site's rules applied."""
    undecided = [k for k, each in probes.items() if each.status == TIMEOUT and k not in last_chance]
    probed = settings.probed()
    found, fixed = _found(probes, probed, settings)
    values: Dict[str, Value] = {}
    for name, resource in probed.items():
        if name in fixed:
            values[name] = clean_written(resource.kind, found.get(name))
        elif resource.probe not in undecided:
            values[name] = clean(resource.kind, found.get(name))
    report = Report(probed, values, probes, undecided=undecided)
    if not any(each.rule_words for each in probed.values()):
        return report
    from .rule_values import with_rules  # Only a site that has rules pays for this import.

    return with_rules(report, settings[SOURCES], fixed)


def _found(
    probes: Dict[str, Outcome], probed: Dict[str, Resource], settings: Settings
) -> Tuple[Dict[str, Any], List[str]]:
    """Returns each value under the site's name, and the names of those that the config fixes."""
    names = {**settings.names(), **{each.origin: k for k, each in probed.items() if each.origin}}
    found: Dict[str, Any] = {}
    for probe, outcome in probes.items():
        if probe.startswith(CUSTOM_PREFIX):
            found.update(outcome.values)
        else:
            found.update((names[k], value) for k, value in outcome.values.items() if k in names)
    found.update(settings.overrides)
    fixed = list(settings.overrides)
    for name, (source, derive) in settings.derived().items():
        if name not in settings.overrides:
            found[name] = derive(found[source]) if found.get(source) else None
            fixed += [name] if source in fixed else []
    if settings[ASSIGN] and "gpu" in probes:
        counters = [name for name in settings.counters() if name not in settings.overrides]
        found.update((k, probes["gpu"].facts.get(GIVABLE, {}).get(k)) for k in counters)
        fixed = [name for name in fixed if name not in counters]
    found[ERRORS] = [name for name, outcome in probes.items() if outcome.status in TROUBLE]
    return found, fixed
