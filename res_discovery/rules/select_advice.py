"""Puts a host's resource into a request's chunks, where PBS would refuse or ignore it outside."""

import re
from typing import Dict, List, NamedTuple, Optional

from ..base.errors import JobError
from ..base.text import printable
from ..model import values
from ..model.resources import Resource
from . import select_spec
from .select_spec import Chunk, term

_NODES = re.compile(r"([0-9]{1,9})(?::ppn=([0-9]{1,9}))?")


class Defaults(NamedTuple):
    """What the server and a queue add to a job that ends up there."""

    select: Optional[str] = None
    gives_gpus: bool = False


class Placer:
    def __init__(self, ours: Dict[str, Resource], destinations: List[Defaults]) -> None:
        """`ours` goes by lower-case name. A routing queue has several destinations."""
        self.ours = ours
        self.default_selects = {each.select for each in destinations}
        self.gives_gpus = any(each.gives_gpus for each in destinations)

    def into(self, select: Optional[str], terms: Dict[str, str], overwrite: bool) -> Optional[str]:
        """None for a select that cannot be read, for which PBS has its own message."""
        chunks = parse(select)
        with_gpus = list(filter(self._has_gpus, chunks))
        for name, text in sorted(terms.items()):
            is_of_gpus = self.ours[name.lower()].probe == "gpu"
            for chunk in with_gpus if is_of_gpus and with_gpus else chunks:
                key = next((key for key in chunk.terms if key.lower() == name.lower()), name)
                if overwrite or key not in chunk.terms:
                    chunk.terms[key] = select_spec.unquote(text)
        return "+".join(map(str, chunks)) or None

    def _has_gpus(self, chunk: Chunk) -> bool:
        counts = [text for name, text in chunk.terms.items() if name.lower() == "ngpus"]
        return bool(counts[0].strip("0")) if counts else self.gives_gpus

    def is_movable(self, name: str) -> bool:
        """A hook cannot take a whole number out of a request."""
        return self.ours[name.lower()].kind != values.LONG

    def require_movable(self, terms: Dict[str, str], select: str) -> None:
        if not all(map(self.is_movable, terms)):
            raise refusal(terms, "outside the chunks", f"-l select={select}")

    def beside_nodes(self, nodes: str, terms: Dict[str, str]) -> JobError:
        simple = _NODES.fullmatch(nodes)
        count, each = simple.groups("1") if simple else ("N", "P")
        chunk = ":".join([f"ncpus={each}:mpiprocs={each}", *_written(terms)])
        return refusal(terms, "beside nodes=", f"-l select={count}:{chunk} -l place=scatter")

    def under_a_default(self, terms: Dict[str, str], others: Dict[str, str]) -> Optional[str]:
        """For a job with no select. `others` are its other resources of hosts, such as ncpus."""
        if self.default_selects <= {None}:
            return None
        select = None
        if len(self.default_selects) == 1:
            select = self.into(next(iter(self.default_selects)), terms, overwrite=True)
        if select and not others:
            return select
        chunks = parse(select) or [Chunk(1, dict(terms))]
        chunks[0].terms.update(others)
        fix = "+".join(map(str, chunks))
        raise refusal(terms, "under the queue's default select", f"-l select={fix}")


def refusal(terms: Dict[str, str], where: str, fix: str) -> JobError:
    return JobError(printable(f"PBS does not heed {', '.join(_written(terms))} {where}; use {fix}"))


def parse(select: Optional[str]) -> List[Chunk]:
    try:
        return select_spec.parse(select) if select else []
    except ValueError:
        return []


def _written(terms: Dict[str, str]) -> List[str]:
    return [term(name, select_spec.unquote(text)[:100]) for name, text in sorted(terms.items())]
