"""What a GPU back end returns."""

from ...base.hints import Dict, List, NamedTuple, Optional, Tuple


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


class Survey(NamedTuple):
    gpus: List[Gpu] = []
    problems: List[str] = []
    # A check and a detail each, for what is wrong beyond the cards that answer.
    faults: List[Tuple[str, str]] = []
    # The addresses of cards that the driver lists, and that do not answer.
    dead: List[str] = []
