"""`offers`: what a user can ask for here."""

import argparse
import re
from typing import Any, Dict, Iterator, List

from ...pbs.node_sets import few
from ...system import terminal
from ...system.errors import CommandError
from ..command import Result, as_json
from ..wording import count
from . import page, source
from .gpu_use import GpuReport
from .mended import once_mended
from .model import group_by
from .offer_search import Choice, Kind, OfferSearch

SUMMARY = "list the free GPUs and the kinds of host, each with a qsub line that asks for it"
EXAMPLES = ["offers", "offers --html > nodes.html", "offers --markdown > nodes.md"]
_VALUES_SHOWN = 16
_VALUES_TITLE = "Add any of these to a select"
_GPU_TITLES = ("GPUs", "total", "used", "unavailable", "waiting", "free")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--html", action="store_true", help="a page for the site's web server")
    forms.add_argument("--markdown", action="store_true", help="a page for the site's user guide")
    parser.add_argument("--all", action="store_true", help="list rarely wanted values too")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.json and (arguments.html or arguments.markdown):
        raise CommandError("choose one of --html, --markdown and --json")
    submission = source.read_submission(arguments, source.read_policy(arguments.source))
    if arguments.html:
        return Result({}, page.lines(submission, in_full=arguments.all))
    if arguments.markdown:  # That page is to last, so it does not show today's faults.
        before_faults = {} if arguments.source else source.values_before_faults()
        mended = submission.on(once_mended(submission.cluster, before_faults))
        return Result({}, _Menu(OfferSearch(mended), in_full=arguments.all).markdown())
    menu = _Menu(OfferSearch(submission), in_full=arguments.all or arguments.json)
    gpus = GpuReport(submission)
    return Result(menu.to_json(gpus), menu.lines(gpus))


class _Menu:
    """The answer, in each of its forms."""

    def __init__(self, search: OfferSearch, in_full: bool) -> None:
        self.search = search
        self.in_full = in_full
        self.kinds = search.kinds()
        self.choices = list(search.choices(in_full))

    def to_json(self, gpus: GpuReport) -> Dict[str, Any]:
        return {
            "kinds": [self._kind_json(kind) for kind in self.kinds],
            "values": [self._choice_json(choice) for choice in self.choices],
            "gpus": as_json(gpus.models),
            "notes": gpus.notes,
        }

    def _kind_json(self, kind: Kind) -> Dict[str, Any]:
        qsubs = self.search.qsubs(kind)
        return {
            "count": len(kind.hosts),
            "free": kind.free,
            "hosts": [host.name for host in kind.hosts],
            "description": kind.description(),
            "queues": kind.queues,
            "select": str(kind.offers[0].chunk) if kind.offers else None,
            "qsub": qsubs[0] if qsubs else None,
            "pools": qsubs[1:],
            "also_reaches": kind.also_reaches,
        }

    def _choice_json(self, choice: Choice) -> Dict[str, Any]:
        return {
            "resource": choice.name,
            "value": choice.value,
            "count": choice.hosts,
            "queue": self.search.queue_to_name(choice.offer),
            "select": str(choice.offer.chunk),
        }

    def lines(self, gpus: GpuReport) -> Iterator[str]:
        yield from _gpu_table(gpus)
        for kind in self.kinds:
            hosts = few([host.name for host in kind.hosts], 60)
            size = count(len(kind.hosts), "host")
            yield from terminal.heading(f"{size}, {kind.free:,} free: {hosts}")
            rows = [
                ("has", kind.description()),
                ("GPUs", gpus.free_on(kind.hosts)),
                ("queues", ", ".join(kind.queues)),
                ("may land on", few(kind.also_reaches, 60)),
            ]
            yield from terminal.table([(title, text) for title, text in rows if text], 2)
            # These are never wrapped, so that they can be pasted.
            for line in self.search.qsubs(kind) or [
                "(no qsub line: down, faulty, or in no open queue)"
            ]:
                yield "  " + terminal.plain(line)
            yield ""
        if self.choices:
            title = f"{_VALUES_TITLE} (and the hosts that have it)"
            if not self.in_full:
                title += "; --all lists more"
            yield from terminal.heading(title)
            for values in self._values_by_name(quote="").values():
                yield from terminal.side_by_side(values, 2)

    def markdown(self) -> Iterator[str]:
        yield "# Nodes, and how to ask for them"
        yield ""
        yield "| hosts | each has | queues | request |"
        yield "|---|---|---|---|"
        for kind in self.kinds:
            if kind.offers:
                texts = [f"{len(kind.hosts):,}", kind.description(), ", ".join(kind.queues)]
                requests = " or ".join(map(_as_code, self.search.qsubs(kind)))
                yield f"| {' | '.join(map(_escaped, texts))} | {requests} |"
        if self.choices:
            yield ""
            yield f"## {_VALUES_TITLE}"
            yield ""
            yield "| resource | values (and the hosts that have each) |"
            yield "|---|---|"
            for name, values in self._values_by_name(quote="`").items():
                yield f"| `{name}` | {', '.join(values)} |"

    def _values_by_name(self, quote: str) -> Dict[str, List[str]]:
        """Write each choice as `gpu_model=a100 (12, -q gpu)`, with its terms between quotes."""
        by_name = {}
        for name, choices in group_by(self.choices, lambda choice: choice.name).items():
            values = []
            for choice in choices:
                terms = re.sub("^1:", "", str(choice.offer.chunk))
                queue = self.search.queue_to_name(choice.offer)
                option = f", -q {queue}" if queue else ""
                values.append(f"{quote}{terms}{quote} ({choice.hosts:,}{option})")
            if len(values) > _VALUES_SHOWN and not self.in_full:
                values[_VALUES_SHOWN:] = [f"and {len(values) - _VALUES_SHOWN:,} more"]
            by_name[name] = values
        return by_name


def _gpu_table(gpus: GpuReport) -> List[str]:
    if not gpus.models:
        return []
    rows = []
    for use in gpus.models:
        waiting = "?" if use.waiting is None else f"{use.waiting:,}"
        free = f"{use.free:,}"
        if use.most_on_one_host < use.free:
            free += f" ({use.most_on_one_host} on one host)"
        numbers = [f"{number:,}" for number in (use.total, use.used, use.unavailable)]
        rows.append((use.model, *numbers, waiting, free))
    titles, *lines = terminal.table([_GPU_TITLES, *rows])
    for note in gpus.notes:
        lines += terminal.wrap(f"({note})")
    return [terminal.paint(titles, terminal.BOLD), *lines, ""]


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", terminal.plain(text))


def _as_code(text: str) -> str:
    return "`" + re.sub(r"[`|]", "", terminal.plain(text)) + "`"
