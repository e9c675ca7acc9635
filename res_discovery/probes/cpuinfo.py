"""Reads /proc/cpuinfo, with py-cpuinfo as the fallback."""

from ..host.live import Host
from ..system.hints import Dict, List, Optional

# Each field's distinct values, in order. A field has several where cores differ.
Fields = Dict[str, List[str]]

FLAG_FIELDS = ("flags", "Features", "features", "isa")
WANTED = {
    *FLAG_FIELDS,
    *("vendor_id", "model name", "cpu", "CPU implementer", "CPU part", "uarch", "mvendorid"),
    *("cpu family", "model"),
}
_LIBRARY_FIELDS = {"flags": "flags", "vendor_id": "vendor_id_raw", "model name": "brand_raw"}


def parse(text: str) -> Fields:
    fields: Dict[str, Dict[str, None]] = {}
    for line in dict.fromkeys(text.split("\n")):
        key, _, value = line.partition(":")
        if key.strip() in WANTED and value.strip():
            fields.setdefault(key.strip(), {})[value.strip()] = None
    return {key: list(values) for key, values in fields.items()}


def read(host: Host) -> Fields:
    text = host.read_once("/proc/cpuinfo")
    return parse(text) if text else from_library(host)


def first(fields: Fields, key: str) -> Optional[str]:
    return fields[key][0] if key in fields else None


def from_library(host: Host) -> Fields:
    """Asks py-cpuinfo, which takes over a second and so runs only once a boot."""
    name = "py-cpuinfo"
    return host.ask(name, lambda: host.remember(name, host.boot_id(), _run_library)) or {}


def _run_library() -> Fields:
    try:
        from cpuinfo import cpuinfo

        # The public function starts a new Python on the library's file, which a bundle lacks.
        info = cpuinfo._get_cpu_info_internal()
    except Exception:  # It raises bare Exception on a CPU that it does not know.
        return {}
    info["flags"] = " ".join(info.get("flags", ()))
    return {key: [str(info[name])] for key, name in _LIBRARY_FIELDS.items() if info.get(name)}
