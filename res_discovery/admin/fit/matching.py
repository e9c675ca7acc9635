"""The scheduler's rules for fitting chunks onto idle hosts."""

import re
import sys
from collections import Counter
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from ...base.errors import CommandError
from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...requests.select_spec import Chunk
from ..fleet.profiles import amount
from ..fleet.site_names import SiteNames
from ..pbs.nodes import Node, Vnode

_KINDS = {
    **{name: resource.kind for name, resource in CATALOGUE.items()},
    **dict.fromkeys(("ncpus", "ngpus", "naccelerators"), values.LONG),
    **dict.fromkeys(("mem", "vmem", "hpmem", "hbmem"), values.SIZE),
    **dict.fromkeys(("host", "vnode", "arch", "vntype"), values.STRING),
}
_FORMS = {
    values.BOOLEAN: r"true|false|t|f|y|n|1|0",
    values.LONG: r"[0-9]{1,18}",
    values.FLOAT: r"[0-9]{1,18}(\.[0-9]*)?",
    values.SIZE: r"[0-9]{1,15}[kmgtp]?[bw]?",
}
_ONE_EACH = ("scatter", "vscatter")
_NOT_OF_HOSTS = ("mpiprocs", "ompthreads")


class Offer(NamedTuple):
    """What a host has of a chunk's numbers, over the vnodes that have its other terms."""

    host: str
    amounts: Dict[str, float]
    room: int


