"""The records that describe GPUs. Each vendor's module in `probes/gpu/` returns a `Survey`."""

from ..system.hints import Any, Dict, List, NamedTuple, Optional, Tuple
from .resources import NGPUS


class Gpu(NamedTuple):
    """One card. A field that the driver does not report is None."""

    vendor: str
    address: str
    name: Optional[str] = None
    capability: Optional[str] = None  # "8.0" or "gfx90a"
    memory_mib: Optional[int] = None
    # Each MIG instance's or partition's memory, 0 if unknown. None for a card that is whole.
    slices_mib: Optional[List[int]] = None
    driver: Optional[str] = None
    cuda: Optional[str] = None
    # The signals that its driver supports, under the names that `probes/gpu/faults.py` reads.
    health: Dict[str, int] = {}
    nvlink_domain: Optional[str] = None
    # Whether the driver gives what it takes to name the card to a job.
    can_be_given: bool = False
    # The card or each of its slices. They are listed only on a Host that `identifies`.
    units: List["Unit"] = []
    # For each MIG instance, such as "1g.10gb". One is empty where the driver does not name it.
    profiles: List[str] = []

    def parts(self) -> List["Gpu"]:
        """Return the card itself, or one record for each slice, as if that were its only one."""
        if self.slices_mib is None:
            return [self]
        return [
            self._replace(slices_mib=[size], profiles=self.profiles[index : index + 1])
            for index, size in enumerate(self.slices_mib)
        ]


# A device file's path. In case it is not made yet, the driver's name and the minor number follow.
DeviceFile = Tuple[str, str, int]


class Unit(NamedTuple):
    """What a job gets for one of its `ngpus`: a whole card, or a slice of one."""

    uuid: str  # Empty if it has none of its own.
    files: List[DeviceFile]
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
        """Return the name that the jobs' records use: its UUID, or else its first file's path."""
        return self.uuid or self.files[0][0]


class FoundGpu(NamedTuple):
    """A card as the GPU probe reports it: the driver's record, and what the host makes of it."""

    gpu: Gpu
    numa_node: Optional[int]
    local_cpus: Optional[str]  # As the kernel lists them.
    excluded: bool
    usable: bool
    # With `gpu.pools`, the counter of each of its parts. One is empty if no job can have that part.
    counted_in: Optional[List[str]] = None

    def counters(self) -> List[str]:
        """Return for each of its parts the name by which a job asks for it."""
        return self.counted_in or [NGPUS] * len(self.gpu.parts())

    def to_json(self) -> Dict[str, Any]:
        document = {**self.gpu._asdict(), **self._asdict()}
        del document["gpu"]
        if not self.gpu.units:
            del document["can_be_given"], document["units"]
        if self.counted_in is None:
            del document["counted_in"]
        return document


class Reading(NamedTuple):
    """What a card or slice is doing now. What was not measured is None."""

    busy_percent: Optional[int] = None
    memory_percent: Optional[float] = None
    joules: Optional[float] = None  # The card's counter, which starts again with its driver.
    watts: Optional[float] = None
    faults: List[str] = []
    # The GPU whose energy cannot be told from this one's, if there is one. Empty if it is unknown.
    shares_meter: Optional[str] = None


class Survey(NamedTuple):
    """What one vendor's driver says of its cards."""

    gpus: List[Gpu] = []
    problems: List[str] = []
    # A check and a detail each, for what is wrong beyond the cards that answer.
    faults: List[Tuple[str, str]] = []
    # The addresses of cards that the driver lists, and that do not answer.
    dead: List[str] = []
    remark: str = ""


def domain_name(cluster: str, clique: int) -> Optional[str]:
    """Name an NVLink domain. A board that is in none has a cluster of 32 zeros, and gets None."""
    if not cluster.strip("0"):
        return None
    parts = (cluster[:8], cluster[8:12], cluster[12:16], cluster[16:20], cluster[20:])
    return f"{'-'.join(parts)}.{clique}"
