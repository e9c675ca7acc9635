"""A fault is one thing that is wrong with a host, and a check is a kind of fault."""

from ..system.hints import Dict, List, NamedTuple
from ..system.text import safe

# Each check, and whether it keeps jobs off the host unless the config says otherwise.
CHECKS = {
    "gpu_missing": True,
    "gpu_driver": True,
    "gpu_memory": True,
    "gpu_reset": True,
    "gpu_fabric": True,
    "gpu_not_ready": False,
    "gpu_ecc": False,
    "gpu_link": False,
    "gpu_nvlink": False,
    "gpu_slowdown": False,
    "link_speed": False,
    "probe": False,
}
# These say which is meant, where a check and a key of `expect` have one name.
EXPECTATION, OWN_CHECK = "expect.", "check."
FAULTS, DEGRADED, GPU_DEGRADED = "node_faults", "degraded", "gpu_degraded"


class Fault(NamedTuple):
    check: str
    detail: str = ""
    # The probe that finds it. While that probe times out, the fault neither shows nor clears.
    probe: str = "gpu"
    # Whether the host has less than `expect` asks. Its check is then the key of `expect`.
    is_shortfall: bool = False

    def element(self) -> str:
        """Return the fault as it is published in `node_faults`."""
        if self.detail:
            return safe(f"{self.check}.{self.detail}")
        return safe(self.check)

    def identity(self) -> str:
        """Name the fault across runs, so that 3 GPUs of 4 and then 2 of 4 count as one fault."""
        if self.is_shortfall:
            return "expect " + self.check
        if self.check == "gpu_driver":
            return self.check
        return self.element()

    def name_in_config(self) -> str:
        """Return its name under `health`. `gpu_driver` is both a check and a resource."""
        if self.is_shortfall and self.check in CHECKS:
            return EXPECTATION + self.check
        return self.check

    def blocks(self, choices: Dict[str, bool]) -> bool:
        """Say whether it makes its host degraded. `choices` is the config's `health.block`."""
        by_default = self.is_shortfall or CHECKS[self.check]
        return choices.get(self.name_in_config(), by_default)

    def is_among(self, names: List[str]) -> bool:
        """Say whether `names` has this fault's check, or this fault as it is published."""
        return self.name_in_config() in names or self.element() in names
