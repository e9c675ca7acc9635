"""Puts into a job's chunks what belongs there. The submit hook does it, and `match` foresees it.

PBS refuses or ignores a host's resource outside the chunks, so `-l nodes=2:ppn=4,os=el9` becomes
`-l select=2:ncpus=4:mpiprocs=4:os=el9 -l place=scatter`.

Under `"gpu_faults_hold": "gpu_jobs"`, each chunk that has GPUs also gets the gate's term,
`gpu_degraded=False`. `install --no-gate` takes that out again.
"""

import re
from typing import Any, Callable, Collection, Dict, List, NamedTuple, Optional, Sequence

from ..model import values
from ..model.resources import NGPUS, ByName, Resource
from ..pbs import select_spec
from ..pbs.select_spec import Chunk
from ..system.errors import JobError
from ..system.text import printable, whole_number
from .reading import is_an_expression

# Outside a select, each of these is a total for the whole job.
TOTALS = {"ncpus": values.LONG, NGPUS: values.LONG, "mem": values.SIZE, "vmem": values.SIZE}

# Resources with their values as text, as in a chunk or after -l.
Terms = Dict[str, str]


class Defaults(NamedTuple):
    """What the server and a queue add to a job that ends up there."""

    select: Optional[str] = None
    gives_gpus: bool = False  # To each chunk.
    gives_gpus_without_select: bool = False
    of_chunks: Collection[str] = ()  # The resources that the queue has a `default_chunk` for.
    # What PBS writes into the `Resource_List` of a job that has not asked for it.
    copied: Terms = {}
    # The `default_chunk` of the queue and the server, and the least and most amounts on the way.
    default_chunk: Terms = {}
    limits: Terms = {}

    def for_chunks(self, has_a_select: bool) -> Terms:
        """Return what PBS adds to each chunk that does not name that resource."""
        return self.default_chunk if has_a_select else self.copied


def parse(select: Optional[str]) -> List[Chunk]:
    """Return the chunks of a select. One that is malformed has none, and PBS will refuse it."""
    if not select:
        return []
    try:
        return select_spec.parse(select)
    except ValueError:
        return []


def write(chunks: List[Chunk]) -> str:
    """Write chunks as a select. Raises JobError if PBS would read other terms out of it."""
    for chunk in chunks:
        for name, text in chunk.terms.items():
            if "'" in text and '"' in text:
                raise JobError(f"a select cannot hold a value of {name} with both kinds of quotes")
    return select_spec.join(chunks)


def has_gpus(terms: Terms, by_default: bool, pools: Collection[str] = ()) -> bool:
    """Say whether a chunk gets GPUs. `by_default` says whether it does if it has no `ngpus`."""
    asked = ByName(terms)
    if by_default and NGPUS not in asked:
        return True
    return any(asked.get(counter, "").strip("0") for counter in (NGPUS, *pools))


# What stands outside the chunks.


