"""Finds the targets whose programs a CPU can run, from its ids and its flags."""

import functools
import json
import pkgutil
import re

from ..system.hints import Any, Dict, List, NamedTuple, Optional, Sequence, Set
from ..system.text import whole_number
from .cpuinfo import Fields, first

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
# Some makers put their own implementer on one of Arm's cores. This is Microsoft's Cobalt 100.
_RELABELLED_ARM_CORES = {("0x6d", "0xd49"): "neoverse_n2"}
_RISCV_CORES = {"sifive,u74-mc": "u74mc", "spacemit,x60": "x60", "Spacemit(R) X60": "x60"}


def lineage(fields: Fields, flags: List[str], machine: str) -> List[str]:
    """Names the CPU's best target, then its ancestors from the nearest to the most general."""
    if machine == "x86_64":
        found = [_x86_target(fields, set(flags))]
    elif machine == "aarch64":
        found = _arm_targets(fields, set(flags))
    elif machine in ("ppc64", "ppc64le"):
        found = [_power_target(fields, machine)]
    elif machine == "riscv64":
        core = first(fields, "uarch") or first(fields, "model name") or ""
        found = [_RISCV_CORES.get(core, machine)]
    else:
        return [machine]
    names = list(found)
    for name in found:
        names += ancestors(name)
    return sorted(dict.fromkeys(names), key=lambda name: (_is_generic(name), -_depth(name)))


def _is_generic(name: str) -> bool:
    return targets()[name].vendor == GENERIC


def _depth(name: str) -> int:
    return len(ancestors(name))


def _descendants(name: str) -> List[str]:
    return [other for other in targets() if name in ancestors(other)]


def _newest(names: List[str]) -> str:
    return max(names, key=lambda name: (_depth(name), len(targets()[name].flags)))


def _has_flags_of(name: str, flags: Set[str]) -> bool:
    return flags.issuperset(targets()[name].flags)


def _x86_target(fields: Fields, flags: Set[str]) -> str:
    assumed = flags | NEVER_EMITTED_ON_X86
    if "pni" in flags or "ssse3" in flags:  # `pni` is Linux's name for SSE3.
        assumed.add("sse3")
    runnable = [name for name in _descendants("x86_64") if _has_flags_of(name, assumed)]
    level = _newest(["x86_64", *filter(_is_generic, runnable)])
    candidates = [level]
    for name in runnable:
        is_vendors = targets()[name].vendor == first(fields, "vendor_id")
        if is_vendors and level in ancestors(name) and _shows_signs_of(name, fields, flags):
            candidates.append(name)
    return _newest(candidates)


def _shows_signs_of(name: str, fields: Fields, flags: Set[str]) -> bool:
    signs = _X86_SIGNS.get(name)
    if signs is None or flags.intersection(signs.flags):
        return True
    family = whole_number(first(fields, "cpu family"))
    model = whole_number(first(fields, "model"))
    return family == signs.family and model in signs.models


def _arm_targets(fields: Fields, flags: Set[str]) -> List[str]:
    """Lists the core that the ids name, and each level that the flags prove."""
    levels = ["aarch64"]
    for level, added_flags in _ARM_LEVELS.items():
        if set(targets()[level].parents) <= set(levels) and flags.issuperset(added_flags):
            levels.append(level)
    core = _arm_core(first(fields, "CPU implementer") or "", first(fields, "CPU part") or "")
    if core and _has_flags_of(core, flags | _NEVER_EMITTED_ON_ARM):
        return [core, *levels]
    return levels


def _arm_core(implementer: str, part: str) -> Optional[str]:
    vendor = arm_vendors().get(implementer)
    for name, target in targets().items():
        if target.vendor == vendor and target.arm_part == part:
            return name
    return _RELABELLED_ARM_CORES.get((implementer, part))


def _power_target(fields: Fields, machine: str) -> str:
    number = re.search("(?i)power([0-9]{1,3})", first(fields, "cpu") or "")
    generation = int(number[1]) if number else 0
    runnable = [machine]
    for name in _descendants(machine):
        if targets()[name].power_generation <= generation:
            runnable.append(name)
    return _newest(runnable)


def arm_vendor(implementer: str) -> str:
    return arm_vendors().get(implementer, implementer).split()[0].lower()


# A target is a CPU that compilers build for, such as zen3. The table of them is archspec's.

GENERIC = "generic"
# Arm's cores that archspec lacks, by their part numbers in Linux's cputype.h.
_NEWER_ARM_CORES = {"neoverse_n3": "0xd8e", "neoverse_v3": "0xd84"}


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
    """Returns every target by its name."""
    found = {}
    for name, entry in _archspec_table()["microarchitectures"].items():
        found[name] = Target(
            parents=entry["from"],
            vendor=entry["vendor"],
            flags=entry["features"],
            arm_part=entry.get("cpupart", ""),
            power_generation=entry.get("generation", 0),
        )
    for name, part in _NEWER_ARM_CORES.items():
        found[name] = Target(["armv9.2a"], "ARM", found["neoverse_v2"].flags, part)
    return found


def ancestors(name: str) -> List[str]:
    """Lists the targets whose programs also run on this one, with its parents first."""
    parents = targets()[name].parents
    found = list(parents)
    for parent in parents:
        found += ancestors(parent)
    return list(dict.fromkeys(found))


def arm_vendors() -> Dict[str, str]:
    """Returns each maker of Arm CPUs by its `CPU implementer`."""
    known_to_archspec = _archspec_table()["conversions"]["arm_vendors"]
    return {**known_to_archspec, "0x6d": "Microsoft", "0x70": "Phytium"}
