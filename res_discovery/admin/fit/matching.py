"""Fits chunks onto the whole cluster, as if it were idle and had no queues."""

from typing import Dict, List, NamedTuple, Optional

from ...rules.select_spec import Chunk
from .columns import Columns
from .pool import Pool, copies_in


class Offer(NamedTuple):
    """What a host has of a chunk's numbers, over the vnodes that have its other terms."""

    host: str
    amounts: Dict[str, float]
    room: int


class Cluster(Columns):
    def pool(self, usable_only: bool = True) -> Pool:
        return Pool(self).usable() if usable_only else Pool(self)

    def offers(self, chunk: Chunk, usable_only: bool = True, by_vnode: bool = False) -> List[Offer]:
        """Lists every host, or every vnode, with room for at least one copy of the chunk."""
        pool, needs = self.pool(usable_only), self.needs(chunk)
        return [
            Offer(name, {k: pool.total(rows, k) for k in needs}, copies_in(pool, rows, needs))
            for name, rows in pool.by_holder(pool.seats(chunk, by_vnode), by_vnode)
        ]

    def room(self, chunk: Chunk, arrangement: Optional[str]) -> int:
        return self.pool().room(chunk, arrangement)

    def fits(self, chunks: List[Chunk], arrangement: Optional[str] = None) -> bool:
        return self.pool().fits(chunks, arrangement)
