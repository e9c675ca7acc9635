"""What a GPU back end returns."""

from ..base.hints import Any, Dict, List, NamedTuple, Optional, Tuple


class Gpu(NamedTuple):
    """One card. What the driver does not say is None."""

    vendor: str
    address: str
    name: Optional[str] = None
    capability: Optional[str] = None  # "8.0" or "gfx90a"
    memory_mib: Optional[int] = None
    # Each MIG instance's or partition's memory, 0 if unknown. None for a card that is whole.
    slices_mib: Optional[List[int]] = None
    driver: Optional[str] = None
    cuda: Optional[str] = None
    # The signals that its driver supports, under the names in `fitness`.
    health: Dict[str, int] = {}
    nvlink_domain: Optional[str] = None
    # Whether its back end can name it to a job. Only on a Host that `identifies` does it list
    # the `units`: the card or each of its slices, as the fields of a Unit.
    can_be_given: bool = False
    units: List[Tuple[Any, ...]] = []


class Unit(NamedTuple):
    """What a job gets for one of `ngpus`."""

    uuid: str  # Empty if it has none of its own.
    # Each is a path, and for where that is not made yet, the driver's name and the minor number.
    files: List[Tuple[str, str, int]]
    # The cards that it has a direct link to, by address.
    peers: List[str] = []
    # Whether one of its `processes` still runs. That is filled in when a job is given GPUs.
    is_busy: bool = False
    # Its place among the vendor's, as a program that can see them all counts.
    rank: int = 0
    # A MIG slice or an AMD partition, and not a whole card.
    is_slice: bool = False
    # The pids that were using it when the driver was asked.
    processes: List[int] = []

    def name(self) -> str:
        """What the jobs' records call it."""
        return self.uuid or self.files[0][0]


class Survey(NamedTuple):
    gpus: List[Gpu] = []
    problems: List[str] = []
    # A check and a detail each, for what is wrong beyond the cards that answer.
    faults: List[Tuple[str, str]] = []
    # The addresses of cards that the driver lists, and that do not answer.
    dead: List[str] = []


def domain_name(cluster: str, clique: int) -> Optional[str]:
    """From 32 hex digits. A board that stands alone has only zeros, which are no place."""
    parts = (cluster[:8], cluster[8:12], cluster[12:16], cluster[16:20], cluster[20:])
    return f"{'-'.join(parts)}.{clique}" if cluster.strip("0") else None
