"""Judges the health facts of one card. What a driver does not support is no fact, and no fault."""

from ..base.hints import Callable, List, Tuple
from ..model.faults import Fault
from ..model.gpus import Gpu

# NVML's numbers.
_RESETS = (1, 2, 4, 6, 7)  # of the card, the bus or the host
_LINK_RECOVERIES = (3, 5)  # of peer traffic, or of the IMEX domain
_FABRIC_STARTING, _FABRIC_COMPLETE = (1, 2), 3
_SUCCESS, _NOT_SUPPORTED = 0, 3
HARDWARE_SLOWDOWN, THERMAL_SLOWDOWN, POWER_BRAKE = 0x8, 0x40, 0x80
# The driver has room for 64.
RETIRED_PAGES_LIMIT = 63


_RULES: List[Tuple[str, Callable[[Callable[[str], int]], object]]] = [
    ("gpu_memory", lambda fact: fact("remap_failed")),
    ("gpu_memory", lambda fact: fact("unrepairable")),
    ("gpu_memory", lambda fact: fact("retired_pages") >= RETIRED_PAGES_LIMIT),
    ("gpu_memory", lambda fact: fact("ras_uncorrectable")),
    ("gpu_reset", lambda fact: fact("recovery_action") in _RESETS),
    ("gpu_fabric", lambda fact: fact("fabric_state") in _FABRIC_STARTING),
    (
        "gpu_fabric",
        lambda fact: (
            fact("fabric_state") == _FABRIC_COMPLETE
            and fact("fabric_status") not in (_SUCCESS, _NOT_SUPPORTED)
        ),
    ),
    ("gpu_ecc", lambda fact: fact("remap_pending")),
    ("gpu_ecc", lambda fact: fact("retirement_pending")),
    ("gpu_ecc", lambda fact: fact("volatile_uncorrectable")),
    ("gpu_link", lambda fact: 0 < fact("link_width") < fact("slot_width")),
    ("gpu_link", lambda fact: fact("recovery_action") in _LINK_RECOVERIES),
    (
        "gpu_slowdown",
        lambda fact: fact("slowdown") & (HARDWARE_SLOWDOWN | THERMAL_SLOWDOWN | POWER_BRAKE),
    ),
]
_UNUSABLE = ("gpu_memory", "gpu_reset")


def faults(gpu: Gpu, ignored: List[str]) -> List[Fault]:
    def fact(name: str) -> int:
        return gpu.health.get(name, 0)

    checks = dict.fromkeys(check for check, applies in _RULES if applies(fact))
    found = (Fault(check, gpu.address) for check in checks)
    return [fault for fault in found if not fault.is_among(ignored)]


def is_usable(gpu: Gpu, ignored: List[str]) -> bool:
    return not any(fault.check in _UNUSABLE for fault in faults(gpu, ignored))
