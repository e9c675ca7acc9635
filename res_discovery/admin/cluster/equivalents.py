"""An equivalent is another way to write a term that means the same: `h100` for `H100`."""

import difflib
import re
from typing import Iterator, List, Optional, Tuple

from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model.values import GIB
from ...probes.gpu.models import model_names
from ...requests import spelling
from .model import BLANK, amount
from .placement import Pool
from .site_resources import Columns

Term = Tuple[str, str]
_AT_LEAST = {source: name for name, (source, _) in DERIVED.items() if name.endswith("_min")}
# ECC and the driver take a share of a card.
_LEAST_OF_A_BOX_SIZE, _LEAST_WHEN_ROUNDED = 0.915, 0.98


def equivalents(pool: Pool, name: str, text: str) -> Iterator[Term]:
    columns = pool.columns
    if spelling.OPERATOR.search(name):  # As in gpu_type!=V100, which PBS splits at the =.
        is_not = name.endswith("!") and name[:-1] in columns.names
        yield from _sites_words(pool, name[:-1], "!" + text) if is_not else ()
        return
    # A resource that no host has is no slip: vmem is not mem.
    is_known = name in columns.defined
    names = [name] if is_known else [k for k in sorted(columns.names) if _is_a_slip(name, k)]
    for known in names:
        for pair in dict.fromkeys([*_values(pool, known, text), *_sites_words(pool, known, text)]):
            if columns.takes(*pair) and pair != (name, text):
                yield pair


def _is_a_slip(name: str, known: str) -> bool:
    is_near = difflib.SequenceMatcher(None, name.lower(), known.lower()).ratio() >= 0.85
    is_near = is_near and name[:2].lower() == known[:2].lower() and abs(len(name) - len(known)) < 2
    return is_near and re.findall("[0-9]+", name) == re.findall("[0-9]+", known)


def _values(pool: Pool, name: str, text: str) -> Iterator[Term]:
    columns = pool.columns
    origin = columns.site.to_catalogue(name)
    yield name, text
    if spelling.OPERATOR.search(text) or ("|" in text and origin not in CATALOGUE):
        return
    if columns.holds_words(name):
        parts = spelling.parts(origin, text)
        spelt = [list(spellings(pool, name, part)) for part in parts]
        if len(parts) > 1 and (origin in spelling.ALL_OF or origin not in CATALOGUE):
            yield from _implying(pool, name, [each[0] for each in spelt] if all(spelt) else [])
            return
        # Of several alternatives, one will do only if it reaches every host that the others do.
        reached = {word: pool.having(name, word).rows for each in spelt for word in each}
        wanted = set().union(*reached.values()) if len(parts) > 1 else set()
        yield from ((name, word) for word, rows in reached.items() if wanted.issubset(rows))
    right = spelling.respelt(origin, text)
    if origin == "gpu_cap" and re.fullmatch("sm_[0-9]+", right):
        yield name, right.replace("sm_", "compute_")  # It is often taken for "or newer".
    minimum = as_a_minimum(columns, name, text)
    if minimum:
        yield minimum
    if origin in ("gpu_mem", "gpu_mem_min"):
        yield from _real_sizes(pool, *(minimum or (name, text)))


def as_a_minimum(columns: Columns, name: str, text: str) -> Optional[Term]:
    """Gives the term that means "at least that", such as cuda_min for cuda_version."""
    origin = columns.site.to_catalogue(name)
    if origin not in _AT_LEAST or "," in text:
        return None
    minimum = _AT_LEAST[origin]
    least = f"{int(columns.number(name, text))}b" if origin == "gpu_mem" else text
    return columns.site.to_server(minimum), spelling.respelt(minimum, least)


def _real_sizes(pool: Pool, name: str, text: str) -> Iterator[Term]:
    """A card has less memory than its box says: an L40S of "48 GB" has 45."""
    asked = amount(spelling.respelt("gpu_mem_min", text)) / GIB
    largest = {offer.rpartition(",")[2] for offer in pool.columns.offered(name)}
    for size in sorted(largest, key=amount, reverse=True):
        real = amount(size) / GIB
        is_a_box_size = asked % 4 == 0 and real >= asked * _LEAST_OF_A_BOX_SIZE
        if 0 < real < asked and (is_a_box_size or real >= asked * _LEAST_WHEN_ROUNDED):
            yield name, size


