"""What can be wrong with a host."""

from ..base.hints import Dict, List, NamedTuple
from ..base.text import safe

# Each check, and whether it keeps jobs off the host unless the config says otherwise.
CHECKS = {
    "gpu_missing": True,
    "gpu_driver": True,
    "gpu_memory": True,
    "gpu_reset": True,
    "gpu_fabric": True,
    "gpu_ecc": False,
    "gpu_link": False,
    "gpu_slowdown": False,
    "probe": False,
}
FAULTS, DEGRADED = "node_faults", "degraded"
# What `expect` takes beside the resources.
MEMORY, CPUS = "mem", "cpus"


class Fault(NamedTuple):
    check: str
    detail: str = ""
    # Whose result it rests on. While that is unknown, the fault is neither there nor gone.
    probe: str = "gpu"
    # It is a key of `expect`, and its check is that key.
    is_shortfall: bool = False

    def element(self) -> str:
        return safe(f"{self.check}.{self.detail}" if self.detail else self.check)

    def identity(self) -> str:
        """Three GPUs of four and then two of four are one fault."""
        if self.is_shortfall:
            return "expect " + self.check
        return self.check if self.check == "gpu_driver" else self.element()

    def blocks(self, choices: Dict[str, bool]) -> bool:
        return choices.get(self.check, self.is_shortfall or CHECKS[self.check])

    def is_among(self, names: List[str]) -> bool:
        """A name is a check, or one fault as it is published."""
        return self.check in names or self.element() in names
