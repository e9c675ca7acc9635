"""`offers`: what a user can ask for here."""

import argparse
import re
import shlex
from typing import Any, Dict, Iterator, List, Optional

from ...model.resources import MEMORY, NGPUS
from ...pbs.node_sets import few
from ...system import terminal
from ...system.errors import CommandError
from ..command import Result
from ..wording import count
from . import source
from .mended import once_mended
from .model import Host, group_by, phrase
from .offer_search import Choice, Kind, Offer, OfferSearch
from .site_resources import amount

SUMMARY = "list the types of node, each with a qsub line that asks for it"
EXAMPLES = ["offers", "offers --markdown > nodes.md"]
_VALUES_SHOWN = 16
_VALUES_TITLE = "Add any of these to a select"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser)
    parser.add_argument("--markdown", action="store_true", help="a page for the site's user guide")
    parser.add_argument("--all", action="store_true", help="list rarely wanted values too")


def run(arguments: argparse.Namespace) -> Result:
    if arguments.json and arguments.markdown:
        raise CommandError("choose one of --markdown and --json")
    submission = source.read_submission(arguments, source.read_policy(arguments.source))
    if arguments.markdown:
        before_faults = {} if arguments.source else source.values_before_faults()
        submission = submission.on(once_mended(submission.cluster, before_faults))
    menu = _Menu(OfferSearch(submission), in_full=arguments.all or arguments.json)
    return Result(menu.to_json(), menu.markdown() if arguments.markdown else menu.lines())


class _Menu:
    """The answer, in each of its forms."""

    def __init__(self, search: OfferSearch, in_full: bool) -> None:
        self.default_queue = search.default_queue
        self.in_full = in_full
        self.kinds = search.kinds()
        self.choices = list(search.choices(in_full))

    def to_json(self) -> Dict[str, Any]:
        return {
            "kinds": [self._kind_json(kind) for kind in self.kinds],
            "values": [self._choice_json(choice) for choice in self.choices],
        }

    def _kind_json(self, kind: Kind) -> Dict[str, Any]:
        qsubs = self._qsubs(kind)
        return {
            "count": len(kind.hosts),
            "free": kind.free,
            "hosts": [host.name for host in kind.hosts],
            "description": _description(kind),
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
            "queue": self._queue_to_name(choice.offer),
            "select": str(choice.offer.chunk),
        }

    def lines(self) -> Iterator[str]:
        for kind in self.kinds:
            hosts = few([host.name for host in kind.hosts], 60)
            size = count(len(kind.hosts), "host")
            yield from terminal.heading(f"{size}, {kind.free:,} free: {hosts}")
            rows = [
                ("has", _description(kind)),
                ("queues", ", ".join(kind.queues)),
                ("may land on", few(kind.also_reaches, 60)),
            ]
            yield from terminal.table([(title, text) for title, text in rows if text], 2)
            # These are never wrapped, so that they can be pasted.
            for line in self._qsubs(kind) or ["(down, degraded, or in no open queue)"]:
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
                texts = [f"{len(kind.hosts):,}", _description(kind), ", ".join(kind.queues)]
                requests = " or ".join(map(_as_code, self._qsubs(kind)))
                yield f"| {' | '.join(map(_escaped, texts))} | {requests} |"
        if self.choices:
            yield ""
            yield f"## {_VALUES_TITLE}"
            yield ""
            yield "| resource | values (and the hosts that have each) |"
            yield "|---|---|"
            for name, values in self._values_by_name(quote="`").items():
                yield f"| `{name}` | {', '.join(values)} |"

    def _queue_to_name(self, offer: Offer) -> Optional[str]:
        return None if offer.queue in ("", self.default_queue) else offer.queue

    def _qsubs(self, kind: Kind) -> List[str]:
        lines = []
        for offer in kind.offers:
            queue = self._queue_to_name(offer)
            option = f" -q {shlex.quote(queue)}" if queue else ""
            lines.append(f"qsub{option} -l select={offer.chunk}")
        return lines

    def _values_by_name(self, quote: str) -> Dict[str, List[str]]:
        """Write each choice as `gpu_model=a100 (12, -q gpu)`, with its terms between quotes."""
        by_name = {}
        for name, choices in group_by(self.choices, lambda choice: choice.name).items():
            values = []
            for choice in choices:
                terms = re.sub("^1:", "", str(choice.offer.chunk))
                queue = self._queue_to_name(choice.offer)
                option = f", -q {queue}" if queue else ""
                values.append(f"{quote}{terms}{quote} ({choice.hosts:,}{option})")
            if len(values) > _VALUES_SHOWN and not self.in_full:
                values[_VALUES_SHOWN:] = [f"and {len(values) - _VALUES_SHOWN:,} more"]
            by_name[name] = values
        return by_name


def _description(kind: Kind) -> str:
    site_words = [f"{name}={word}" for name, word in kind.site_words]
    return ", ".join([_in_brief(kind.hosts[0]), *site_words])


def _in_brief(host: Host) -> str:
    """Describe a host in a few words, such as `4 x a100 40gb, 64 CPUs (zen3), 251gb`."""

    def words_for(resource_id: str) -> str:
        text = host.get(resource_id)
        return phrase(resource_id, text) if text else ""

    pools = host.pools()
    # What is said of the GPUs holds for those in `ngpus`, and others may be in pools.
    counters = [NGPUS] if pools else [NGPUS, "gpu_count"]
    counts = [host.get(counter) for counter in counters if host.get(counter)]
    parts = []
    if counts:
        model = words_for("gpu_model") or words_for("gpu_cap") or "GPU"
        parts.append(f"{min(counts, key=amount)} x {model} {words_for('gpu_mem')}")
    parts += [f"{number} x {pool}" for pool, number in pools.items()]
    cpu = words_for("cpu_model") or words_for("cpu_arch")
    parts.append(f"{words_for('ncpus')} ({cpu})" if cpu else words_for("ncpus"))
    parts += [words_for(MEMORY), words_for("infiniband_speed"), words_for("os")]
    return ", ".join(part.strip() for part in parts if part.strip())


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", terminal.plain(text))


def _as_code(text: str) -> str:
    return "`" + re.sub(r"[`|]", "", terminal.plain(text)) + "`"
