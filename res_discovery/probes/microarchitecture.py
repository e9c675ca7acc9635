"""Asks archspec about a CPU that need not be this machine's.

archspec has no way to be given a CPU. It opens /proc/cpuinfo, its own tables and `uname` by
itself, so those three are redirected here. This is why its version is pinned.
"""

import io
import json
import pkgutil
import sys
import types

from ..base.hints import Any, List
from .cpuinfo import Fields

try:
    import ctypes  # noqa: F401
except ImportError:  # archspec imports it for the CPUID instruction, which only Windows needs.
    _stand_in: Any = types.SimpleNamespace(CPUID=None)
    sys.modules["archspec.vendor.cpuid.cpuid"] = _stand_in

from archspec.cpu import detect, schema

# archspec asks for these. Kernels and hypervisors mask them, and no compiler emits them unbidden.
_MASKED_ON_X86 = ("pku", "flush_l1d", "tsc_adjust", "waitpkg", "cldemote", "rdpid")
_MASKED_ON_ARM = ("ssbs", "evtstrm")
NEVER_EMITTED = _MASKED_ON_X86 + _MASKED_ON_ARM


def _tables(*_: object) -> Any:
    # Through the importer, because in a bundle they are not files.
    return json.loads(pkgutil.get_data("archspec", "json/cpu/microarchitectures.json") or b"")


schema.TARGETS_JSON.factory = _tables


def lineage(fields: Fields, flags: List[str], machine: str) -> List[str]:
    """Names the CPU's best target, then its ancestors from the nearest to the most general."""
    core = {key: values[0] for key, values in fields.items()}
    core["flags"] = core["Features"] = " ".join([*flags, *NEVER_EMITTED])
    core["cpu"] = core.get("cpu", "").upper()  # Newer kernels write "Power11".
    text = "".join(f"{key}: {value}\n" for key, value in core.items())
    original = detect._machine
    detect.open, detect._machine = lambda _: io.StringIO(text), lambda: machine
    try:
        target = detect.host.__wrapped__()
    finally:
        del detect.open
        detect._machine = original
    ancestors = sorted(target.ancestors, key=lambda a: (a.vendor == "generic", -len(a.ancestors)))
    return [str(each.name) for each in (target, *ancestors)]


def arm_vendor(implementer: str) -> str:
    names = schema.TARGETS_JSON["conversions"]["arm_vendors"]
    return str(names.get(implementer, implementer)).split()[0].lower()
