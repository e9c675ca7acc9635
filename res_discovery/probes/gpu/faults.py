"""Finds what is wrong with a host's GPUs: a failed driver, a missing card, or a card's health."""

from ...model.faults import Fault
from ...model.gpus import Gpu, Survey
from ...system.errors import DriverError, ProbeError
from ...system.hints import List, Sequence
from .. import Host, Settings
from . import pci
from .pci import Device

# NVML's numbers.
_RESETS = (1, 2, 4, 6, 7)  # of the card, the bus or the host
_LINK_RECOVERIES = (3, 5)  # of peer traffic, or of the IMEX domain
_FABRIC_STARTING = (1, 2)
_FABRIC_COMPLETE = 3
_FABRIC_IS_REGISTERED = (0, 3)  # the statuses Success and Not Supported
HARDWARE_SLOWDOWN, THERMAL_SLOWDOWN, POWER_BRAKE = 0x8, 0x40, 0x80
PROHIBITED = 2  # a compute mode
HOSTS_VGPUS = 3  # a mode of virtualization, in which only guests can use the card
_RETIRED_PAGES_LIMIT = 63  # The driver has room for 64.

_BEYOND_REPAIR = ("remap_failed", "unrepairable", "ras_uncorrectable")
_AWAITING_REPAIR = ("remap_pending", "retirement_pending", "volatile_uncorrectable")


def of_failed_driver(error: ProbeError, expected: List[Device], settings: Settings) -> Survey:
    """Return the survey of a vendor whose driver has failed. That is a fault only with cards."""
    if not expected:
        return Survey(problems=[str(error)])
    if not pci.not_excluded(expected, settings):  # It may fail where all its cards are excluded.
        return Survey()
    code = error.code if isinstance(error, DriverError) else "failed"
    return Survey(problems=[str(error)], faults=[("gpu_driver", code)])


def with_missing_cards(
    survey: Survey,
    vendor: str,
    host: Host,
    settings: Settings,
    on_bus: List[Device],
    expected: List[Device],
) -> Survey:
    """Replace the survey's faults with those of the expected cards that have not answered."""
    known = {card.address for card in expected}
    dead = [Device(vendor, address) for address in survey.dead if address not in known]
    missing = _missing(host, survey.gpus, expected + dead)
    if not missing:  # The driver may still report a lost card that was never seen.
        return survey
    addresses = [card.address for card in pci.not_excluded(missing, settings)]
    if not addresses:
        return survey._replace(problems=[], faults=[])

    has_no_driver = on_bus and not any(device.driver for device in on_bus)
    if has_no_driver and not survey.gpus and not survey.problems:
        faults = [("gpu_driver", "not_loaded")]
    else:
        faults = [("gpu_missing", address) for address in addresses]

    problems = survey.problems
    bus_addresses = {device.address for device in on_bus}
    still_on_bus = ", ".join(address for address in addresses if address in bus_addresses)
    if still_on_bus and not problems:
        problems = [f"no working driver for the {vendor} GPU at {still_on_bus}"]
    return survey._replace(problems=problems, faults=faults)


def _missing(host: Host, gpus: List[Gpu], expected: List[Device]) -> List[Device]:
    answered = [gpu.address for gpu in gpus]
    missing = [card for card in expected if card.address not in answered]
    # A driver may give no address, or not the bus's. Such a card can be one that seems missing.
    unplaced = [
        address
        for address in answered
        if not address or not host.exists(f"{pci.DEVICES}/{address}")
    ]
    if len(missing) <= len(unplaced) and all(card.driver for card in missing):
        return []
    return missing


def of_card(gpu: Gpu, ignored: List[str], beside: Sequence[Gpu] = ()) -> List[Fault]:
    """List the faults in a card's health facts. A fact that its driver lacks is never a fault.

    Its links are compared with those of the cards in `beside` that are of the same model.
    """

    def fact(name: str) -> int:
        return gpu.health.get(name, 0)

    def best(name: str) -> int:
        return max(card.health.get(name, 0) for card in (gpu, *beside) if card.name == gpu.name)

    # The driver's maximum alone proves nothing: it gives 16 for a T4 that is wired with 8 lanes.
    is_narrow = 0 < fact("link_width") < min(fact("slot_width"), best("widest_link"))
    # MIG turns a card's NVLinks off.
    has_nvlinks = "active_nvlinks" in gpu.health and gpu.slices_mib is None
    is_worn_out = fact("retired_pages") >= _RETIRED_PAGES_LIMIT
    fabric_is_bad = fact("fabric_status") not in _FABRIC_IS_REGISTERED or fact("fabric_unhealthy")
    fabric_has_failed = fact("fabric_state") == _FABRIC_COMPLETE and fabric_is_bad
    is_barred = fact("compute_mode") == PROHIBITED or fact("virtualization") == HOSTS_VGPUS
    checks = {
        "gpu_memory": is_worn_out or any(map(fact, _BEYOND_REPAIR)),
        "gpu_reset": fact("recovery_action") in _RESETS,
        "gpu_fabric": awaits_fabric(gpu) or fabric_has_failed,
        "gpu_not_ready": is_barred or fact("awaits_attestation"),
        "gpu_ecc": any(map(fact, _AWAITING_REPAIR)),
        "gpu_link": is_narrow or fact("recovery_action") in _LINK_RECOVERIES,
        "gpu_nvlink": has_nvlinks and fact("active_nvlinks") < best("active_nvlinks"),
        "gpu_slowdown": fact("slowdown") & (HARDWARE_SLOWDOWN | THERMAL_SLOWDOWN | POWER_BRAKE),
    }
    faults = [Fault(check, gpu.address) for check, applies in checks.items() if applies]
    return [fault for fault in faults if not fault.is_among(ignored)]


def awaits_fabric(gpu: Gpu) -> bool:
    """Say whether the card has yet to register. Under MIG the driver stops trying, by design."""
    return gpu.health.get("fabric_state") in _FABRIC_STARTING and gpu.slices_mib is None


def is_usable(gpu: Gpu, ignored: List[str]) -> bool:
    return not any(fault.check in ("gpu_memory", "gpu_reset") for fault in of_card(gpu, ignored))
