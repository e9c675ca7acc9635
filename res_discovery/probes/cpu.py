"""Finds the CPU's flags, vendor and microarchitecture in /proc/cpuinfo, or else by py-cpuinfo."""

import os

from ..model.values import ARRAY, STRING, Value
from ..system.errors import ProbeError
from ..system.hints import Dict, List, Optional
from . import Finding, Host, Probe, Resource, Settings

VENDORS = {
    "GenuineIntel": "intel",
    "AuthenticAMD": "amd",
    "HygonGenuine": "hygon",
    "CentaurHauls": "centaur",
    "Shanghai": "zhaoxin",
    "IBM/S390": "ibm",
}
_RISCV_VENDORS = {"0x489": "sifive", "0x5b7": "thead", "0x710": "spacemit"}
# Each architecture has its own name for the field with the flags.
_FLAG_FIELDS = ("flags", "Features", "features", "isa")
_WANTED_FIELDS = {
    *_FLAG_FIELDS,
    *("vendor_id", "model name", "cpu", "CPU implementer", "CPU part", "uarch", "mvendorid"),
    *("cpu family", "model"),
}
_PY_CPUINFO_KEYS = {"flags": "flags", "vendor_id": "vendor_id_raw", "model name": "brand_raw"}

# Each field's distinct values, in order. A field has several where cores differ.
Fields = Dict[str, List[str]]


def discover(host: Host, settings: Settings) -> Finding:
    fields = read_cpuinfo(host)
    if not fields:
        if host.live:
            raise ProbeError("neither /proc/cpuinfo nor py-cpuinfo describes the CPU")
        return Finding()
    machine = host.ask("machine", lambda: os.uname().machine)
    inputs = (fields, machine, settings.cpu_flag_filter)
    return Finding(host.remember("cpu", inputs, lambda: _describe(*inputs)))


def read_cpuinfo(host: Host) -> Fields:
    text = host.read_once("/proc/cpuinfo")
    if not text:
        return ask_py_cpuinfo(host)
    fields: Fields = {}
    for line in dict.fromkeys(text.split("\n")):  # Most lines are the same for every core.
        key, _, value = line.partition(":")
        if key.strip() in _WANTED_FIELDS and value.strip():
            fields.setdefault(key.strip(), []).append(value.strip())
    return fields


def first_values(fields: Fields) -> Dict[str, str]:
    return {key: values[0] for key, values in fields.items()}


def ask_py_cpuinfo(host: Host) -> Fields:
    """Ask py-cpuinfo, which takes over a second and so runs only once a boot."""
    name = "py-cpuinfo"
    return host.ask(name, lambda: host.remember(name, host.boot_id(), _run_py_cpuinfo)) or {}


def _run_py_cpuinfo() -> Fields:
    try:
        from cpuinfo import cpuinfo

        # Every public function starts a new Python on the library's file, which a bundle lacks.
        info = cpuinfo._get_cpu_info_internal()
    except Exception:  # It raises bare Exception on a CPU that it does not know.
        return {}
    info["flags"] = " ".join(info.get("flags", ()))
    return {field: [str(info[key])] for field, key in _PY_CPUINFO_KEYS.items() if info.get(key)}


def _describe(fields: Fields, machine: Optional[str], patterns: List[str]) -> Dict[str, Value]:
    import re

    from . import microarchitecture

    ids = first_values(fields)
    flags = _common_flags(fields)
    values: Dict[str, Value] = {"cpu_flag": flags, "cpu_vendor": _vendor(ids), "cpu_arch": None}
    if patterns:
        values["cpu_flag"] = [
            flag for flag in flags if any(re.search(pattern, flag) for pattern in patterns)
        ]
    machine = machine or _guess_machine(ids)
    if machine:
        values["cpu_arch"] = microarchitecture.lineage(ids, flags, machine)
    return values


def _common_flags(fields: Fields) -> List[str]:
    """List the flags that every core has, in the first core's order."""
    for key in _FLAG_FIELDS:
        if key in fields:
            separator = "_" if key == "isa" else None
            cores = [text.split(separator) for text in fields[key]]
            common = set(cores[0]).intersection(*cores)
            return [flag for flag in cores[0] if flag in common]
    return []


def _vendor(ids: Dict[str, str]) -> Optional[str]:
    from . import microarchitecture

    if "vendor_id" in ids:
        return VENDORS.get(ids["vendor_id"], ids["vendor_id"].lower())
    if "CPU implementer" in ids:
        maker = microarchitecture.arm_vendor(ids["CPU implementer"]) or ids["CPU implementer"]
        return maker.split()[0].lower()
    if _is_power(ids):
        return "ibm"
    if "," in ids.get("uarch", ""):  # such as `sifive,u74-mc`
        return ids["uarch"].split(",")[0].lower()
    return _RISCV_VENDORS.get(ids.get("mvendorid", ""))


def _is_power(ids: Dict[str, str]) -> bool:
    return ids.get("cpu", "").upper().startswith(("POWER", "PPC"))


def _guess_machine(ids: Dict[str, str]) -> Optional[str]:
    """Work out what `uname -m` would say, for a capture that has not stored it."""
    if _is_power(ids):
        big_endian = ("POWER4", "POWER5", "POWER6", "POWER7", "PPC")
        return "ppc64" if ids["cpu"].upper().startswith(big_endian) else "ppc64le"
    if ids.get("vendor_id") == "IBM/S390":
        return "s390x"
    for key, machine in {"flags": "x86_64", "Features": "aarch64", "isa": "riscv64"}.items():
        if key in ids:
            return machine
    return None


PROBE = Probe(
    "cpu",
    discover,
    [
        Resource("cpu_flag", ARRAY, meaning="flags that every core has"),
        Resource("cpu_vendor", STRING, meaning="the CPU's maker"),
        Resource("cpu_arch", ARRAY, meaning="the microarchitecture, then its ancestors"),
    ],
    kept_lines={"/proc/cpuinfo": r"(processor|{})\s*:".format("|".join(sorted(_WANTED_FIELDS)))},
)
