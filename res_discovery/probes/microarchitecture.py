"""Finds the targets whose programs a CPU can run, from its ids and its flags.

A target is a CPU that compilers build for, such as zen3. The table of them is archspec's.
"""

import functools
import json
import pkgutil
import re
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set

from ..system.text import whole_number

# Kernels, firmware and hypervisors mask these flags. A compiler uses them only where the source
# names an intrinsic, so a CPU without them still runs what was built for its target.
# x86's `aes` is not among them. A host whose firmware turns it off has only its level, as in Spack.
NEVER_EMITTED_ON_X86 = {
    # random numbers and cryptography
    *("rdrand", "rdseed", "vaes", "vpclmulqdq", "sha_ni", "sha512", "sm3", "sm4", "adx"),
    # caches, stores and waiting
    *("clzero", "clflushopt", "clwb", "cldemote", "movdiri", "movdir64b", "serialize", "waitpkg"),
    # the kernel's own
    *("xsavec", "xsaveopt", "fsgsbase", "pku", "rdpid", "tsc_adjust", "flush_l1d"),
    # matrices, and the rest
    *("amx_tile", "amx_int8", "amx_bf16", "avx512_vp2intersect", "cmpccxadd"),
}
_NEVER_EMITTED_ON_ARM = {
    # random numbers and cryptography
    *("rng", "aes", "pmull", "sha1", "sha2", "sha512", "sm3", "sm4"),
    *("sveaes", "svepmull", "svesha3", "svesm4", "svebitperm"),
    # hints, hardening and the kernel's own
    *("evtstrm", "cpuid", "ssbs", "dit", "dgh", "bti", "paca", "pacg", "sb", "ecv", "afp"),
    *("wfxt", "ls64", "dcpop", "dcpodp"),
}


class _Signs(NamedTuple):
    """A CPU shows that it is a target by one of these flags, or by its family and model."""

    flags: Sequence[str]
    family: int
    models: Sequence[int] = range(256)


# These targets differ from an older one only in flags that are never emitted.
_X86_SIGNS = {
    "broadwell": _Signs(["adx", "rdseed"], 6, [0x3D, 0x47, 0x4F, 0x56]),
    "skylake": _Signs(["clflushopt", "xsavec"], 6, [0x4E, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6]),
    "steamroller": _Signs(["fsgsbase"], 0x15, range(0x30, 0x40)),
    "zen": _Signs(["clflushopt", "clzero", "rdseed", "xsavec"], 0x17),
    "zen2": _Signs(["clwb"], 0x17, range(0x30, 256)),
    "zen3": _Signs(["vaes", "vpclmulqdq"], 0x19),
}
# The flags that each level of Arm's architecture adds. A level comes after those that it needs.
_ARM_LEVELS = {
    "armv8.1a": ["crc32", "atomics", "asimdrdm"],
    "armv8.2a": ["dcpop"],
    "armv8.3a": ["jscvt", "fcma", "lrcpc"],
    "armv8.4a": ["asimddp", "flagm", "ilrcpc", "uscat"],
    "armv8.5a": ["flagm2", "frint"],
    "armv8.6a": ["bf16", "i8mm", "ecv"],
    "armv9.0a": ["sve", "sve2"],
    "armv9.2a": ["wfxt"],
}
# Arm's cores that archspec lacks, by their part numbers in Linux's cputype.h.
_NEWER_ARM_CORES = {"neoverse_n3": "0xd8e", "neoverse_v3": "0xd84"}
# Some makers put their own implementer on one of Arm's cores. This is Microsoft's Cobalt 100.
_RELABELLED_ARM_CORES = {("0x6d", "0xd49"): "neoverse_n2"}
_RISCV_CORES = {"sifive,u74-mc": "u74mc", "spacemit,x60": "x60", "Spacemit(R) X60": "x60"}


class Target(NamedTuple):
    parents: List[str]
    vendor: str
    flags: List[str]
    arm_part: str = ""
    power_generation: int = 0


@functools.lru_cache(maxsize=None)
def _archspec_table() -> Any:
    # It is read through the importer, because in a bundle it is not a file.
    data = pkgutil.get_data("archspec", "json/cpu/microarchitectures.json")
    return json.loads(data or b"")


