"""`match`: which hosts could run a request, and if none can, why."""

import argparse
import re
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from ...base.errors import CommandError
from ...discovery.catalogue import CATALOGUE
from ...model.resources import JOB_RESOURCES
from ...requests import select_spec
from ...requests.select_spec import Chunk
from ..fit import advice
from ..fit.matching import Cluster
from ..fleet.site_names import SiteNames
from ..local import this_host
from ..pbs import nodes, server
from ..ui import terminal
from ..ui.ranges import compact
from ..ui.result import FINDING, SUCCESS, Result
from ..ui.terminal import count
from .inventory import add_source_argument

SUMMARY = "say which hosts could run a request, or why none can"
EXAMPLES = [
    "match 'select=1:ngpus=1:gpu_cap=sm_70'",
    "match 'select=4:ncpus=8:gpu_mem_min=40gb,place=scatter' --from nodes.txt",
]
_JOB_WIDE = (
    *("walltime", "min_walltime", "max_walltime", "soft_walltime", "cput", "pcput", "pmem"),
    *("pvmem", "file", "nice", "software", "site", "preempt_targets", *JOB_RESOURCES),
)
_ARRANGEMENTS = ("free", "pack", "scatter", "vscatter")
_SHARING = ("shared", "excl", "exclhost")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="*", help="what follows qsub's -l")
    parser.add_argument("-l", metavar="REQUEST", action="append", default=[], help="the same")
    add_source_argument(parser)


def parse_request(
    text: str, is_of_hosts: Callable[[str], bool] = bool
) -> Tuple[List[Chunk], Optional[str]]:
    """The chunks, and how `place` arranges them."""
    parts: List[str] = []
    for part in select_spec.split(re.sub(r"^\s*-l\s*", "", text), ","):
        if parts and "=" not in part.split(":")[0]:
            parts[-1] += "," + part  # The shell took the quotes off cpu_flag="avx2,fma".
        else:
            parts.append(part.strip())
    if not any(parts):
        raise CommandError("give a request, such as select=1:ngpus=1:gpu_cap=sm_70")
    given = {name: value for name, _, value in (part.partition("=") for part in parts)}
    if "nodes" in given:
        raise CommandError("write the older nodes= as select=, such as select=2:ncpus=4")
    plain = [
        part for part in parts if part.partition("=")[0] not in ("select", "place", *_JOB_WIDE)
    ]
    if "select" in given and any(is_of_hosts(part.partition("=")[0]) for part in plain):
        raise CommandError("PBS refuses a host's resource beside select; put it in the chunks")
    try:
        chunks = select_spec.parse(given.get("select", ":".join(plain) or "1"))
    except ValueError as error:
        raise CommandError(f"cannot read the request: {error}") from None
    return chunks, _arrangement(given.get("place", "free"))


def _arrangement(place: str) -> Optional[str]:
    words, known = place.split(":"), _ARRANGEMENTS + _SHARING
    if not set(words) <= set(known):
        raise CommandError(f"cannot judge place={place}; it knows {', '.join(known)}")
    return next((word for word in words if word in _ARRANGEMENTS), None)


def run(arguments: argparse.Namespace) -> Result:
    hosts = nodes.fold(server.read_vnodes(arguments.source))
    names = SiteNames(this_host.site_config(arguments.config).shared)
    cluster = Cluster(hosts, {} if arguments.source else _defined_kinds(), names)
    text = ",".join([*arguments.request, *arguments.l])
    of_hosts = {*cluster.names, *map(names.outward, CATALOGUE)}
    requested, arrangement = parse_request(text, lambda name: name in of_hosts)
    chunks = list(map(cluster.normal, requested))
    document = {
        "matches": cluster.fits(chunks, arrangement),
        "chunks": [_assess(cluster, chunk, arrangement) for chunk in chunks],
    }
    return Result(document, _describe(document), SUCCESS if document["matches"] else FINDING)


def _defined_kinds() -> Dict[str, str]:
    try:
        return {name: found.get("type", "") for name, found in server.listing("resource").items()}
    except CommandError:  # Not every site lets users ask.
        return {}


def _assess(cluster: Cluster, chunk: Chunk, arrangement: Optional[str]) -> Dict[str, Any]:
    hosts = [offer.host for offer in cluster.offers(chunk)]
    unusable = {offer.host for offer in cluster.offers(chunk, usable_only=False)}.difference(hosts)
    fits = cluster.fits([chunk], arrangement)
    blamed = (
        [] if fits or (unusable and not hosts) else advice.obstacles(cluster, chunk, arrangement)
    )
    return {
        "chunk": str(chunk),
        "fits": fits,
        "count": len(hosts),
        "copies": chunk.copies,
        "room": cluster.room(chunk, arrangement),
        "hosts": hosts,
        "unavailable": sorted(unusable),
        "obstacles": [each._asdict() for each in blamed],
    }


def _describe(document: Dict[str, Any]) -> Iterator[str]:
    for chunk in document["chunks"]:
        rows = [(count(chunk["count"], "host"), compact(chunk["hosts"]))]
        if chunk["unavailable"]:
            rows.append(("down or offline", compact(chunk["unavailable"])))
        if chunk["hosts"] and not chunk["fits"]:
            rows.append(("but", "there is room for {room} of its {copies} copies".format(**chunk)))
        for obstacle in chunk["obstacles"]:
            rows.append(("ruled out by", obstacle["term"]))
            rows.append(("on offer", terminal.abridge(obstacle["offered"], 12) or "nothing"))
            rows += [("try", obstacle["fix"])] if obstacle["fix"] else []
        if not (chunk["hosts"] or chunk["unavailable"] or chunk["obstacles"]):
            rows.append(("ruled out by", "no single term: no host has enough of them together"))
        yield from terminal.heading(chunk["chunk"])
        yield from terminal.table(rows, 2, {"ruled out by": terminal.RED, "try": terminal.GREEN})
        yield ""
    if document["matches"]:
        yield "The request can run, once those hosts are free."
    elif all(chunk["fits"] for chunk in document["chunks"]):
        yield "The request cannot run: its chunks fit one at a time, but not together."
    else:
        yield "The request cannot run."
