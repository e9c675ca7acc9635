"""A host whose GPUs have failed no longer says what they are, so it may be what a job wants."""

from typing import Dict, List, Optional

from ...discovery.catalogue import CATALOGUE
from ...model.faults import FAULTS
from ...pbs.select_spec import Chunk
from ...requests import spelling
from ...system.text import whole_number
from .batches import LOSES_CARDS
from .equivalents import spellings
from .model import BLANK
from .placement import Pool

_OF_GPUS = [name for name, resource in CATALOGUE.items() if resource.probe == "gpu"]
_MOST_CARDS_IN_A_HOST = 16


def might_fit(chunks: List[Chunk], pool: Pool, arrangement: Optional[str]) -> bool:
    """Says whether each chunk fits as it is, or might on hosts whose GPUs have failed."""
    lacking = [chunk for chunk in chunks if not pool.fits([chunk], arrangement)]
    for chunk in lacking:
        broken = pool.of_hosts(hosts_that_might_suit(chunk, pool))
        by_cards = _copies_on_lost_cards(broken, _gpus_in(chunk, pool))
        by_the_rest = broken.room(_without_gpus(chunk, pool), arrangement)
        by_the_rest -= broken.room(chunk, arrangement)  # Those fit already.
        if pool.room(chunk, arrangement) + min(by_cards, by_the_rest) < chunk.copies:
            return False
    return bool(lacking)


def _copies_on_lost_cards(broken: Pool, gpus_each: int) -> int:
    """Gives how many more chunks these hosts could take with all their cards."""
    columns = broken.columns
    faults = columns.texts(columns.site.to_server(FAULTS))
    counts = columns.texts(columns.site.to_server("gpu_count"))
    sliced = columns.texts(columns.site.to_server("gpu_sliced"))
    copies: Dict[str, int] = {}
    for row in broken.rows:
        left = whole_number(counts[row]) or 0
        whole = left + _lost_cards(faults[row])
        if not counts[row] or sliced[row] == "True":
            whole = left + _MOST_CARDS_IN_A_HOST
        copies.setdefault(columns.hosts[row], whole // gpus_each - left // gpus_each)
    return sum(copies.values())


def _lost_cards(faults: str) -> int:
    lost = 0
    for fault in filter(LOSES_CARDS.search, faults.split(",")):
        check, _, detail = fault.partition(".")
        left, _, expected = detail.partition("_of_")
        if left.isdigit() and expected.isdigit():
            lost = max(lost, int(expected) - int(left))
        elif detail and check != "gpu_driver":  # It names one card.
            lost += 1
        else:
            return _MOST_CARDS_IN_A_HOST
    return lost


def hosts_that_might_suit(chunk: Chunk, pool: Pool) -> List[str]:
    columns = pool.columns
    faults = columns.texts(columns.site.to_server(FAULTS))
    broken = pool.only(row for row in pool.rows if LOSES_CARDS.search(faults[row]))
    chunk = chunk.without(*_counters(chunk, pool))
    # A host with a card left shows what its cards are. One with none left could have had any.
    found = broken.hosts(chunk)
    described = [name for name in chunk.terms if _describes_gpus(name, pool)]
    if any(_is_misspelt(name, chunk.terms[name], pool) for name in described):
        return found
    for row in broken.rows:
        unknown = [name for name in described if columns.texts(name)[row] in BLANK]
        found += broken.of_hosts([columns.hosts[row]]).hosts(chunk.without(*unknown))
    return sorted(set(found))


def _counters(chunk: Chunk, pool: Pool) -> List[str]:
    site = pool.columns.site
    counters = ("ngpus", site.to_server("gpu_count"), *site.pools)
    return [name for name in chunk.terms if name in counters]


def _gpus_in(chunk: Chunk, pool: Pool) -> int:
    needs = pool.columns.needs(chunk)
    return int(max([1, *(needs.get(name, 0) for name in _counters(chunk, pool))]))


def _without_gpus(chunk: Chunk, pool: Pool) -> Chunk:
    described = [name for name in chunk.terms if _describes_gpus(name, pool)]
    return chunk.without(*described, *_counters(chunk, pool))


def _describes_gpus(name: str, pool: Pool) -> bool:
    site = pool.columns.site
    return site.to_catalogue(name) in _OF_GPUS or site.tells_gpus(name)


def _is_misspelt(name: str, text: str, pool: Pool) -> bool:
    if not pool.columns.holds_words(name):
        return False
    origin = pool.columns.site.to_catalogue(name)
    if origin in CATALOGUE and spelling.check(origin, text):
        return True
    on_offer = list(spellings(pool, name, text))
    return bool(on_offer) and text not in on_offer
