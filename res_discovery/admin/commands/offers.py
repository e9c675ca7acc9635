"""`offers`: what a user can ask for here."""

import argparse
import itertools
import re
import shlex
from typing import Any, Dict, Iterator, List, Tuple

from ...base.errors import CommandError
from ..fit.offers import Choice, Kind, Menu
from ..fleet import summary
from ..ui import terminal
from ..ui.command import Result
from ..ui.terminal import count, few
from .inventory import add_source_argument
from .match import submission

SUMMARY = "list the kinds of node, each with a request that reaches it"
EXAMPLES = ["offers", "offers --markdown > nodes.md"]
_VALUES_SHOWN = 16
_VALUES_TITLE = "Add any of these to a select"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_argument(parser)
    parser.add_argument("--markdown", action="store_true", help="a page for the site's user guide")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.json and arguments.markdown:
        raise CommandError("choose one of --markdown and --json")
    menu = Menu(submission(arguments, asks_the_server=not arguments.source))
    document = {
        "kinds": list(map(_kind, menu.kinds())),
        "values": list(map(_value, menu.choices())),
    }
    return Result(document, (_markdown if arguments.markdown else _describe)(document))


def _kind(kind: Kind) -> Dict[str, Any]:
    queue = f" -q {shlex.quote(kind.queue)}" if kind.queue else ""
    return {
        "count": len(kind.hosts),
        "free": kind.free,
        "hosts": [host.name for host in kind.hosts],
        "description": summary.in_brief(kind.hosts[0]),
        "queues": kind.queues,
        "select": kind.select,
        "qsub": f"qsub{queue} -l select={kind.select}" if kind.select else None,
        "also_reaches": kind.also_reaches,
    }


def _value(choice: Choice) -> Dict[str, Any]:
    return {
        **{"resource": choice.name, "value": choice.value, "count": choice.hosts},
        "queue": choice.queue or None,
        "select": choice.select,
    }


def _values(document: Dict[str, Any], form: str) -> Iterator[Tuple[str, List[str]]]:
    """For each resource, its values in that form."""
    for name, group in itertools.groupby(document["values"], lambda each: each["resource"]):
        found = []
        for each in group:
            queue = f", -q {each['queue']}" if each["queue"] else ""
            least = re.sub("^1:", "", each["select"])
            found.append(form.format(least) + f" ({each['count']:,}{queue})")
        more = [f"and {len(found) - _VALUES_SHOWN:,} more"] if len(found) > _VALUES_SHOWN else []
        yield name, found[:_VALUES_SHOWN] + more


def _describe(document: Dict[str, Any]) -> Iterator[str]:
    for kind in document["kinds"]:
        title = f"{count(kind['count'], 'host')}, {kind['free']:,} free: {few(kind['hosts'], 60)}"
        rows = [("has", kind["description"]), ("queues", ", ".join(kind["queues"]))]
        rows.append(("may land on", few(kind["also_reaches"], 60)))
        yield from terminal.heading(title)
        yield from terminal.table([row for row in rows if row[1]], 2)
        # It is never wrapped, so that it can be pasted.
        yield "  " + terminal.plain(kind["qsub"] or "(down, degraded, or in no open queue)")
        yield ""
    if document["values"]:
        yield from terminal.heading(f"{_VALUES_TITLE} (and the hosts that have it)")
        for _, values in _values(document, "{}"):
            yield from terminal.side_by_side(values, 2)


def _markdown(document: Dict[str, Any]) -> Iterator[str]:
    yield from ["# Nodes, and how to ask for them", ""]
    yield from ["| hosts | each has | queues | request |", "|---|---|---|---|"]
    for kind in (each for each in document["kinds"] if each["qsub"]):
        cells = [f"{kind['count']:,}", kind["description"], ", ".join(kind["queues"])]
        yield f"| {' | '.join(map(_escaped, cells))} | `{_code(kind['qsub'])}` |"
    if document["values"]:
        yield from ["", f"## {_VALUES_TITLE}", ""]
        yield from ["| resource | values (and the hosts that have each) |", "|---|---|"]
        for name, values in _values(document, "`{}`"):
            yield f"| `{name}` | {', '.join(values)} |"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", terminal.plain(text))


def _code(text: str) -> str:
    return re.sub(r"[`|]", "", terminal.plain(text))
