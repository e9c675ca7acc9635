"""`inventory`: the cluster at a glance."""

import argparse
import csv
import functools
import io
from collections import defaultdict
from typing import Any, Dict, Iterator, List

from ...base.errors import CommandError
from ...discovery.catalogue import CATALOGUE
from ...model.resources import ERRORS
from ..fleet import comparison, drift, profiles, prometheus, summary, trouble
from ..fleet.profiles import Profile, SiteNames
from ..local import this_host
from ..pbs import nodes, server
from ..pbs.listing import read_file
from ..ui import terminal
from ..ui.command import FINDING, SUCCESS, Result
from ..ui.ranges import compact
from ..ui.terminal import count

SUMMARY = "group the hosts into kinds, and point out the odd ones"
EXAMPLES = ["inventory", "inventory --csv > hosts.csv", "inventory --diff last-week.txt"]
_GROUPS_SHOWN = 16
_COLOURS = {
    **dict.fromkeys(("degraded", "error"), terminal.RED),
    **dict.fromkeys(("fault", "suspect", "drift"), terminal.YELLOW),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_argument(parser)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--csv", action="store_true", help="one row a host, for a spreadsheet")
    forms.add_argument(
        "--prometheus", action="store_true", help="metrics, for a textfile collector"
    )
    forms.add_argument("--diff", metavar="FILE", help="what changed since this `pbsnodes -av` text")


def add_source_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", metavar="FILE", help="saved text of `pbsnodes -av` (- for stdin)"
    )
    parser.add_argument("--config", metavar="FILE", help="the site's config, if it has `rename`")


def run(arguments: argparse.Namespace) -> Result:
    wants_metrics = getattr(arguments, "prometheus", False)
    if arguments.json and (arguments.csv or wants_metrics):
        raise CommandError("choose one of --csv, --prometheus and --json")
    config = this_host.site_config(arguments.config)
    names = SiteNames(config.shared)
    cluster = nodes.fold(server.read_vnodes(arguments.source))
    if arguments.diff:
        return comparison.compare(nodes.fold(read_file(arguments.diff)), cluster, names)
    if wants_metrics:
        return Result({}, prometheus.metrics(profiles.profiles(cluster, names), names))
    if arguments.csv:
        return Result({}, _csv([profiles.profile(node, names) for node in cluster], names))
    return _overview(profiles.profiles(cluster, names), names, config.places())


def _overview(hosts: List[Profile], names: SiteNames, places: List[str]) -> Result:
    groups = {name: profiles.groups(hosts, names.inward(name)) for name in places}
    reporting = [host for host in hosts if host.reports]
    errors: Dict[str, List[str]] = defaultdict(list)
    for host in reporting:
        for probe in filter(None, host.get(ERRORS).split(",")):
            errors[probe].append(host.name)
    document = {
        "hosts": len(hosts),
        "kinds": [_kind(members, names) for members in profiles.kinds(reporting)],
        "groups": {name: found for name, found in groups.items() if any(found)},
        "errors": errors,
        "no_values": [host.name for host in hosts if not host.reports],
        "unavailable": [host.name for host in hosts if not host.usable],
        "drift": [
            dict(each._asdict(), resource=names.outward(each.resource))
            for each in drift.find(reporting)
        ],
        "degraded": [host.name for host in reporting if trouble.is_degraded(host)],
        "faults": [each._asdict() for each in trouble.reported(reporting)],
        "suspected": [each._asdict() for each in trouble.suspected(reporting)],
    }
    found = any(document[k] for k in ("errors", "no_values", "drift", "faults", "suspected"))
    return Result(document, _describe(document, names), FINDING if found else SUCCESS)


def _kind(members: List[Profile], names: SiteNames) -> Dict[str, Any]:
    hosts = [host.name for host in members]
    facts = {names.outward(k): text for k, text in profiles.machine_facts(members[0]).items()}
    return {"count": len(hosts), "names": compact(hosts), "hosts": hosts, "resources": facts}


