"""A report is what one run found: the values, and the outcome of each probe."""

from ..system.hints import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional, Tuple
from .faults import Fault
from .resources import CUSTOM, Resource
from .values import Value, to_json

if TYPE_CHECKING:
    from .gpus import FoundGpu

OK, ABSENT, PARTIAL, FAILED, TIMEOUT = "ok", "absent", "partial", "failed", "timeout"
TROUBLE = (PARTIAL, FAILED, TIMEOUT)


class Outcome(NamedTuple):
    """How one probe has ended, with what it found. The fields of `Finding` are described there."""

    status: str
    detail: str = ""
    seconds: float = 0.0
    values: Dict[str, Value] = {}
    devices: List["FoundGpu"] = []
    faults: List[Tuple[str, str]] = []
    measures: Dict[str, Optional[int]] = {}
    # What it has added to `Host.memory`.
    memory: Dict[str, Any] = {}

    def has_failed(self) -> bool:
        """Say whether it gave nothing to go by."""
        return self.status in (FAILED, TIMEOUT)

    def to_json(self) -> Dict[str, Any]:
        document = {"status": self.status, "detail": self.detail, "seconds": self.seconds}
        if self.devices:
            document["devices"] = [device.to_json() for device in self.devices]
        return document


class Report(NamedTuple):
    # These two go by id. `values` lacks each one that is unknown because its probe timed out.
    resources: Dict[str, Resource]
    values: Dict[str, Value]
    probes: Dict[str, Outcome]
    faults: List[Fault] = []
    # The probes that have timed out, and whose last values still stand.
    undecided: List[str] = []
    # For each resource that the site's rules have made, the numbers of those that applied.
    rules: Dict[str, List[int]] = {}
    # The ids of the resources that go into `discovery_facts`, and not under their own names.
    packed: List[str] = []

    def with_outcome(self, probe: str, outcome: Outcome) -> "Report":
        return self._replace(probes={**self.probes, probe: outcome})

    def troubles(self) -> Dict[str, Outcome]:
        return {name: outcome for name, outcome in self.probes.items() if outcome.status in TROUBLE}

    def to_json(self) -> Dict[str, Any]:
        """Return what `show --json` prints, with the names that PBS knows."""
        document: Dict[str, Any] = {"resources": {}, "probes": {}}
        for resource_id, value in self.values.items():
            resource = self.resources[resource_id]
            section = "packed" if resource_id in self.packed else "resources"
            document.setdefault(section, {})[resource.name] = to_json(resource.kind, value)
        for name, outcome in self.probes.items():
            document["probes"][name] = outcome.to_json()
        for resource_id, numbers in self.rules.items():
            document.setdefault("rules", {})[resource_id[len(CUSTOM) :]] = numbers
        return document
