"""A report is what one run found: the values, and the outcome of each probe."""

from ..system.hints import Any, Dict, List, NamedTuple, Tuple
from .faults import Fault
from .resources import Resource
from .values import Value, to_json

OK, ABSENT, PARTIAL, FAILED, TIMEOUT = "ok", "absent", "partial", "failed", "timeout"
TROUBLE = (PARTIAL, FAILED, TIMEOUT)


class Outcome(NamedTuple):
    status: str
    detail: str = ""
    seconds: float = 0.0
    values: Dict[str, Value] = {}
    devices: List[Dict[str, Any]] = []
    memory: Dict[str, Any] = {}
    # Each is a check and a detail.
    faults: List[Tuple[str, str]] = []
    facts: Dict[str, Any] = {}


class Report(NamedTuple):
    """`values` leaves out each resource that is unknown because its probe timed out."""

    resources: Dict[str, Resource]
    values: Dict[str, Value]
    probes: Dict[str, Outcome]
    faults: List[Fault] = []
    # The probes whose last values still stand.
    undecided: List[str] = []
    # For each resource that the site's rules have made, those that applied, counted from 0.
    rules: Dict[str, List[int]] = {}

    def troubles(self) -> Dict[str, Outcome]:
        return {name: each for name, each in self.probes.items() if each.status in TROUBLE}

    def complaints(self) -> List[str]:
        return [f"{name}: {each.status}: {each.detail}" for name, each in self.troubles().items()]

    def to_json(self) -> Dict[str, Any]:
        values = {k: to_json(self.resources[k].kind, value) for k, value in self.values.items()}
        probes: Dict[str, Dict[str, Any]] = {}
        for name, each in self.probes.items():
            probes[name] = {"status": each.status, "detail": each.detail, "seconds": each.seconds}
            if each.devices:
                probes[name]["devices"] = each.devices
        return {
            "resources": values,
            "probes": probes,
            **({"rules": self.rules} if self.rules else {}),
        }
