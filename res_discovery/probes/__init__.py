"""A probe finds the resources of one subject. `discovery.catalogue` lists each one's `PROBE`."""

from ..host.live import Host
from ..model.key import HostKey, Key, Options
from ..model.resources import Resource
from ..model.values import Value
from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

# These are what every probe is written with.
__all__ = ["Finding", "Host", "HostKey", "Key", "Options", "Probe", "Resource"]


class Finding(NamedTuple):
    """This is what a probe returns.

    With no values it is `absent`. Problems make it `partial` beside values, and `failed` without.
    """

    values: Dict[str, Value] = {}
    problems: List[str] = []
    remark: str = ""
    devices: List[Dict[str, Any]] = []
    # What is wrong with the hardware: a check and a detail each.
    faults: List[Tuple[str, str]] = []
    # What is found for the judging of health, and is no resource.
    facts: Dict[str, Any] = {}


class Probe(NamedTuple):
    name: str
    # Takes a Host and the Options.
    discover: Callable[..., Finding]
    resources: Sequence[Resource]
    # The keys of the config that its result depends on.
    keys: Sequence[Key[Any]] = ()
    # For files that also hold serial numbers or addresses: patterns for the path, and for the
    # lines that a capture keeps.
    kept_lines: Dict[str, str] = {}
    # A probe runs for its resources, or else where this key is set.
    runs_with: Optional[Key[Any]] = None
