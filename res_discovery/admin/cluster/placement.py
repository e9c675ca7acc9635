"""A pool is some of the cluster's vnodes. It fits chunks onto them by the scheduler's rules."""

import itertools
import sys
from collections import Counter, defaultdict
from typing import Callable, Collection, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from ...pbs.nodes import Vnode
from ...pbs.select_spec import Chunk
from .site_resources import Columns, remembered

Needs = Dict[str, float]
_Spent = Dict[Tuple[str, Vnode], float]  # By resource, and by the vnode that holds it.
_ONE_EACH = ("scatter", "vscatter")
_ROUNDING = 1e-9
_SEATS_KEPT = 100


class Pool:
    """It holds row numbers of `columns`. The vnodes count as idle, unless `now` made the pool."""

    def __init__(
        self, columns: Columns, rows: Optional[List[int]] = None, is_of_now: bool = False
    ) -> None:
        self.columns, self.is_of_now = columns, is_of_now
        self.rows = list(range(len(columns.rows))) if rows is None else rows
        self._seats: Dict[Tuple[str, bool], List[int]] = {}

    def only(self, rows: Iterable[int]) -> "Pool":
        """Narrows it to some of its rows. If that is all of them, it keeps what it knows."""
        rows = list(rows)
        return self if len(rows) == len(self.rows) else Pool(self.columns, rows, self.is_of_now)

    def where(self, test: Callable[[Vnode], bool]) -> "Pool":
        return self.only(row for row in self.rows if test(self.columns.rows[row]))

    @remembered
    def usable(self) -> "Pool":
        return self.where(Vnode.is_usable)

    @remembered
    def tied_to(self, queue: str, partition: Optional[str] = None) -> "Pool":
        """Keeps the vnodes of that queue, or for "" those of none, and of any partition given."""
        return self.where(lambda v: v.queue == queue and partition in (None, v.partition))

    def of_hosts(self, hosts: Collection[str]) -> "Pool":
        return self.only(row for row in self.rows if self.columns.hosts[row] in hosts)

    @remembered
    def now(self, sharing: str = "") -> "Pool":
        """Gives what running jobs have left for a job with that `place` sharing."""
        vnodes, hosts = self.columns.rows, self.columns.hosts
        rows = [row for row in self.rows if vnodes[row].is_free()]
        if sharing == "excl":
            rows = [row for row in rows if not vnodes[row].has_jobs]
        elif sharing == "exclhost":
            in_use = {host for host, vnode in zip(hosts, vnodes) if vnode.has_jobs}
            rows = [row for row in rows if hosts[row] not in in_use]
        return Pool(self.columns, rows, is_of_now=True)

    def having(self, name: str, wanted: str) -> "Pool":
        """Keeps the vnodes that meet a request for a word or a boolean."""
        texts, good = self.columns.texts(name), self.columns.satisfying(name, wanted)
        return self.only([row for row in self.rows if texts[row] in good] if good else [])

    def seats(self, chunk: Chunk, by_vnode: bool = False) -> List[int]:
        """Lists the rows with the chunk's words, on hosts where those rows have its amounts."""
        key = (str(chunk.terms), by_vnode)
        if key not in self._seats:
            if len(self._seats) == _SEATS_KEPT:
                self._seats.clear()
            self._seats[key] = self._find_seats(chunk, by_vnode)
        return self._seats[key]

    def _find_seats(self, chunk: Chunk, by_vnode: bool) -> List[int]:
        pool, needs = self, self.columns.needs(chunk)
        for name in chunk.terms.keys() - needs.keys():
            pool = pool.having(name, chunk.terms[name])
        rows = pool.rows
        for name, need in needs.items():
            rows = self._with_enough(rows, name, need, by_vnode) if need > 0 else rows
        return rows

    def _with_enough(self, rows: List[int], name: str, need: float, by_vnode: bool) -> List[int]:
        amounts, hosts = self.columns.amounts(name, self.is_of_now), self.columns.hosts
        least = need * (1 - _ROUNDING)
        if by_vnode or not self.columns.has_split_hosts:
            return [row for row in rows if amounts[row] >= least]
        totals: Dict[str, float] = defaultdict(float)
        for row in self._counted_once(rows, name):
            totals[hosts[row]] += amounts[row]
        return [row for row in rows if totals[hosts[row]] >= least]

    def _counted_once(self, rows: Sequence[int], name: str) -> Iterable[int]:
        """A host's vnodes that point at one shared amount have it once between them."""
        if not self.columns.pointers(name):
            return rows
        hosts, vnodes = self.columns.hosts, self.columns.rows
        return {(hosts[row], vnodes[row].holder(name)): row for row in rows}.values()

    def total(self, rows: Sequence[int], name: str) -> float:
        amounts = self.columns.amounts(name, self.is_of_now)
        return sum(amounts[row] for row in self._counted_once(rows, name))

    def hosts(self, chunk: Chunk) -> List[str]:
        """Lists the hosts with room for at least one copy of the chunk."""
        return list(dict.fromkeys(map(self.columns.hosts.__getitem__, self.seats(chunk))))

    def by_holder(self, rows: List[int], by_vnode: bool) -> Iterator[Tuple[str, List[int]]]:
        """Groups the rows by host, or by vnode, under that one's name."""
        if by_vnode:
            return ((self.columns.rows[row].name, [row]) for row in rows)
        groups = itertools.groupby(rows, self.columns.hosts.__getitem__)
        return ((host, list(members)) for host, members in groups)

    def room(self, chunk: Chunk, arrangement: Optional[str] = None) -> int:
        """Counts how many of the chunk's copies fit at once."""
        by_vnode, needs, found = arrangement == "vscatter", self.columns.needs(chunk), 0
        for _, rows in self.by_holder(self.seats(chunk, by_vnode), by_vnode):
            here = 1 if arrangement in _ONE_EACH else copies_in(self, rows, needs)
            found = max(found, here) if arrangement == "pack" else found + here
            if found >= chunk.copies:
                return chunk.copies
        return found

    def fits(self, chunks: List[Chunk], arrangement: Optional[str] = None) -> bool:
        """Says whether all chunks fit at once. Every number is used up, whatever its flags."""
        if len(chunks) == 1:
            return self.room(chunks[0], arrangement) == chunks[0].copies
        if arrangement == "pack":
            hosts = self.by_holder(self._large_enough(chunks), by_vnode=False)
            return any(self.only(rows).fits(chunks) for _, rows in hosts)
        if arrangement in _ONE_EACH and len(self.rows) < sum(chunk.copies for chunk in chunks):
            return False
        for name, need in sums(self.columns, chunks).items():
            if self.total(self.rows, name) < need * (1 - _ROUNDING):
                return False
        return self._all_find_room(chunks, arrangement)

    def _large_enough(self, chunks: List[Chunk]) -> List[int]:
        """Lists the rows of hosts that suit every chunk, and have the sum of their numbers."""
        rows = self.rows
        for name, need in sums(self.columns, chunks).items():
            rows = self._with_enough(rows, name, need, by_vnode=False)
        pool = self.only(rows)
        for chunk in chunks:
            pool = pool.of_hosts(set(pool.hosts(chunk)))
        return pool.rows

    def _all_find_room(self, chunks: List[Chunk], arrangement: Optional[str]) -> bool:
        """The choosiest chunk goes first, onto the hosts that the fewest others could use."""
        hosts, by_vnode, taken = self.columns.hosts, arrangement == "vscatter", set()
        seats = [self.seats(chunk, by_vnode) for chunk in chunks]
        spent: _Spent = defaultdict(float)
        demand = Counter(host for rows in seats for host in {hosts[row] for row in rows})
        wanted = {row: demand[hosts[row]] for row in self.rows}
        for chunk, own in sorted(zip(chunks, seats), key=lambda pair: len(pair[1])):
            needs, left = self.columns.needs(chunk), chunk.copies
            own = sorted(own, key=wanted.__getitem__)
            for holder, rows in self.by_holder(own, by_vnode):
                if arrangement not in _ONE_EACH:
                    left -= self._take(rows, needs, left, spent)
                elif holder not in taken and self._take(rows, needs, 1, spent):
                    taken.add(holder)
                    left -= 1
                if not left:
                    break
            if left:
                return False
        return True

    def _take(self, rows: List[int], needs: Needs, most: int, spent: _Spent) -> int:
        """Takes as many copies as these vnodes still have room for, and adds them to `spent`."""
        spare: Dict[str, Dict[Vnode, float]] = {}
        for name in needs:
            amounts = self.columns.amounts(name, self.is_of_now)
            owned = {self.columns.rows[row].holder(name): amounts[row] for row in rows}
            spare[name] = {owner: has - spent[name, owner] for owner, has in owned.items()}
        copies = min(most, _copies({k: sum(each.values()) for k, each in spare.items()}, needs))
        for name, need in needs.items():
            due = need * copies
            for owner, has in spare[name].items():
                spent[name, owner] += min(due, has)
                due -= min(due, has)
        return copies


def sums(columns: Columns, chunks: List[Chunk]) -> Needs:
    found: Needs = defaultdict(float)
    for chunk in chunks:
        for name, need in columns.needs(chunk).items():
            found[name] += need * chunk.copies
    return dict(found)


def copies_in(pool: Pool, rows: List[int], needs: Needs) -> int:
    return _copies({name: pool.total(rows, name) for name in needs}, needs)


def _copies(amounts: Needs, needs: Needs) -> int:
    counts = (int(amounts[name] / need + _ROUNDING) for name, need in needs.items() if need > 0)
    return max(min(counts, default=sys.maxsize), 0)
