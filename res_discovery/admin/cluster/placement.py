"""Fits the chunks of a request onto some of the cluster's vnodes, by the scheduler's rules.

Whether some host satisfies a request is decided in one place, `VnodeSet.rows_for`. `match`,
`offers`, `doctor` and the preview of `install` all come down to it.
"""

import itertools
import sys
from collections import Counter, defaultdict
from typing import Callable, Collection, Dict, Iterable, Iterator, List, Optional, Set, Tuple

from ...pbs.nodes import Vnode
from ...pbs.policy import Queue
from ...pbs.select_spec import Chunk
from .model import Cluster, cached

# A number for each resource, by name.
Amounts = Dict[str, float]
# What earlier chunks have taken, by the resource and the vnode that holds it.
_Taken = Dict[Tuple[str, Vnode], float]
# With these, no two chunks share a host, or for the second a vnode.
SCATTERED = ("scatter", "vscatter")
_ROUNDING = 1e-9
_CHUNKS_CACHED = 100


class VnodeSet:
    """Some rows of the cluster. The vnodes count as idle, unless `free_now` made the set."""

    def __init__(
        self, cluster: Cluster, rows: Optional[List[int]] = None, less_assigned: bool = False
    ) -> None:
        self.cluster = cluster
        self.rows = list(range(len(cluster.vnodes))) if rows is None else rows
        self._less_assigned = less_assigned
        self._rows_by_chunk: Dict[Tuple[str, bool], List[int]] = {}

    # Parts of the set.

    def only(self, rows: Iterable[int]) -> "VnodeSet":
        """Narrow it to some of its rows. If that is all of them, it keeps what it has cached."""
        rows = list(rows)
        if len(rows) == len(self.rows):
            return self
        return VnodeSet(self.cluster, rows, self._less_assigned)

    def where(self, test: Callable[[Vnode], bool]) -> "VnodeSet":
        return self.only(row for row in self.rows if test(self.cluster.vnodes[row]))

    def of_hosts(self, hosts: Collection[str]) -> "VnodeSet":
        return self.only(row for row in self.rows if self.cluster.host_names[row] in hosts)

    @cached
    def usable(self) -> "VnodeSet":
        return self.where(Vnode.is_usable)

    @cached
    def tied_to(self, queue: str, partition: Optional[str] = None) -> "VnodeSet":
        """Keep the vnodes of that queue, or for "" those of none, and of any partition given."""
        return self.where(
            lambda vnode: vnode.queue == queue and partition in (None, vnode.partition)
        )

    def open_to(self, queue: Queue) -> "VnodeSet":
        """Keep what the queue can use: its own vnodes if it has any, or else those of no queue."""
        if queue.reserved:
            reserved = set(queue.reserved)
            return self.where(lambda vnode: vnode.name in reserved)
        if not queue.name:
            return self
        owner = queue.name if queue.name in self.cluster.queues else ""
        if not queue.attributes:  # The server could not be asked for its partition.
            return self.tied_to(owner)
        return self.tied_to(owner, queue.partition())

    @cached
    def free_now(self, sharing: str) -> "VnodeSet":
        """Return what running jobs have left for a job with that `place` sharing."""
        vnodes = self.cluster.vnodes
        hosts = self.cluster.host_names
        rows = [row for row in self.rows if vnodes[row].is_free()]
        if sharing == "excl":
            rows = [row for row in rows if not vnodes[row].has_jobs]
        elif sharing == "exclhost":
            in_use = {host for host, vnode in zip(hosts, vnodes) if vnode.has_jobs}
            rows = [row for row in rows if hosts[row] not in in_use]
        return VnodeSet(self.cluster, rows, less_assigned=True)

    def having(self, name: str, wanted: str) -> "VnodeSet":
        """Keep the vnodes that meet a term which uses nothing up."""
        meeting = self.cluster.rows_meeting(name, wanted)
        if not meeting:
            return self.only([])
        return self.only([row for row in self.rows if row in meeting])

    def host_names(self) -> Set[str]:
        return {self.cluster.host_names[row] for row in self.rows}

    def by_host(self, rows: List[int]) -> Iterator[Tuple[str, List[int]]]:
        """Group some of its rows under their hosts' names. A host's rows must be adjacent."""
        for host, members in itertools.groupby(rows, self.cluster.host_names.__getitem__):
            yield host, list(members)

    def total(self, rows: List[int], name: str) -> float:
        amounts = self.cluster.amounts(name, self._less_assigned)
        return sum(amounts[row] for row in self._counted_once(rows, name))

    def _counted_once(self, rows: List[int], name: str) -> Iterable[int]:
        """Drop all but one of a host's vnodes that share an amount."""
        if not self.cluster.is_shared(name):
            return rows
        hosts = self.cluster.host_names
        vnodes = self.cluster.vnodes
        return {(hosts[row], vnodes[row].holder(name)): row for row in rows}.values()

    # Where one copy of a chunk can go.

    def rows_for(self, chunk: Chunk, on_one_vnode: bool = False) -> List[int]:
        """Return the rows that have the chunk's words, on hosts where those have its amounts."""
        key = (str(chunk.terms), on_one_vnode)
        if key not in self._rows_by_chunk:
            if len(self._rows_by_chunk) == _CHUNKS_CACHED:
                self._rows_by_chunk.clear()
            self._rows_by_chunk[key] = self._find_rows(chunk, on_one_vnode)
        return self._rows_by_chunk[key]

    def _find_rows(self, chunk: Chunk, on_one_vnode: bool) -> List[int]:
        needs = self.cluster.needs(chunk)
        suitable = self
        for name, wanted in chunk.terms.items():
            if name not in needs:
                suitable = suitable.having(name, wanted)
        rows = suitable.rows
        for name, need in needs.items():
            if need > 0:
                rows = self._with_enough(rows, name, need, on_one_vnode)
        return rows

    def _with_enough(
        self, rows: List[int], name: str, need: float, on_one_vnode: bool = False
    ) -> List[int]:
        amounts = self.cluster.amounts(name, self._less_assigned)
        least = need * (1 - _ROUNDING)
        if on_one_vnode or not self.cluster.has_split_hosts:
            return [row for row in rows if amounts[row] >= least]
        hosts = self.cluster.host_names
        totals: Amounts = defaultdict(float)
        for row in self._counted_once(rows, name):
            totals[hosts[row]] += amounts[row]
        return [row for row in rows if totals[hosts[row]] >= least]

    def hosts_for(self, chunk: Chunk) -> List[str]:
        """Return the hosts that have room for at least one copy of the chunk."""
        hosts = self.cluster.host_names
        return list(dict.fromkeys([hosts[row] for row in self.rows_for(chunk)]))

    def satisfies(self, terms: Dict[str, str]) -> bool:
        """Say whether some host, up or not, has all of this. The names may be in any case."""
        spelling = self.cluster.resources.spelling
        chunk = Chunk(1, {spelling(name): text for name, text in terms.items()})
        return bool(self.rows_for(chunk))

    # Whether whole chunks fit. PBS uses every number up, whatever its flags.

    def room_for(self, chunk: Chunk, arrangement: Optional[str] = None) -> int:
        """Count how many of the chunk's copies fit at once."""
        needs = self.cluster.needs(chunk)
        rows = self.rows_for(chunk, arrangement == "vscatter")
        room = 0
        for _, rows_here in self._places(rows, arrangement):
            if arrangement in SCATTERED:
                room += 1
            elif arrangement == "pack":
                room = max(room, self._copies_in(rows_here, needs))
            else:
                room += self._copies_in(rows_here, needs)
            if room >= chunk.copies:
                return chunk.copies
        return room

    def fits(self, chunks: List[Chunk], arrangement: Optional[str] = None) -> bool:
        """Say whether all the chunks fit at once."""
        if len(chunks) == 1:
            return self.room_for(chunks[0], arrangement) == chunks[0].copies
        if arrangement == "pack":
            hosts = self.by_host(self._large_enough(chunks))
            return any(self.only(rows).fits(chunks) for _, rows in hosts)
        if arrangement in SCATTERED and len(self.rows) < sum(chunk.copies for chunk in chunks):
            return False
        for name, need in total_needs(self.cluster, chunks).items():
            if self.total(self.rows, name) < need * (1 - _ROUNDING):
                return False
        return self._all_find_room(chunks, arrangement)

    def _places(
        self, rows: List[int], arrangement: Optional[str]
    ) -> Iterator[Tuple[str, List[int]]]:
        """Group rows by what a chunk cannot span: a host, or under `vscatter` a vnode."""
        if arrangement == "vscatter":
            return ((self.cluster.vnodes[row].name, [row]) for row in rows)
        return self.by_host(rows)

    def _copies_in(self, rows: List[int], needs: Amounts) -> int:
        return _copies({name: self.total(rows, name) for name in needs}, needs)

    def _large_enough(self, chunks: List[Chunk]) -> List[int]:
        """Return the rows of hosts that suit every chunk, and have the sum of their numbers."""
        rows = self.rows
        for name, need in total_needs(self.cluster, chunks).items():
            rows = self._with_enough(rows, name, need)
        suitable = self.only(rows)
        for chunk in chunks:
            suitable = suitable.of_hosts(set(suitable.hosts_for(chunk)))
        return suitable.rows

    def _all_find_room(self, chunks: List[Chunk], arrangement: Optional[str]) -> bool:
        """Place the choosiest chunk first, on the hosts that the fewest other chunks could use."""
        hosts = self.cluster.host_names
        choices = [self.rows_for(chunk, arrangement == "vscatter") for chunk in chunks]
        chunks_by_host: "Counter[str]" = Counter()
        for rows in choices:
            chunks_by_host.update({hosts[row] for row in rows})
        contention = {row: chunks_by_host[hosts[row]] for row in self.rows}

        taken: _Taken = defaultdict(float)
        occupied = set()
        for chunk, rows in sorted(zip(chunks, choices), key=lambda pair: len(pair[1])):
            needs = self.cluster.needs(chunk)
            copies_left = chunk.copies
            least_wanted_first = sorted(rows, key=contention.__getitem__)
            for place, rows_here in self._places(least_wanted_first, arrangement):
                if arrangement not in SCATTERED:
                    copies_left -= self._take(rows_here, needs, copies_left, taken)
                elif place not in occupied and self._take(rows_here, needs, 1, taken):
                    occupied.add(place)
                    copies_left -= 1
                if not copies_left:
                    break
            if copies_left:
                return False
        return True

    def _take(self, rows: List[int], needs: Amounts, most: int, taken: _Taken) -> int:
        """Book in `taken` as many copies as these rows still have room for. Return that number."""
        spare: Dict[str, Dict[Vnode, float]] = {}
        for name in needs:
            amounts = self.cluster.amounts(name, self._less_assigned)
            spare[name] = {}
            for row in rows:
                holder = self.cluster.vnodes[row].holder(name)
                spare[name][holder] = amounts[row] - taken[name, holder]
        totals = {name: sum(by_holder.values()) for name, by_holder in spare.items()}
        copies = min(most, _copies(totals, needs))
        for name, need in needs.items():
            due = need * copies
            for holder, available in spare[name].items():
                share = min(due, available)
                taken[name, holder] += share
                due -= share
        return copies


def total_needs(cluster: Cluster, chunks: List[Chunk]) -> Amounts:
    """Add up what all the copies of all the chunks use up."""
    totals: Amounts = defaultdict(float)
    for chunk in chunks:
        for name, need in cluster.needs(chunk).items():
            totals[name] += need * chunk.copies
    return dict(totals)


def _copies(available: Amounts, needs: Amounts) -> int:
    copies = sys.maxsize
    for name, need in needs.items():
        if need > 0:
            copies = min(copies, int(available[name] / need + _ROUNDING))
    return max(copies, 0)