def _sites_words(pool: Pool, name: str, text: str) -> Iterator[Term]:
    """Yields the site's words that reach just the hosts that an OR, an AND or a NOT would.

    If the hosts do not publish this resource, it yields those that are spelt like the value.
    """
    columns, origin = pool.columns, pool.columns.site.to_catalogue(name)
    if not columns.holds_words(name):
        return
    own = [k for k in sorted(columns.names) if columns.site.tells_hardware(k) or k == name]
    own = [
        k for k in own if columns.holds_words(k) and columns.site.to_catalogue(k) not in CATALOGUE
    ]
    if origin in CATALOGUE and not columns.offered(name):
        yield from ((k, word) for k in own for word in spellings(pool, k, text))
    parts = spelling.parts(origin, text.lstrip("^!").replace("&", ","))
    spelt = (next(spellings(pool, name, part), part) for part in parts)
    having = [set(pool.having(name, word).rows) for word in spelt]
    if text.startswith(("^", "!")):
        texts = columns.texts(name)
        meant = {row for row in pool.rows if texts[row] not in BLANK}.difference(*having)
    elif "|" in text or (origin in CATALOGUE and origin not in spelling.ALL_OF and "&" not in text):
        meant = set().union(*having)
    else:
        meant = set.intersection(*having)
    if meant and spelling.lacking(text):
        terms = ((k, word) for k in own for word in _words(pool, k) if word not in BLANK)
        yield from (each for each in terms if set(pool.having(*each).rows) == meant)


def _words(pool: Pool, name: str) -> List[str]:
    return sorted({word for each in pool.columns.offered(name) for word in each.split(",")})


def spellings(pool: Pool, name: str, text: str) -> Iterator[str]:
    """Yields this value as the hosts spell it. Another letter or number would be another thing."""
    origin = pool.columns.site.to_catalogue(name)
    right = spelling.respelt(origin, text)
    words = _words(pool, name)
    yield from (word for word in (text, right) if word in words)
    bare = _bare(right)
    yield from (word for word in words if _bare(word) == bare)
    if origin == "gpu_model":
        yield from (word for word in words if right in model_names(word))
    if len(bare) >= 5 and name not in ("host", "vnode"):
        yield from (word for word in words if _are_transposed(_bare(word), bare))


def _bare(text: str) -> str:
    """Drops the case, and any punctuation that does not part two numbers."""
    return re.sub(r"(?<![0-9])_|_(?![0-9])", "", re.sub(r"[\W_]+", "_", text.lower()))


def _are_transposed(one: str, other: str) -> bool:
    unlike = [n for n, (a, b) in enumerate(zip(one, other)) if a != b]
    if len(one) != len(other) or len(unlike) != 2:
        return False
    pair = slice(unlike[0], unlike[0] + 2)
    return one[pair].isalpha() and one[pair] == other[pair][::-1]


def _implying(pool: Pool, name: str, wanted: List[str]) -> Iterator[Term]:
    """Yields single terms that reach only hosts with all the wanted words, the widest first."""
    columns, good = pool.columns, pool
    for word in wanted:
        good = good.having(name, word)
    arch, rows = columns.site.to_server("cpu_arch"), set(good.rows if wanted else ())
    targets = {word for row in rows for word in columns.texts(arch)[row].split(",") if word}
    candidates = [(name, word) for word in wanted]
    if columns.site.to_catalogue(name) == "cpu_flag":
        candidates += [(arch, word) for word in sorted(targets)]
    reached = {pair: pool.having(*pair).rows for pair in candidates}
    safe = [pair for pair in candidates if rows.issuperset(reached[pair])]
    yield from sorted(safe, key=lambda pair: -len(reached[pair]))
