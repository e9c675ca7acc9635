"""A target is a CPU that compilers build for, such as zen3. The table of them is archspec's."""

import functools
import json
import pkgutil

from ..system.hints import Any, Dict, List, NamedTuple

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
