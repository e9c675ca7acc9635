"""`expect` prints the site's config with a section of that name, from what the hosts have now."""

import argparse
import json
import re
import statistics
from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, List, NamedTuple, Set, Tuple, Union

from ...config import patterns, writing
from ...config.file import Config
from ...config.readers import first_of_each
from ...config.schema import Settings
from ...health.judge import missing_gpus, shortfall
from ...health.words import explain
from ...model.resources import CPUS, CUSTOM, MEMORY, NGPUS
from ...model.values import GIB
from ...pbs import node_sets
from ...pbs.node_sets import compact, few
from ..command import FINDING, SUCCESS, Result
from ..wording import as_config_lines, config_comment, count
from . import batches, source
from .model import Cluster, Host

SUMMARY = "print the config with what each host should have, from what it has now"
EXAMPLES = ["expect > draft.json", "expect --config site.json --from nodes.txt"]
add_arguments = source.add_arguments

# The ids of the numbers that a draft expects. It expects the site's mounts too.
_AMOUNTS = ("gpu_count", MEMORY, CPUS, "infiniband_ports", "infiniband_speed")
# What a host has or should have, by id. A boolean is an int too.
_Measures = Dict[str, int]


class _Draft(NamedTuple):
    """An entry of `expect`, for one batch."""

    pattern: str
    hosts: List[str]
    naturals: List[str]  # Their natural vnodes, which patterns are tried on.
    expected: Dict[str, Union[int, str]]  # As it is written in the config.
    failing: Dict[str, List[str]]  # The hosts that would have each fault.


def run(arguments: argparse.Namespace) -> Result:
    config = source.site_config(arguments.config)
    cluster = source.read_cluster(arguments.source, config.shared)
    drafts = _drafts(cluster)
    silent = [host.name for host in cluster.hosts if not host.reports]
    failing = []
    for draft in drafts:
        for fault, hosts in draft.failing.items():
            failing.append({"hosts": hosts, "fault": fault, "cause": explain(fault).what})
    section = {draft.pattern: draft.expected for draft in drafts}
    document = {"expect": section, "failing": failing, "no_values": silent}
    rest = writing.changed_keys(config)
    written = rest.pop("expect", None) or {}
    members = [config_comment(text) for text in source.warnings_for_a_draft(arguments)]
    if silent:
        members.append(config_comment(f"no values yet on {few(silent)}"))
    members += _members(drafts, written, config)
    return Result(
        document, as_config_lines("expect", members, rest), FINDING if failing else SUCCESS
    )


def _members(drafts: List[_Draft], written: Dict[str, Any], config: Config) -> Iterator[str]:
    """Write the config's own entries first, so that they win, and then what the drafts add."""
    additions = {draft.pattern: _not_yet_expected(draft, config) for draft in drafts}
    for pattern, entry in written.items():
        if entry and additions.get(pattern):
            entry = {**additions[pattern], **entry}
        yield writing.member(pattern, entry)
    for draft in drafts:
        is_new = additions[draft.pattern] and draft.pattern not in written
        if is_new:
            yield config_comment(f"{count(len(draft.hosts), 'host')}: {few(draft.hosts)}")
        for fault, hosts in draft.failing.items():
            if fault.partition(".")[0] in additions[draft.pattern]:
                yield config_comment(f"{compact(hosts)} would fail: {explain(fault).what}")
        if is_new:
            yield f"{json.dumps(draft.pattern)}: {json.dumps(additions[draft.pattern])}"


def _not_yet_expected(draft: _Draft, config: Config) -> Dict[str, Union[int, str]]:
    """Leave out each resource that the config has settled for all of these hosts."""
    entries = config.by_host(Settings.expect)
    settled_by_host = []
    for name in draft.naturals:
        own = [entry for pattern, entry in entries if patterns.matches_host(pattern, name)]
        settled_by_host.append(set(config.shared.names.named(first_of_each(own))))
    settled = set.intersection(*settled_by_host)
    return {name: wanted for name, wanted in draft.expected.items() if name not in settled}


