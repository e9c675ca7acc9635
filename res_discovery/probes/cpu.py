"""Finds the CPU's flags, vendor and microarchitecture."""

import os

from ..model.values import ARRAY, STRING, Value
from ..system.errors import ProbeError
from ..system.hints import Dict, List, Optional
from . import Finding, Host, Probe, Resource, Settings, cpuinfo
from .cpuinfo import Fields, first

VENDORS = {
    "GenuineIntel": "intel",
    "AuthenticAMD": "amd",
    "HygonGenuine": "hygon",
    "CentaurHauls": "centaur",
    "Shanghai": "zhaoxin",
    "IBM/S390": "ibm",
}
_RISCV_VENDORS = {"0x489": "sifive", "0x5b7": "thead", "0x710": "spacemit"}


def discover(host: Host, settings: Settings) -> Finding:
    fields = cpuinfo.read(host)
    if not fields:
        if host.live:
            raise ProbeError("neither /proc/cpuinfo nor py-cpuinfo describes the CPU")
        return Finding()
    machine = host.ask("machine", lambda: os.uname().machine) or guess_machine(fields)
    inputs = (fields, machine, settings.cpu_flag_filter)
    return Finding(host.remember("cpu", inputs, lambda: describe(*inputs)))


def describe(fields: Fields, machine: Optional[str], filters: List[str]) -> Dict[str, Value]:
    import re

    from . import microarchitecture

    flags = common_flags(fields)
    patterns = [re.compile(pattern) for pattern in filters]
    return {
        "cpu_flag": [f for f in flags if not patterns or any(p.search(f) for p in patterns)],
        "cpu_vendor": vendor(fields),
        "cpu_arch": microarchitecture.lineage(fields, flags, machine) if machine else None,
    }


def common_flags(fields: Fields) -> List[str]:
    key = next((key for key in cpuinfo.FLAG_FIELDS if key in fields), None)
    if key is None:
        return []
    cores = [line.split("_" if key == "isa" else None) for line in fields[key]]
    everywhere = set(cores[0]).intersection(*cores)
    return [flag for flag in cores[0] if flag in everywhere]


def vendor(fields: Fields) -> Optional[str]:
    from . import microarchitecture

    name, implementer = first(fields, "vendor_id"), first(fields, "CPU implementer")
    if name:
        return VENDORS.get(name, name.lower())
    if implementer:
        return microarchitecture.arm_vendor(implementer)
    if _is_power(fields):
        return "ibm"
    maker, comma, _ = (first(fields, "uarch") or "").partition(",")
    return maker.lower() if comma else _RISCV_VENDORS.get(first(fields, "mvendorid") or "")


def _is_power(fields: Fields) -> bool:
    return (first(fields, "cpu") or "").upper().startswith(("POWER", "PPC"))


def guess_machine(fields: Fields) -> Optional[str]:
    """Works out what `uname -m` would say, for a capture that has not stored it."""
    if _is_power(fields):
        big_endian = ("POWER4", "POWER5", "POWER6", "POWER7", "PPC")
        return "ppc64" if fields["cpu"][0].upper().startswith(big_endian) else "ppc64le"
    if first(fields, "vendor_id") == "IBM/S390":
        return "s390x"
    signs = {"flags": "x86_64", "Features": "aarch64", "isa": "riscv64"}
    return next((machine for key, machine in signs.items() if key in fields), None)


PROBE = Probe(
    "cpu",
    discover,
    [
        Resource("cpu_flag", ARRAY, meaning="flags that every core has"),
        Resource("cpu_vendor", STRING, meaning="the CPU's maker"),
        Resource("cpu_arch", ARRAY, meaning="the microarchitecture, then its ancestors"),
    ],
    kept_lines={"/proc/cpuinfo": r"(processor|{})\s*:".format("|".join(sorted(cpuinfo.WANTED)))},
)