def _describe(document: Dict[str, Any], names: SiteNames) -> Iterator[str]:
    yield f"{count(document['hosts'], 'host')} of {count(len(document['kinds']), 'kind')}"
    first_alike: Dict[str, Dict[str, Any]] = {}
    for kind in document["kinds"]:
        facts = names.translate(kind["resources"])
        rows = summary.rows(facts)
        first = first_alike.setdefault(str(rows), kind)
        differences = summary.differences(facts, names.translate(first["resources"]))
        said = "; ".join(f"{names.outward(name)} {how}" for name, how in differences)
        rows += [("differs", f"from {terminal.few(first['hosts'], 60)}: {said}")] if said else []
        yield ""
        yield from terminal.heading(f"{count(kind['count'], 'host')}: {kind['names']}")
        yield from terminal.table([(title.ljust(8), text) for title, text in rows], indent=2)
    for name, groups in document["groups"].items():
        yield from _describe_groups(name, groups)
    notes = [
        (
            title or ("degraded" if each["degraded"] else "fault"),
            f"{compact(each['hosts'])}: {each['cause']}. To do: {each['advice']}.",
        )
        for title, key in (("", "faults"), ("suspect", "suspected"))
        for each in document[key]
    ]
    notes += [
        ("error", f"{compact(hosts)}: {probe}") for probe, hosts in document["errors"].items()
    ]
    for title, key in (("no values", "no_values"), ("unavailable", "unavailable")):
        notes += [(title, compact(document[key]))] if document[key] else []
    for each in document["drift"]:
        odd = "{resource} is {value}, but {usual} on {usual_hosts} like it".format(**each)
        notes.append(("drift", f"{compact(each['hosts'])}: {odd}"))
    if notes:
        yield ""
        yield from terminal.heading("Worth a look")
        yield from terminal.table(notes, 2, _COLOURS)


def _describe_groups(name: str, groups: Dict[str, List[str]]) -> Iterator[str]:
    placed = [(value, hosts) for value, hosts in groups.items() if value]
    rows = [
        (value, count(len(hosts), "host"), terminal.few(hosts))
        for value, hosts in placed[:_GROUPS_SHOWN]
    ]
    if len(placed) > _GROUPS_SHOWN:
        sizes = (
            f"of {len(placed[-1][1])} to {len(placed[_GROUPS_SHOWN][1])} hosts, which --json lists"
        )
        rows.append((f"{len(placed) - _GROUPS_SHOWN:,} more", "", sizes))
    if "" in groups:
        rows.append(("(no value)", count(len(groups[""]), "host"), terminal.few(groups[""])))
    yield from [
        "",
        *terminal.heading(f"{name}: {count(len(placed), 'group')}"),
        *terminal.table(rows, 2),
    ]


def _csv(hosts: List[Profile], names: SiteNames) -> Iterator[str]:
    others = sorted({name for host in hosts for name in host.facts}.difference(profiles.FACTS))
    # Those that a later release adds come last, so that the others keep their places.
    new = [name for name in profiles.FACTS if name in CATALOGUE and CATALOGUE[name].is_new]
    columns = [*(name for name in profiles.FACTS if name not in new), *others, *new]
    yield _csv_line(["host", "available", *map(names.outward, columns)])
    for host in hosts:
        cells = [host.facts.get(name, "") for name in columns]
        yield _csv_line([host.name, str(host.usable), *cells])


def _csv_line(cells: List[str]) -> str:
    line = io.StringIO()
    # All in quotes, so that a spreadsheet set to split at semicolons does not.
    csv.writer(line, lineterminator="", quoting=csv.QUOTE_ALL).writerow(
        map(_never_a_formula, cells)
    )
    return line.getvalue()


@functools.lru_cache(maxsize=1000)
def _never_a_formula(cell: str) -> str:
    cell = terminal.plain(cell)
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
