"""`inventory` sorts the hosts into kinds, and points out those that need a look."""

import argparse
import functools
from typing import Dict, Iterator, List, NamedTuple

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...model.resources import ERRORS
from ...pbs import nodes, server
from ...pbs.listing import read_file
from ...pbs.node_sets import compact, few
from ...system.errors import CommandError
from ...system.terminal import RED, YELLOW, plain, section, wrap
from ..command import FINDING, SUCCESS, Result, as_json
from ..local import this_host
from ..wording import count
from . import (
    comparison,
    drift,
    summary,
    trouble,
    wordless,
)
from . import exports as prometheus
from . import model as profiles
from .drift import Drift
from .model import Profile, SiteNames, grouped
from .reservations import Stuck, on_degraded_hosts

SUMMARY = "group the hosts that are alike, and point out the odd ones"
EXAMPLES = ["inventory", "inventory --csv > hosts.csv", "inventory --diff last-week.txt"]
_GROUPS_SHOWN = 16
_COLOURS = {"degraded": RED, "error": RED, "fault": YELLOW, "suspect": YELLOW, "drift": YELLOW}


class _Kind(NamedTuple):
    count: int  # type: ignore[assignment]
    names: str
    hosts: List[str]
    resources: Dict[str, str]


class _Overview(NamedTuple):
    """This is the command's answer. Its fields are the keys of the JSON."""

    hosts: int
    kinds: List[_Kind]
    groups: Dict[str, Dict[str, List[str]]]
    errors: Dict[str, List[str]]
    no_values: List[str]
    unavailable: List[str]
    drift: List[Drift]
    degraded: List[str]
    faults: List[trouble.Trouble]
    suspected: List[trouble.Trouble]
    reservations: List[Stuck] = []


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_argument(parser)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--csv", action="store_true", help="one row a host, for a spreadsheet")
    forms.add_argument("--prometheus", action="store_true", help="metrics for a textfile collector")
    forms.add_argument("--diff", metavar="FILE", help="what changed since this `pbsnodes -av` text")


def add_source_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", metavar="FILE", help="saved text of `pbsnodes -av` (- for stdin)"
    )
    parser.add_argument("--config", metavar="FILE", help="the site's config, for its own names")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.json and (arguments.csv or arguments.prometheus):
        raise CommandError("choose one of --csv, --prometheus and --json")
    config = this_host.site_config(arguments.config)
    cluster = nodes.fold(server.read_vnodes(arguments.source))
    names = SiteNames(config.shared, cluster)
    if arguments.diff:
        return comparison.compare(nodes.fold(read_file(arguments.diff)), cluster, names)
    if arguments.prometheus:
        return Result({}, prometheus.metrics(profiles.profiles(cluster, names), names))
    if arguments.csv:
        return Result({}, _csv([profiles.profile(node, names) for node in cluster], names))
    found = _overview(profiles.profiles(cluster, names), names, config)
    if not arguments.source:
        found = found._replace(reservations=on_degraded_hosts(cluster, names))
    is_odd = found.errors or found.no_values or found.drift or found.faults or found.suspected
    return Result(as_json(found), _describe(found, names), FINDING if is_odd else SUCCESS)


def _overview(hosts: List[Profile], names: SiteNames, config: Config) -> _Overview:
    groups = {name: profiles.groups(hosts, names.to_catalogue(name)) for name in config.places()}
    reporting = [host for host in hosts if host.reports]
    drifts = drift.find(reporting)
    keys = sorted({key for host in reporting for key in host.facts})
    own = [key for key in keys if names.tells_hardware(names.to_server(key))] + names.pools
    return _Overview(
        hosts=len(hosts),
        kinds=[_kind(members, names, own) for members in profiles.kinds(reporting, own)],
        groups={name: found for name, found in groups.items() if any(found)},
        errors=grouped((probe, host.name) for host in reporting for probe in host.elements(ERRORS)),
        no_values=[host.name for host in hosts if not host.reports],
        unavailable=[host.name for host in hosts if not host.usable],
        drift=[odd._replace(resource=names.to_server(odd.resource)) for odd in drifts],
        degraded=[host.name for host in reporting if trouble.is_degraded(host)],
        faults=trouble.reported(reporting),
        suspected=trouble.suspected(reporting) + wordless.troubles(reporting, config.shared, names),
    )


def _kind(members: List[Profile], names: SiteNames, own: List[str]) -> _Kind:
    hosts = [host.name for host in members]
    facts = {names.to_server(k): v for k, v in profiles.machine_facts(members[0], own).items()}
    return _Kind(len(hosts), compact(hosts), hosts, facts)


