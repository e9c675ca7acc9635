"""How to put into chunks what PBS would refuse or ignore outside them.

The submit hook does it, and `match` foresees or advises it. `-l nodes=2:ppn=4,os=el9` becomes
`-l select=2:ncpus=4:mpiprocs=4:os=el9 -l place=scatter`.
"""

import contextlib
import re
from typing import Any, Callable, Collection, Dict, List, NamedTuple, Optional, Sequence

from ..model import values
from ..model.resources import Resource
from ..pbs import select_spec
from ..pbs.select_spec import Chunk, term
from ..system.errors import JobError
from ..system.text import printable, whole_number

# Outside a select, each of these is a total for the whole job.
TOTALS = {"ncpus": values.LONG, "ngpus": values.LONG, "mem": values.SIZE, "vmem": values.SIZE}


class Defaults(NamedTuple):
    """What the server and a queue add to a job that ends up there."""

    select: Optional[str] = None
    gives_gpus: bool = False  # To each chunk.
    gives_gpus_without_select: bool = False
    of_chunks: Collection[str] = ()  # The resources that the queue has a `default_chunk` for.
    # What PBS writes into the `Resource_List` of a job that has not asked for it.
    copied: Dict[str, str] = {}


class ChunkFiller:
    """Puts terms into the chunks of a job that is bound for queues with the given defaults."""

    def __init__(
        self,
        ours: Dict[str, Resource],
        destinations: Sequence[Defaults],
        pools: Collection[str],
        consumables: Dict[str, str],
    ) -> None:
        """A routing queue has several destinations.

        `ours` and `consumables`, which has the type of each, go by lower-case name.
        """
        self.ours, self.pools = ours, pools
        self.totals = {**TOTALS, **consumables, **{pool.lower(): values.LONG for pool in pools}}
        self.default_selects = {each.select for each in destinations}
        self.gives_gpus = any(each.gives_gpus for each in destinations)

    def into(self, select: Optional[str], terms: Dict[str, str], overwrite: bool) -> Optional[str]:
        """Gives the select with the terms in it, or None if it cannot be read, as PBS will say."""
        chunks = parse(select)
        with_gpus = list(filter(self._has_gpus, chunks))
        for name, text in sorted(terms.items()):
            ours = self.ours.get(name.lower())
            is_of_gpus = ours and (ours.probe == "gpu" or ours.rules_read_gpus)
            if not ours or ours.rule_words:
                is_of_gpus = is_of_gpus or "gpu" in name.lower() or name in self.pools
            targets = with_gpus if is_of_gpus and with_gpus else chunks
            copies = sum(chunk.copies for chunk in targets)
            kind = self.totals.get(name.lower())
            for chunk in targets:
                key = next((key for key in chunk.terms if key.lower() == name.lower()), name)
                if overwrite or key not in chunk.terms:
                    chunk.terms[key] = share(select_spec.unquote(text), copies, kind)
        return "+".join(map(str, chunks)) or None

    def _has_gpus(self, chunk: Chunk) -> bool:
        return has_gpus(chunk.terms, self.gives_gpus, self.pools)

    def for_nodes(
        self, nodes: str, terms: Dict[str, str], is_a_node: Callable[[str], bool]
    ) -> Dict[str, str]:
        """Gives the select and place that mean `nodes=` with those terms. Raises ValueError."""
        chunks, place = select_spec.parse_nodes(nodes, is_a_node, whole_number(terms.get("ncpus")))
        others = {name: text for name, text in terms.items() if name != "ncpus"}
        select = self.into("+".join(map(str, chunks)), others, overwrite=True)
        return {"select": select or "", "place": place}

    def under_a_default(self, terms: Dict[str, str]) -> Optional[str]:
        """Gives the select for a job that has none, or None where PBS makes the right one itself.

        Raises JobError if that depends on the queue to which the job will be routed.
        """
        if self.default_selects <= {None}:
            return None
        if len(self.default_selects) > 1:
            where = "under a default select, and this job may be routed to a queue that has one"
            raise refusal(terms, where, f"-l select={self.into('1', terms, overwrite=True)}")
        (default,) = self.default_selects
        return self.into(default, terms, overwrite=True)


def share(text: str, copies: int, kind: Optional[str]) -> str:
    """Gives each chunk's part of a total of that type, rounded up. With no type it is no total."""
    if kind and copies > 1:
        with contextlib.suppress(ValueError):
            total: Any = values.parse(kind, text)
            if kind == values.FLOAT:
                return values.to_text(kind, total / copies)
            unit = values.KIB if kind == values.SIZE else 1
            return values.to_text(kind, -(-total // (copies * unit)) * unit)
    return text


def as_options(resources: Dict[str, str]) -> str:
    return " ".join(f"-l {name}={text}" for name, text in resources.items())


def refusal(terms: Dict[str, str], where: str, fix: str) -> JobError:
    return JobError(printable(f"{unheeded(terms, where)}; use {fix}"))


def unheeded(terms: Dict[str, str], where: str) -> str:
    written = (term(k, select_spec.unquote(text)[:100]) for k, text in sorted(terms.items()))
    return f"PBS does not heed {', '.join(written)} {where}"


def parse(select: Optional[str]) -> List[Chunk]:
    try:
        return select_spec.parse(select) if select else []
    except ValueError:
        return []


# Under `"gpu_faults_hold": "gpu_jobs"`, each chunk that has GPUs asks for `gpu_degraded=False`.
#
# The submit hook adds that term, `match` foresees it, and `install --no-gate` takes it out again.


def has_gpus(terms: Dict[str, str], by_default: bool, pools: Collection[str] = ()) -> bool:
    counts = {name.lower(): text.strip("0") for name, text in terms.items()}
    return bool(counts.get("ngpus", by_default)) or any(counts.get(k.lower()) for k in pools)


def needs_term(terms: Dict[str, str], name: str, gives_gpus: bool, pools: Collection[str]) -> bool:
    """A chunk that asks for that resource itself keeps its value, and so can reach a held host."""
    return has_gpus(terms, gives_gpus, pools) and name.lower() not in map(str.lower, terms)


def with_term(select: str, name: str, gives_gpus: bool, pools: Collection[str] = ()) -> str:
    """Leaves the rest of the select's text as its owner wrote it."""
    parts = []
    for part in select_spec.split(select, "+"):
        pairs = (each.partition("=") for each in select_spec.split(part, ":"))
        terms = {key.strip(): select_spec.unquote(text) for key, _, text in pairs}
        parts.append(part + f":{name}=False" * needs_term(terms, name, gives_gpus, pools))
    return "+".join(parts)


def without_term(select: str, name: str) -> str:
    return re.sub(rf":{re.escape(name)}=False(?=[:+]|$)", "", select)
