"""Finds a card's faults in its health facts. A fact that its driver lacks is never a fault."""

from ...model.faults import Fault
from ...model.gpus import Gpu
from ...system.hints import List, Sequence

# NVML's numbers.
_RESETS = (1, 2, 4, 6, 7)  # of the card, the bus or the host
_LINK_RECOVERIES = (3, 5)  # of peer traffic, or of the IMEX domain
_FABRIC_STARTING, _FABRIC_COMPLETE = (1, 2), 3
_SUCCESS, _NOT_SUPPORTED = 0, 3
HARDWARE_SLOWDOWN, THERMAL_SLOWDOWN, POWER_BRAKE = 0x8, 0x40, 0x80
PROHIBITED = 2  # a compute mode
HOSTS_VGPUS = 3  # a mode of virtualization, in which only guests can use the card
# The driver has room for 64.
RETIRED_PAGES_LIMIT = 63
_BEYOND_REPAIR = ("remap_failed", "unrepairable", "ras_uncorrectable")
_AWAITING_REPAIR = ("remap_pending", "retirement_pending", "volatile_uncorrectable")
_UNUSABLE = ("gpu_memory", "gpu_reset")


def faults(gpu: Gpu, ignored: List[str], beside: Sequence[Gpu] = ()) -> List[Fault]:
    """Lists the card's faults. Its links are compared with those of like cards in `beside`."""

    def fact(name: str) -> int:
        return gpu.health.get(name, 0)

    def best(name: str) -> int:
        return max(each.health.get(name, 0) for each in (gpu, *beside) if each.name == gpu.name)

    # The driver's maximum alone proves nothing: it gives 16 for a T4 that is wired with 8 lanes.
    is_narrow = 0 < fact("link_width") < min(fact("slot_width"), best("widest_link"))
    # MIG turns a card's NVLinks off.
    has_nvlinks = "active_nvlinks" in gpu.health and gpu.slices_mib is None
    is_worn_out = fact("retired_pages") >= RETIRED_PAGES_LIMIT
    fabric, action = fact("fabric_state"), fact("recovery_action")
    has_registered = fact("fabric_status") in (_SUCCESS, _NOT_SUPPORTED)
    fabric_failed = not has_registered or fact("fabric_unhealthy")
    is_barred = fact("compute_mode") == PROHIBITED or fact("virtualization") == HOSTS_VGPUS
    checks = {
        "gpu_memory": is_worn_out or any(map(fact, _BEYOND_REPAIR)),
        "gpu_reset": action in _RESETS,
        "gpu_fabric": awaits_fabric(gpu) or (fabric == _FABRIC_COMPLETE and fabric_failed),
        "gpu_not_ready": is_barred or fact("awaits_attestation"),
        "gpu_ecc": any(map(fact, _AWAITING_REPAIR)),
        "gpu_link": is_narrow or action in _LINK_RECOVERIES,
        "gpu_nvlink": has_nvlinks and fact("active_nvlinks") < best("active_nvlinks"),
        "gpu_slowdown": fact("slowdown") & (HARDWARE_SLOWDOWN | THERMAL_SLOWDOWN | POWER_BRAKE),
    }
    found = (Fault(check, gpu.address) for check, applies in checks.items() if applies)
    return [fault for fault in found if not fault.is_among(ignored)]


def awaits_fabric(gpu: Gpu) -> bool:
    """Says whether the card has yet to register. Under MIG the driver stops trying, by design."""
    return gpu.health.get("fabric_state") in _FABRIC_STARTING and gpu.slices_mib is None


def is_usable(gpu: Gpu, ignored: List[str]) -> bool:
    return not any(fault.check in _UNUSABLE for fault in faults(gpu, ignored))
