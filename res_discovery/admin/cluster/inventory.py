"""`inventory` sorts the hosts into kinds, and points out those that need a look."""

import argparse
from collections import defaultdict
from typing import Any, Dict, Iterator, List, NamedTuple, Tuple

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...hook import logbook
from ...model.faults import DEGRADED, FAULTS
from ...model.resources import ERRORS, NGPUS
from ...pbs import server
from ...pbs.node_sets import compact, few
from ...system import terminal
from ...system.errors import CommandError
from ...system.terminal import RED, YELLOW
from ..command import FINDING, SUCCESS, Result, as_json
from ..wording import count
from . import batches, changes, exports, source, trouble
from .gpu_use import GpuReport
from .model import DESCRIBING, Cluster, Host, group_by, phrase
from .site_resources import SiteResources

SUMMARY = "group the hosts that are alike, and point out the odd ones"
EXAMPLES = ["inventory", "inventory --csv > hosts.csv", "inventory --since 30d"]

_PLACES = [name for name, resource in CATALOGUE.items() if resource.is_place]
_NOT_OF_A_KIND = ("spec", "pbs_server", ERRORS, FAULTS, DEGRADED, *_PLACES)
# Hosts of one kind have the same values for these ids.
_OF_A_KIND = [name for name in DESCRIBING if name not in _NOT_OF_A_KIND]
# The rows that describe a kind.
_ROWS = {
    "CPU": ("cpu_vendor", "cpu_model", "cpu_arch", "ncpus", "mem"),
    "GPU": ("gpu_count", "gpu_model", "gpu_mem", "gpu_cap", "gpu_driver", "cuda_version"),
    "network": ("infiniband_speed", "ethernet_speed"),
    "software": ("os", "os_kernel", "container_runtime"),
    "cgroups": ("cgroups",),
}
_GROUPS_SHOWN = 16
_ELEMENTS_SHOWN = 12
_COLOURS = {"degraded": RED, "error": RED, "fault": YELLOW, "suspect": YELLOW, "drift": YELLOW}
# A title and its text.
_Row = Tuple[str, str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--csv", action="store_true", help="one row a host, for a spreadsheet")
    forms.add_argument("--prometheus", action="store_true", help="metrics for a textfile collector")
    forms.add_argument(
        "--since", metavar="TIME", help="what changed in a span or since a date: 30d"
    )
    forms.add_argument("--diff", metavar="FILE", help="what changed since this `pbsnodes -av` text")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.json and (arguments.csv or arguments.prometheus):
        raise CommandError("choose one of --csv, --prometheus and --json")
    if arguments.prometheus:
        return _metrics(arguments)
    config = source.site_config(arguments.config)
    if arguments.since is not None:
        if arguments.source:
            raise CommandError("a saved listing has no history; compare two with --diff")
        return changes.since(arguments.since, config.shared)
    cluster = source.read_cluster(arguments.source, config.shared)
    if arguments.diff:
        return _compare(cluster.with_vnodes(server.read_vnodes(arguments.diff)), cluster)
    if arguments.csv:
        return Result({}, exports.csv(cluster))
    overview = _Overview(cluster, config, asks_the_server=not arguments.source)
    status = FINDING if overview.has_findings() else SUCCESS
    return Result(overview.to_json(), overview.lines(), status)


def _metrics(arguments: argparse.Namespace) -> Result:
    submission = source.read_submission(arguments, source.read_policy(arguments.source))
    of_gpus = exports.prometheus_of_gpus(GpuReport(submission).models)
    return Result({}, [*exports.prometheus(submission.cluster), *of_gpus])


class _Kind(NamedTuple):
    """Hosts with the same hardware and software."""

    hosts: List[str]
    values: Dict[str, str]  # By id, without the blank ones.


class _Overview:
    def __init__(self, cluster: Cluster, config: Config, asks_the_server: bool) -> None:
        reporting = cluster.reporting_hosts()
        self.resources = cluster.resources
        self.host_count = len(cluster.hosts)
        self.kinds = _kinds(reporting, self.resources)
        self.groups = {}
        for name in config.places():
            groups = _groups(cluster.hosts, self.resources.id_of(name))
            if any(groups):
                self.groups[name] = groups
        self.errors: Dict[str, List[str]] = defaultdict(list)
        for host in reporting:
            for probe in host.elements(ERRORS):
                self.errors[probe].append(host.name)
        self.no_values = [host.name for host in cluster.hosts if not host.reports]
        self.unavailable = [host.name for host in cluster.hosts if not host.is_usable]
        self.drift = [
            drift._replace(resource=self.resources.key_of(drift.resource))
            for drift in batches.find_drift(reporting)
        ]
        self.degraded = [host.name for host in reporting if host.is_degraded()]
        self.faults = trouble.reported(reporting)
        self.suspected = trouble.suspected(reporting)
        self.suspected += trouble.without_a_word(reporting, config.shared)
        self.reservations = trouble.stuck_reservations(cluster) if asks_the_server else []

    def has_findings(self) -> bool:
        return bool(self.errors or self.no_values or self.drift or self.faults or self.suspected)

    def to_json(self) -> Dict[str, Any]:
        return {
            "hosts": self.host_count,
            "kinds": [self._kind_json(kind) for kind in self.kinds],
            "groups": self.groups,
            "errors": self.errors,
            "no_values": self.no_values,
            "unavailable": self.unavailable,
            "drift": as_json(self.drift),
            "degraded": self.degraded,
            "faults": as_json(self.faults),
            "suspected": as_json(self.suspected),
            "reservations": as_json(self.reservations),
        }

    def _kind_json(self, kind: _Kind) -> Dict[str, Any]:
        return {
            "count": len(kind.hosts),
            "names": compact(kind.hosts),
            "hosts": kind.hosts,
            "resources": _by_name(kind.values, self.resources),
        }

    def lines(self) -> Iterator[str]:
        yield f"{count(self.host_count, 'host')} of {count(len(self.kinds), 'kind')}"
        yield from _describe_kinds(self.kinds, self.resources)
        for name, groups in self.groups.items():
            yield from _describe_groups(name, groups)
        findings = list(self._findings())
        if findings:
            yield from terminal.section("Worth a look", findings, _COLOURS)
        advice = trouble.advice_on_pools(self.suspected, bool(self.resources.pools))
        if advice:
            sentence, config_line = advice
            yield from _with_lines_to_paste(sentence, [config_line])
        for stuck in self.reservations:
            yield from _with_lines_to_paste(f"The {stuck}. To move it:", stuck.fix)

    def _findings(self) -> Iterator[_Row]:
        for fault in self.faults:
            yield "degraded" if fault.degraded else "fault", _describe_trouble(fault)
        for suspicion in self.suspected:
            yield "suspect", _describe_trouble(suspicion)
        for probe, hosts in self.errors.items():
            yield "error", f"{compact(hosts)}: {probe}"
        if self.no_values:
            yield "no values", compact(self.no_values)
        if self.unavailable:
            yield "unavailable", compact(self.unavailable)
        for drift in self.drift:
            usual = f"{drift.usual} on {count(drift.usual_hosts, 'similar host')}"
            yield "drift", f"{compact(drift.hosts)}: {drift.resource} is {drift.value}, but {usual}"


def _describe_trouble(problem: trouble.Trouble) -> str:
    return f"{compact(problem.hosts)}: {problem.cause}. To do: {problem.advice}."


def _with_lines_to_paste(sentence: str, lines: List[str]) -> List[str]:
    return ["", *terminal.wrap(sentence), *("  " + terminal.plain(line) for line in lines)]


def _by_name(values: Dict[str, str], resources: SiteResources) -> Dict[str, str]:
    return {resources.key_of(resource_id): text for resource_id, text in values.items()}


# Kinds.


def _kinds(hosts: List[Host], resources: SiteResources) -> List[_Kind]:
    """Sort hosts into kinds, the largest first. The site's own words for hardware count too."""
    own_words = map(resources.id_of, filter(resources.names_hardware, resources.on_hosts))
    pools = map(resources.id_of, resources.pools)
    ids = [*_OF_A_KIND, *sorted(own_words, key=resources.sort_key), *pools]
    kinds = []
    for texts, members in group_by(hosts, lambda host: tuple(map(host.get, ids))).items():
        values = {resource_id: text for resource_id, text in zip(ids, texts) if text}
        kinds.append(_Kind([host.name for host in members], values))
    return sorted(kinds, key=lambda kind: len(kind.hosts), reverse=True)


def _describe_kinds(kinds: List[_Kind], resources: SiteResources) -> Iterator[str]:
    first_with_rows: Dict[Tuple[_Row, ...], _Kind] = {}
    for kind in kinds:
        rows = list(_rows_of_kind(kind, resources))
        look_alike = first_with_rows.setdefault(tuple(rows), kind)
        if look_alike is not kind:
            differences = _differences(kind.values, look_alike.values, resources)
            rows.append(("differs", f"from {few(look_alike.hosts, 60)}: {differences}"))
        heading = f"{count(len(kind.hosts), 'host')}: {compact(kind.hosts)}"
        yield from terminal.section(heading, [(title.ljust(8), text) for title, text in rows])


def _rows_of_kind(kind: _Kind, resources: SiteResources) -> Iterator[_Row]:
    by_name = _by_name(kind.values, resources)
    words = [f"{name}={text}" for name, text in by_name.items() if resources.names_hardware(name)]
    if words:
        yield "called", "  ".join(words)

    shown = dict(kind.values)
    if "cpu_model" in shown:
        shown.pop("cpu_vendor", None)
    has_pools = any(pool in by_name for pool in resources.pools)
    if has_pools:  # The row on GPUs then describes the rest.
        shown["gpu_count"] = shown.get(NGPUS, "0")
    for title, ids in _ROWS.items():
        phrases = [phrase(name, shown[name]) for name in ids if name in shown]
        if phrases:
            yield title, ", ".join(phrases)

    if has_pools:
        counters = [name for name in (*resources.pools, NGPUS) if name in by_name]
        yield "pools", ", ".join(f"{by_name[name]} in {name}" for name in counters)


def _differences(values: Dict[str, str], others: Dict[str, str], resources: SiteResources) -> str:
    """Say how one kind differs from another."""
    remarks = []
    for resource_id in _differing_ids(values, others, resources):
        own = values.get(resource_id, "").split(",")
        theirs = others.get(resource_id, "").split(",")
        gained = [element for element in own if element not in theirs]
        lost = [element for element in theirs if element not in own]
        are_single = len(own) == 1 and len(theirs) == 1
        parts = []
        if are_single or not (gained or lost):
            text = values.get(resource_id, "absent")
            parts.append(f"is {text}, not {others.get(resource_id, 'absent')}")
        else:
            if any(gained):
                parts.append(f"has {', '.join(gained[:_ELEMENTS_SHOWN])}")
            if any(lost):
                parts.append(f"lacks {', '.join(lost[:_ELEMENTS_SHOWN])}")
        remarks.append(f"{resources.key_of(resource_id)} {' and '.join(parts)}")
    return "; ".join(remarks)


def _differing_ids(
    one: Dict[str, str], other: Dict[str, str], resources: SiteResources
) -> List[str]:
    ids = {resource_id for resource_id, _ in one.items() ^ other.items()}
    return sorted(ids, key=resources.sort_key)


# Locations.


def _groups(hosts: List[Host], resource_id: str) -> Dict[str, List[str]]:
    """Return the hosts with each value, the largest group first. An empty key means no value."""
    groups = group_by(hosts, lambda host: host.get(resource_id))
    order = sorted(groups, key=lambda value: (not value, -len(groups[value]), value))
    return {value: [host.name for host in groups[value]] for value in order}


def _describe_groups(name: str, groups: Dict[str, List[str]]) -> List[str]:
    values = [value for value in groups if value]
    rows = []
    for value in values[:_GROUPS_SHOWN]:
        rows.append((value, count(len(groups[value]), "host"), few(groups[value])))
    other_sizes = [len(groups[value]) for value in values[_GROUPS_SHOWN:]]
    if other_sizes:
        sizes = f"of {min(other_sizes)} to {max(other_sizes)} hosts, which --json lists"
        rows.append((f"{len(other_sizes):,} more", "", sizes))
    if "" in groups:
        rows.append(("(no value)", count(len(groups[""]), "host"), few(groups[""])))
    return terminal.section(f"{name}: {count(len(values), 'group')}", rows)


# `--diff`.


def _compare(before: Cluster, after: Cluster) -> Result:
    """Say which hosts and values differ between two listings. Jobs and states do not count."""
    resources = after.resources
    old = {host.name: host.values for host in before.hosts}
    new = {host.name: host.values for host in after.hosts}
    added = [host for host in new if host not in old]
    removed = [host for host in old if host not in new]
    hosts_by_change = defaultdict(list)
    for host in new:
        if host not in old:
            continue
        for resource_id in _differing_ids(old[host], new[host], resources):
            name = resources.key_of(resource_id)
            change = (name, old[host].get(resource_id), new[host].get(resource_id))
            hosts_by_change[change].append(host)

    rows = []
    if added:
        rows.append(("added", compact(added)))
    if removed:
        rows.append(("removed", compact(removed)))
    changed = []
    for (name, old_text, new_text), hosts in hosts_by_change.items():
        description = logbook.describe(name, old_text, new_text or "(unset)")
        rows.append(("changed", f"{compact(hosts)}: {description}"))
        changed.append({"hosts": hosts, "resource": name, "old": old_text, "new": new_text})
    document = {"added": added, "removed": removed, "changed": changed}
    if not rows:
        return Result(document, ["Nothing changed."])
    return Result(document, terminal.table(rows), FINDING)
