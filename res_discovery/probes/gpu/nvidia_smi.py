"""Reads nvidia-smi. It prints errors among its results, so the form of each cell is checked."""

import re

from ...host.live import Host
from ...model.gpus import Gpu, Survey, domain_name
from ...system.errors import DriverError
from ...system.hints import Dict, List, Optional, Tuple
from .faults import HARDWARE_SLOWDOWN, HOSTS_VGPUS, POWER_BRAKE, PROHIBITED, THERMAL_SLOWDOWN
from .models import profile_in
from .pci import sysfs_address

_ALWAYS = ("pci.bus_id", "name", "memory.total", "driver_version")
# A driver that lacks a field refuses the whole query. These are dropped from the right.
_NEWER = ("mig.mode.current", "compute_cap")
_INVALID_ARGUMENT = 2
_BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_FORMS = {
    "pci.bus_id": _BUS_ID,
    "name": r"(?!N/A|ERR!|Unknown Error)[^\[].*",
    "memory.total": r"([0-9]{1,9})(?: MiB)?",
    "driver_version": r"([0-9]+(?:\.[0-9]+)+)(?: \[.*)?",
    "mig.mode.current": r"Enabled",
    "compute_cap": r"[0-9]{1,2}\.[0-9]",
}
_LOST = re.compile(r"Unable to determine|GPU is lost|GPU requires reset")
_ERROR = re.compile(_LOST.pattern + "|Unknown Error")


def survey(host: Host, program: str) -> Survey:
    for dropped in range(len(_NEWER) + 1):
        fields = [*_ALWAYS, *_NEWER[: len(_NEWER) - dropped]]
        query = ["--query-gpu=" + ",".join(fields), "--format=csv,noheader,nounits"]
        table = host.run([program, *query])
        if table.status != _INVALID_ARGUMENT:
            break
    rows = parse_table(table.text, fields)
    said = (table.errors or table.text)[:200] if table.status else ""
    complaint = f"nvidia-smi exited with status {table.status}: {said}"
    if not rows:
        if table.status and "No devices were found" not in table.text:
            raise DriverError(f"smi_status_{table.status}", complaint)
        return Survey()
    details = host.run([program, "-q"]).text
    cuda, slices, cards = cuda_version(details), parse_slices(details), by_card(details)
    errors = [line.strip() for line in table.text.splitlines() if _ERROR.search(line)]
    listed = host.run([program, "-L"]).text if slices else ""
    gpus = [_gpu(row, cuda, slices, cards) for row in rows]
    return Survey(
        [gpu._replace(profiles=_profiles(cards.get(gpu.address, ""), listed)) for gpu in gpus],
        problems=errors or ([complaint] if table.status else []),
        faults=[("gpu_missing", "") for k in errors or said.split("\n")[:1] if _LOST.search(k)],
    )


def parse_table(text: str, fields: List[str]) -> List[Dict[str, str]]:
    rows = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        extra = len(cells) - len(fields)
        if extra < 0 or _ERROR.search(line):
            continue
        cells[1 : 2 + extra] = [" ".join(cells[1 : 2 + extra])]  # Only a name can hold a comma.
        matches = {field: re.fullmatch(_FORMS[field], cell) for field, cell in zip(fields, cells)}
        if matches["pci.bus_id"]:
            rows.append({field: m.group(m.lastindex or 0) for field, m in matches.items() if m})
    return rows


def _gpu(
    row: Dict[str, str], cuda: Optional[str], slices: Dict[str, List[int]], cards: Dict[str, str]
) -> Gpu:
    address = sysfs_address(row["pci.bus_id"])
    return Gpu(
        vendor="nvidia",
        address=address,
        name=row.get("name"),
        capability=row.get("compute_cap"),
        memory_mib=int(row.get("memory.total", 0)) or None,
        slices_mib=slices.get(address, [] if "mig.mode.current" in row else None),
        driver=row.get("driver_version"),
        cuda=cuda,
        health=facts(cards.get(address, "")),
        nvlink_domain=domain(cards.get(address, "")),
    )


def cuda_version(details: str) -> Optional[str]:
    match = re.search(r"^CUDA (?:UMD )?Version *: ([0-9]{1,2}\.[0-9]{1,2})\b", details, re.M)
    return match.group(1) if match else None


def by_card(details: str) -> Dict[str, str]:
    """Splits the output of `nvidia-smi -q` into the text of each card, by its address."""
    parts = re.split(rf"^GPU ({_BUS_ID})[ \r]*$", details, flags=re.M)
    return dict(zip(map(sysfs_address, parts[1::2]), parts[2::2]))


def parse_slices(details: str) -> Dict[str, List[int]]:
    """Reads from `nvidia-smi -q` the memory of each MIG GPU instance, by card."""

    def memory(device: str) -> int:
        found = re.search(r"FB Memory Usage\s+Total *: (?:([0-9]{1,9}) MiB)?", device)
        return int(found.group(1) or 0) if found else 0

    slices = {k: list(map(memory, _instances(card))) for k, card in by_card(details).items()}
    return {address: sizes for address, sizes in slices.items() if sizes}


def _instances(card: str) -> List[str]:
    """Gives the text of one MIG device of each GPU instance."""
    devices = re.split(r"^ *MIG Device[ \r]*$", card, flags=re.M)[1:]
    numbered = ((re.search(r"GPU Instance ID *: ([0-9]+)", each), each) for each in devices)
    return list({number.group(1): device for number, device in numbered if number}.values())


def _profiles(card: str, listed: str) -> List[str]:
    """Only `nvidia-smi -L` names the profiles. It has a card's UUID, and each device's index."""
    uuid = re.search(r"GPU UUID *: (\S+)", card)
    own = listed.partition(uuid.group(1))[2].partition("\nGPU ")[0] if uuid else ""
    names = {index: name for name, index in re.findall(r"MIG (\S+) +Device +([0-9]+):", own)}
    indices = (re.search(r"Index *: ([0-9]+)", device) for device in _instances(card))
    return [profile_in(index and names.get(index.group(1))) for index in indices]


# Reads a card's health facts from its part of the output of `nvidia-smi -q`.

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
