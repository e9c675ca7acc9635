"""Why a chunk finds no room, and the smallest change with which it would."""

import difflib
import re
from typing import Iterator, List, NamedTuple, Optional, Tuple

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import values
from ...requests import spelling
from ...requests.select_spec import Chunk, term
from ..fleet.profiles import TOTALS
from .matching import Cluster

_AT_LEAST = {source: name for name, (source, _) in DERIVED.items() if name.endswith("_min")}


class Obstacle(NamedTuple):
    term: str
    offered: List[str]
    fix: Optional[str]


def obstacles(cluster: Cluster, chunk: Chunk, arrangement: Optional[str]) -> List[Obstacle]:
    """The terms that no host has; failing that, those without which the chunk would fit."""

    def fits(terms: List[Tuple[str, str]], copies: int = chunk.copies) -> bool:
        return cluster.fits([Chunk(copies, dict(terms))], arrangement)

    def without(name: str) -> List[Tuple[str, str]]:
        return [pair for pair in chunk.terms.items() if pair[0] != name]

    hopeless = [name for name, text in chunk.terms.items() if not fits([(name, text)], 1)]
    found = []
    # Too few CPUs in all is a want of room, and no fault of the term.
    choosy = [name for name in chunk.terms if name not in TOTALS or chunk.copies == 1]
    for name in hopeless or [name for name in choosy if fits(without(name))]:
        text, rest = chunk.terms[name], [pair for pair in without(name) if pair[0] not in hopeless]
        offered = _offered(cluster, name)
        guesses = list(_guesses(cluster, name, text, offered))
        working = (guess for guess in guesses if cluster.takes(*guess) and fits([*rest, guess]))
        # A misspelling is worth mending even if the right spelling finds no host either.
        fix = next(working, None) or _respelt(cluster, name, text)
        found.append(Obstacle(term(name, text), offered, term(*fix) if fix else None))
    return found


def _offered(cluster: Cluster, name: str) -> List[str]:
    """Each host's best element first: the first of most arrays, the last of a `_min` one."""
    lists = [text.split(",") for text in cluster.offered(name) - set(values.NEUTRAL.values())]
    if cluster.kind(name) in values.NUMBERS:
        return sorted({each[0] for each in lists}, key=lambda t: -cluster.number(name, t))
    if cluster.site.inward(name) in DERIVED:
        return list(dict.fromkeys(each[-1] for each in sorted(lists, key=len, reverse=True)))
    firsts = sorted(each[0] for each in lists)
    return list(dict.fromkeys([*firsts, *(word for each in sorted(lists) for word in each)]))


def _respelt(cluster: Cluster, name: str, text: str) -> Optional[Tuple[str, str]]:
    origin = cluster.site.inward(name)
    is_word = origin in CATALOGUE and cluster.kind(name) in (values.STRING, values.ARRAY)
    mistake = spelling.check(origin, text) if is_word else None
    return (name, mistake.fix) if mistake and mistake.fix else None


def _guesses(
    cluster: Cluster, name: str, text: str, offered: List[str]
) -> Iterator[Tuple[str, str]]:
    if name not in cluster.names:
        for known in difflib.get_close_matches(name, sorted(cluster.names)):
            yield _respelt(cluster, known, text) or (known, text)
    name, text = _respelt(cluster, name, text) or (name, text)
    yield name, text
    origin = cluster.site.inward(name)
    if origin == "gpu_cap":
        yield name, re.sub(r"sm_([0-9]+).*", r"compute_\1", text)
    if origin in _AT_LEAST:
        minimum = cluster.site.outward(_AT_LEAST[origin])
        yield _respelt(cluster, minimum, text) or (minimum, text)
    # A near miss in a number or a version is another request, not a slip.
    if cluster.kind(name) in (values.STRING, values.ARRAY):
        for word in difflib.get_close_matches(text.lower(), offered, cutoff=0.75):
            if re.findall("[0-9]+", word) == re.findall("[0-9]+", text):
                yield name, word
