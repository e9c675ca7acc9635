"""Which of the free GPUs a job gets. It is a pure function."""

from ...base.hints import List, NamedTuple, Optional, Sequence
from ...model.gpus import Unit

_FAR = 1000


class Offered(NamedTuple):
    """A unit, with the place of its card."""

    name: str  # in the records: its UUID, if it has one
    vendor: str
    address: str
    numa_node: Optional[int]
    # The PCI bridges above it, from the root down.
    bridges: List[str]
    unit: Unit


def distance(one: Offered, other: Offered) -> int:
    """By a direct link, then by PCIe, then by NUMA node."""
    if one.vendor != other.vendor:
        return _FAR
    if one.address == other.address:
        return 0
    shared = 0
    while shared < len(one.bridges) and one.bridges[: shared + 1] == other.bridges[: shared + 1]:
        shared += 1
    by_pcie = max(10 - shared, 1) + (0 if one.numa_node == other.numa_node else 10)
    is_linked = other.address in one.unit.peers or one.address in other.unit.peers
    return by_pcie if is_linked else 30 + by_pcie


def choose(free: Sequence[Offered], count: int, last_resort: Sequence[str] = ()) -> List[Offered]:
    """Whole cards, or else slices. Only failing that a mix, of which CUDA would use one slice."""
    unlent = [each for each in free if each.name not in last_resort]
    alike = (
        [each for each in among if each.unit.is_slice == is_slice]
        for among in (unlent, free)
        for is_slice in (False, True)
    )
    return _closest(
        next((units for units in alike if len(units) >= count), free), count, last_resort
    )


def _closest(free: Sequence[Offered], count: int, last_resort: Sequence[str]) -> List[Offered]:
    """Among equals, the set that breaks up least of what is left."""
    reluctance = [(k.name in last_resort) * 4 + k.unit.is_slice * 2 + k.unit.is_busy for k in free]
    apart = [[distance(one, other) for other in free] for one in free]
    everyone = range(len(free))

    def grown_from(seed: int) -> List[int]:
        chosen = [seed]
        while len(chosen) < count:
            rest = (n for n in everyone if n not in chosen)
            chosen.append(
                min(rest, key=lambda n: (reluctance[n], sum(apart[n][c] for c in chosen)))
            )
        return sorted(chosen)

    def cost(chosen: List[int]) -> List[int]:
        rest = [n for n in everyone if n not in chosen]
        within = sum(apart[a][b] for a in chosen for b in chosen)
        to_the_rest = sum(apart[a][b] for a in chosen for b in rest)
        return [sum(reluctance[n] for n in chosen), within, -to_the_rest]

    return [free[n] for n in min(map(grown_from, everyone), key=cost)] if count else []
