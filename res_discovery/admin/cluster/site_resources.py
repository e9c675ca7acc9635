"""The cluster's values as a table: a column for each resource, and a row for each vnode."""

import functools
import re
from typing import Any, Callable, Dict, List, Optional, Set, TypeVar, cast

from ...discovery.catalogue import CATALOGUE
from ...model import conditions, values
from ...pbs.nodes import Node, Vnode
from ...pbs.select_spec import Chunk
from ...system.errors import CommandError
from .model import SiteNames, amount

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
Method = TypeVar("Method", bound=Callable[..., Any])


def remembered(method: Method) -> Method:
    """Makes a method keep each result for as long as its object lives."""

    @functools.wraps(method)
    def recall(self: Any, *arguments: Any, **named: Any) -> Any:
        key, results = (method, arguments, *named.items()), vars(self).setdefault("_results", {})
        if key not in results:
            results[key] = method(self, *arguments, **named)
        return results[key]

    return cast(Method, recall)


class Columns:
    def __init__(
        self, nodes: List[Node], kinds: Dict[str, str], site: Optional[SiteNames] = None
    ) -> None:
        self.nodes, self.site = nodes, site or SiteNames()
        self.rows = [vnode for node in nodes for vnode in node.current()]
        self.hosts = [node.name for node in nodes for _ in node.current()]
        self.queues = {vnode.queue for vnode in self.rows}
        self.has_split_hosts = len(set(self.hosts)) < len(self.hosts)
        self.names = {name for node in nodes for vnode in node.vnodes for name in vnode.available}
        self.kinds = {**{self.site.to_server(k): kind for k, kind in _KINDS.items()}, **kinds}
        self.kinds.update((k, values.LONG) for k in self.site.pools if k not in kinds)
        self.defined = {*self.kinds, *self.names}

    def value(self, vnode: Vnode, name: str) -> str:
        return vnode.value(name)

    @remembered
    def texts(self, name: str) -> List[str]:
        return [vnode.value(name) for vnode in self.rows]

    @remembered
    def offered(self, name: str) -> Set[str]:
        return set(self.texts(name)) - {""}

    def kind(self, name: str) -> str:
        """Gives the resource's type. Without a definition, that is the one that all values fit."""
        if name not in self.kinds and self.offered(name):
            self.kinds[name] = _kind_of(self.offered(name), "True|False")
        return self.kinds.get(name, values.STRING)

    def holds_words(self, name: str) -> bool:
        return self.kind(name) in (values.STRING, values.ARRAY)

    @remembered
    def number(self, name: str, text: str) -> float:
        return amount(text, self.kind(name))

    def takes(self, name: str, text: str) -> bool:
        return bool(re.fullmatch(_FORMS.get(self.kind(name), ".+"), text, re.IGNORECASE))

    def spelt(self, name: str) -> str:
        """Gives the name as the hosts spell it, since PBS ignores its case."""
        known = (each for each in (*self.names, *self.kinds) if each.lower() == name.lower())
        return name if name in self.names else next(known, name)

    def normal(self, chunk: Chunk) -> Chunk:
        """Gives the chunk as the server hands it to the scheduler, or refuses a wrong value."""
        terms = {self.spelt(name): text for name, text in chunk.terms.items()}
        terms = {name: text for name, text in terms.items() if name.lower() not in OF_CHUNKS_ONLY}
        for name, text in terms.items():
            if name not in self.kinds and name not in self.names:
                self.kinds[name] = _kind_of({text}, "(?i)true|false")
            if not self.takes(name, text):
                raise CommandError(f"PBS would refuse {name}={text}: not a {self.kind(name)}")
        return Chunk(chunk.copies, {**terms, "ncpus": terms.get("ncpus", "1")})

    def needs(self, chunk: Chunk) -> Dict[str, float]:
        """Gives the amounts that one copy of the chunk uses up."""
        numbers = (k for k in chunk.terms if self.kind(k) in values.NUMBERS)
        return {name: self.number(name, chunk.terms[name]) for name in numbers}

    @remembered
    def satisfying(self, name: str, wanted: str) -> Set[str]:
        """Gives the texts in that column that meet a request for a word or a boolean."""
        kind, texts = self.kind(name), ["", *self.offered(name)]
        if name == "host":  # PBS ignores a host's case and its domain.
            return {k for k in texts if wanted.lower() in (k.lower(), k.lower().split(".")[0])}
        return {text for text in texts if conditions.meets(kind, text, wanted)}

    @remembered
    def amounts(self, name: str, less_assigned: bool) -> List[float]:
        found = [self.number(name, text) for text in self.texts(name)]
        for row, vnode in enumerate(self.rows):
            if name in ("ncpus", "mem") and name not in vnode.available and vnode.is_down():
                found[row] = values.NUMBER_LIMIT  # Until its MoM reports, it may have any.
            if less_assigned:
                found[row] -= self.number(name, vnode.holder(name).assigned.get(name, "0"))
        return found

    @remembered
    def pointers(self, name: str) -> Dict[int, str]:
        """Maps each row that has no amount of its own to the vnode whose amount it shares."""
        holders = enumerate(vnode.holder(name) for vnode in self.rows)
        return {row: holder.name for row, holder in holders if holder is not self.rows[row]}


def _kind_of(texts: Set[str], booleans: str) -> str:
    forms = {**_FORMS, values.BOOLEAN: booleans}
    fitting = (kind for kind, form in forms.items() if all(re.fullmatch(form, t) for t in texts))
    return next(fitting, values.STRING)
