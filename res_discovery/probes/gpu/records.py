"""What a GPU back end returns."""

from ...base.hints import List, NamedTuple, Optional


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


class Survey(NamedTuple):
    gpus: List[Gpu] = []
    problems: List[str] = []