class Cluster:
    def __init__(
        self, nodes: List[Node], kinds: Dict[str, str], site: Optional[SiteNames] = None
    ) -> None:
        self.nodes, self.site = nodes, site or SiteNames()
        self.vnodes = {vnode.name: vnode for node in nodes for vnode in node.vnodes}
        self.names = {name for vnode in self.vnodes.values() for name in vnode.available}
        self.kinds = {**{self.site.outward(k): kind for k, kind in _KINDS.items()}, **kinds}
        self._numbers: Dict[Tuple[str, str], float] = {}
        self._offers: Dict[Tuple[str, bool, bool], List[Offer]] = {}

    def value(self, vnode: Vnode, name: str) -> str:
        text = vnode.available.get(name, "")
        shared = self.vnodes.get(text[1:]) if text.startswith("@") else None
        return shared.available.get(name, "") if shared else text

    def offered(self, name: str) -> Set[str]:
        return {self.value(vnode, name) for vnode in self.vnodes.values()} - {""}

    def kind(self, name: str) -> str:
        """Without a definition at hand, the type that the hosts' values all fit."""
        if name not in self.kinds:
            texts = self.offered(name)
            forms = {**_FORMS, values.BOOLEAN: "True|False"}
            fitting = (k for k, form in forms.items() if all(re.fullmatch(form, t) for t in texts))
            self.kinds[name] = next(fitting, values.STRING) if texts else values.STRING
        return self.kinds[name]

    def number(self, name: str, text: str) -> float:
        if (name, text) not in self._numbers:
            self._numbers[name, text] = amount(text, self.kind(name))
        return self._numbers[name, text]

    def takes(self, name: str, text: str) -> bool:
        return bool(re.fullmatch(_FORMS.get(self.kind(name), ".+"), text, re.IGNORECASE))

    def normal(self, chunk: Chunk) -> Chunk:
        """As the server hands it to the scheduler."""
        spelling = {name.lower(): name for name in (*self.kinds, *self.names)}
        terms = {spelling.get(name.lower(), name): text for name, text in chunk.terms.items()}
        for name, text in terms.items():
            if not self.takes(name, text):
                raise CommandError(f"PBS would refuse {name}={text}: not a {self.kind(name)}")
        terms = {name: text for name, text in terms.items() if name.lower() not in _NOT_OF_HOSTS}
        return Chunk(chunk.copies, {**terms, "ncpus": terms.get("ncpus", "1")})

    def needs(self, chunk: Chunk) -> Dict[str, float]:
        numbers = (name for name in chunk.terms if self.kind(name) in values.NUMBERS)
        return {name: self.number(name, chunk.terms[name]) for name in numbers}

    def _has(self, vnode: Vnode, name: str, wanted: str) -> bool:
        text = self.value(vnode, name)
        if self.kind(name) == values.BOOLEAN:
            return (text == "True") == values.parse(values.BOOLEAN, wanted)
        if name == "host":
            return wanted.lower() in (text.lower(), text.lower().split(".")[0])
        return "," not in wanted and f",{wanted}," in f",{text},"

    def offers(self, chunk: Chunk, usable_only: bool = True, by_vnode: bool = False) -> List[Offer]:
        """Every host, or every vnode, with room for at least one copy of the chunk."""
        key = (str(chunk.terms), usable_only, by_vnode)
        if key not in self._offers:
            places = [Node(k, [v]) for k, v in self.vnodes.items()] if by_vnode else self.nodes
            self._offers[key] = self._find_offers(chunk, places, usable_only)
        return self._offers[key]

    def room(self, chunk: Chunk, arrangement: Optional[str]) -> int:
        """How many of its copies fit at once."""
        rooms = [offer.room for offer in self.offers(chunk, by_vnode=arrangement == "vscatter")]
        if arrangement in _ONE_EACH:
            return min(len(rooms), chunk.copies)
        return min(max(rooms, default=0) if arrangement == "pack" else sum(rooms), chunk.copies)

    def _find_offers(self, chunk: Chunk, places: List[Node], usable_only: bool) -> List[Offer]:
        needs = self.needs(chunk)
        words = [(name, text) for name, text in chunk.terms.items() if name not in needs]
        found = []
        for node in places:
            vnodes = [
                vnode
                for vnode in node.current()
                if (vnode.is_usable() or not usable_only)
                and all(self._has(vnode, *w) for w in words)
            ]
            if vnodes:
                amounts = {name: self._total(vnodes, name) for name in needs}
                found.append(Offer(node.name, amounts, _room(amounts, needs)))
        return [offer for offer in found if offer.room]

    def _total(self, vnodes: List[Vnode], name: str) -> float:
        # Vnodes that point at one shared amount have it once between them.
        owners = {
            v.available[name][1:] if v.available.get(name, "").startswith("@") else v.name: v
            for v in vnodes
        }
        return sum(self.number(name, self.value(vnode, name)) for vnode in owners.values())

    def fits(self, chunks: List[Chunk], arrangement: Optional[str] = None) -> bool:
        """Whether all chunks fit at once. Every number is used up, whatever its flags."""
        by_vnode = arrangement == "vscatter"
        offers = [{o.host: o for o in self.offers(chunk, by_vnode=by_vnode)} for chunk in chunks]
        if arrangement == "pack":
            hosts = set(offers[0]).intersection(*offers)
            return any(self._place(chunks, [{h: each[h]} for each in offers], False) for h in hosts)
        return self._place(chunks, offers, scatter=arrangement in _ONE_EACH)

    def _place(self, chunks: List[Chunk], offers: List[Dict[str, Offer]], scatter: bool) -> bool:
        """The choosiest chunk goes first, onto the hosts that the fewest others could use."""
        used: Dict[str, Dict[str, float]] = {}
        demand = Counter(host for each in offers for host in each)
        for chunk, own in sorted(zip(chunks, offers), key=lambda pair: len(pair[1])):
            needs, left = self.needs(chunk), chunk.copies
            for host in sorted(own, key=lambda host: demand[host]):
                if not left or (scatter and host in used):
                    continue
                spent = used.setdefault(host, {})
                free = {name: own[host].amounts[name] - spent.get(name, 0) for name in needs}
                taken = min(_room(free, needs), 1 if scatter else left)
                spent.update({name: spent.get(name, 0) + taken * needs[name] for name in needs})
                left -= taken
            if left:
                return False
        return True


def _room(amounts: Dict[str, float], needs: Dict[str, float]) -> int:
    counts = (int(amounts[name] / need + 1e-9) for name, need in needs.items() if need > 0)
    return max(min(counts, default=sys.maxsize), 0)
