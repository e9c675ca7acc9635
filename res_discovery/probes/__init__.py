"""A probe finds the resources of one subject. `discovery/catalogue.py` lists each one's `PROBE`."""

from ..host.live import Host
from ..model.key import Key, Options
from ..model.resources import Resource
from ..model.values import Value
from ..system.hints import (
    TYPE_CHECKING,
    Any,
    Callable,
    Dict,
    List,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
)

if TYPE_CHECKING:
    from ..config.schema import Settings
    from ..model.gpus import FoundGpu
else:  # The schema imports the probes, so they cannot import it when they run.
    Settings = Options

# These are what every probe is written with.
__all__ = ["Finding", "Host", "Probe", "Resource", "Settings", "find_program"]


class Finding(NamedTuple):
    """What a probe returns.

    With no values it is `absent`. Problems make it `partial` beside values, and `failed` without.
    """

    values: Dict[str, Value] = {}
    problems: List[str] = []
    remark: str = ""
    devices: List["FoundGpu"] = []
    # What is wrong with the hardware: a check and a detail each.
    faults: List[Tuple[str, str]] = []
    # Numbers that conditions and the health checks read, and that are never published.
    measures: Dict[str, Optional[int]] = {}


class Probe(NamedTuple):
    name: str
    discover: Callable[[Host, Settings], Finding]
    resources: Sequence[Resource]
    # Keys of the config that the probe brings along, beside those of `config/schema.py`.
    keys: Sequence[Key[Any]] = ()
    # For files that also hold serial numbers or addresses: patterns for the path, and for the
    # lines that a capture keeps.
    kept_lines: Dict[str, str] = {}


def find_program(host: Host, settings: Settings, name: str) -> Optional[str]:
    """Find a program that is to be run, on `PATH` and then on the config's `search_path`."""
    from ..system.programs import program_folders

    if "/" in name:
        return name
    return host.which(name, program_folders(settings.search_path))
