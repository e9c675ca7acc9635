"""`offers`: what a user can ask for here."""

import argparse
import itertools
import re
import shlex
from typing import Any, Dict, Iterator, List, Tuple

from ...pbs.node_sets import few
from ...server.record import Values
from ...system import terminal
from ...system.errors import CommandError
from ..command import Result
from ..local import this_host
from ..wording import count
from . import mended, summary
from .inventory import add_source_argument
from .match import submission
from .offer_search import Choice, Kind, Offers
from .request import Submission
from .site_resources import Columns

SUMMARY = "list the types of node, each with a qsub line that asks for it"
EXAMPLES = ["offers", "offers --markdown > nodes.md"]
_VALUES_SHOWN = 16
_VALUES_TITLE = "Add any of these to a select"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_argument(parser)
    parser.add_argument("--markdown", action="store_true", help="a page for the site's user guide")
    parser.add_argument("--all", action="store_true", help="list rarely wanted values too")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.json and arguments.markdown:
        raise CommandError("choose one of --markdown and --json")
    site = submission(arguments, asks_the_server=not arguments.source)
    if arguments.markdown:
        site = _once_mended(site, {} if arguments.source else this_host.values_before_faults())
    menu = Offers(site)
    in_full = arguments.all or arguments.json
    kinds, choices = menu.kinds(), list(menu.choices(in_full))
    document = {"kinds": list(map(_kind_json, kinds)), "values": list(map(_choice_json, choices))}
    write = _markdown if arguments.markdown else _describe
    return Result(document, write(kinds, choices, in_full))


def _once_mended(site: Submission, before_fault: Values) -> Submission:
    columns = site.columns
    hosts = mended.cluster(columns.nodes, columns.site, before_fault)
    return Submission(Columns(hosts, columns.kinds, columns.site), site.policy)


def _qsubs(kind: Kind) -> List[str]:
    """Gives the line that reaches the kind, and then one for each of its other pools."""
    ways = [(kind.queue, kind.select), *kind.of_pools] if kind.select else []
    return [f"qsub{queue and ' -q ' + shlex.quote(queue)} -l select={each}" for queue, each in ways]


def _description(kind: Kind) -> str:
    return ", ".join([summary.in_brief(kind.hosts[0]), *kind.site_words])


def _kind_json(kind: Kind) -> Dict[str, Any]:
    return {
        "count": len(kind.hosts),
        "free": kind.free,
        "hosts": [host.name for host in kind.hosts],
        "description": _description(kind),
        "queues": kind.queues,
        "select": kind.select,
        "qsub": next(iter(_qsubs(kind)), None),
        "pools": _qsubs(kind)[1:],
        "also_reaches": kind.also_reaches,
    }


def _choice_json(choice: Choice) -> Dict[str, Any]:
    keys = ("resource", "value", "count", "queue", "select")
    return dict(zip(keys, choice), queue=choice.queue or None)


def _values(choices: List[Choice], form: str, in_full: bool) -> Iterator[Tuple[str, List[str]]]:
    """Yields each resource's name, with its values written in that form."""
    for name, group in itertools.groupby(choices, lambda each: each.name):
        found = []
        for each in group:
            queue = f", -q {each.queue}" if each.queue else ""
            found.append(form.format(re.sub("^1:", "", each.select)) + f" ({each.hosts:,}{queue})")
        if len(found) > _VALUES_SHOWN and not in_full:
            found[_VALUES_SHOWN:] = [f"and {len(found) - _VALUES_SHOWN:,} more"]
        yield name, found


def _describe(kinds: List[Kind], choices: List[Choice], in_full: bool) -> Iterator[str]:
    for kind in kinds:
        size, hosts = count(len(kind.hosts), "host"), few([host.name for host in kind.hosts], 60)
        rows = [("has", _description(kind)), ("queues", ", ".join(kind.queues))]
        rows.append(("may land on", few(kind.also_reaches, 60)))
        yield from terminal.heading(f"{size}, {kind.free:,} free: {hosts}")
        yield from terminal.table([row for row in rows if row[1]], 2)
        # It is never wrapped, so that it can be pasted.
        lines = _qsubs(kind) or ["(down, degraded, or in no open queue)"]
        yield from ("  " + terminal.plain(line) for line in lines)
        yield ""
    if choices:
        more = "" if in_full else "; --all lists more"
        yield from terminal.heading(f"{_VALUES_TITLE} (and the hosts that have it){more}")
        for _, values in _values(choices, "{}", in_full):
            yield from terminal.side_by_side(values, 2)


def _markdown(kinds: List[Kind], choices: List[Choice], in_full: bool) -> Iterator[str]:
    yield from ["# Nodes, and how to ask for them", ""]
    yield from ["| hosts | each has | queues | request |", "|---|---|---|---|"]
    for kind in (each for each in kinds if each.select):
        cells = [f"{len(kind.hosts):,}", _description(kind), ", ".join(kind.queues)]
        code = "` or `".join(re.sub(r"[`|]", "", terminal.plain(line)) for line in _qsubs(kind))
        yield f"| {' | '.join(map(_escaped, cells))} | `{code}` |"
    if choices:
        yield from ["", f"## {_VALUES_TITLE}", ""]
        yield from ["| resource | values (and the hosts that have each) |", "|---|---|"]
        for name, values in _values(choices, "`{}`", in_full):
            yield f"| `{name}` | {', '.join(values)} |"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", terminal.plain(text))