@functools.lru_cache(maxsize=None)
def targets() -> Dict[str, Target]:
    """Return every target by its name."""
    table = {}
    for name, entry in _archspec_table()["microarchitectures"].items():
        table[name] = Target(
            parents=entry["from"],
            vendor=entry["vendor"],
            flags=entry["features"],
            arm_part=entry.get("cpupart", ""),
            power_generation=entry.get("generation", 0),
        )
    for name, part in _NEWER_ARM_CORES.items():
        table[name] = Target(["armv9.2a"], "ARM", table["neoverse_v2"].flags, part)
    return table


def ancestors(name: str) -> List[str]:
    """List the targets whose programs also run on this one, with its parents first."""
    return _with_ancestors(targets()[name].parents)


def _with_ancestors(names: List[str]) -> List[str]:
    family = list(names)
    for name in names:
        family += ancestors(name)
    return list(dict.fromkeys(family))


def lineage(ids: Dict[str, str], flags: List[str], machine: str) -> List[str]:
    """Name the CPU's best target, then its ancestors from the nearest to the most general.

    `ids` has the fields of /proc/cpuinfo, and `machine` is what `uname -m` says.
    """
    if machine == "x86_64":
        best = [_x86_target(ids, set(flags))]
    elif machine == "aarch64":
        best = _arm_targets(ids, set(flags))
    elif machine in ("ppc64", "ppc64le"):
        best = [_power_target(ids, machine)]
    elif machine == "riscv64":
        core = ids.get("uarch") or ids.get("model name", "")
        best = [_RISCV_CORES.get(core, machine)]
    else:
        return [machine]
    return sorted(_with_ancestors(best), key=lambda name: (_is_generic(name), -_depth(name)))


def _is_generic(name: str) -> bool:
    return targets()[name].vendor == "generic"


def _depth(name: str) -> int:
    return len(ancestors(name))


def _descendants(name: str) -> List[str]:
    return [other for other in targets() if name in ancestors(other)]


def _newest(names: List[str]) -> str:
    return max(names, key=lambda name: (_depth(name), len(targets()[name].flags)))


def _has_flags_of(name: str, flags: Set[str]) -> bool:
    return flags.issuperset(targets()[name].flags)


def _x86_target(ids: Dict[str, str], flags: Set[str]) -> str:
    assumed = flags | NEVER_EMITTED_ON_X86
    if "pni" in flags or "ssse3" in flags:  # `pni` is Linux's name for SSE3.
        assumed.add("sse3")
    runnable = [name for name in _descendants("x86_64") if _has_flags_of(name, assumed)]
    level = _newest(["x86_64", *filter(_is_generic, runnable)])
    candidates = [level]
    for name in runnable:
        is_same_vendor = targets()[name].vendor == ids.get("vendor_id")
        if is_same_vendor and level in ancestors(name) and _shows_signs_of(name, ids, flags):
            candidates.append(name)
    return _newest(candidates)


def _shows_signs_of(name: str, ids: Dict[str, str], flags: Set[str]) -> bool:
    signs = _X86_SIGNS.get(name)
    if signs is None or flags.intersection(signs.flags):
        return True
    family = whole_number(ids.get("cpu family"))
    model = whole_number(ids.get("model"))
    return family == signs.family and model in signs.models


def _arm_targets(ids: Dict[str, str], flags: Set[str]) -> List[str]:
    """List the core that the ids name, and each level that the flags prove."""
    levels = ["aarch64"]
    for level, added_flags in _ARM_LEVELS.items():
        if set(targets()[level].parents) <= set(levels) and flags.issuperset(added_flags):
            levels.append(level)
    core = _arm_core(ids.get("CPU implementer", ""), ids.get("CPU part", ""))
    if core and _has_flags_of(core, flags | _NEVER_EMITTED_ON_ARM):
        return [core, *levels]
    return levels


def _arm_core(implementer: str, part: str) -> Optional[str]:
    vendor = arm_vendor(implementer)
    for name, target in targets().items():
        if target.vendor == vendor and target.arm_part == part:
            return name
    return _RELABELLED_ARM_CORES.get((implementer, part))


def arm_vendor(implementer: str) -> Optional[str]:
    """Return the maker that has this `CPU implementer`."""
    known_to_archspec: Dict[str, str] = _archspec_table()["conversions"]["arm_vendors"]
    return {**known_to_archspec, "0x6d": "Microsoft", "0x70": "Phytium"}.get(implementer)


def _power_target(ids: Dict[str, str], machine: str) -> str:
    number = re.search("(?i)power([0-9]{1,3})", ids.get("cpu", ""))
    generation = int(number[1]) if number else 0
    runnable = [machine]
    for name in _descendants(machine):
        if targets()[name].power_generation <= generation:
            runnable.append(name)
    return _newest(runnable)