def _drafts(cluster: Cluster) -> List[_Draft]:
    settings = cluster.resources.settings
    mounts = [CUSTOM + name for name, custom in settings.custom.items() if custom.way == "mounted"]
    all_batches = batches.find(cluster.reporting_hosts())
    batches_by_form: "Counter[str]" = Counter()
    for batch in all_batches:
        batches_by_form.update(_name_forms(batch.hosts))

    drafts = []
    for batch in all_batches:
        measures = {host: _measure(host, mounts) for host in batch.hosts}
        usual = _usual([_as_bought(measures[host], host) for host in batch.whole])
        if not usual:
            continue
        expected: Dict[str, Union[int, str]] = {}
        for resource_id, number in usual.items():
            name = settings.names.by_id[resource_id].name
            expected[name] = f"{number // GIB}gb" if resource_id == MEMORY else number

        failing = defaultdict(list)
        for host in batch.hosts:
            for resource_id, wanted in usual.items():
                if resource_id not in measures[host]:
                    continue
                resource = settings.names.by_id[resource_id]
                detail = shortfall(resource, measures[host][resource_id], wanted)
                if detail:
                    failing[f"{resource.name}.{detail}"].append(host.name)

        forms = _name_forms(batch.hosts)
        if all(batches_by_form[form] == 1 for form in forms):
            pattern = _pattern_with_any_digits(forms)
        else:
            pattern = exact_pattern(batch.hosts)
        names = [host.name for host in batch.hosts]
        naturals = [host.natural.name for host in batch.hosts]
        drafts.append(_Draft(pattern, names, naturals, expected, failing))
    return drafts


def _measure(host: Host, mounts: List[str]) -> _Measures:
    measures = {name: int(host.amount(name)) for name in _AMOUNTS if name in host.values}
    if MEMORY in measures:  # Rounded down, since it is to be a minimum.
        measures[MEMORY] = host.memory_bytes // GIB * GIB
    measures[CPUS] = host.threads
    for mount in mounts:
        if mount in host.values:
            measures[mount] = host.get(mount) == "True"
    return measures


def _as_bought(measures: _Measures, host: Host) -> _Measures:
    """Add a card that was lost before the host booted. The site's own `ngpus` still counts it."""
    ngpus = int(host.amount(NGPUS))
    if "gpu_count" in measures and missing_gpus(measures["gpu_count"], ngpus):
        return {**measures, "gpu_count": ngpus}
    return measures


def _usual(hosts: List[_Measures]) -> _Measures:
    """Return, for each id, the most that at least half of the hosts have, unless that is 0."""
    numbers: Dict[str, List[int]] = {resource_id: [] for resource_id in _AMOUNTS}
    for measures in hosts:
        for resource_id, number in measures.items():
            numbers.setdefault(resource_id, []).append(number)
    usual = {name: statistics.median_high(of_all) for name, of_all in numbers.items() if of_all}
    return {name: number for name, number in usual.items() if number}


# Host patterns. The hook applies them to the name of the natural vnode.


def _name_forms(hosts: List[Host]) -> Set[str]:
    # The domain is left out, because the hook tries a pattern on the short name too.
    return {batches.name_form(host.natural.name.split(".")[0]) for host in hosts}


def _pattern_with_any_digits(forms: Set[str]) -> str:
    """Match these hosts, and also the next ones that are bought and named like them."""
    return _any_of([_escaped(form).replace("#", "[0-9]+") for form in sorted(forms)])


def exact_pattern(hosts: List[Host]) -> str:
    """Return a pattern that matches just these hosts."""
    series: Dict[Tuple[str, str], List[str]] = {}
    for name in sorted((host.natural.name for host in hosts), key=node_sets.natural_order):
        prefix, digits, suffix = node_sets.split(name)
        numbers = series.setdefault((prefix, suffix), [])
        if digits:
            numbers.append(digits)
    choices = []
    for (prefix, suffix), numbers in series.items():
        middle = patterns.any_of(numbers) if numbers else ""
        choices.append(_escaped(prefix) + middle + _escaped(suffix))
    return _any_of(choices)


def _any_of(choices: List[str]) -> str:
    if len(choices) == 1:
        return f"^{choices[0]}$"
    return f"^({'|'.join(choices)})$"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w#-]", r"\\\g<0>", text)
