"""An obstacle is a term that keeps a chunk from fitting. Its fix is a term that would fit."""

import itertools
from typing import Dict, List, NamedTuple, Optional

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import values
from ...pbs.select_spec import Chunk, term
from ...requests import spelling
from .equivalents import equivalents
from .model import BLANK, TOTALS
from .placement import Pool

Terms = Dict[str, str]
_COMBINATIONS_TRIED = 50


class Obstacle(NamedTuple):
    term: str
    offered: List[str]
    fix: Optional[str]


class Adviser:
    """Works out why a chunk does not fit the pool. A term that no host meets is hopeless."""

    def __init__(self, pool: Pool, chunk: Chunk, arrangement: Optional[str]) -> None:
        self.pool, self.chunk, self.arrangement = pool, chunk, arrangement
        self.hopeless = [k for k, text in chunk.terms.items() if not self._seats({k: text})]

    def _seats(self, terms: Terms) -> List[int]:
        return self.pool.seats(Chunk(1, terms), self.arrangement == "vscatter")

    def _fits(self, terms: Terms) -> bool:
        return self.pool.fits([Chunk(self.chunk.copies, terms)], self.arrangement)

    def conflict(self) -> List[str]:
        """Lists the fewest terms that each suit some host, and together suit none."""
        if self.hopeless or self._seats(self.chunk.terms):
            return []
        least = self.chunk
        for name in reversed(list(least.terms)):
            if not self._seats(least.without(name).terms):
                least = least.without(name)
        return [term(*pair) for pair in least.terms.items()]

    def obstacles(self) -> List[Obstacle]:
        """Lists the terms that no host has, or else those without which the chunk would fit."""
        if self.hopeless:
            fixes = self._fixes(self.hopeless)
            return [self._obstacle(name, self.pool, fixes) for name in self.hopeless]
        # Too few CPUs in all is a want of room, and no fault of the term.
        choosy = [k for k in self.chunk.terms if k not in TOTALS or self.chunk.copies == 1]
        rests = {name: self.chunk.without(name).terms for name in choosy}
        seats = {name: self._seats(rest) for name, rest in rests.items() if self._fits(rest)}
        return [self._obstacle(k, self.pool.only(seats[k]), self._fixes([k])) for k in seats]

    def hints(self) -> List[str]:
        """Says what the terms that no host has expect of PBS in vain, such as a NOT."""
        columns, terms = self.pool.columns, self.chunk.terms
        found = [spelling.lacking(k + terms[k]) for k in self.hopeless if columns.holds_words(k)]
        ours = (k for k in self.hopeless if columns.site.to_catalogue(k) in CATALOGUE)
        found += [f"This site does not publish {k}." for k in ours if k not in columns.names]
        return list(dict.fromkeys(filter(None, found)))

    def _obstacle(self, name: str, among: Pool, fixes: Terms) -> Obstacle:
        return Obstacle(term(name, self.chunk.terms[name]), offered(among, name), fixes.get(name))

    def _fixes(self, names: List[str]) -> Terms:
        """Finds a replacement for each of these terms so that the chunk fits, or none at all."""
        rest = self.chunk.without(*names).terms
        choices = [list(equivalents(self.pool, k, self.chunk.terms[k])) for k in names]
        for chosen in itertools.islice(itertools.product(*choices), _COMBINATIONS_TRIED):
            terms = {**rest, **dict(chosen)}
            if len(terms) == len(self.chunk.terms) and self._fits(terms):
                return {name: term(*pair) for name, pair in zip(names, chosen)}
        return {}


def offered(pool: Pool, name: str) -> List[str]:
    """Lists the values on offer, starting with the most exact or the highest of each host."""
    columns = pool.columns
    texts = set(map(columns.texts(name).__getitem__, pool.rows)) - BLANK
    if columns.kind(name) in values.NUMBERS:
        return sorted(texts, key=lambda text: -columns.number(name, text))
    lists = [text.split(",") for text in texts]
    if columns.site.to_catalogue(name) in DERIVED:
        return list(dict.fromkeys(each[-1] for each in sorted(lists, key=len, reverse=True)))
    firsts = sorted(each[0] for each in lists)
    return list(dict.fromkeys([*firsts, *(word for each in sorted(lists) for word in each)]))
