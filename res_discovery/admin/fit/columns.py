"""The cluster's values, a column for each resource with a row for each vnode."""

import re
from typing import Dict, List, Optional, Set, Tuple

from ...base.errors import CommandError
from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...rules import matching
from ...rules.select_spec import Chunk
from ..fleet.profiles import SiteNames, amount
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
OF_CHUNKS_ONLY = ("mpiprocs", "ompthreads")
BLANK = {"", *values.NEUTRAL.values()}


class Columns:
    def __init__(
        self, nodes: List[Node], kinds: Dict[str, str], site: Optional[SiteNames] = None
    ) -> None:
        self.nodes, self.site = nodes, site or SiteNames()
        self.vnodes = {vnode.name: vnode for node in nodes for vnode in node.vnodes}
        self.rows = [vnode for node in nodes for vnode in node.current()]
        self.hosts = [node.name for node in nodes for _ in node.current()]
        self.queues = {vnode.queue for vnode in self.rows}
        self.has_split_hosts = len(set(self.hosts)) < len(self.hosts)
        self.names: Set[str] = set().union(*(vnode.available for vnode in self.vnodes.values()))
        self.kinds = {**{self.site.outward(k): kind for k, kind in _KINDS.items()}, **kinds}
        self.defined = {*self.kinds, *self.names}
        self._needs: Dict[Tuple[Tuple[str, str], ...], Dict[str, float]] = {}
        self._texts: Dict[str, List[str]] = {}
        self._offered: Dict[str, Set[str]] = {}
        self._amounts: Dict[Tuple[str, bool], List[float]] = {}
        self._numbers: Dict[Tuple[str, str], float] = {}
        self._satisfying: Dict[Tuple[str, str], Set[str]] = {}
        self._pointers: Dict[str, Dict[int, str]] = {}

    def value(self, vnode: Vnode, name: str) -> str:
        text = vnode.available.get(name, "")
        shared = self.vnodes.get(text[1:]) if text.startswith("@") else None
        return shared.available.get(name, "") if shared else text

    def texts(self, name: str) -> List[str]:
        if name not in self._texts:
            self._texts[name] = [self.value(vnode, name) for vnode in self.rows]
        return self._texts[name]

    def offered(self, name: str) -> Set[str]:
        if name not in self._offered:
            self._offered[name] = set(self.texts(name)) - {""}
        return self._offered[name]

    def kind(self, name: str) -> str:
        """Without a definition at hand, the type that the hosts' values all fit."""
        if name not in self.kinds and self.offered(name):
            self.kinds[name] = _kind_of(self.offered(name), "True|False")
        return self.kinds.get(name, values.STRING)

    def holds_words(self, name: str) -> bool:
        return self.kind(name) in (values.STRING, values.ARRAY)

    def number(self, name: str, text: str) -> float:
        if (name, text) not in self._numbers:
            self._numbers[name, text] = amount(text, self.kind(name))
        return self._numbers[name, text]

    def takes(self, name: str, text: str) -> bool:
        return bool(re.fullmatch(_FORMS.get(self.kind(name), ".+"), text, re.IGNORECASE))

    def spelt(self, name: str) -> str:
        """PBS ignores the case of a resource's name."""
        known = (each for each in (*self.names, *self.kinds) if each.lower() == name.lower())
        return name if name in self.names else next(known, name)

    def normal(self, chunk: Chunk) -> Chunk:
        """As the server hands it to the scheduler."""
        terms = {self.spelt(name): text for name, text in chunk.terms.items()}
        terms = {name: text for name, text in terms.items() if name.lower() not in OF_CHUNKS_ONLY}
        for name, text in terms.items():
            if name not in self.kinds and name not in self.names:
                self.kinds[name] = _kind_of({text}, "(?i)true|false")
            if not self.takes(name, text):
                raise CommandError(f"PBS would refuse {name}={text}: not a {self.kind(name)}")
        return Chunk(chunk.copies, {**terms, "ncpus": terms.get("ncpus", "1")})

    def needs(self, chunk: Chunk) -> Dict[str, float]:
        terms = tuple(chunk.terms.items())
        if terms not in self._needs:
            numbers = ((name, text) for name, text in terms if self.kind(name) in values.NUMBERS)
            self._needs[terms] = {name: self.number(name, text) for name, text in numbers}
        return self._needs[terms]

    def satisfying(self, name: str, wanted: str) -> Set[str]:
        """The texts in that column that answer a request for a word or a boolean."""
        if (name, wanted) not in self._satisfying:
            kind, texts = self.kind(name), ["", *self.offered(name)]
            if name == "host":  # PBS ignores a host's case and its domain.
                good = [k for k in texts if wanted.lower() in (k.lower(), k.lower().split(".")[0])]
            else:
                good = [text for text in texts if matching.meets(kind, text, wanted)]
            self._satisfying[name, wanted] = set(good)
        return self._satisfying[name, wanted]

    def amounts(self, name: str, less_assigned: bool) -> List[float]:
        if (name, less_assigned) not in self._amounts:
            found = [self.number(name, text) for text in self.texts(name)]
            for row, vnode in enumerate(self.rows if name in ("ncpus", "mem") else ()):
                if vnode.is_down() and name not in vnode.available:
                    found[row] = values.NUMBER_LIMIT  # Until its MoM reports, it may have any.
            for row, vnode in enumerate(self.rows if less_assigned else ()):
                owner = self.vnodes.get(self.pointers(name).get(row, ""), vnode)
                found[row] -= self.number(name, owner.assigned.get(name, "0"))
            self._amounts[name, less_assigned] = found
        return self._amounts[name, less_assigned]

    def pointers(self, name: str) -> Dict[int, str]:
        """The rows that have no amount of their own, and the vnode whose amount each shares."""
        if name not in self._pointers:
            texts = enumerate(vnode.available.get(name, "") for vnode in self.rows)
            self._pointers[name] = {row: text[1:] for row, text in texts if text.startswith("@")}
        return self._pointers[name]


def _kind_of(texts: Set[str], booleans: str) -> str:
    forms = {**_FORMS, values.BOOLEAN: booleans}
    fitting = (kind for kind, form in forms.items() if all(re.fullmatch(form, t) for t in texts))
    return next(fitting, values.STRING)
