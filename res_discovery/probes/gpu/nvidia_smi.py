"""Finds NVIDIA cards through nvidia-smi, for a host on which NVML cannot be loaded.

It prints errors among its results, so the form of everything that it says is checked.
"""

import re

from ...model.gpus import Gpu, Survey, domain_name
from ...system.errors import DriverError
from ...system.hints import Dict, List, Optional, Tuple
from .. import Host
from .faults import HARDWARE_SLOWDOWN, HOSTS_VGPUS, POWER_BRAKE, PROHIBITED, THERMAL_SLOWDOWN
from .naming import profile_in
from .pci import sysfs_address

_BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
# The columns to ask for, each with the form of a valid cell. A group is the part that counts.
COLUMNS = {
    "pci.bus_id": _BUS_ID,
    "name": r"(?!N/A|ERR!|Unknown Error)[^\[].*",
    "memory.total": r"([0-9]{1,9})(?: MiB)?",
    "driver_version": r"([0-9]+(?:\.[0-9]+)+)(?: \[.*)?",
    "mig.mode.current": r"Enabled",
    "compute_cap": r"[0-9]{1,2}\.[0-9]",
}
# A driver that lacks a column refuses the whole query. These are then dropped from the right.
_NEWER_COLUMNS = ("mig.mode.current", "compute_cap")
_INVALID_ARGUMENT = 2  # an exit status
_LOST = re.compile(r"Unable to determine|GPU is lost|GPU requires reset")
_ERROR = re.compile(_LOST.pattern + "|Unknown Error")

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
# For each fact: a pattern for the titles of the numbers that add up to it.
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
_UNKNOWN_ERROR = 999  # NVML's number


def survey(host: Host, program: str) -> Survey:
    columns = list(COLUMNS)
    while True:
        query = "--query-gpu=" + ",".join(columns)
        table = host.run([program, query, "--format=csv,noheader,nounits"])
        if table.status != _INVALID_ARGUMENT or columns[-1] not in _NEWER_COLUMNS:
            break
        columns.pop()
    rows = _parse_table(table.text, columns)
    said = (table.errors or table.text)[:200]
    complaint = f"nvidia-smi exited with status {table.status}: {said}"
    if not rows:
        if table.status and "No devices were found" not in table.text:
            raise DriverError(f"smi_status_{table.status}", complaint)
        return Survey()

    errors = [line.strip() for line in table.text.splitlines() if _ERROR.search(line)]
    problems = errors
    if table.status and not errors:
        errors = [said.partition("\n")[0]]
        problems = [complaint]
    faults = [("gpu_missing", "") for error in errors if _LOST.search(error)]
    return Survey(_cards(host, program, rows), problems, faults)


def _parse_table(text: str, columns: List[str]) -> List[Dict[str, str]]:
    """Return each card's valid cells by their columns."""
    rows = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        extra = len(cells) - len(columns)
        if extra < 0 or _ERROR.search(line):
            continue
        cells[1 : 2 + extra] = [" ".join(cells[1 : 2 + extra])]  # Only a name can hold a comma.
        row = {}
        for column, cell in zip(columns, cells):
            match = re.fullmatch(COLUMNS[column], cell)
            if match:
                row[column] = match[match.lastindex or 0]
        if "pci.bus_id" in row:
            rows.append(row)
    return rows


def _cards(host: Host, program: str, rows: List[Dict[str, str]]) -> List[Gpu]:
    """Describe each row's card, with what only `nvidia-smi -q` and `nvidia-smi -L` tell."""
    details = host.run([program, "-q"]).text
    cuda = _search(r"(?m)^CUDA (?:UMD )?Version *: ([0-9]{1,2}\.[0-9]{1,2})\b", details)
    reports = by_card(details)
    has_slices = any(map(_instances, reports.values()))
    listing = host.run([program, "-L"]).text if has_slices else ""
    gpus = []
    for row in rows:
        address = sysfs_address(row["pci.bus_id"])
        report = reports.get(address, "")
        sizes = [_memory_mib(device) for device in _instances(report)]
        gpu = Gpu(
            vendor="nvidia",
            address=address,
            name=row.get("name"),
            capability=row.get("compute_cap"),
            memory_mib=int(row.get("memory.total", 0)) or None,
            slices_mib=sizes if sizes or "mig.mode.current" in row else None,
            driver=row.get("driver_version"),
            cuda=cuda,
            health=health_facts(report),
            nvlink_domain=domain(report),
            profiles=_profiles(report, listing),
        )
        gpus.append(gpu)
    return gpus


