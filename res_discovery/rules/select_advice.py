"""The advice for a select: how to put into chunks what PBS would refuse or ignore outside them.

The submit hook and `match` both give it. For `-l nodes=2:ppn=4,os=el9` it is
`-l select=2:ncpus=4:mpiprocs=4:os=el9 -l place=scatter`.
"""

import contextlib
import re
from typing import Any, Collection, Dict, List, NamedTuple, Optional, Sequence

from ..base.errors import JobError
from ..base.text import printable
from ..model import values
from ..model.resources import Resource
from . import gpu_gate, select_spec
from .select_spec import Chunk, term

NODES = re.compile(r"([1-9][0-9]{0,8})(?::ppn=([0-9]{1,9}))?")
# Outside a select, each of these is a total for the whole job.
TOTALS = {"ncpus": values.LONG, "ngpus": values.LONG, "mem": values.SIZE, "vmem": values.SIZE}


class Defaults(NamedTuple):
    """What the server and a queue add to a job that ends up there."""

    select: Optional[str] = None
    gives_gpus: bool = False  # To each chunk.
    gives_gpus_without_select: bool = False
    of_chunks: Collection[str] = ()  # The resources that have a `default_chunk`.


class ChunkFiller:
    """Puts terms into the chunks of a job that is bound for queues with the given defaults."""

    def __init__(
        self,
        ours: Dict[str, Resource],
        destinations: Sequence[Defaults],
        pools: Collection[str] = (),
    ) -> None:
        """`ours` goes by lower-case name. A routing queue has several destinations."""
        self.ours, self.pools = ours, pools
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
                is_of_gpus = is_of_gpus or "gpu" in name.lower()
            targets = with_gpus if is_of_gpus and with_gpus else chunks
            copies = sum(chunk.copies for chunk in targets)
            for chunk in targets:
                key = next((key for key in chunk.terms if key.lower() == name.lower()), name)
                if overwrite or key not in chunk.terms:
                    chunk.terms[key] = share(name, select_spec.unquote(text), copies, self.pools)
        return "+".join(map(str, chunks)) or None

    def _has_gpus(self, chunk: Chunk) -> bool:
        return gpu_gate.has_gpus(chunk.terms, self.gives_gpus, self.pools)

    def is_movable(self, name: str) -> bool:
        """A hook cannot take a whole number out of a request."""
        return self.ours[name.lower()].kind != values.LONG

    def require_movable(self, terms: Dict[str, str], select: str) -> None:
        if not all(map(self.is_movable, terms)):
            raise refusal(terms, "outside the chunks", f"-l select={select}")

    def for_nodes(self, nodes: str, terms: Dict[str, str]) -> Dict[str, str]:
        """Gives the select and place that mean `nodes=` with those terms on each host."""
        simple = NODES.fullmatch(nodes)
        count, each = simple.groups("1") if simple else ("1", "P")
        select = self.into(f"{count}:ncpus={each}:mpiprocs={each}", terms, overwrite=True) or ""
        return {"select": select if simple else "N" + select[1:], "place": "scatter"}

    def beside_nodes(
        self, nodes: str, terms: Dict[str, str], others: Optional[Dict[str, str]] = None
    ) -> JobError:
        fix = as_options(self.for_nodes(nodes, {**terms, **(others or {})}))
        return refusal(terms, "beside nodes=", fix)

    def under_a_default(self, terms: Dict[str, str], others: Dict[str, str]) -> Optional[str]:
        """Gives the select for a job that has none. `others` are its ncpus, mem and the like."""
        if self.default_selects <= {None}:
            return None
        default = next(iter(self.default_selects)) if len(self.default_selects) == 1 else None
        select = self.into(default if parse(default) else "1", {**terms, **others}, overwrite=True)
        if parse(default) and not others:
            return select
        raise refusal(terms, "under the queue's default select", f"-l select={select}")


def share(name: str, text: str, copies: int, pools: Collection[str] = ()) -> str:
    """Gives each chunk's part of a total, rounded up. Any other value is the same in each."""
    kind = values.LONG if name in pools else TOTALS.get(name.lower())
    if kind and copies > 1:
        with contextlib.suppress(ValueError):
            total: Any = values.parse(kind, text)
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