class ChunkFiller:
    """Puts terms into the chunks of a job that is bound for queues with the given defaults."""

    def __init__(
        self,
        ours: Dict[str, Resource],
        destinations: Sequence[Defaults],
        pools: Collection[str],
        consumables: Dict[str, str],
    ) -> None:
        """A routing queue has several destinations. `consumables` has the type of each."""
        self.ours = ByName(ours)
        self.pools = pools
        self.total_types = ByName({**TOTALS, **consumables})
        for pool in pools:
            self.total_types[pool] = values.LONG
        self.default_selects = {queue.select for queue in destinations}
        self.gives_gpus = any(queue.gives_gpus for queue in destinations)

    def into(self, select: Optional[str], terms: Terms, overwrite: bool) -> Optional[str]:
        """Return the select with the terms in it, or None if it cannot be read, as PBS will say."""
        chunks = parse(select)
        if not chunks:
            return None
        with_gpus = [
            chunk for chunk in chunks if has_gpus(chunk.terms, self.gives_gpus, self.pools)
        ]
        for name, text in sorted(terms.items()):
            if with_gpus and self._is_about_gpus(name):
                self._put(with_gpus, name, text, overwrite)
            else:
                self._put(chunks, name, text, overwrite)
        return write(chunks)

    def _is_about_gpus(self, name: str) -> bool:
        resource = self.ours.get(name)
        if resource and (resource.probe == "gpu" or resource.rules_read_gpus):
            return True
        if resource and not resource.rule_words:
            return False
        return "gpu" in name.lower() or name in self.pools  # Of the site's own, only this tells.

    def _put(self, chunks: List[Chunk], name: str, text: str, overwrite: bool) -> None:
        copies = sum(chunk.copies for chunk in chunks)
        value = share(select_spec.unquote(text), copies, self.total_types.get(name))
        for chunk in chunks:
            spelt = _as_spelt_in(chunk, name)
            if overwrite or spelt not in chunk.terms:
                chunk.terms[spelt] = value

    def for_nodes(self, nodes: str, terms: Terms, is_a_node: Callable[[str], bool]) -> Terms:
        """Return the select and place that mean `nodes=` with those terms. Raises ValueError."""
        chunks, place = select_spec.parse_nodes(nodes, is_a_node, whole_number(terms.get("ncpus")))
        others = {name: text for name, text in terms.items() if name != "ncpus"}
        if is_an_expression("host", others.get("host", "")):  # It holds beside a host's name.
            choice = select_spec.unquote(others.pop("host"))
            for chunk in chunks:
                select_spec.add_term(chunk.terms, "host", choice)
        select = self.into(write(chunks), others, overwrite=True)
        return {"select": select or "", "place": place}

    def under_a_default(self, terms: Terms) -> Optional[str]:
        """Return the select for a job that has none, or None where PBS makes the right one itself.

        Raises JobError if that depends on the queue to which the job will be routed.
        """
        if not self.default_selects:
            return None
        if len(self.default_selects) > 1:
            where = "under a default select, and this job may be routed to a queue that has one"
            raise refusal(terms, where, f"-l select={self.into('1', terms, overwrite=True)}")
        (default,) = self.default_selects
        if default is None:
            return None
        return self.into(default, terms, overwrite=True)


def _as_spelt_in(chunk: Chunk, name: str) -> str:
    for spelt in chunk.terms:
        if spelt.lower() == name.lower():
            return spelt
    return name


def share(text: str, copies: int, kind: Optional[str]) -> str:
    """Return each chunk's part of a total of that type, rounded up. With no type it is no total."""
    if not kind or copies <= 1:
        return text
    try:
        total: Any = values.parse(kind, text)
    except ValueError:
        return text
    if kind == values.FLOAT:
        return values.to_text(kind, total / copies)
    unit = values.KIB if kind == values.SIZE else 1
    units, remainder = divmod(total, copies * unit)
    if remainder:
        units += 1
    return values.to_text(kind, units * unit)


def refusal(terms: Terms, where: str, fix: str) -> JobError:
    return JobError(printable(f"{unheeded(terms, where)}; use {fix}"))


def unheeded(terms: Terms, where: str) -> str:
    """Say that PBS ignores these terms where they stand."""
    written = []
    for name, text in sorted(terms.items()):
        written.append(select_spec.term(name, select_spec.unquote(text)[:100]))
    return f"PBS does not heed {', '.join(written)} {where}"


def as_options(resources: Terms) -> str:
    return " ".join(f"-l {name}={text}" for name, text in resources.items())


# The gate's term. `name` is the site's name for `gpu_degraded`.


def needs_term(terms: Terms, name: str, gives_gpus: bool, pools: Collection[str]) -> bool:
    """Say whether a chunk needs it. One that has a value keeps that, and can reach a held host."""
    return has_gpus(terms, gives_gpus, pools) and name not in ByName(terms)


def with_term(select: str, name: str, gives_gpus: bool, pools: Collection[str] = ()) -> str:
    """Add it to each chunk that needs it, and leave the rest of the text as its owner wrote it."""
    chunks = []
    for chunk in select_spec.split(select, "+"):
        terms = {}
        for part in select_spec.split(chunk, ":"):
            key, _, text = part.partition("=")
            terms[key.strip()] = select_spec.unquote(text)
        if needs_term(terms, name, gives_gpus, pools):
            chunk += f":{name}=False"
        chunks.append(chunk)
    return "+".join(chunks)


def without_term(select: str, name: str) -> str:
    return re.sub(rf":{re.escape(name)}=False(?=[:+]|$)", "", select)