def _search(pattern: str, text: str) -> Optional[str]:
    """Return what the pattern's group matches, or None."""
    match = re.search(pattern, text)
    return match[1] if match else None


def by_card(details: str) -> Dict[str, str]:
    """Split the output of `nvidia-smi -q` into the report of each card, by its address."""
    parts = re.split(rf"(?m)^GPU ({_BUS_ID})[ \r]*$", details)
    return dict(zip(map(sysfs_address, parts[1::2]), parts[2::2]))


def _instances(report: str) -> List[str]:
    """Return the text of one MIG device of each GPU instance."""
    instances = {}
    for device in re.split(r"(?m)^ *MIG Device[ \r]*$", report)[1:]:
        number = _search(r"GPU Instance ID *: ([0-9]+)", device)
        if number:
            instances[number] = device
    return list(instances.values())


def _memory_mib(device: str) -> int:
    return int(_search(r"FB Memory Usage\s+Total *: (?:([0-9]{1,9}) MiB)?", device) or 0)


def _profiles(report: str, listing: str) -> List[str]:
    """Find each instance's profile in `nvidia-smi -L`, by its card's UUID and its own index."""
    uuid = _search(r"GPU UUID *: (\S+)", report)
    own_lines = listing.partition(uuid)[2].partition("\nGPU ")[0] if uuid else ""
    names = {index: name for name, index in re.findall(r"MIG (\S+) +Device +([0-9]+):", own_lines)}
    indices = [_search(r"Index *: ([0-9]+)", device) for device in _instances(report)]
    return [profile_in(names.get(index)) for index in indices]


def health_facts(report: str) -> Dict[str, int]:
    """Read a card's health facts from its report, with the names and numbers of NVML's."""
    fields = _fields(report)

    def texts_at(pattern: str) -> List[str]:
        return [text for path, text in fields.items() if re.fullmatch(pattern, path)]

    facts = {}
    for name, (pattern, numbers) in _WORDS.items():
        known = [numbers[text] for text in texts_at(pattern) if text in numbers]
        if known:
            facts[name] = max(known)
    for name, pattern in _SUMS.items():
        counts = [text for text in texts_at(pattern) if re.fullmatch("[0-9]{1,18}x?", text)]
        if counts:
            facts[name] = sum(int(text.rstrip("x")) for text in counts)
    for title, bit in _SLOWDOWNS.items():
        for text in texts_at(f"Clocks (Event|Throttle) Reasons/(.*/)?{title}"):
            facts.setdefault("slowdown", 0)
            if text == "Active":
                facts["slowdown"] |= bit
    status = fields.get("Fabric/Status")
    if status and not re.search("(?i)success|n/a|supported|permission", status):
        facts["fabric_status"] = _UNKNOWN_ERROR
    # Each run of nvidia-smi then starts the registration afresh, and cannot wait for its end.
    if fields.get("Persistence Mode") == "Disabled" and fields.get("Fabric/State") != "Completed":
        facts.pop("fabric_state", None)
    return facts


def domain(report: str) -> Optional[str]:
    fields = _fields(report)
    titles = ("State", "Status", "ClusterUUID", "CliqueId")
    text = " ".join(fields.get(f"Fabric/{title}", "") for title in titles)
    match = re.fullmatch(r"Completed Success ([0-9a-fA-F-]{36}) ([0-9]{1,10})", text)
    return domain_name(match[1].lower().replace("-", ""), int(match[2])) if match else None


def _fields(report: str) -> Dict[str, str]:
    """Return each value under the path of the titles above it, such as `Fabric/State`."""
    fields = {}
    titles: List[Tuple[int, str]] = []  # each with its indent
    for line in filter(str.strip, report.splitlines()):
        indent = len(line) - len(line.lstrip())
        title, _, text = line.partition(" : ")
        titles = [(depth, above) for depth, above in titles[:9] if depth < indent]
        titles.append((indent, title.strip()))
        fields["/".join(title for _, title in titles)] = text.strip()
    return fields
