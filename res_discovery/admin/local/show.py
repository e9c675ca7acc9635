"""`show` prints what this host, or a captured one, would publish."""

import argparse
import itertools
import json
from typing import Iterator, List, Tuple

from ...config.file import Config
from ...config.schema import Settings
from ...discovery import runner
from ...discovery.catalogue import CATALOGUE
from ...health.words import explain
from ...hook.logbook import shorten
from ...host.live import Host
from ...model.gpus import FoundGpu
from ...model.report import ABSENT, FAILED, OK, PARTIAL, TIMEOUT, Report
from ...model.resources import FACTS, Resource
from ...model.values import Value, to_text
from ...system.errors import CommandError
from ...system.terminal import FAINT, GREEN, RED, YELLOW, plain, section
from ..command import FINDING, SUCCESS, Result
from . import this_host

SUMMARY = "show what this host would publish; needs no PBS"
EXAMPLES = ["show", "show --config site.json --hostname gpu07", "show --root gpu07.tar.gz --json"]
_COLOURS = {OK: GREEN, ABSENT: FAINT, PARTIAL: YELLOW, FAILED: RED, TIMEOUT: RED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", metavar="DIR", help="read a captured tree or archive instead")
    add_host_arguments(parser)


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="default: the config installed here")
    parser.add_argument("--hostname", metavar="NAME", help="the name that the config is applied to")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.root is None:
        name = arguments.hostname or this_host.name()
        config = this_host.config(arguments.config)
        with this_host.moms_environment():
            return _show(this_host.host(), name, config, this_host.settings(config, name))
    try:
        from . import replay
    except ImportError:
        raise CommandError(
            "a host's script cannot replay; use the command `res-discovery`"
        ) from None
    with replay.opened(arguments.root) as host:
        name = arguments.hostname or replay.host_name(host)
        config = replay.config(host, arguments.config)
        return _show(host, name, config, config.for_host(name))


def _show(host: Host, name: str, config: Config, settings: Settings) -> Result:
    report = runner.discover(host, settings)
    lines = describe(report, config)
    if not settings.selected:
        lines += ["", f"The config leaves {plain(name)} out, so the hook publishes nothing."]
    elif settings.log_only:
        lines += ["", "The config has log_only, so the hook only logs these values."]
    status = FINDING if report.troubles() or report.faults else SUCCESS
    return Result(report.to_json(), lines, status)


def describe(report: Report, config: Config) -> List[str]:
    faults, probes = [], []
    values: List[Tuple[str, str]] = []
    packed: List[Tuple[str, str]] = []
    gpus: List[List[str]] = []
    for resource_id, value in report.values.items():
        resource = report.resources[resource_id]
        rows = packed if resource_id in report.packed else values
        rows.append((resource.name, _brief(resource, value)))
    for name, outcome in report.probes.items():
        gpus += map(_gpu_row, outcome.devices)
        probes.append((name, outcome.status, f"{outcome.seconds:.3f} s", outcome.detail))
    for fault in report.faults:
        cause = explain(fault.element())
        faults.append((fault.element(), f"{cause.what}. To do: {cause.advice}."))

    lines = section("Resources", values)[1:]
    if packed:
        lines += section(f"Packed into {FACTS}", packed)
    if report.rules:
        lines += section("Rules that applied", _rule_rows(report, config))
    if gpus:
        lines += section("GPUs", [("address", "memory", "NUMA", "local CPUs", "model"), *gpus])
    if faults:
        lines += section("Faults", faults)
    return lines + section("Probes", probes, _COLOURS)


def _brief(resource: Resource, value: Value) -> str:
    if resource.is_place and value is None:
        return "(not known, so not set)"
    text = to_text(resource.kind, value)
    if resource.id in CATALOGUE and resource.id.endswith("_min"):
        return shorten(text, limit=50)
    return text


def _rule_rows(report: Report, config: Config) -> Iterator[List[str]]:
    for resource_id, numbers in report.rules.items():
        name = config.shared.names.by_id[resource_id].name
        written = config.rules_as_written(name)
        for number in numbers:
            yield [name, f"rules[{number}]", json.dumps(written[number])]
        if not numbers:
            yield [name, "none", ""]


def _gpu_row(card: FoundGpu) -> List[str]:
    gpu = card.gpu
    model = gpu.name or "unknown"
    if gpu.slices_mib is not None:
        named = itertools.zip_longest(gpu.profiles, gpu.slices_mib)
        sizes = ", ".join(profile or f"{size}mb" for profile, size in named)
        model += f"; slices: {sizes or 'none, so it is not usable'}"
    if card.counted_in:
        model += "; counted in " + ", ".join(counter or "none" for counter in card.counted_in)
    if card.excluded:
        model += "; excluded"
    elif not card.usable and gpu.slices_mib != []:
        model += "; not usable"
    memory = f"{gpu.memory_mib}mb" if gpu.memory_mib else None
    cells = (gpu.address, memory, card.numa_node, card.local_cpus, model)
    return ["-" if cell is None else str(cell) for cell in cells]