def _describe(found: _Overview, names: SiteNames) -> Iterator[str]:
    yield f"{count(found.hosts, 'host')} of {count(len(found.kinds), 'kind')}"
    first_alike: Dict[str, _Kind] = {}
    for kind in found.kinds:
        facts = names.translate(kind.resources)
        words = [f"{k}={text}" for k, text in kind.resources.items() if names.tells_hardware(k)]
        rows = [("called", "  ".join(words))] if words else []
        has_pools = bool(facts.keys() & names.pools)  # The row on GPUs then describes the rest.
        rows += summary.rows(
            {**facts, "gpu_count": facts.get("ngpus", "0")} if has_pools else facts
        )
        shares = [f"{facts[k]} in {k}" for k in (*names.pools, "ngpus") if k in facts]
        rows += [("pools", ", ".join(shares))] if has_pools else []
        first = first_alike.setdefault(str(rows), kind)
        differences = summary.differences(facts, names.translate(first.resources))
        said = "; ".join(f"{names.to_server(name)} {how}" for name, how in differences)
        rows += [("differs", f"from {few(first.hosts, 60)}: {said}")] if said else []
        rows = [(title.ljust(8), text) for title, text in rows]
        yield from section(f"{count(kind.count, 'host')}: {kind.names}", rows)
    for name, groups in found.groups.items():
        yield from _describe_groups(name, groups)
    notes = list(_notes(found))
    yield from section("Worth a look", notes, _COLOURS) if notes else ()
    advice = trouble.advice_on_pools(found.suspected, bool(names.pools))
    yield from ["", *wrap(advice[0]), "  " + plain(advice[1])] if advice else ()
    for stuck in found.reservations:
        yield from ["", *wrap(f"The {stuck}. To move it:")]
        yield from ("  " + plain(command) for command in stuck.fix)


def _notes(found: _Overview) -> Iterator[List[str]]:
    titled = [("degraded" if each.degraded else "fault", each) for each in found.faults]
    for title, each in titled + [("suspect", each) for each in found.suspected]:
        yield [title, f"{compact(each.hosts)}: {each.cause}. To do: {each.advice}."]
    yield from (["error", f"{compact(hosts)}: {probe}"] for probe, hosts in found.errors.items())
    silent = {"no values": found.no_values, "unavailable": found.unavailable}
    yield from ([title, compact(hosts)] for title, hosts in silent.items() if hosts)
    for odd in found.drift:
        usual = f"{odd.usual} on {count(odd.usual_hosts, 'similar host')}"
        yield ["drift", f"{compact(odd.hosts)}: {odd.resource} is {odd.value}, but {usual}"]


def _describe_groups(name: str, groups: Dict[str, List[str]]) -> List[str]:
    values = [value for value in groups if value]
    shown, rest = values[:_GROUPS_SHOWN], [len(groups[value]) for value in values[_GROUPS_SHOWN:]]
    rows = [(value, count(len(groups[value]), "host"), few(groups[value])) for value in shown]
    if rest:
        sizes = f"of {min(rest)} to {max(rest)} hosts, which --json lists"
        rows.append((f"{len(rest):,} more", "", sizes))
    if "" in groups:
        rows.append(("(no value)", count(len(groups[""]), "host"), few(groups[""])))
    return section(f"{name}: {count(len(values), 'group')}", rows)


def _csv(hosts: List[Profile], names: SiteNames) -> Iterator[str]:
    others = sorted({name for host in hosts for name in host.facts}.difference(profiles.FACTS))
    # Those that a later release adds come last, so that the others keep their places.
    new = [name for name in profiles.FACTS if name in CATALOGUE and CATALOGUE[name].is_new]
    columns = [*(name for name in profiles.FACTS if name not in new), *others, *new]
    yield ",".join(map(_csv_cell, ["host", "available", *map(names.to_server, columns)]))
    for host in hosts:
        cells = [host.facts.get(name, "") for name in columns]
        yield ",".join(map(_csv_cell, [host.name, str(host.usable), *cells]))


@functools.lru_cache(maxsize=1000)
def _csv_cell(text: str) -> str:
    """Quotes a cell, so that no spreadsheet splits it at a semicolon or runs it as a formula."""
    text = plain(text).replace('"', '""')
    guard = "'" if text.lstrip().startswith(("=", "+", "-", "@")) else ""
    return f'"{guard}{text}"'
