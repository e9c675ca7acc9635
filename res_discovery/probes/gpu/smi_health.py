"""Reads a card's health facts from its part of the output of `nvidia-smi -q`."""

import re

from ...model.gpus import domain_name
from ...system.hints import Dict, List, Optional, Tuple
from .faults import HARDWARE_SLOWDOWN, HOSTS_VGPUS, POWER_BRAKE, PROHIBITED, THERMAL_SLOWDOWN

_YES = {"Yes": 1, "No": 0}
# For each fact: a pattern for the titles that lead to it, and NVML's number for each word.
_WORDS = {
    "remap_pending": ("Remapped Rows/Pending", _YES),
    "remap_failed": ("Remapped Rows/Remapping Failure Occurred", _YES),
    "unrepairable": ("ECC Errors/Unrepairable Memory", _YES),
    "retirement_pending": ("Retired Pages/Pending.*", _YES),
    "recovery_action": (
        "GPU Recovery Action|GPU Reset Status/Reset Required",
        {**_YES, "None": 0, "Reset": 1, "Reboot": 2, "Drain P2P": 3, "Drain and Reset": 4},
    ),
    "fabric_state": ("Fabric/State", {"Not Started": 1, "In Progress": 2, "Completed": 3}),
    "fabric_unhealthy": ("Fabric/Health/(Summary|Route Unhealthy)", {"Unhealthy": 1, "True": 1}),
    "compute_mode": ("Compute Mode", {"Prohibited": PROHIBITED}),
    "virtualization": ("GPU Virtualization Mode/Virtualization Mode", {"Host VGPU": HOSTS_VGPUS}),
}
_SUMS = {
    "retired_pages": "Retired Pages/(Single|Double) Bit ECC",
    "volatile_uncorrectable": "ECC Errors/Volatile/([DS]RAM Uncorrectable.*|Double Bit/Total)",
    "link_width": "PCI/GPU Link Info/Link Width/Current",
    "slot_width": "PCI/GPU Link Info/Link Width/Max",
}
_SLOWDOWNS = {
    "HW Slowdown": HARDWARE_SLOWDOWN,
    "HW Thermal Slowdown": THERMAL_SLOWDOWN,
    "HW Power Brake Slowdown": POWER_BRAKE,
}
_UNKNOWN_ERROR = 999


def facts(card: str) -> Dict[str, int]:
    fields = _fields(card)

    def at(pattern: str) -> List[str]:
        return [text for path, text in fields.items() if re.fullmatch(pattern, path)]

    found = {}
    for name, (pattern, numbers) in _WORDS.items():
        known = [numbers[text] for text in at(pattern) if text in numbers]
        if known:
            found[name] = max(known)
    for name, pattern in _SUMS.items():
        counts = [text for text in at(pattern) if re.fullmatch("[0-9]{1,18}x?", text)]
        if counts:
            found[name] = sum(int(text.rstrip("x")) for text in counts)
    for title, bit in _SLOWDOWNS.items():
        for text in at(f"Clocks (Event|Throttle) Reasons/(.*/)?{title}"):
            found["slowdown"] = found.get("slowdown", 0) | (bit if text == "Active" else 0)
    if not re.search("(?i)^$|success|n/a|supported|permission", fields.get("Fabric/Status", "")):
        found["fabric_status"] = _UNKNOWN_ERROR
    # Each run of nvidia-smi then starts the registration afresh, and cannot wait for its end.
    if fields.get("Persistence Mode") == "Disabled" and fields.get("Fabric/State") != "Completed":
        found.pop("fabric_state", None)
    return found


def domain(card: str) -> Optional[str]:
    fields = _fields(card)
    texts = (fields.get(f"Fabric/{k}", "") for k in ("State", "Status", "ClusterUUID", "CliqueId"))
    match = re.fullmatch(r"Completed Success ([0-9a-fA-F-]{36}) ([0-9]{1,10})", " ".join(texts))
    return domain_name(match[1].lower().replace("-", ""), int(match[2])) if match else None


def _fields(card: str) -> Dict[str, str]:
    """Returns each value under the path of the titles above it, such as `Fabric/State`."""
    fields = {}
    titles: List[Tuple[int, str]] = []
    for line in filter(str.strip, card.splitlines()):
        indent, (title, _, text) = len(line) - len(line.lstrip()), line.partition(" : ")
        titles = [(depth, above) for depth, above in titles[:9] if depth < indent]
        titles.append((indent, title.strip()))
        fields["/".join(title for _, title in titles)] = text.strip()
    return fields
